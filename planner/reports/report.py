"""Whether the promises were kept over a stretch of the past, by the record and the intents that are stored now."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from engine.sketch import first_bucket_above
from intent.objective import Objective
from intent.report import ClassReport, ObjectiveReport, Outage, Report
from intent.schema import Intent
from intent.vocabulary import LATENCY_METRICS
from planner.assurance.judge import judge_objective
from planner.metrics.readings import lost_samples, read
from planner.model.links.compile import link_class
from planner.model.site import Site
from planner.record import outages, packing, spans
from planner.record.archive import Gap
from planner.record.packing import Packed
from planner.record.record import Record
from planner.record.stretch import Stretch, is_class, queue_subject

MOST_STEPS = 75
_ENDINGS = ("completed", "failed", "shed", "limited", "abandoned")
_NOTHING = Packed()


@dataclass(frozen=True)
class _Step:
    totals: Mapping[str, Packed]
    estimated: Mapping[str, int]


def report(
    record: Record, site: Site, intents: Iterable[Intent], since: float, until: float, only: Collection[str] = ()
) -> Report:
    """The times are the record's. `only` names the classes to keep."""
    now = record.now
    start, end = record.retained(since, until)
    end = max(end, start + 1)
    fine_enough = (span for span in spans.SPANS if span >= spans.finest(now - since))
    span = next((span for span in fine_enough if end - start <= MOST_STEPS * span), spans.DAY)
    edges = [start, *range((start // span + 1) * span, end, span), end]
    parts, gaps = defaultdict(list), record.gaps()
    for rollup in record.rollups.between(start, end, span):
        parts[rollup.start // span].append(rollup)
    steps = [_Step(packing.total(parts[at // span]), outages.estimated(gaps, at, to)) for at, to in pairwise(edges)]
    totals = packing.summed_by_subject(step.totals for step in steps)
    stretch, stated = record.stretch(start, end, totals), defaultdict(list)
    for intent in intents:
        stated[intent.traffic_class].append(intent)
    served = (name for name, total in totals.items() if is_class(name) and _ended(total))
    names = sorted(only or {*stated, *served, *filter(is_class, +Counter(stretch.estimated))})
    return Report(
        since=record.moment_of(start),
        until=record.moment_of(min(end, now)),
        step_s=span,
        steps=[record.moment_of(at) for at in edges[:-1]],
        classes=[_of_class(site, name, stated[name], stretch, steps) for name in names],
        outages=[_outage(record, gap, stretch, names) for gap, _ in outages.overlaps(gaps, start, end)],
    )


def _ended(total: Packed) -> int:
    return int(sum(total.counts.get(ending, 0) for ending in _ENDINGS))


def _of_class(
    site: Site, name: str, intents: Sequence[Intent], stretch: Stretch, steps: Sequence[_Step]
) -> ClassReport:
    counts, requests = stretch.requests(name).counts, [_ended(step.totals.get(name, _NOTHING)) for step in steps]
    return ClassReport(
        traffic_class=name,
        requests=sum(requests),
        failed=int(counts["failed"] + counts["shed"]),
        limited=int(counts["limited"]),
        abandoned=int(counts["abandoned"]),
        estimated=int(counts["estimated"]),
        objectives=[_of_objective(site, each, own, stretch, steps) for each in intents for own in each.objectives],
        requests_by_step=requests,
    )


def _of_objective(
    site: Site, intent: Intent, objective: Objective, stretch: Stretch, steps: Sequence[_Step]
) -> ObjectiveReport:
    reading = read(site, stretch, intent, objective)
    status = judge_objective(objective, reading, None)
    return ObjectiveReport(
        intent=intent.name,
        **status.model_dump(include=set(ObjectiveReport.model_fields)),
        attainment=None if reading.missed is None else 1 - reading.missed,
        attainments=_attainments(site, intent, objective, steps),
    )


def _attainments(site: Site, intent: Intent, objective: Objective, steps: Sequence[_Step]) -> list[float | None]:
    """Over several links, the worst one's."""
    if objective.metric not in (*LATENCY_METRICS, "error_rate", "packet_loss"):
        return []
    subjects = [site.traffic_of(intent)]
    if objective.metric in ("link_delay", "packet_loss"):
        links = (link.name for link in site.cluster.links if link.is_meant_by(intent.link))
        subjects = [queue_subject(link, link_class(intent)) for link in links]
    first_miss = first_bucket_above(objective.value)
    shares = [[_good_share(each, objective.metric, first_miss, step) for step in steps] for each in subjects]
    return [None if (worst := min(own)) == math.inf else round(worst, 6) for own in zip(*shares, strict=True)]


def _good_share(subject: str, metric: str, first_miss: int, step: _Step) -> float:
    """Infinite with no samples."""
    total = step.totals.get(subject, _NOTHING)
    good, bad = 0.0, lost_samples(metric, total.counts, step.estimated.get(subject, 0))
    if buckets := total.sketches.get(metric):
        slow = buckets.count_from(first_miss)
        good, bad = buckets.count - slow, bad + slow
    elif metric in ("error_rate", "packet_loss"):
        good = total.counts.get("completed", 0) + total.counts.get("sent_packets", 0)
    return good / (good + bad) if good + bad else math.inf


def _outage(record: Record, gap: Gap, stretch: Stretch, names: Collection[str]) -> Outage:
    estimated = outages.estimated([gap], stretch.start, stretch.end)
    return Outage(
        start=record.moment_of(gap.start),
        end=record.moment_of(gap.end),
        seconds=round(gap.end - gap.start, 1),
        cause=gap.cause,
        charged=gap.cause in ("lost", "paused"),
        cut={name: count for name, count in gap.cut.items() if name in names},
        estimated={name: count for name, count in estimated.items() if count and name in names},
    )
