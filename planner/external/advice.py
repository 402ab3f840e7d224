"""What a restart of an external server with other flags would gain, by the twin. Setpoint never restarts one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec.structs import replace as with_fields

from enforcers.config import Configuration
from engine.external.kinds import KINDS
from engine.external.reports import ServerInfo
from intent.units import show
from planner.loop.situation import Goal
from planner.overview import Advice
from planner.twin.twin import Twin

WORTH_A_RESTART = 1.15  # times the work, or times closer to a missed target
TOKENS_PER_S = "tokens a second"
_BUDGETS = (128, 512, 2048, 8192)
_CHUNKS = (1024, 256, 64)
_MOST_RUNNING = 1024


@dataclass(frozen=True)
class _Outlook:
    values: dict[Goal, float]
    tokens_per_s: float

    def shortfall(self, goal: Goal) -> float:
        value, target = max(self.values.get(goal, math.nan), 1e-9), max(goal.objective.value, 1e-9)
        return math.log(max(1, value / target if goal.objective.op == "<=" else target / value))

    def beats(self, other: "_Outlook") -> bool:
        """The highest priority at which they differ decides, and then the work done."""
        for rank in sorted({goal.rank for goal in other.values}, reverse=True):
            goals = [goal for goal in other.values if goal.rank == rank]
            gain = sum(other.shortfall(goal) - self.shortfall(goal) for goal in goals)
            if any(self.shortfall(goal) and not other.shortfall(goal) for goal in goals):
                return False
            if abs(gain) > math.log(WORTH_A_RESTART):
                return gain > 0
        return self.tokens_per_s > WORTH_A_RESTART * other.tokens_per_s


def advise(
    twin: Twin, goals: Sequence[Goal], present: Configuration, stated: Configuration, pause: Callable[[], None]
) -> list[Advice]:
    """Workers of one engine and with the same settings are taken to be restarted together."""
    groups: dict[ServerInfo, list[str]] = {}
    for name, info in twin.site.workers.items():
        if info.server and info.server.measured and not info.server.fault:
            groups.setdefault(with_fields(info.server, url=""), []).append(name)
    found = []
    for server, names in groups.items() if twin.demands else ():
        freed = present.model_copy(update={"workers": present.workers | {n: stated.workers[n] for n in names}})

        def outlook(server: ServerInfo, configuration: Configuration, names: list[str] = names) -> _Outlook:
            infos = {name: with_fields(twin.site.workers[name], server=server) for name in names}
            forecast = replace(twin, site=replace(twin.site, workers=twin.site.workers | infos)).run(configuration)
            values = {goal: forecast.value(goal.intent, goal.objective) for goal in goals}
            pause()
            return _Outlook({goal: value for goal, value in values.items() if value is not None}, forecast.tokens_per_s)

        found += _for_group(server, names, outlook, [present] if freed == present else [present, freed])
    return found


def _for_group(
    server: ServerInfo,
    names: list[str],
    outlook: Callable[[ServerInfo, Configuration], _Outlook],
    configurations: list[Configuration],
) -> list[Advice]:
    """The gateway's limits may stay or be lifted, with the restart and without: only the flags get the credit."""
    before = outlook(server, configurations[0])
    for lifted in (outlook(server, each) for each in configurations[1:]):
        before = lifted if lifted.beats(before) else before
    best, settings = before, dict[str, int]()
    for knob, value in _choices(server):
        restarted = _restarted(server, settings | {knob: value})
        for each in configurations if restarted.token_budget >= restarted.max_running else ():
            if (candidate := outlook(restarted, each)).beats(best):
                best, settings = candidate, settings | {knob: value}
    if not settings:
        return []
    flags = [word for knob, value in settings.items() for word in KINDS[server.engine].flags(knob, value)]
    now, then = (
        {goal.label: value for goal, value in each.values.items()} | {TOKENS_PER_S: each.tokens_per_s}
        for each in (before, best)
    )
    text = (
        f"A restart with {' '.join(flags)} would bring {_gain(before, best)}, by the twin.{_doubts(server, settings)}"
    )
    return [
        Advice(worker=name, settings=settings, flags=flags, present=now, predicted=then, text=text) for name in names
    ]


def _choices(server: ServerInfo) -> Iterator[tuple[str, int]]:
    if "priority" in KINDS[server.engine].restart_knobs and not server.by_priority:
        yield "priority", 1
    yield from (("max_running", more) for times in (2, 4) if (more := times * server.max_running) <= _MOST_RUNNING)
    yield from (("token_budget", budget) for budget in reversed(_BUDGETS) if budget != server.token_budget)
    if "chunk" in KINDS[server.engine].restart_knobs:
        yield from (("chunk", chunk) for chunk in _CHUNKS)


def _restarted(server: ServerInfo, settings: dict[str, int]) -> ServerInfo:
    limits = {knob: value for knob, value in settings.items() if knob != "priority"}
    return with_fields(server, **limits, by_priority="priority" in settings or server.by_priority)


def _gain(before: _Outlook, after: _Outlook) -> str:
    changed = [
        goal for goal in before.values if goal in after.values and after.shortfall(goal) != before.shortfall(goal)
    ]
    said = []
    for goal in changed:
        now, then = (show(goal.objective.metric, each.values[goal], 2) for each in (before, after))
        said.append(f"{goal.label} from {now} to {then}")
    return ", and ".join([*said, f"the work from {before.tokens_per_s:.0f} to {after.tokens_per_s:.0f} {TOKENS_PER_S}"])


def _doubts(server: ServerInfo, settings: dict[str, int]) -> str:
    kind = KINDS[server.engine]
    guessed = [" ".join(kind.flags(knob, getattr(server, knob))[:2]) for knob in server.assumed if knob in settings]
    if "priority" in settings and server.by_priority is None:
        guessed.append("no priority scheduling")
    return f" The server does not say, so it is taken to run with {' and '.join(guessed)} now." if guessed else ""
