"""Made-up clusters and traffic for the simulated cluster, drawn from a seed."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import merge
from typing import NamedTuple, Self

from engine.knobs import Formats
from engine.reports import FormatProfile, Role, StepSample, WorkerInfo
from engine.scheduler.step_time import fit
from intent.cluster.schema import Cluster
from planner.model.site import Site
from setpoint.lab.simulation.cluster import SimulatedCluster

KV_BYTES = 46080  # for each token
_SIZES = ((1, 1, 50), (4, 4, 900), (16, 16, 800), (1, 16, 136), (1, 64, 2080), (1, 64, 40000), (1, 256, 32896))
_LONGEST = 4  # times the mean length


def between(rng: random.Random, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_profile(rng: random.Random) -> FormatProfile:
    step_s, token_s, sequence_s = between(rng, 0.02, 0.05), between(rng, 0.0004, 0.002), between(rng, 0.0002, 0.001)
    steps = [StepSample(*size, step_s + token_s * size[1] + sequence_s * size[0]) for size in _SIZES]
    return FormatProfile(Formats().model_dump(), 0, 0, 10**8, KV_BYTES, steps)


def site_of(profile: FormatProfile, roles: Sequence[Role], blocks: int = 2048, link_bit_s: int = 0) -> Site:
    """The workers are named w0, w1 and so on."""
    workers, infos = [], {}
    for index, role in enumerate(roles):
        address = ("10.0.0.2", 7100 + index) if role == "decode" else None
        workers.append({"name": f"w{index}", "role": role})
        infos[f"w{index}"] = WorkerInfo("model", role, "cpu", "virtual", 8192, blocks, address, [profile])
    links = [{"name": "kv", "interface": "eth1", "capacity": link_bit_s}] if link_bit_s else []
    return Site(Cluster.model_validate({"workers": workers, "links": links}), infos)


class Sent(NamedTuple):
    at_s: float
    traffic_class: str
    prompt: list[int]
    output_tokens: int
    tenant: str


@dataclass(frozen=True)
class RequestStream:
    """Requests that arrive at random. Lengths are log-normal about their means."""

    traffic_class: str
    rate: float
    own_tokens: float  # of a prompt, after its prefix
    output_tokens: float
    spread: float = 0.3  # of the lengths' logarithms
    prefix_tokens: int = 0
    prefixes: int = 1  # different ones
    tenants: tuple[str, ...] = ("",)

    def each_s(self, profile: FormatProfile) -> float:
        """About the engine time of one request whose prefix is cached, in a batch of two."""
        model = fit(tuple(profile.steps))
        return model.prefill_s(round(self.own_tokens)) + self.output_tokens * model.seconds(2, 2, 0) / 2

    def at_load(self, profile: FormatProfile, engines: float) -> Self:
        """At the rate that keeps so many engines busy."""
        return replace(self, rate=engines / self.each_s(profile))

    def sent(self, rng: random.Random, start_s: float, end_s: float) -> Iterator[Sent]:
        def length(mean: float) -> int:
            return max(round(mean * min(rng.lognormvariate(-(self.spread**2) / 2, self.spread), _LONGEST)), 2)

        at_s = start_s
        while (at_s := at_s + rng.expovariate(self.rate)) < end_s:
            prefix, own = 1 + rng.randrange(self.prefixes), rng.randrange(1 << 20, 1 << 24)
            prompt = [prefix] * self.prefix_tokens + [own] * length(self.own_tokens)
            yield Sent(at_s, self.traffic_class, prompt, length(self.output_tokens), rng.choice(self.tenants))


def play(
    cluster: SimulatedCluster,
    streams: Iterable[RequestStream],
    seed: str,
    seconds: int,
    each_second: Callable[[], object],
) -> None:
    start_s = cluster.monotonic()
    own = (each.sent(random.Random(f"{seed} {n}"), start_s, start_s + seconds) for n, each in enumerate(streams))
    arrivals = merge(*own)
    due = next(arrivals, None)
    for second in range(1, seconds + 1):
        cluster.shape_links()
        while cluster.monotonic() < start_s + second:
            while due and due.at_s <= cluster.monotonic():
                cluster.submit(*due[1:])
                due = next(arrivals, None)
            cluster.advance(min(start_s + second, due.at_s if due else math.inf))
        each_second()
