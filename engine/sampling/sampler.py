"""Picks the tokens of one step, on the logits' device and with one read-back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from engine.messages import Logprob, Sampling
from engine.sampling.draw import argmax, draw, penalize, upload
from engine.sampling.grammar import Grammar
from engine.scheduler.scheduler import Refused
from engine.scheduler.sequence import Sequence
from engine.scheduler.step import Step, drafts
from engine.span import Span

MAX_LOGPROBS = 20


@dataclass(slots=True)
class SpanResult:
    """What follows one span."""

    tokens: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    error: str | None = None
    refused: bool = False  # the error is the request's own fault

    def fail(self, error: Exception) -> None:
        self.tokens, self.refused = [], isinstance(error, Refused)
        self.error = str(error) if self.refused else f"sampling failed: {error}"


class SamplerOutput(NamedTuple):
    """A step's tokens, which a GPU may still be computing."""

    tokens: Tensor | None  # one for each row of the logits, on their device
    collect: Callable[[], list[SpanResult]]  # waits for them, and gives what follows each span


def reads_output(sampling: Sampling) -> bool:
    """Whether picking a token takes the ones before it."""
    return _penalized(sampling) or sampling.grammar is not None


def check(sampling: Sampling) -> None:
    """Refuse what would make no distribution."""
    bounds = {
        "temperature": (0, 100),
        "top_p": (0, 1),
        "min_p": (0, 1),
        "presence_penalty": (-100, 100),
        "frequency_penalty": (-100, 100),
        "repetition_penalty": (0.01, 100),
        "logprobs": (0, MAX_LOGPROBS),
    }
    for name, (least, most) in bounds.items():
        if not least <= (getattr(sampling, name) or 0) <= most:
            raise Refused(f"{name} must lie between {least} and {most}")


@torch.inference_mode()
def sample(step: Step, logits: Tensor, grammars: dict[str, Grammar]) -> SamplerOutput:
    """A fault in one sequence's sampling is that sequence's alone. The logits are overwritten."""
    picks = [SpanResult() for _ in step.spans]
    wanted = [entry for entry in zip(step.sequences, step.spans, picks, strict=True) if entry[1].logits]
    if not wanted:
        return SamplerOutput(None, lambda: picks)
    logits = logits.float()
    samplings = [sequence.request.sampling for sequence, span, _ in wanted for _ in range(span.logits)]
    positions = [_first_position(sequence) + ahead for sequence, span, _ in wanted for ahead in range(span.logits)]
    # Log-probabilities are the model's own, before any penalty, grammar or temperature.
    scored = [row for row, sampling in enumerate(samplings) if sampling.logprobs is not None]
    scores = logits[upload(torch.tensor(scored), logits)].log_softmax(1) if scored else None

    row = 0
    for sequence, span, picked in wanted:
        try:
            _constrain(logits, row, sequence, span, grammars.get(sequence.id))
        except Exception as error:
            picked.fail(error)
        row += span.logits
    tokens = argmax(logits)
    if random := [row for row, sampling in enumerate(samplings) if sampling.temperature]:
        index = upload(torch.tensor(random), logits)
        tokens[index] = draw(logits[index], [samplings[row] for row in random], [positions[row] for row in random])

    read_back = _start_read_back(logits, tokens, scored, scores)

    def collect() -> list[SpanResult]:
        results = iter(read_back())
        for sequence, span, picked in wanted:
            rows = [next(results) for _ in range(span.logits)]
            try:
                if not picked.error:
                    _accept(picked, rows, sequence.request.sampling, drafts(span), grammars.get(sequence.id))
            except Exception as error:
                picked.fail(error)
        return picks

    return SamplerOutput(tokens, collect)


def _first_position(sequence: Sequence) -> int:
    """In its output. A draft on smaller KV follows the drafts before it."""
    return sequence.produced + (len(sequence.backup.drafts) if sequence.backup and not sequence.is_verifying else 0)


def _penalized(sampling: Sampling) -> bool:
    return bool(sampling.repetition_penalty != 1 or sampling.presence_penalty or sampling.frequency_penalty)


def _constrain(logits: Tensor, first_row: int, sequence: Sequence, span: Span, grammar: Grammar | None) -> None:
    sampling = sequence.request.sampling
    if _penalized(sampling):
        for ahead in range(span.logits):
            output = sequence.output + drafts(span)[:ahead]
            penalize(logits[first_row + ahead], sampling, sequence.request.prompt, output)
    early_rows = min(span.logits, sampling.min_tokens - sequence.produced)
    if grammar:
        forbidden = grammar.forbidden(avoided=sampling.stop_tokens if early_rows > 0 else ())
        logits[first_row].masked_fill_(forbidden.to(logits.device), -math.inf)
    elif early_rows > 0 and sampling.stop_tokens:
        stop_tokens = upload(torch.tensor(sampling.stop_tokens), logits)
        logits[first_row : first_row + early_rows].index_fill_(1, stop_tokens, -math.inf)


def _table(logits: Tensor, tokens: Tensor, scored: list[int], scores: Tensor | None) -> Tensor:
    """Each row as its token and that token's logit; then, if scored, its logprob and the top tokens and theirs.

    float32 holds any token id exactly.
    """
    tokens = tokens.unsqueeze(1)
    table = torch.cat([tokens.float(), logits.gather(1, tokens)], 1)
    if scores is not None:
        top = scores.topk(min(MAX_LOGPROBS, scores.shape[1]))
        pairs = torch.stack([top.indices.float(), top.values], 2).flatten(1)
        table = torch.nn.functional.pad(table, (0, 1 + pairs.shape[1]))
        index = upload(torch.tensor(scored), logits)
        table[index, 2:] = torch.cat([scores.gather(1, tokens[index]), pairs], 1)
    return table


def _start_read_back(
    logits: Tensor, tokens: Tensor, scored: list[int], scores: Tensor | None
) -> Callable[[], list[list[float]]]:
    """What it returns gives the rows of `_table`. It waits for them alone, and not for a later step."""
    if logits.is_cpu and scores is None:  # calls into torch are slow after a step, which leaves the caches cold
        values = logits.numpy()
        rows = [[token, values.item(row, token)] for row, token in enumerate(tokens.tolist())]
        return lambda: rows
    table = _table(logits, tokens, scored, scores)
    if table.is_cpu:
        return table.tolist
    copy, stream = table.to("cpu", non_blocking=True), torch.cuda.current_stream(table.device)
    done = stream.record_event()

    def wait() -> list[list[float]]:
        done.synchronize()
        return copy.tolist()

    return wait


def _accept(
    picked: SpanResult, rows: list[list[float]], sampling: Sampling, draft: list[int], grammar: Grammar | None
) -> None:
    """A row counts only if the draft before it was what the model picked anyway, so drafts change no output."""
    for (token, logit, *scores), drafted in zip(rows, [*draft, None], strict=True):
        if not math.isfinite(logit):
            raise ValueError("the model's logits are not finite")
        picked.tokens.append(int(token))
        if sampling.logprobs is not None:
            top = list(zip(map(int, scores[1::2]), scores[2::2], strict=True))
            picked.logprobs.append(Logprob(scores[0], top[: sampling.logprobs]))
        if token != drafted:
            break
    if grammar:
        picked.tokens = grammar.advance(picked.tokens[0], skip_ahead=sampling.logprobs is None)
