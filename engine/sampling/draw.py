"""Tensor operations of sampling, on rows of float32 logits. None of them waits for the device.

On a CPU, numpy's vectorized argmax and sort stand in for torch's scalar ones.
"""

import math
import random

import numpy as np
import torch
from torch import Tensor

from engine.messages import Sampling

_TINY = torch.finfo(torch.float32).tiny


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
    """One token for each row, by the Gumbel-max trick.

    A seeded row's noise depends on its seed and its position in the output alone. So neither the batch, nor a
    preemption, nor a draft changes the token, and neither does rounding in the logits, short of a near tie.
    """
    settings = torch.tensor([[each.temperature, each.top_k, each.top_p] for each in samplings], device=rows.device)
    temperature, top_k, top_p = settings.T.unsqueeze(2)
    weights = ((rows - rows.amax(1, keepdim=True)) / temperature.clamp(min=_TINY)).exp_()
    if any(each.top_k > 0 or each.top_p < 1 for each in samplings):
        weights *= weights >= _least_kept(weights, top_k, top_p)
    noise = torch.empty_like(weights)
    generator = torch.Generator(rows.device)
    for row, sampling, position in zip(noise, samplings, positions, strict=True):
        source = random if sampling.seed is None else random.Random(f"{sampling.seed}/{position}")
        row.uniform_(_TINY, 1, generator=generator.manual_seed(source.getrandbits(63)))
    return argmax(weights.div_(noise.log_().neg_().clamp_(min=_TINY)))


def _least_kept(weights: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """top_p applies to what top_k leaves."""
    ascending = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort().values
    ordered = ascending.flip(1)
    ranks = torch.arange(ordered.shape[1], device=ordered.device)
    within = ranks < torch.where(top_k > 0, top_k, math.inf)
    mass = (ordered * within).cumsum(1)
    kept = within & ((mass - ordered < top_p * mass[:, -1:]) | (top_p >= 1))
    return ordered.gather(1, (kept.sum(1, keepdim=True) - 1).clamp(min=0))
