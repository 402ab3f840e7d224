"""The baseline: the scheduler with no deadlines, and with its knobs tuned in hindsight for each phase of a scenario."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from pydantic import JsonValue

from enforcers.config import Configuration, Settings, class_knob, worker_target
from engine.knobs import ClassKnobs
from engine.scheduler.step_time import fit
from planner.assurance.calibration import observe_twin, recent_steps
from planner.metrics.readings import MetricReading
from planner.metrics.recent import Metrics
from planner.model.stated import allowed_profiles, deadlines
from planner.model.tuning import TIE_BREAK, combined
from planner.propose import critic
from planner.propose.remedies.catalog import REMEDIES
from planner.propose.situation import Situation
from setpoint.bench.loop import strategies
from setpoint.bench.loop.judging import Figures, judge
from setpoint.bench.loop.playback import Playback
from setpoint.bench.loop.scenarios import Scenario

Choice = dict[str, int]  # by ladder, one of its rungs, counted from 1; 0 or absent leaves it out
_CHUNKS = (384, 256, 192, 128, 96, 64, 48, 32, 24, 16, 12, 8)
_COARSE_RUNGS = 4
_NOISE = 1.005


def without_deadlines(scenario: Scenario) -> Configuration:
    """The stated priorities hold, and only the token budget bounds a step."""
    stated, unset = strategies.stated(scenario).stated, Settings()
    for worker, knobs in stated.workers.items():
        names = [class_knob(name, knob) for name in knobs.classes for knob in deadlines([])]
        unset[worker_target(worker)] = dict.fromkeys(["max_step_s", *names])
    return stated.overlaid(unset)


def best_tunings(runs: Sequence[Scenario]) -> list[Settings]:
    """For each phase. One phase's tuning may serve both better, since a change of formats pauses the engine.

    A tuning that just holds in its phase alone may miss in the whole run. Then its neighbours are tried there too.
    """
    (first, *near_first), (second, *near_second) = (
        SearchSpace([run.phase(index) for run in runs]).best_and_neighbours() for index in (0, 1)
    )

    def scored(tunings: list[Settings]) -> tuple[Figures, list[Settings]]:
        return _figures(runs, tunings), tunings

    tried = list(map(scored, [[first, second], [second, second], [first, first]]))
    if max(figures for figures, _ in tried).met < 1:
        tried += map(scored, [[each, second] for each in near_first] + [[first, each] for each in near_second])
    return max(tried, key=lambda each: each[0].goodput)[1]


def configurations(scenario: Scenario, tunings: Sequence[Settings]) -> list[Configuration]:
    return list(map(without_deadlines(scenario).overlaid, tunings))


class SearchSpace:
    """The knobs of one phase, and the goodput that each choice gives on its runs."""

    def __init__(self, runs: Sequence[Scenario]) -> None:
        self._runs, self._situation = runs, _at_the_end(runs[0])
        self._ladders = dict(_ladders(self._situation))
        self._goodputs: dict[str, float] = {}
        self._offered = fmean(sum(len(a.prompt) + a.output_tokens for a in run.arrivals) / run.seconds for run in runs)

    def best_and_neighbours(self) -> list[Settings]:
        """Coordinate search: every ladder coarsely, and then the neighbouring rungs until none helps."""
        lengths = {name: len(ladder) for name, ladder in self._ladders.items()}
        coarse = {name: range(length, 0, -1 - length // _COARSE_RUNGS) for name, length in lengths.items()}
        choice = self._sweep({}, coarse)
        while True:
            near = {name: [rung - 1, min(rung + 1, lengths[name])] for name, rung in choice.items() if rung}
            if (refined := self._sweep(choice, near)) == choice:
                others = (choice | {name: rung} for name, rungs in near.items() for rung in rungs)
                return list(map(self._tuning, (choice, *others)))
            choice = refined

    def _sweep(self, choice: Choice, rungs: Mapping[str, Sequence[int]]) -> Choice:
        for name, candidates in rungs.items():
            for rung in candidates:
                to_beat = _NOISE * self._goodput(choice)
                if to_beat < self._offered and self._goodput(choice | {name: rung}) > to_beat:
                    choice = choice | {name: rung}
        return choice

    def _tuning(self, choice: Choice) -> Settings:
        """A later ladder overrides an earlier one. A rung that the critic forbids becomes the one below."""
        tuning: Settings = {}
        for name, ladder in self._ladders.items():
            rungs = (combined(self._situation.stated, tuning, each) for each in ladder[: choice.get(name, 0)][::-1])
            tuning = next((each for each in rungs if not critic.forbidden(self._situation, each)), tuning)
        return tuning

    def _goodput(self, choice: Choice) -> float:
        tuning = self._tuning(choice)
        if (key := repr(sorted(tuning.items()))) not in self._goodputs:
            self._goodputs[key] = _figures(self._runs, [tuning]).goodput
        return self._goodputs[key]


def _figures(runs: Sequence[Scenario], tunings: Sequence[Settings]) -> Figures:
    """The means over the runs."""
    each = (judge(run, strategies.fixed(run, seed, configurations(run, tunings))) for seed, run in enumerate(runs))
    return Figures(*map(fmean, zip(*each, strict=True)))


def _ladders(situation: Situation) -> Iterator[tuple[str, list[Settings]]]:
    """Formats come first, since they change what every other knob should be."""
    goals = list(situation.readings)
    remedies = {remedy: list(remedy.ladder(situation, goals)) for remedy in REMEDIES.values()}
    disruptive = [remedy for remedy in remedies if remedy.is_disruptive(situation, goals)]
    yield from ((remedy.name, remedies[remedy]) for remedy in disruptive)
    yield from _in_place_of_deadlines(situation)
    yield from ((remedy.name, ladder) for remedy, ladder in remedies.items() if remedy not in disruptive)


def _in_place_of_deadlines(situation: Situation) -> Iterator[tuple[str, list[Settings]]]:
    """Chunks for all classes and for each, a time for the steps of those with no target, and an order among equals."""
    site, names = situation.site, list(situation.twin.demands)
    prefillers = [worker for worker, info in site.workers.items() if info.role != "decode"]
    knobs = situation.stated.workers[prefillers[0]]
    waited_for = [name for name in names if any(goal.intent.traffic_class == name for goal in situation.readings)]
    models = [fit(tuple(each.steps)) for each in allowed_profiles(site, situation.intents, prefillers[0])]

    def ladder(classes: Sequence[str], knob: str, values: Sequence[JsonValue]) -> list[Settings]:
        rungs = ({class_knob(name, knob): value for name in classes} for value in values)
        return [dict.fromkeys(map(worker_target, prefillers), rung) for rung in rungs]

    yield "chunk", ladder(names, "chunk", _CHUNKS)
    for name in waited_for:
        priority = knobs.of(name).priority
        if sum(knobs.of(other).priority == priority for other in waited_for) > 1:
            yield f"{name} priority", ladder([name], "priority", [priority + 1, priority + TIE_BREAK])
    for name in names:
        yield f"{name} chunk", ladder([name], "chunk", [ClassKnobs().chunk, *_CHUNKS])
    times_s = [round(min(model.prefill_s(chunk) for model in models), 3) for chunk in _CHUNKS]
    yield "step_s", ladder([name for name in names if name not in waited_for], "step_s", times_s)


def _at_the_end(scenario: Scenario) -> Situation:
    """What a planner would see of the untuned configuration, late in the scenario."""
    desired, stated, metrics = strategies.stated(scenario), without_deadlines(scenario), Metrics(0)
    playback = Playback(scenario, stated, 0)

    def observe() -> None:
        if playback.monotonic() <= scenario.seconds:
            metrics.add(playback.monotonic(), playback.reports())

    playback.play(observe)
    twin = observe_twin(scenario.site, metrics, desired.intents, stated)
    unread = dict.fromkeys((goal for goal in desired.goals if goal.objective.metric != "quality_loss"), MetricReading())
    return Situation(desired.intents, unread, stated, {}, twin, recent_steps(metrics, stated))
