"""Intents in plain words, for the operator to confirm."""

from collections.abc import Sequence

from intent.objective import Objective
from intent.schema import Intent
from intent.units import show
from intent.vocabulary import DEFAULT_CLASS

_NAMES = {
    "ttft": "time to first token",
    "itl": "gap between tokens",
    "tpot": "time per output token",
    "e2e": "time for the whole request",
    "kv_transfer_time": "KV transfer time",
    "link_delay": "queueing delay on the link",
    "throughput": "output tokens",
    "request_rate": "requests",
    "link_share": "share of the link",
}
_OTHERWISE = {
    "hold": "at other times its batch jobs wait and its requests are refused",
    "refuse": "at other times its requests and new batch jobs are refused",
}


def read_back(intents: Sequence[Intent], removed: Sequence[str] = ()) -> str:
    return "\n".join([*map(_sentence, intents), *(f"The intent {name} is deleted." for name in removed)])


def _sentence(intent: Intent) -> str:
    who = (
        "Traffic with no class of its own" if intent.traffic_class == DEFAULT_CLASS else f"Class {intent.traffic_class}"
    )
    if intent.match:
        who = "Traffic" if intent.traffic_class == DEFAULT_CLASS else who
        who += f" ({', '.join(f'{key} {value}' for key, value in intent.match.stated().items())})"
    scope = [f"on link {intent.link}"] if intent.link else []
    scope += [f"for model {intent.model}"] if intent.model else []
    scope += [f"from {intent.when.replace('-', ' to ')} {intent.timezone}"] if intent.when else []
    scope += [f"on {', '.join(day.title() for day in intent.days)}"] if intent.days else []
    gets = [f"{intent.priority} priority"] if intent.priority != "normal" or not intent.objectives else []
    gets += map(_bound, intent.objectives)
    gets += [f"judged over {show('e2e', intent.window_s)}"] if intent.window_s != 60 else []
    gets += [f"then optimized for {intent.optimize}"] if intent.optimize != "throughput" else []
    gets += [_OTHERWISE[intent.otherwise]] if intent.otherwise != "serve" else []
    return f"{', '.join([who, *scope])}: {'; '.join(gets)}."


def _bound(objective: Objective) -> str:
    name = _NAMES.get(objective.metric, objective.metric.replace("_", " "))
    bound = f"{name} {'at most' if objective.op == '<=' else 'at least'} {objective.shown_value(8)}"
    if objective.percent is None:
        return f"{bound} on average" if objective.stat else bound
    return f"{bound}, {objective.percent:g}% of the time"
