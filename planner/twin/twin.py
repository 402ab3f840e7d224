"""The twin: a cluster and its recent load, asked what another configuration would deliver."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from enforcers.config import Configuration
from engine.knobs import DEFAULT_CLASS
from engine.reports import Guesses, Role
from engine.scheduler.step_time import StepTime, fit
from intent.cluster.links import LinkSpec
from intent.objective import Objective
from intent.schema import Intent
from intent.vocabulary import LINK_METRICS
from planner.model import kv_capacity, lossy_kv
from planner.model.links.compile import link_class
from planner.model.site import Site
from planner.twin import hit_curves
from planner.twin.cluster import VirtualWorker
from planner.twin.drafts import SimulatedDrafter
from planner.twin.external import virtual_server
from planner.twin.link import VirtualLink
from planner.twin.link_rates import GOODPUT, delay_s, shares
from planner.twin.sample import Sample
from planner.twin.simulation import Outcome, Simulation
from planner.twin.workload import IDLE_LINK, Demand, LinkLoad

SHORTEST_S, LONGEST_S = 20.0, 90.0
ARRIVALS_WANTED = 40
# Hits come from the working set's curve. The made-up prompts never return, so keeping them would only take time.
_PLAIN_CACHE = {"eviction": "lru", "pinning": False, "host_tier_bytes": 0, "disk_tier_bytes": 0}


@dataclass(frozen=True)
class Twin:
    site: Site
    demands: Mapping[str, Demand]
    slowdowns: Mapping[str, float]  # by worker
    links: Mapping[str, LinkLoad]
    working_sets: hit_curves.WorkingSets = field(default_factory=dict)
    guesses: Guesses = field(default_factory=Guesses)

    def step_time(self, worker: str, formats_key: str) -> StepTime:
        return fit(tuple(self.site.profile(worker, formats_key).steps)).scaled(self.slowdowns.get(worker, 1.0))

    def run(self, configuration: Configuration, horizon_s: float | None = None) -> "Forecast":
        roles = self.site.roles(configuration.workers)
        if not self.demands or not roles:
            return Forecast(self, configuration, Outcome(1.0, {}))
        sample, link = Sample.of(self.site, configuration, roles, self.slowdowns), self.site.kv_link
        workers = [self._worker(name, roles[name], configuration, factor) for name, factor in sample.workers.items()]
        policy, load = (configuration.links[link.name], self.link(link.name)) if link else (None, IDLE_LINK)
        rarest = min((demand.rate for demand in self.demands.values() if demand.rate), default=math.inf)
        horizon_s = horizon_s or min(max(ARRIVALS_WANTED / rarest, SHORTEST_S), LONGEST_S)
        demands = hit_curves.with_tiers(self.site, configuration.workers, self.working_sets, self.demands)
        gateway = configuration.gateway
        if sample.share == 1:
            kv_link = VirtualLink(policy, load, gateway.classes)
            return Forecast(self, configuration, Simulation(workers, kv_link, gateway.routing, demands).run(horizon_s))
        kv_link = VirtualLink(policy, sample.background_load(load, gateway.classes), ())
        outcome = Simulation(workers, kv_link, gateway.routing, sample.scaled_down(demands)).run(
            min(horizon_s, SHORTEST_S)
        )
        ranks = {name: workers[0].scheduler.knobs.of(name).priority for name in demands}
        return Forecast(self, configuration, sample.scaled_up(outcome, demands, ranks))

    def _worker(self, name: str, role: Role, configuration: Configuration, time_factor: float) -> VirtualWorker:
        info, knobs, link = self.site.workers[name], configuration.workers[name], self.site.kv_link
        kv_bytes, step_time = self.site.profile(name, knobs.key).kv_bytes_per_token, self.step_time(name, knobs.key)
        if link:
            kv_bytes = lossy_kv.wire_token_bytes(self.site, name, knobs, configuration.links[link.name].rate_bit_s)
        plain, step_time = knobs.model_copy(update=_PLAIN_CACHE), step_time.scaled(step_time.scale * time_factor)
        if info.server:
            return virtual_server(info.server, knobs, step_time)
        worker = VirtualWorker(role, plain, info.device_blocks, kv_bytes, step_time)
        worker.drafter = SimulatedDrafter(self.guesses)
        return worker

    def steady(self, configuration: Configuration, traffic_class: str) -> tuple[float, float] | None:
        """The mean TTFT and time for each further token, of a class's clients, over about three requests each."""
        demand, (name, knobs) = self.demands[traffic_class], next(iter(configuration.workers.items()))
        model, (prompt, _, output) = self.step_time(name, knobs.key), demand.typical
        round_s = demand.clients * model.prefill_s(prompt) + output * model.seconds(demand.clients, demand.clients, 0)
        traffic = self.run(configuration, 3 * round_s).outcome.classes[traffic_class]
        if not traffic.requests:
            return None
        return fmean(traffic.latencies["ttft"]), fmean(traffic.latencies["itl"])

    def link(self, name: str) -> LinkLoad:
        return self.links.get(name, IDLE_LINK)


