"""What a link should do, and what its agent measures. Nothing here knows of tc."""

import ipaddress
from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self

from msgspec import Struct
from pydantic import model_validator

from engine.knobs import Knobs, Rank, knob

UNMATCHED = "unmatched"
MAX_CLASSES = 256
MIN_RATE_BIT_S = 8000  # a shaper can slow traffic to this, but cannot block it
UNMATCHED_FLOOR = 0.02  # this and the next three are shares of the link's rate
CLASS_FLOOR = 0.01
ALL_CLASS_FLOORS = 0.03
RESERVABLE = 1 - UNMATCHED_FLOOR - ALL_CLASS_FLOORS
LEVELS = 8
UNMATCHED_LEVEL = 4
FOLLOW_MARGIN = 0.96  # a slower path is shaped to this share of what it delivers, so that its queue empties
PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "gre": 47, "esp": 50, "icmpv6": 58, "sctp": 132}
PORT_PROTOCOLS = ("tcp", "udp", "sctp")


class Flow(Knobs):
    """Packets that have every stated property. Ports and subnet match either end of a connection."""

    ports: tuple[int, int] | None = None  # the first and the last
    subnet: str | None = None
    protocol: str | None = None
    dscp: int | None = None

    @model_validator(mode="after")
    def _is_matchable(self) -> Self:
        if self.ports and not 0 <= self.ports[0] <= self.ports[1] <= 65535:
            raise ValueError(f"ports {self.ports[0]}-{self.ports[1]} are not a rising range within 0-65535")
        if self.protocol is not None and self.protocol not in PROTOCOLS:
            raise ValueError(f"protocol {self.protocol!r} is not one of {', '.join(PROTOCOLS)}")
        if self.ports and self.protocol not in (None, *PORT_PROTOCOLS):
            raise ValueError(f"{self.protocol} has no ports")
        if self.dscp is not None and not 0 <= self.dscp <= 63:
            raise ValueError(f"dscp {self.dscp} is not within 0-63")
        if self.subnet is not None:
            ipaddress.ip_network(self.subnet, strict=False)
        return self

    @property
    def network(self) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
        return None if self.subnet is None else ipaddress.ip_network(self.subnet, strict=False)

    @property
    def protocols(self) -> tuple[str, ...]:
        """Empty for any protocol. A port with no protocol means TCP and UDP."""
        if self.protocol:
            return (self.protocol,)
        return ("tcp", "udp") if self.ports else ()

    @property
    def breadth(self) -> tuple[int, int, bool, bool]:
        """Of two flows that match a packet, the less broad wins: by ports, then subnet, DSCP and protocol."""
        width = self.ports[1] - self.ports[0] if self.ports else 65536
        prefix = self.network.prefixlen if self.network else -1
        return width, -prefix, self.dscp is None, self.protocol is None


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


class Limits(NamedTuple):
    """What a class may send: `assured_bit_s` always, and up to `ceiling_bit_s` of what others leave idle."""

    assured_bit_s: int
    ceiling_bit_s: int
    level: int  # idle bandwidth is lent to level 0 first


def limits(policy: LinkPolicy, rate_bit_s: int | None = None) -> dict[str, Limits]:
    """Every class's limits, `unmatched` included, on a link shaped to `rate_bit_s` (by default the policy's).

    Guarantees that do not fit shrink in proportion, so the floors hold at any rate.
    """
    rate = rate_bit_s or policy.rate_bit_s
    classes = {UNMATCHED: LinkClass(), **policy.classes}
    guaranteed = sum(each.guarantee_bit_s for each in classes.values())
    fit = min(1.0, RESERVABLE * rate / guaranteed) if guaranteed else 1.0
    class_floor = min(CLASS_FLOOR, ALL_CLASS_FLOORS / max(1, len(classes) - 1)) * rate
    level_of = _levels({each.priority for each in classes.values()}, classes[UNMATCHED].priority)
    result = {}
    for name, each in classes.items():
        ceiling = rate if each.ceiling_bit_s is None else min(each.ceiling_bit_s, rate)
        floor = class_floor
        if name == UNMATCHED or Flow() in each.flows:  # SSH and our own control traffic are in this queue
            floor = UNMATCHED_FLOOR * rate
            ceiling = max(ceiling, round(floor))
        assured = round(min(max(each.guarantee_bit_s * fit, floor), ceiling))
        result[name] = Limits(max(assured, MIN_RATE_BIT_S), max(ceiling, MIN_RATE_BIT_S), level_of[each.priority])
    return result


def _levels(priorities: set[int], unmatched: int) -> dict[int, int]:
    """`unmatched` keeps one level for good. Priorities too many steps away from it share the outermost level."""
    order = sorted(priorities, reverse=True)
    shift = UNMATCHED_LEVEL - order.index(unmatched)
    return {priority: min(max(place + shift, 0), LEVELS - 1) for place, priority in enumerate(order)}


def divide(classes: Mapping[str, Limits], rate_bit_s: float, demand_bit_s: Mapping[str, float]) -> dict[str, float]:
    """What each class with a demand sends: its assured rate, then equal loans level by level."""
    wanted = {name: min(demand, classes[name].ceiling_bit_s) for name, demand in demand_bit_s.items()}
    sent = {name: min(want, classes[name].assured_bit_s) for name, want in wanted.items()}
    idle = max(0.0, rate_bit_s - sum(sent.values()))
    for level in sorted({classes[name].level for name in wanted}):
        peers = sorted((wanted[name] - sent[name], name) for name in wanted if classes[name].level == level)
        for place, (lacking, name) in enumerate(peers):
            loan = min(lacking, idle / (len(peers) - place))
            sent[name] += loan
            idle -= loan
    return sent
