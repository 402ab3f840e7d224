"""A prefill worker's KV, taken off the device in parts while the rest of the prompt is still computed."""

from typing import NamedTuple

from engine.knobs import BLOCK_TOKENS
from engine.kv.keys import blocks_for
from engine.kv.payload import KvPayload
from engine.messages import Submit
from engine.model.model import Model
from engine.scheduler.sequence import Sequence
from engine.span import Span

MIN_PART_BLOCKS = 4  # a smaller one is not worth an exchange, and waits for the next step


class Prefilled(NamedTuple):
    """KV of a request with `send_to`, ready to be sent. With the last part it is done here, and holds no blocks."""

    request: Submit
    payload: KvPayload
    cache_key: str
    cached_tokens: int
    prefill_s: float = 0.0  # up to this part


def next_part(model: Model, sequence: Sequence, span: Span, cache_key: str) -> Prefilled | None:
    """What has been computed and not sent yet, which then counts as sent."""
    more, first = not sequence.finish, sequence.sent_blocks
    tokens = sequence.published * BLOCK_TOKENS if more else len(sequence.request.prompt) - 1
    blocks = span.blocks[first : blocks_for(tokens)]
    if more and len(blocks) < MIN_PART_BLOCKS:
        return None
    sequence.sent_blocks += len(blocks)
    data = model.read_blocks(blocks or [0]).numpy()[: len(blocks)]
    keys, positions = sequence.chain.cover(sequence.tokens, tokens), range(first * BLOCK_TOKENS, tokens)
    payload = KvPayload(sequence.id, keys, positions, data, more=more)
    return Prefilled(sequence.request, payload, cache_key, sequence.cached_tokens or 0)