@dataclass(frozen=True)
class Forecast:
    twin: Twin
    configuration: Configuration
    outcome: Outcome

    @property
    def tokens_per_s(self) -> float:
        return self.outcome.tokens / self.outcome.seconds

    @property
    def quality_loss(self) -> float:
        profiles = (self.twin.site.profile(name, knobs.key) for name, knobs in self.configuration.workers.items())
        return max((profile.quality_loss for profile in profiles), default=0.0)

    def value(self, intent: Intent, objective: Objective, percent: float | None = None) -> float | None:
        """None where there is no load to go by, or no model of the metric. `percent` replaces the objective's own."""
        if objective.metric in LINK_METRICS:
            links = [link for link in self.twin.site.cluster.links if link.is_meant_by(intent.link)]
            values = [value for link in links if (value := self._on_link(link, intent, objective)) is not None]
            return max(values, default=None) if objective.op == "<=" else min(values, default=None)
        site, workers, name = self.twin.site, self.configuration.workers, intent.traffic_class
        if objective.metric == "cache_hit_rate":
            return hit_curves.hit_rate(site, workers, name, self.twin.working_sets.get(name, {}))
        if (objective.metric, objective.op, name) == ("memory", "<=", DEFAULT_CLASS):
            return sum(kv_capacity.memory_bytes(site, each, workers[each]) for each in site.roles(workers)) or None
        traffic = self.outcome.classes.get(intent.traffic_class)
        if traffic is None:
            return None
        if objective.op == ">=" and objective.metric in ("throughput", "request_rate"):
            done = traffic.output_tokens if objective.metric == "throughput" else traffic.requests
            rate = done / self.outcome.seconds
            unknown = not traffic.counted or (self._asks_less(intent, objective) and rate < objective.value)
            return None if unknown else rate
        samples = sorted(traffic.latencies.get(objective.metric, ()))
        if not samples:
            return None
        if objective.percent is None:
            return fmean(samples)
        return samples[max(math.ceil((percent or objective.percent) / 100 * len(samples)), 1) - 1]

    def _asks_less(self, intent: Intent, floor: Objective) -> bool:
        demand = self.twin.demands[intent.traffic_class]
        each = fmean(shape.output_tokens for shape in demand.shapes) if floor.metric == "throughput" else 1
        return not demand.clients and demand.rate * each < floor.value

    def _on_link(self, link: LinkSpec, intent: Intent, objective: Objective) -> float | None:
        policy, load, name = self.configuration.links[link.name], self.twin.link(link.name), link_class(intent)
        if not load.demand_bit_s.get(name):
            return None
        if objective.metric == "link_delay":
            return delay_s(policy, load.demand_bit_s, load.path_bit_s, standing_queue_s=load.downstream_delay_s)[name]
        if objective.op == ">=" and load.demand_bit_s[name] == math.inf:
            on_the_wire_bit_s = shares(policy, load.demand_bit_s, load.path_bit_s)[name] / GOODPUT
            return on_the_wire_bit_s / (link.capacity_bit_s if objective.metric == "link_share" else 1)
        return None
