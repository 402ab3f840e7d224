"""Intents that cannot hold together, and the sum of those that can."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from intent.errors import InputError
from intent.objective import Objective
from intent.schedule import overlapping
from intent.schema import Intent, Match
from intent.units import show
from intent.vocabulary import RANK


class Conflict(InputError):
    """Names the intents that contradict each other."""

    def __init__(self, intents: Iterable[Intent], cause: str) -> None:
        self.names = list(dict.fromkeys(intent.name for intent in intents))
        listed = " and ".join(f'"{name}"' for name in self.names[:5]) + (" and others" if self.names[5:] else "")
        super().__init__(f"{'intents' if self.names[1:] else 'intent'} {listed}: {cause}")


def check(intents: Sequence[Intent]) -> None:
    """Raises a Conflict if at some moment, on some link, the intents in force contradict each other."""
    for name, count in Counter(intent.name for intent in intents).items():
        if count > 1:
            raise Conflict([each for each in intents if each.name == name], "the name is used twice; rename one")
    by_traffic: dict[tuple[str, Match | None], list[Intent]] = defaultdict(list)
    for intent in intents:
        by_traffic[intent.traffic_class, intent.match].append(intent)
    for group in by_traffic.values():
        for together in _in_force_together(group):
            _check_choices(together)
            _check_bounds(together)
    for together in _in_force_together([intent for intent in intents if _reserved_share(intent)]):
        _check_shares(together)


def merge(intents: Iterable[Intent]) -> list[Intent]:
    """One intent for each class, match and link, with the strictest of each bound. The first gives its name."""
    groups: dict[tuple[str, Match | None, str | None], list[Intent]] = defaultdict(list)
    for intent in intents:
        groups[intent.traffic_class, intent.match, intent.link].append(intent)
    return [_merged(group) for group in groups.values()]


def _merged(group: list[Intent]) -> Intent:
    strictest: dict[tuple[str, str | None, str], Objective] = {}
    for objective in (objective for intent in group for objective in intent.objectives):
        key = (objective.metric, objective.stat, objective.op)
        if key not in strictest or strictest[key].holds(objective.value):
            strictest[key] = objective
    priorities = [intent.priority for intent in group if intent.priority != "normal"]
    return group[0].model_copy(
        update={
            "objectives": tuple(strictest.values()),
            "priority": max(priorities, key=RANK.__getitem__) if priorities else "normal",
            "optimize": next((intent.optimize for intent in group if intent.optimize != "throughput"), "throughput"),
            "window_s": min(intent.window_s for intent in group),
        }
    )


def _in_force_together(intents: list[Intent]) -> Iterator[list[Intent]]:
    for link in dict.fromkeys(intent.link for intent in intents):
        yield from overlapping([(each, each.schedule.minutes()) for each in intents if each.link in (None, link)])


def _check_choices(intents: list[Intent]) -> None:
    """A default yields to a choice, and two different choices contradict."""
    for field in ("priority", "optimize"):
        chosen = {getattr(intent, field): intent for intent in intents}
        chosen.pop(Intent.model_fields[field].default, None)
        if len(chosen) > 1:
            cause = f"class {intents[0].traffic_class} cannot have {field} {' and '.join(chosen)} at once"
            raise Conflict(chosen.values(), f"{cause}; keep one, or give them separate hours")


def _check_bounds(intents: list[Intent]) -> None:
    bounds = sorted(
        ((each, intent) for intent in intents for each in intent.objectives), key=lambda pair: pair[0].value
    )
    lowest_cap = {each.metric: (each, intent) for each, intent in reversed(bounds) if each.op == "<="}
    for floor, intent in bounds:
        if floor.op == ">=" and floor.metric in lowest_cap:
            cap, capped = lowest_cap[floor.metric]
            if floor.value > cap.value:
                raise Conflict([intent, capped], f"{floor} contradicts {cap}; lower the floor or raise the cap")


def _check_shares(intents: list[Intent]) -> None:
    reserved: dict[tuple[str, Match | None], float] = defaultdict(float)
    for intent in intents:
        traffic = (intent.traffic_class, intent.match)
        reserved[traffic] = max(reserved[traffic], _reserved_share(intent))
    if (total := sum(reserved.values())) > 1 + 1e-9:
        raise Conflict(intents, f"the reserved shares add up to {show('link_share', total)} of one link; lower one")


def _reserved_share(intent: Intent) -> float:
    return max((each.value for each in intent.objectives if (each.metric, each.op) == ("link_share", ">=")), default=0)
