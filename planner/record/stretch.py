"""The record from one time to another, as the readings take it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from engine.reports import class_of, traffic_name
from planner.metrics.tally import Counts, Tally
from planner.record import outages
from planner.record.archive import Gap

CLUSTER = "/cluster"  # other subjects are named by `traffic_name`, and no class has a slash in its name


def target_subject(target: str) -> str:
    """Of a worker or a link."""
    return f"/{target}"


def queue_subject(link: str, link_class: str) -> str:
    return f"/link/{link}/{link_class}"


def is_class(subject: str) -> bool:
    return not subject.startswith("/") and subject == class_of(subject)


@dataclass(frozen=True)
class Stretch:
    start: float
    end: float
    total: Callable[[str], Tally]
    gaps: Sequence[Gap]
    first_seen: Mapping[str, int]

    @cached_property
    def estimated(self) -> Mapping[str, int]:
        return outages.estimated(self._own_gaps, self.start, self.end)

    @cached_property
    def _own_gaps(self) -> list[Gap]:
        return [gap for gap, _ in outages.overlaps(self.gaps, self.start, self.end)]

    @property
    def reports(self) -> float:
        return self.cluster().counts["reports"]

    def seconds(self, traffic_class: str = CLUSTER) -> float:
        """From the class's first request on, and less the time in which nothing was meant to run."""
        start = max(self.start, self.first_seen.get(traffic_class, self.start))
        off = outages.overlaps((gap for gap in self._own_gaps if gap.cause in ("stopped", "restored")), start, self.end)
        return max(self.end - start - sum(seconds for _, seconds in off), 0)

    def requests(self, traffic_class: str) -> Tally:
        tally = self.total(traffic_class)
        if estimated := self.estimated.get(traffic_class):
            return replace(tally, counts=Counts(tally.counts, estimated=estimated))
        return tally

    def engines(self, traffic_class: str) -> Tally:
        return self.total(traffic_class)

    def cluster(self, model: str = "") -> Tally:
        return self.total(traffic_name(CLUSTER, model))

    def queue(self, link: str, link_class: str) -> Tally:
        return self.total(queue_subject(link, link_class))
