"""A large cluster is simulated by a few of its workers, under their share of the load."""

import math
import random
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from enforcers.config import Configuration
from engine.reports import Role
from planner.model.site import Site
from planner.twin.simulation import ClassOutcome, Outcome
from planner.twin.workload import Demand, LinkLoad

FEW_WORKERS = 4
_MOST_ROUNDING = 0.1  # of a kind's share of the load; it is made up for by the speed of its workers
_ENOUGH_SAMPLES = 40


@dataclass(frozen=True)
class Sample:
    share: float
    workers: dict[str, float]  # each with the factor on its step times

    @classmethod
    def of(
        cls, site: Site, configuration: Configuration, roles: Mapping[str, Role], slowdowns: Mapping[str, float]
    ) -> "Sample":
        """Every kind of worker in its proportion, spread over the speeds that they have."""
        kinds: defaultdict[Hashable, list[str]] = defaultdict(list)
        for name, role in roles.items():
            kinds[role, site.workers[name].backend, configuration.workers[name].key].append(name)
        total = len(roles)
        shares = (count / total for count in range(min(FEW_WORKERS, total), total + 1))
        share = next(each for each in shares if all(_divides(each * len(names)) for names in kinds.values()))
        workers = {}
        for names in kinds.values():
            by_speed, count = sorted(names, key=lambda name: slowdowns.get(name, 1)), round(share * len(names))
            for index in range(count):
                workers[by_speed[int((index + 0.5) * len(names) / count)]] = count / (share * len(names))
        return cls(share, {name: workers[name] for name in roles if name in workers})

    def scaled_down(self, demands: Mapping[str, Demand]) -> dict[str, Demand]:
        """What rounding takes from one class goes to the next, so that many small ones add up to their share."""
        clients = _shared_out([demand.clients for demand in demands.values()], self.share, 0.5)
        return {
            name: replace(demand, clients=own, arrivals=self._arrivals(name, demand))
            for (name, demand), own in zip(demands.items(), clients, strict=True)
        }

    def background_load(self, link: LinkLoad, serving: Collection[str]) -> LinkLoad:
        """The KV of the workers that are left out still crosses the link."""
        rates = {name: rate * (1 - self.share * (name in serving)) for name, rate in link.demand_bit_s.items()}
        return replace(link, demand_bit_s=rates)

    def scaled_up(self, outcome: Outcome, demands: Mapping[str, Demand], ranks: Mapping[str, int]) -> Outcome:
        """Counts are scaled up. A class with few latencies takes those of all with its rank and such prompts."""
        sampled = self.scaled_down(demands)
        kinds = {name: (ranks[name], round(math.log2(each.typical.prompt_tokens))) for name, each in demands.items()}
        pools: defaultdict[Hashable, ClassOutcome] = defaultdict(ClassOutcome)
        for name, own in outcome.classes.items():
            for metric, seconds in own.latencies.items():
                pools[kinds[name]].latencies[metric] += seconds
        classes = {}
        for name, own in outcome.classes.items():
            sent, all_sent = (each[name].clients or each[name].rate for each in (sampled, demands))
            latencies = own if len(own.latencies["ttft"]) >= _ENOUGH_SAMPLES else pools[kinds[name]]
            counts = (own.requests, own.output_tokens, own.computed_tokens)
            requests, output, computed = (round(count * all_sent / sent) if sent else 0 for count in counts)
            classes[name] = ClassOutcome(latencies.latencies, requests, output, computed, counted=bool(sent))
        return replace(outcome, classes=classes, tokens=round(outcome.tokens / self.share))

    def _arrivals(self, name: str, demand: Demand) -> tuple[int, ...]:
        if self.share == 1:
            return demand.arrivals
        rounds = math.ceil(1 / self.share)  # so that a class with one request in its record keeps that one
        return tuple(_shared_out(list(demand.arrivals) * rounds, self.share, random.Random(name).random()))


def _divides(workers: float) -> bool:
    return abs(round(workers) / workers - 1) <= _MOST_ROUNDING


def _shared_out(counts: list[int], share: float, carry: float) -> list[int]:
    totals = (int(carry + share * total) for total in accumulate(counts, initial=0))
    return [after - before for before, after in pairwise(totals)]
