"""What the two ends of a transfer say: TransferOffer, any number of Wait, then Decline or Want, the blocks, and Done.

A prompt that takes several steps goes in parts, each an exchange of its own, while the rest is computed.
"""

from dataclasses import dataclass

from msgspec import Struct


@dataclass(frozen=True)
class TransferLimits:
    """A transfer that passes a limit on time fails, and its prompt is recomputed."""

    stall_s: float = 5  # for any one message
    transfer_s: float = 60  # from the end of a part's prefill to its acknowledgement
    unclaimed_s: float = 30  # for KV that came before its request
    awaiting_s: float = 120  # for a request of which neither the sender nor the gateway says anything
    class_bytes: int = 256 * 2**20  # of one class's pending KV, at each end; past it, the class's prefill waits


class TransferError(Exception):
    """The other end, or the path to it, did not keep to the protocol."""


class TransferOffer(Struct):
    id: str
    traffic_class: str
    mark: int
    layout: str  # equal at both ends only if the bytes of a block mean the same
    tokens: int
    block_bytes: int
    keys: list[bytes]
    reused: bool = False
    first_block: int = 0  # those before went in earlier parts
    more: bool = False
    packed: bool = False  # the blocks come in 8 bits


class Wait(Struct, tag=True):
    """The receiver is alive: it has no room for this class yet, or the blocks are still arriving."""


class Want(Struct, tag=True):
    first_block: int  # it has those before


class Decline(Struct, tag=True):
    reason: str


class Done(Struct, tag=True):
    """Every block has come, unharmed."""


Answer = Wait | Want | Decline
