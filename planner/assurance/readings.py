"""What each metric read over a stretch of time. Nothing here knows of states."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

from enforcers.config import link_target
from enforcers.link.policy import ClassTraffic, LinkReport
from engine.knobs import DEFAULT_CLASS
from engine.reports import Latency
from engine.sketch import Sketch
from intent.cluster import LinkSpec
from intent.objective import Objective
from intent.schema import Intent
from planner.assurance.metrics import ClassWindow, Metrics
from planner.kv import curves, lossy, shares
from planner.links.compile import link_class
from planner.site import Site

MIN_SAMPLES = 10
MIN_SECONDS = 5.0  # rates are judged over at least this long
SHAPING_TOLERANCE = 0.05  # what HTB's timers and bursts allow
STALE = "the metrics are stale"
IDLE = "no traffic"
EMBEDDED_METRICS = ("quality_loss", "memory", "kv_transfer_time")  # in a mixed cluster, of the embedded workers


@dataclass(frozen=True)
class Reading:
    value: float | None = None  # None: there is nothing to judge, and `note` says why
    samples: int = 0
    note: str = ""
    excused: bool = False  # the target is met whatever the value: a floor without demand, or within tolerance
    missed: float | None = None  # of a latency's samples, the share beyond the target


@dataclass(frozen=True)
class _Question:
    site: Site
    metrics: Metrics
    intent: Intent
    objective: Objective
    since: float

    @property
    def traffic(self) -> ClassWindow:
        return self.metrics.of_class(self.intent.traffic_class, self.since)


def read(site: Site, metrics: Metrics, intent: Intent, objective: Objective, since: float) -> Reading:
    question = _Question(site, metrics, intent, objective, since)
    if objective.metric in _LINK_READERS:
        return _worst_link(question)
    if not site.workers:
        return Reading(note="the cluster has no workers")
    if objective.metric in EMBEDDED_METRICS and not site.embedded:
        return Reading(note="it cannot be seen from outside a worker")
    if metrics.gateway_is_stale:
        return Reading(note=STALE)
    return _SERVING_READERS[objective.metric](question)


def _statistic(sketch: Sketch, objective: Objective) -> Reading:
    if sketch.count < MIN_SAMPLES:
        return _too_few(sketch.count)
    value = sketch.mean() if objective.percent is None else sketch.percentile(objective.percent)
    note = f"{sketch.lost} failed or were shed" if sketch.lost else ""
    return Reading(value, sketch.count, note, missed=sketch.share_above(objective.value))


def _too_few(samples: int) -> Reading:
    return Reading(samples=samples, note=f"{samples} of the {MIN_SAMPLES} samples needed" if samples else IDLE)


def _latency(q: _Question) -> Reading:
    """A request that failed, was shed or is still waiting past the target counts as a miss."""
    traffic, metric = q.traffic, cast(Latency, q.objective.metric)
    sketch, counts = traffic.latencies[metric], traffic.counts
    lost = {"ttft": counts["unanswered"], "e2e": counts["failed"] + counts["shed"]}
    sketch.add(math.inf, lost.get(metric, 0))
    for request in traffic.in_flight:
        started = {
            "ttft": request.arrived_at if request.last_token_at is None else None,
            "e2e": request.arrived_at,
            "itl": request.last_token_at,
        }.get(metric)
        if started is not None and q.metrics.now - started > q.objective.value:
            sketch.add(q.metrics.now - started)
    return _statistic(sketch, q.objective)


def _rate(q: _Question) -> Reading:
    traffic, is_cap = q.traffic, q.objective.op == "<="
    counts = traffic.counts
    if q.objective.metric == "throughput":
        done = counts["output_tokens"]
    else:
        done = counts["arrived"] - counts["limited"] - counts["shed"] if is_cap else counts["completed"]
    if not is_cap and not counts["arrived"] and not any(traffic.concurrency):
        return Reading(note=IDLE)
    if traffic.seconds < MIN_SECONDS:
        return Reading(samples=done, note="too soon to tell")
    rate = done / traffic.seconds
    if is_cap:  # a limiter lets one second's worth through at once
        return Reading(rate, done, excused=done <= q.objective.value * (traffic.seconds + 1) + 1)
    always_busy = sum(map(bool, traffic.concurrency)) >= 0.9 * len(traffic.concurrency)
    outstanding = len(traffic.in_flight) + counts["completed"]
    if q.objective.metric == "request_rate":  # requests that take a while overlap without being held back
        always_busy = always_busy and (counts["arrived"] >= q.objective.value * traffic.seconds or _queued(traffic))
    if rate < q.objective.value and not counts["shed"] and not (always_busy and outstanding):
        return Reading(rate, done, "demand is below the floor", excused=True)
    return Reading(rate, done)


def _queued(traffic: ClassWindow) -> bool:
    return sum(request.last_token_at is None for request in traffic.in_flight) > 1


def _error_rate(q: _Question) -> Reading:
    counts = q.traffic.counts
    errors = counts["failed"] + counts["shed"]
    total = errors + counts["completed"]
    return Reading(errors / total, total) if total >= MIN_SAMPLES else _too_few(total)


def _cache_hit_rate(q: _Question) -> Reading:
    counts = q.traffic.counts
    if blind := [name for name, info in q.site.serving.items() if info.server and not info.server.counts_cached]:
        return Reading(note=f"{blind[0]} does not count cached tokens")
    if counts["completed"] >= MIN_SAMPLES and counts["prompt_tokens"]:
        return Reading(counts["cached_tokens"] / counts["prompt_tokens"], counts["completed"])
    # Misses can make the queue longer than the window. Then it goes by the prompts that began in the window.
    prefillers = [name for name, info in q.site.workers.items() if info.role != "decode"]
    reports = (report for name in prefillers for report in q.metrics.of_worker(name, q.since + 1))
    begun = curves.total(reports, q.intent.traffic_class)
    if begun.prompts >= MIN_SAMPLES and _queued(q.traffic):
        return Reading(begun.cached / begun.tokens, begun.prompts)
    return _too_few(counts["completed"])


def _quality_loss(q: _Question) -> Reading:
    losses = []
    for name in q.site.serving.keys() & q.site.embedded:
        reports = q.metrics.of_worker(name, q.metrics.now - MIN_SECONDS)
        if not reports:
            return Reading(note=STALE)
        losses.append(lossy.quality_loss(q.site, name, reports[-1].formats_key, reports[-1].lossy_kv))
    return Reading(max(losses), len(losses)) if losses else Reading(note=STALE)


def _memory(q: _Question) -> Reading:
    name, total, samples = q.intent.traffic_class, 0, 0
    for worker in q.site.serving.keys() & q.site.embedded:
        reports = q.metrics.of_worker(worker, min(q.since, q.metrics.now - 1))
        if not reports:
            return Reading(note=STALE)
        samples += len(reports)
        if name == DEFAULT_CLASS:
            total += max(report.memory_bytes for report in reports)
        else:
            loads = [report.classes[name] for report in reports if name in report.classes]
            total += max((load.device_bytes + load.host_bytes for load in loads), default=0)
    if not samples:
        return Reading(note=STALE)
    if q.objective.op == ">=" and total < q.objective.value and not _queued(q.traffic):
        return Reading(total, samples, "demand is below the floor", excused=True)
    return Reading(total, samples)


def _cost(q: _Question) -> Reading:
    """The class pays for the window in proportion to its share of the engines' time and memory."""
    if not q.site.cluster.cost_per_hour:
        return Reading(note="the cluster file states no costPerHour")
    traffic = q.traffic
    if traffic.counts["completed"] < MIN_SAMPLES:
        return _too_few(traffic.counts["completed"])
    weights = shares.weights(report for worker in q.site.workers for report in q.metrics.of_worker(worker, q.since))
    own, everyone = weights.get(q.intent.traffic_class, 0), sum(weights.values())
    tokens = traffic.counts["prompt_tokens"] + traffic.counts["output_tokens"]
    if not everyone or not tokens:
        return Reading(note=STALE)
    dollars = q.site.cluster.cost_per_hour * traffic.seconds / 3600 * own / everyone
    return Reading(dollars / tokens * 1e6, traffic.counts["completed"])


