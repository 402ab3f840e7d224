"""What the control plane is told of an external server, beside what every worker reports."""

from msgspec import Struct


class ServerInfo(Struct, frozen=True):
    engine: str
    url: str
    fault: str | None  # why it is out
    measured: bool  # until then, its profile is empty of meaning
    max_running: int
    token_budget: int
    assumed: tuple[str, ...]  # of those two, the ones that nobody has stated
    by_priority: bool | None  # None: it takes the field, and does not say whether it goes by it
    slices: bool  # long prompts can be sent ahead in slices
    counts_cached: bool
    chunk: int | None = None  # the most tokens of one prompt in a step that it shares, as measured
    slice_unit: int = 1  # a slice is a multiple of so many tokens
    replicas: int = 1  # `max_running` is their sum, and a flag sets each one's
    attention_ranks: int = 1  # `token_budget` is each one's, and a flag sets their sum


class ServerLoad(Struct, frozen=True):
    """From its own metrics, so with the requests that do not come through the gateway."""

    running: int | None = None
    waiting: int | None = None
    kv_used: float | None = None
    hit_rate: float | None = None
