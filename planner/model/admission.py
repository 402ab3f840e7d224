"""The caps that the intents state, as the gateway's knobs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from engine.knobs import DEFAULT_CLASS, Admission, Budget, Caps, Price
from engine.reports import traffic_name
from intent.cluster.schema import Cluster
from intent.errors import InputError
from intent.schema import Intent
from intent.vocabulary import DEADLINE_METRICS, Per
from planner.model.jobs import Gates
from planner.model.site import Site

_KNOB_OF = {
    "request_rate": "max_request_rate",
    "throughput": "max_token_rate",
    "input_throughput": "max_input_rate",
    "concurrency": "max_sequences",
    "engine_share": "max_engine_share",
}


def admissions(site: Site, ranks: Mapping[str, int], intents: Iterable[Intent], gates: Gates) -> dict[str, Admission]:
    """By class and, with several models, by class and model. `intents` are active, and as they were written.

    A class that has no intent for all models has the caps of `default`.
    """
    active: dict[str, list[Intent]] = {DEFAULT_CLASS: []}
    for intent in intents:
        if intent.match is None:
            active.setdefault(site.traffic_of(intent), []).append(intent)
    found = {}
    for name, rank in ranks.items():
        has_deadlines = any(each.metric in DEADLINE_METRICS for own in active.get(name, ()) for each in own.objectives)
        found[name] = Admission(
            priority=rank,
            has_deadlines=has_deadlines,
            **_admission(active.get(name, active[DEFAULT_CLASS])),
            **gates.get(name, {}),
        )
        for model in site.pools if site.has_several_models else ():
            found[traffic_name(name, model)] = Admission(**_admission(active.get(traffic_name(name, model), ())))
    return found


def _admission(intents: Sequence[Intent]) -> dict[str, Any]:
    return _caps(intents, "class") | {"each_tenant": Caps(**_caps(intents, "tenant"))}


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
    return {
        each.name: Price(**price.model_dump(), model=cluster.model_of(each).name if len(cluster.served) > 1 else "")
        for each in cluster.workers
        if (price := cluster.price_of(each))
    }


def check_priced(cluster: Cluster, intent: Intent) -> None:
    """Raises InputError for a cap on spend that some tokens would not count against."""
    unpriced = (cluster.pool(intent.model) if intent.model else cluster).unpriced
    if unpriced and any(each.metric == "spend" for each in intent.objectives):
        raise InputError(
            f'intent "{intent.name}" caps spend, and worker {unpriced[0]} has no price; add '
            "`price: {input: 0.20, output: 0.80}` to the cluster file, in USD for a million tokens"
        )