def _worst_link(q: _Question) -> Reading:
    links = [link for link in q.site.cluster.links if link.is_meant_by(q.intent.link)]
    gone = [link for link in links if link.node and link_target(link.name) in q.site.lost]  # with their nodes
    links = [link for link in links if link not in gone] or links
    readings = [_one_link(q, link, q.metrics.of_link(link.name, q.since)) for link in links]
    if not readings:
        return Reading(note="the cluster has no links")
    missed = [r for r in readings if r.value is not None and not r.excused and not q.objective.holds(r.value)]
    blind = [r for r in readings if r.value is None and r.note != IDLE]
    known = [r for r in readings if r.value is not None]
    worst = max if q.objective.op == "<=" else min
    return worst(missed or blind or known or readings, key=lambda reading: reading.value or 0)


def _one_link(q: _Question, link: LinkSpec, reports: list[LinkReport]) -> Reading:
    if not reports:
        return Reading(note="too soon to tell" if q.metrics.of_link(link.name, q.metrics.now - MIN_SECONDS) else STALE)
    if reports[-1].fault:
        return Reading(note=reports[-1].fault)
    name = link_class(q.intent)
    return _LINK_READERS[q.objective.metric](q.objective, link, [(r, r.classes.get(name, _SILENT)) for r in reports])


