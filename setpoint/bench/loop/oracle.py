"""The best fixed configurations: an offline search that replays whole scenarios with the planner's own knobs."""

from collections.abc import Callable, Mapping, Sequence
from statistics import mode

from enforcers.config import Settings
from planner.assurance.calibration import observe_twin, recent_steps
from planner.metrics.readings import MetricReading
from planner.metrics.recent import Metrics
from planner.model.tuning import combined
from planner.propose import critic
from planner.propose.remedies.catalog import REMEDIES
from planner.propose.situation import Situation
from setpoint.bench.loop import strategies
from setpoint.bench.loop.judging import judge
from setpoint.bench.loop.playback import Playback
from setpoint.bench.loop.scenarios import Scenario

Choice = dict[str, int]  # by remedy, a rung of its ladder, counted from 1; 0 or absent leaves it out
_COARSE_RUNGS = 5
_NOISE = 1.005


class SearchSpace:
    """One scenario's knobs, and the goodput that each choice gives on the runs that are searched."""

    def __init__(self, runs: Sequence[Scenario]) -> None:
        self._runs, self._situation = runs, _at_the_end(runs[0])
        goals = list(self._situation.readings)
        self.ladders = {name: list(remedy.ladder(self._situation, goals)) for name, remedy in REMEDIES.items()}
        self._goodputs: dict[str, float] = {}

    def tuning(self, choice: Choice) -> Settings:
        """A rung that this scenario lacks, such as a format over its quality budget, becomes the one below."""
        tuning: Settings = {}
        for name, rung in choice.items():
            rungs = (combined(self._situation.stated, tuning, each) for each in self.ladders[name][:rung][::-1])
            tuning = next((each for each in rungs if not critic.forbidden(self._situation, each)), tuning)
        return tuning

    def goodput(self, choice: Choice) -> float:
        tuning = self.tuning(dict(sorted(choice.items())))
        if (key := repr(sorted(tuning.items()))) not in self._goodputs:
            runs = enumerate(self._runs)
            self._goodputs[key] = sum(judge(run, strategies.fixed(run, seed, tuning)).goodput for seed, run in runs)
        return self._goodputs[key] / len(self._runs)

    def best(self) -> Choice:
        """Coordinate search: every remedy coarsely, formats first, and then finely."""
        goals = list(self._situation.readings)
        disruptive = {name for name in self.ladders if REMEDIES[name].is_disruptive(self._situation, goals)}
        order = sorted(self.ladders, key=lambda name: name not in disruptive)
        lengths = {name: len(self.ladders[name]) for name in order}
        coarse = {name: range(0, length + 1, 1 + length // _COARSE_RUNGS) for name, length in lengths.items()}
        return self.refined(_sweep({}, coarse, self.goodput))

    def refined(self, choice: Choice) -> Choice:
        """Tries the neighbouring rungs, until none helps."""
        while True:
            near = {name: [max(rung - 1, 0), min(rung + 1, len(self.ladders[name]))] for name, rung in choice.items()}
            if (refined := _sweep(choice, near, self.goodput)) == choice:
                return choice
            choice = refined


def best_single(bests: Sequence[Choice], merit: Callable[[Choice], float]) -> Choice:
    """One sweep over the rungs that were best in some scenario, from the commonest of them."""
    rungs = {name: [best.get(name, 0) for best in bests] for name in REMEDIES if any(name in best for best in bests)}
    start = {name: mode(filter(None, found)) for name, found in rungs.items() if any(found)}
    return _sweep(start, {name: sorted(set(found)) for name, found in rungs.items()}, merit)


def _sweep(choice: Choice, rungs: Mapping[str, Sequence[int]], merit: Callable[[Choice], float]) -> Choice:
    for name, candidates in rungs.items():
        for rung in candidates:
            if merit(choice | {name: rung}) > _NOISE * merit(choice):
                choice = choice | {name: rung}
    return choice


def _at_the_end(scenario: Scenario) -> Situation:
    """What a planner would see of the default configuration, late in the scenario."""
    desired, metrics = strategies.stated(scenario), Metrics(0)
    playback = Playback(scenario, desired.stated, 0)

    def observe() -> None:
        if playback.monotonic() <= scenario.seconds:
            metrics.add(playback.monotonic(), playback.reports())

    playback.play(observe)
    twin = observe_twin(scenario.site, metrics, desired.intents, desired.stated)
    unread = dict.fromkeys((goal for goal in desired.goals if goal.objective.metric != "quality_loss"), MetricReading())
    return Situation(desired.intents, unread, desired.stated, {}, twin, recent_steps(metrics, desired.stated))
