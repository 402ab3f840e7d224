"""Ids for the blocks of a prompt, and what the gateway believes each worker has cached."""

from array import array
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b, sha256

from engine.knobs import BLOCK_TOKENS

MOST_INDEXED = 2**18  # blocks, for each worker


def block_ids(secret: bytes, tenant: str, prompt: list[int]) -> list[int]:
    """One for each full block, standing for the tenant and every token up to its end.

    Without the secret, nobody can test a guess at the text. They have 53 bits, so that they stay exact in any JSON.
    """
    digest = blake2b(sha256(tenant.encode(errors="surrogatepass")).digest(), digest_size=8, key=sha256(secret).digest())
    tokens, ids = memoryview(array("I", prompt)), []
    for end in range(BLOCK_TOKENS, len(prompt) + 1, BLOCK_TOKENS):
        digest.update(tokens[end - BLOCK_TOKENS : end])
        ids.append(int.from_bytes(digest.digest()) >> 11)
    return ids


class PrefixIndex:
    """The prompts that were sent to one worker, as an LRU cache. A wrong belief costs only a miss."""

    def __init__(self) -> None:
        self.added = 0  # new blocks, ever
        self._ids: OrderedDict[int, None] = OrderedDict()

    def match(self, ids: Sequence[int]) -> int:
        """How many tokens at the start of the prompt are cached."""
        return BLOCK_TOKENS * next((count for count, each in enumerate(ids) if each not in self._ids), len(ids))

    def add(self, ids: Sequence[int], capacity: int) -> None:
        known = len(self._ids)
        for each in reversed(ids):
            self._ids[each] = None
            self._ids.move_to_end(each)
        self.added += len(self._ids) - known
        while len(self._ids) > min(capacity, MOST_INDEXED):
            self._ids.popitem(last=False)

    def discard(self, ids: Sequence[int]) -> None:
        for each in ids:
            self._ids.pop(each, None)
