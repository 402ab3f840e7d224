"""Random intent sets, and what must be true of them, worked out by brute force and apart from the compiler."""

import functools
import ipaddress
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from intent.vocabulary import RANK
from setpoint.lab.packets import Packet

CAPACITY_MBIT_S = 1000
_RESERVABLE_MBIT_S = 950
_RANGES = ((22, 22), (873, 873), (5050, 5050), (5000, 5100), (5060, 5203), (5010, 5020), (1024, 49151))
_SUBNETS = ("198.51.100.0/24", "198.51.100.64/27", "203.0.113.7/32", "2001:db8:a::/48", "2001:db8:a:b::/77")
_HOURS = ((8, 20), (20, 8), (11, 13), (0, 6))
# Every kind of packet that the matches above can tell apart, with the ports on both sides of each edge.
_PORTS = sorted({port for first, last in _RANGES for port in (first - 1, first, last, last + 1)})
_ADDRESSES = (
    "198.51.100.1",
    "198.51.100.95",
    "203.0.113.7",
    "203.0.113.6",
    "2001:db8:a::1",
    "2001:db8:a:b:7::1",
    "2001:db8:b::1",
)
PACKETS = [
    Packet(address, protocol, port, dscp)
    for address, dscp in itertools.product(_ADDRESSES, (0, 10, 46))
    for protocol, port in [("icmp", 0), *itertools.product(("tcp", "udp", "sctp"), _PORTS)]
]


@dataclass(frozen=True)
class RandomIntent:
    """One intent, in a form that is easy to reason about."""

    name: str
    priority: str
    ports: tuple[int, int] | None
    subnet: str | None
    protocol: str | None
    dscp: int | None
    floor_mbit_s: int
    cap_mbit_s: int | None
    as_share: bool
    hours: tuple[int, int] | None
    link: str | None

    def spec(self) -> dict[str, object]:
        port = self.ports and "{}-{}".format(*self.ports)
        match = {"port": port, "subnet": self.subnet, "protocol": self.protocol, "dscp": self.dscp}
        objectives = [
            f"link_share {op} {100 * mbit_s / CAPACITY_MBIT_S}%" if self.as_share else f"bandwidth {op} {mbit_s}Mbit/s"
            for op, mbit_s in ((">=", self.floor_mbit_s), ("<=", self.cap_mbit_s))
            if mbit_s
        ]
        when = self.hours and "{:02}:00-{:02}:00".format(*self.hours)
        spec = {"priority": self.priority, "objectives": objectives, "when": when, "link": self.link}
        return {key: value for key, value in spec.items() if value} | {"match": {k: v for k, v in match.items() if v}}

    def active(self, hour: int) -> bool:
        return not self.hours or (hour - self.hours[0]) % 24 < (self.hours[1] - self.hours[0]) % 24

    @functools.cached_property
    def packets(self) -> frozenset[Packet]:
        return frozenset(filter(self._matches, PACKETS))

    def _matches(self, packet: Packet) -> bool:
        protocols = [self.protocol] if self.protocol else ["tcp", "udp"] if self.ports else [packet.protocol]
        return (
            packet.protocol in protocols
            and (not self.ports or self.ports[0] <= packet.port <= self.ports[1])
            and self.dscp in (None, packet.dscp)
            and (not self.subnet or _is_in(packet.address, self.subnet))
        )


@functools.cache
def _is_in(address: str, subnet: str) -> bool:
    return ipaddress.ip_address(address) in ipaddress.ip_network(subnet)


def generate(chance: random.Random) -> list[RandomIntent]:
    return [_random_intent(chance, f"intent{number}") for number in range(chance.randint(2, 7))]


