"""How fast each objective spends its error budget, over the spans that burn-rate alerts compare."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from intent.objective import Objective
from intent.schema import Intent
from planner.assurance.judge import allowed_misses
from planner.metrics.readings import read
from planner.model.site import Site
from planner.record import packing, spans
from planner.record.record import Record

OVER_S = {"5m": 5 * spans.MINUTE, "30m": 30 * spans.MINUTE, "1h": spans.HOUR, "6h": 6 * spans.HOUR}


class Burn(NamedTuple):
    intent: str
    objective: Objective
    over: str
    rate: float  # at 1, the misses are just those that the objective allows


def burn_rates(record: Record, site: Site, intents: Sequence[Intent]) -> Iterator[Burn]:
    """For any thread."""
    now = record.now
    for over, seconds in OVER_S.items():
        start, end = spans.widened(now - seconds, now, now)
        totals = packing.total(record.rollups.between(start, end))
        stretch = record.stretch(start, end, totals)
        for intent in intents:
            for objective in intent.objectives:
                allowed = allowed_misses(objective)
                if allowed and (missed := read(site, stretch, intent, objective).missed) is not None:
                    yield Burn(intent.name, objective, over, missed / allowed)
