"""The caps that the intents state, as the gateway's knobs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from engine.knobs import DEFAULT_CLASS, Admission, Budget, Caps, Price
from intent.cluster.schema import Cluster
from intent.errors import InputError
from intent.schema import Intent
from intent.vocabulary import Per
from planner.model.jobs import Gates

_KNOB_OF = {
    "request_rate": "max_request_rate",
    "throughput": "max_token_rate",
    "input_throughput": "max_input_rate",
    "concurrency": "max_sequences",
    "engine_share": "max_engine_share",
}


def admissions(ranks: Mapping[str, int], active: Mapping[str, Sequence[Intent]], gates: Gates) -> dict[str, Admission]:
    """`active` holds each class's intents as they were written. A class that is not in it has the caps of `default`."""
    found = {}
    for name, rank in ranks.items():
        intents = active.get(name, active[DEFAULT_CLASS])
        each_tenant = Caps(**_caps(intents, "tenant"))
        found[name] = Admission(
            priority=rank, each_tenant=each_tenant, **_caps(intents, "class"), **gates.get(name, {})
        )
    return found


def _caps(intents: Iterable[Intent], per: Per) -> dict[str, Any]:
    stated = [(each, own) for own in intents if own.per == per for each in own.objectives if each.is_admission_cap]
    knobs: dict[str, Any] = {}
    budgets = {}
    for cap, intent in sorted(stated, key=lambda pair: -pair[0].value):  # so that the strictest stays
        if cap.period:
            scope = {"metric": cap.metric, "period": cap.period, "timezone": intent.timezone}
            budgets[tuple(scope.values())] = Budget.model_validate(scope | {"limit": cap.value})
        else:
            knobs[_KNOB_OF[cap.metric]] = cap.value
    return knobs | {"budgets": tuple(budgets.values())}


def prices(cluster: Cluster) -> dict[str, Price]:
    return {each.name: Price(**price.model_dump()) for each in cluster.workers if (price := cluster.price_of(each))}


def check_priced(cluster: Cluster, intent: Intent) -> None:
    """Raises InputError for a cap on spend that some tokens would not count against."""
    if any(each.metric == "spend" for each in intent.objectives) and (unpriced := cluster.unpriced):
        raise InputError(
            f'intent "{intent.name}" caps spend, and worker {unpriced[0]} has no price; add '
            "`price: {input: 0.20, output: 0.80}` to the cluster file, in USD for a million tokens"
        )