def _random_intent(chance: random.Random, name: str) -> RandomIntent:
    def happens(probability: float) -> bool:
        return chance.random() < probability

    ports = chance.choice(_RANGES) if happens(0.6) else None
    subnet = chance.choice(_SUBNETS) if happens(0.3) else None
    dscp = chance.choice((10, 46)) if happens(0.3) else None
    protocols = ("tcp", "udp", "sctp") if ports else ("tcp", "udp", "icmp")
    return RandomIntent(
        name=name,
        priority=chance.choice(list(RANK)),
        ports=ports,
        subnet=subnet,
        protocol=chance.choice(protocols) if happens(0.4) or not (ports or subnet or dscp) else None,
        dscp=dscp,
        floor_mbit_s=chance.randrange(50, 600, 10) if happens(0.4) else 0,
        cap_mbit_s=chance.randrange(20, 900, 10) if happens(0.3) else None,
        as_share=happens(0.3),
        hours=chance.choice(_HOURS) if happens(0.25) else None,
        link=chance.choice(["kv"] * 9 + ["kv2"]) if happens(0.2) else None,
    )


def faults(intents: Sequence[RandomIntent]) -> Iterator[str]:
    """For each real reason to refuse these intents, a phrase that the matching error message contains."""
    if any(intent.link == "kv2" for intent in intents):
        yield "has no link"
    for hour in range(24):
        active = [intent for intent in intents if intent.active(hour)]
        if sum(intent.floor_mbit_s for intent in active) > _RESERVABLE_MBIT_S:
            yield "add up to"
        for one, other in itertools.product(active, repeat=2):
            if other.cap_mbit_s and one.floor_mbit_s > other.cap_mbit_s and one.packets <= other.packets:
                yield from ("and capped at", "contradicts")
            plain = not (one.floor_mbit_s or one.cap_mbit_s or other.floor_mbit_s or other.cap_mbit_s)
            if one is not other and not (plain and one.priority == other.priority) and _overlap_unordered(one, other):
                yield "and neither is narrower"
        yield from _cap_faults(active)


def _cap_faults(active: Sequence[RandomIntent]) -> Iterator[str]:
    caps = sorted((intent for intent in active if intent.cap_mbit_s), key=_narrowness, reverse=True)
    caps.sort(key=lambda intent: intent.cap_mbit_s or 0)
    for tight, *looser in itertools.combinations(caps, 3):
        reach_out = all(each.packets & tight.packets and each.packets - tight.packets for each in looser)
        if reach_out and not looser[0].packets & looser[1].packets:
            yield "cannot keep all three"
    binding = [cap for cap in caps if ceiling_mbit_s(cap, active) == cap.cap_mbit_s]
    under: dict[RandomIntent, set[RandomIntent]] = {}
    for cap in binding:
        inside = {intent for intent in active if intent.packets <= cap.packets}
        under[cap] = inside.union(*(below for tighter, below in under.items() if tighter.packets & cap.packets))
        if sum(intent.floor_mbit_s for intent in under[cap]) > (cap.cap_mbit_s or 0):
            yield "are assured"


def ceiling_mbit_s(intent: RandomIntent, active: Sequence[RandomIntent]) -> int:
    """The tightest cap that covers all of the intent's packets."""
    return min(each.cap_mbit_s or CAPACITY_MBIT_S for each in active if intent.packets <= each.packets)


def _overlap_unordered(one: RandomIntent, other: RandomIntent) -> bool:
    crossing = one.ports and other.ports and one.ports[0] < other.ports[0] and one.ports[1] < other.ports[1]
    return one.packets == other.packets or bool(crossing and one.packets & other.packets)


def owners(packet: Packet, active: Sequence[RandomIntent]) -> list[RandomIntent]:
    """The narrowest intents that match the packet."""
    matching = [intent for intent in active if packet in intent.packets]
    return [intent for intent in matching if _narrowness(intent) == max(map(_narrowness, matching))]


def _narrowness(intent: RandomIntent) -> tuple[float, int, bool, bool]:
    """By port range, then subnet, then whether a DSCP and a protocol are stated."""
    prefix = int(intent.subnet.partition("/")[2]) if intent.subnet else 0
    by_ports = 1 / (intent.ports[1] - intent.ports[0] + 1) if intent.ports else 0
    return by_ports, prefix, bool(intent.dscp), bool(intent.protocol)
