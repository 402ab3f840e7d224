"""Why an objective is missed, as data. Each place that shows a finding words it for its own reader."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Cause(StrEnum):
    """Plans store these values, so none may be renamed or removed."""

    OVERLOAD = auto()  # the batch is full, and requests queue for a slot
    INTERFERENCE = auto()  # a step with prefill takes up to `seconds`
    LARGE_BATCH = auto()  # a step that decodes `requests` at once takes `seconds`
    LOW_PRIORITY = auto()  # the class `subject` has a higher priority, and has traffic
    EQUAL_PRIORITY = auto()  # the class `subject` has the same priority, and a backlog
    CACHE_MISS = auto()  # with no eviction, the hit rate would be `share`
    REPEATED_TEXT = auto()  # speculative drafts would often be accepted
    MEMORY = auto()
    KV_TRANSFER = auto()  # the link class `subject` fills the link that KV crosses
    SLOW_PATH = auto()  # the path behind the link `subject` delivers `bit_s` of `shaped_bit_s`
    SLOW_WORKER = auto()  # the worker `subject` runs at `share` of its profiled speed
    LOST_WORKER = auto()  # the target `subject`, a worker or a link's agent, is lost
    NONE = auto()  # nothing in the load explains the miss


@dataclass(frozen=True)
class Finding:
    """The cause says which of the other fields hold its evidence."""

    cause: Cause
    subject: str = ""
    seconds: float = 0
    requests: int = 0
    share: float = 0
    bit_s: float = 0
    shaped_bit_s: float = 0