_Intervals = list[tuple[LinkReport, ClassTraffic]]
_SILENT = ClassTraffic(0, 0, 0, 0, [])


def _bandwidth(objective: Objective, link: LinkSpec, intervals: _Intervals) -> Reading:
    scale = link.capacity_bit_s if objective.metric == "link_share" else 1
    packets = sum(traffic.sent_packets for _, traffic in intervals)
    if objective.op == "<=":
        value = _bit_s(intervals) / scale
        return Reading(value, packets, excused=value <= objective.value * (1 + SHAPING_TOLERANCE))
    if not packets:
        return Reading(note=IDLE)
    pressing = [(report, traffic) for report, traffic in intervals if _is_held_back(report, traffic)]
    if len(pressing) < 2:
        value = _bit_s(intervals) / scale
        return Reading(value, packets, "" if objective.holds(value) else "demand is below the floor", excused=True)
    value = _bit_s(pressing) / scale
    return Reading(value, packets, excused=value >= objective.value * (1 - SHAPING_TOLERANCE))


def _is_held_back(report: LinkReport, traffic: ClassTraffic) -> bool:
    """Queued throughout the interval, in our qdisc or beyond it."""
    queued_here = bool(traffic.backlog_bytes) and len(traffic.delays_s) > 1 and all(traffic.delays_s)
    return queued_here or (bool(traffic.sent_packets) and _queues_downstream(report))


def _queues_downstream(report: LinkReport) -> bool:
    return report.path_bit_s is not None and report.path_bit_s < report.rate_bit_s


def _bit_s(intervals: Iterable[tuple[LinkReport, ClassTraffic]]) -> float:
    seconds = sum(report.interval_s for report, _ in intervals)
    return 8 * sum(traffic.sent_bytes for _, traffic in intervals) / seconds if seconds else 0.0


def _link_delay(objective: Objective, _: LinkSpec, intervals: _Intervals) -> Reading:
    sketch = Sketch()
    for report, traffic in intervals:
        for delay in traffic.delays_s:
            sketch.add(delay + (report.downstream_delay_s if _queues_downstream(report) else 0))
    return _statistic(sketch, objective)


def _packet_loss(_: Objective, __: LinkSpec, intervals: _Intervals) -> Reading:
    dropped = sum(traffic.dropped_packets for _, traffic in intervals)
    total = dropped + sum(traffic.sent_packets for _, traffic in intervals)
    return Reading(dropped / total, total) if total >= MIN_SAMPLES else _too_few(total)


_SERVING_READERS: dict[str, Callable[[_Question], Reading]] = {
    **dict.fromkeys(("ttft", "itl", "tpot", "e2e", "kv_transfer_time"), _latency),
    **dict.fromkeys(("throughput", "request_rate"), _rate),
    "error_rate": _error_rate,
    "cache_hit_rate": _cache_hit_rate,
    "quality_loss": _quality_loss,
    "memory": _memory,
    "cost": _cost,
}
_LINK_READERS: dict[str, Callable[[Objective, LinkSpec, _Intervals], Reading]] = {
    **dict.fromkeys(("bandwidth", "link_share"), _bandwidth),
    "link_delay": _link_delay,
    "packet_loss": _packet_loss,
}
