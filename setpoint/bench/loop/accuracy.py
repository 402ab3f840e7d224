"""How far the twin is from a live run: the same arrivals and configurations, played in simulation."""

from collections.abc import Sequence
from dataclasses import dataclass

from enforcers.config import Configuration
from engine.reports import StepSample
from engine.scheduler.step_time import fit
from planner.twin.workload import RECENT_S
from setpoint.bench.loop.judging import WINDOW_S, RequestRecord
from setpoint.bench.loop.playback import Playback
from setpoint.bench.loop.scenarios import Conditions, Scenario
from setpoint.traffic.geometry import percentile

FIGURES = ("p95_ttft_s", "tokens_per_s")
Steps = Sequence[tuple[float, list[StepSample]]]  # of the one worker, by the time of their report


@dataclass(frozen=True)
class _Replay(Scenario):
    """The twin is not told of a neighbour."""

    slowdowns: Sequence[float] = ()  # for each window

    def conditions(self, at_s: float) -> Conditions:
        return Conditions(self.slowdowns[min(int(at_s / WINDOW_S), len(self.slowdowns) - 1)])


def errors(
    scenario: Scenario, phases: Sequence[Configuration], records: list[RequestRecord], steps: Steps
) -> dict[str, dict[str, list[float]]]:
    """For each half of the run. Corrected, each window goes by the live steps before it, and never by its own."""

    def correction(start: float) -> float:
        ((name, knobs),) = phases[start > scenario.change_s].workers.items()
        model = fit(tuple(scenario.site.profile(name, knobs.key).steps))
        return model.slowdown([step for at_s, own in steps if start - RECENT_S < at_s <= start for step in own])

    corrections = list(map(correction, range(0, int(scenario.seconds), WINDOW_S)))
    found = {}
    for kind, slowdowns in (("corrected", corrections), ("from the profile alone", [1.0])):
        replay = _Replay(**vars(scenario), slowdowns=slowdowns)
        predicted = Playback(replay, phases[0], 0, step_noise=0).play_phases(phases[1])
        pairs = [(_half(scenario, records, half), _half(scenario, predicted, half)) for half in (0, 1)]
        found[kind] = {figure: [abs(twin[figure] / real[figure] - 1) for real, twin in pairs] for figure in FIGURES}
    return found


def _half(scenario: Scenario, records: list[RequestRecord], half: int) -> dict[str, float]:
    start, span = half * scenario.seconds / 2, scenario.seconds / 2
    own = (each for each in records if each.traffic_class == scenario.intents[0].traffic_class)
    return {
        "p95_ttft_s": percentile([each.ttft for each in own if start <= each.at_s < start + span], 95),
        "tokens_per_s": sum(each.tokens for each in records if start <= each.at_s + each.e2e < start + span) / span,
    }
