"""What a link should do, and what its agent measures. Nothing here knows of tc."""

from typing import Annotated

from msgspec import Struct

from engine.knobs import Knobs, Rank, knob

UNMATCHED = "unmatched"


class Flow(Knobs):
    """Packets that have every stated property. Ports and subnet match either end of a connection."""

    ports: tuple[int, int] | None = None  # the first and the last
    subnet: str | None = None
    protocol: str | None = None
    dscp: int | None = None


class LinkClass(Knobs):
    """One queue on a link."""

    flows: tuple[Flow, ...] = ()
    priority: Rank = 40
    guarantee_bit_s: Annotated[int, knob("Kept for the class while it has demand.", "bit/s", ge=0)] = 0
    ceiling_bit_s: Annotated[int | None, knob("Never exceeded, even on an idle link.", "bit/s", ge=0)] = None
    queue_s: Annotated[float | None, knob("Length of the class's queue, as time to drain.", "s", gt=0)] = None


class LinkPolicy(Knobs):
    """A link's whole configuration. Traffic that no class matches goes to `unmatched`, which always has a floor."""

    rate_bit_s: Annotated[int, knob("What the link is shaped to.", "bit/s", gt=0)]
    min_rate_bit_s: Annotated[
        int | None, knob("The agent may follow a slower path down to this, and probes upward again.", "bit/s", gt=0)
    ] = None
    classes: dict[str, LinkClass] = {}


class ClassTraffic(Struct):
    """From the kernel's counters, over a report's interval."""

    sent_bytes: int
    sent_packets: int
    dropped_packets: int
    backlog_bytes: int
    delays_s: list[float]  # queueing delay, sampled several times a second while the class has traffic


class LinkReport(Struct):
    """What happened on a link since the last report."""

    interval_s: float
    rate_bit_s: int  # what it is shaped to now
    path_bit_s: int | None  # what the path delivers, while there is evidence that this is below the policy's rate
    downstream_delay_s: float  # queueing beyond our own qdisc, where priorities do not hold
    classes: dict[str, ClassTraffic]
    events: list[str] = []  # repairs and reflex steps
    fault: str | None = None  # why the policy is not in force
