"""Tensor operations of sampling, on rows of float32 logits. None of them waits for the device.

On a CPU, numpy's vectorized argmax and sort stand in for torch's scalar ones.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.messages import Sampling

_TINY = torch.finfo(torch.float32).tiny
_GROUP = 256
_UNSEEDED = np.random.default_rng()


def upload(tensor: Tensor, beside: Tensor) -> Tensor:
    """A plain copy to a GPU would first wait for all of its work."""
    return tensor if beside.is_cpu else tensor.pin_memory().to(beside.device, non_blocking=True)


def argmax(rows: Tensor) -> Tensor:
    return torch.from_numpy(rows.numpy().argmax(1)) if rows.is_cpu else rows.argmax(1)


def penalize(row: Tensor, sampling: Sampling, prompt: list[int], output: list[int]) -> None:
    """In place. As in transformers, repetition counts the prompt; as in OpenAI's API, the other two do not."""
    if (penalty := sampling.repetition_penalty) != 1:
        seen = torch.tensor(list({*prompt, *output}), device=row.device)
        scores = row[seen]
        row[seen] = torch.where(scores > 0, scores / penalty, scores * penalty)
    if output and (sampling.presence_penalty or sampling.frequency_penalty):
        tokens, counts = map(torch.from_numpy, np.unique(output, return_counts=True))
        row[tokens.to(row.device)] -= (sampling.presence_penalty + sampling.frequency_penalty * counts).to(row)


def draw(rows: Tensor, samplings: list[Sampling], positions: list[int]) -> Tensor:
    """One token for each row, by the Gumbel-max trick. The rows are overwritten.

    A seeded row's noise depends on its seed and its position in the output alone. So neither the batch, nor a
    preemption, nor a draft changes the token, and neither does rounding in the logits, short of a near tie.
    """
    settings = torch.tensor([[each.temperature, each.min_p, each.top_k, each.top_p] for each in samplings])
    temperature, min_p, top_k, top_p = upload(settings, rows).T.unsqueeze(2)
    weights = rows.sub_(rows.amax(1, keepdim=True)).div_(temperature.clamp(min=_TINY)).exp_()
    if any(each.min_p for each in samplings):
        weights *= weights >= min_p  # the likeliest token weighs 1
    if any(each.top_k > 0 or each.top_p < 1 for each in samplings):
        weights *= weights >= _least_kept(weights, top_k, top_p)
    # Drawing a group of tokens, then one of its members, takes a hundredth of the random numbers.
    if missing := -weights.shape[1] % _GROUP:
        weights = torch.nn.functional.pad(weights, (0, missing))
    groups = weights.reshape(len(rows), -1, _GROUP)
    noise = np.stack(
        [_noise(each.seed, at, _GROUP + groups.shape[1]) for each, at in zip(samplings, positions, strict=True)]
    )
    within, between = upload(torch.from_numpy(noise), rows).clamp_(min=_TINY).tensor_split([_GROUP], 1)
    group = argmax(groups.sum(2) / between)
    return group * _GROUP + argmax(groups[torch.arange(len(rows), device=rows.device), group] / within)


def _noise(seed: int | None, position: int, count: int) -> NDArray[np.float32]:
    source = _UNSEEDED if seed is None else np.random.default_rng([seed % 2**64, position])
    return source.standard_exponential(count, np.float32)


def _least_kept(weights: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """top_p applies to what top_k leaves."""
    ascending = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort().values
    ordered = ascending.flip(1)
    ranks = torch.arange(ordered.shape[1], device=ordered.device)
    within = ranks < torch.where(top_k > 0, top_k, math.inf)
    mass = (ordered * within).cumsum(1)
    kept = within & ((mass - ordered < top_p * mass[:, -1:]) | (top_p >= 1))
    return ordered.gather(1, (kept.sum(1, keepdim=True) - 1).clamp(min=0))
