"""Intents that cannot hold together, and the sum of those that can."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from intent.errors import InputError
from intent.objective import Objective
from intent.schedule import spans
from intent.schema import Intent, Match
from intent.units import show
from intent.vocabulary import RANK

Scheduled = list[tuple[Intent, int]]  # each with the `minutes` of its schedule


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
        _check_otherwise(group)
        for scheduled in (scheduled for own in _by_model(group) for scheduled in _by_link(own)):
            _check_choices(scheduled)
            _check_bounds(scheduled)
    for scheduled in _by_link([intent for intent in intents if reserved_share(intent, "link_share")]):
        _check_shares(scheduled, "link_share", "one link")
    reserving = (intent for intent in intents if reserved_share(intent, "engine_share"))
    _check_shares([(intent, intent.schedule.minutes()) for intent in reserving], "engine_share", "the engine's time")


def merge(intents: Iterable[Intent]) -> list[Intent]:
    """One intent for each class, model, match and link, with the strictest of each bound. The first gives its name.

    Budgets and caps for each tenant are left out, since each needs its own intent's time zone or `per`.
    An intent for one model that chooses no priority takes that of its class.
    """
    groups: dict[tuple[str, str | None, Match | None, str | None], list[Intent]] = defaultdict(list)
    for intent in intents:
        groups[intent.traffic_class, intent.model, intent.match, intent.link].append(intent)
    merged = [_merged(group) for group in groups.values()]
    of_class = {each.traffic_class: each.priority for each in merged if not (each.model or each.match or each.link)}
    return [
        each.model_copy(update={"priority": of_class.get(each.traffic_class, "normal")})
        if each.model and each.priority == "normal"
        else each
        for each in merged
    ]


def _merged(group: list[Intent]) -> Intent:
    strictest: dict[tuple[str, str | None, str], Objective] = {}
    for objective in (objective for intent in group for objective in _of_the_class(intent) if not objective.period):
        key = (objective.metric, objective.stat, objective.op)
        if key not in strictest or strictest[key].holds(objective.value):
            strictest[key] = objective
    priorities = [intent.priority for intent in group if intent.priority != "normal"]
    return group[0].model_copy(
        update={
            "per": "class",
            "objectives": tuple(strictest.values()),
            "priority": max(priorities, key=RANK.__getitem__) if priorities else "normal",
            "optimize": next((intent.optimize for intent in group if intent.optimize != "throughput"), "throughput"),
            "window_s": min(intent.window_s for intent in group),
        }
    )


def _of_the_class(intent: Intent) -> list[Objective]:
    """Without the caps that bind each tenant. Enough tenants can add up to any floor."""
    return [each for each in intent.objectives if not (intent.per == "tenant" and each.is_admission_cap)]


def _by_model(intents: list[Intent]) -> Iterator[list[Intent]]:
    """What binds each model's requests. A floor of the whole class does not, since other models may fill it."""
    shared = [intent for intent in intents if intent.model is None]
    yield shared
    for model in dict.fromkeys(intent.model for intent in intents if intent.model):
        caps = ((intent, tuple(each for each in intent.objectives if each.op == "<=")) for intent in shared)
        own = (intent for intent in intents if intent.model == model)
        yield [*(intent.model_copy(update={"objectives": kept}) for intent, kept in caps), *own]


def _by_link(intents: list[Intent]) -> Iterator[Scheduled]:
    scheduled = [(intent, intent.schedule.minutes()) for intent in intents]
    for link in dict.fromkeys(intent.link for intent in intents):
        yield [(intent, minutes) for intent, minutes in scheduled if intent.link in (None, link)]


def _in_force(scheduled: Scheduled, minute: int) -> list[Intent]:
    return [intent for intent, minutes in scheduled if minutes >> minute & 1]


def _check_otherwise(group: list[Intent]) -> None:
    """The hours of a class's intents add up, so all must agree on the hours that are left."""
    closing = {intent.otherwise: intent for intent in group if intent.otherwise != "serve"}
    if len(closing) > 1:
        cause = f"class {group[0].traffic_class} cannot both hold and refuse outside its schedules; choose one"
        raise Conflict(closing.values(), cause)


def _check_choices(scheduled: Scheduled) -> None:
    """A default yields to a choice, and two different choices contradict."""
    for field in ("priority", "optimize"):
        default = Intent.model_fields[field].default
        choosing = [(intent, minutes) for intent, minutes in scheduled if getattr(intent, field) != default]
        by_choice: dict[str, int] = defaultdict(int)
        for intent, minutes in choosing:
            by_choice[getattr(intent, field)] |= minutes
        for one, other in combinations(by_choice.values(), 2):
            if both := one & other:
                chosen = {getattr(intent, field): intent for intent in _in_force(choosing, both.bit_length() - 1)}
                cause = f"class {choosing[0][0].traffic_class} cannot have {field} {' and '.join(chosen)} at once"
                raise Conflict(chosen.values(), f"{cause}; keep one, or give them separate hours")


def _check_bounds(scheduled: Scheduled) -> None:
    """From the lowest bound up, so that each floor is held against the minutes of all lower caps at once."""
    bounds = [(each, intent, minutes) for intent, minutes in scheduled for each in _of_the_class(intent)]
    bounds.sort(key=lambda bound: (bound[0].value, bound[0].op == "<="))
    capped: dict[str, int] = defaultdict(int)
    for bound, intent, minutes in bounds:
        if bound.op == "<=":
            capped[bound.metric] |= minutes
        elif minutes & capped[bound.metric]:
            caps = (each for each in bounds if (each[0].metric, each[0].op) == (bound.metric, "<="))
            cap, other, _ = next(each for each in caps if each[2] & minutes)
            raise Conflict([intent, other], f"{bound} contradicts {cap}; lower the floor or raise the cap")


def _check_shares(scheduled: Scheduled, metric: str, whole: str) -> None:
    """At each minute, a class reserves the largest share that one of its intents asks for."""
    covered: dict[tuple[str, Match | None], int] = defaultdict(int)
    changes: dict[int, float] = defaultdict(float)  # of the total, by minute
    for intent, minutes in sorted(scheduled, key=lambda pair: -reserved_share(pair[0], metric)):
        traffic, share = (intent.traffic_class, intent.match), reserved_share(intent, metric)
        for start, end in spans(minutes & ~covered[traffic]):
            changes[start] += share
            changes[end] -= share
        covered[traffic] |= minutes
    total = 0.0
    for minute in sorted(changes):
        if (total := total + changes[minute]) > 1 + 1e-9:
            cause = f"the reserved shares add up to {show(metric, total)} of {whole}; lower one"
            raise Conflict(_in_force(scheduled, minute), cause)


def reserved_share(intent: Intent, metric: str) -> float:
    return max((each.value for each in intent.objectives if (each.metric, each.op) == (metric, ">=")), default=0)
