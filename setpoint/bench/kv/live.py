"""Tiers, routing and the planner's sizing, each on a real server."""

import tempfile
import time
from pathlib import Path
from typing import Any

from intent.status import ObjectiveStatus
from setpoint.bench.kv import testbed
from setpoint.bench.kv.testbed import Subset
from setpoint.bench.support.documents import document
from setpoint.bench.support.parts import PartResult
from setpoint.client.rest import Client
from setpoint.serve import RunningServer

AMPLE = "2GiB"
ROUTING_CLIENTS = 4
ROUTINGS: dict[str, dict[str, Any]] = {
    "round_robin": {"routing": "round-robin"},
    "prefix_without_fetch": {"peerFetch": False},
    "prefix": {},
}
TARGET, BEYOND_REACH = 0.75, 0.999
PLANNER_TIMEOUT_S = 120
PURSUED_S = 30  # so that what was called achievable can be set beside what was then observed


def tiers(model: str, subset: Subset) -> PartResult:
    """One request at a time, so that no queue magnifies the difference."""
    workers = [{"name": "w0", "device": "cpu", "deviceTier": testbed.tier_bytes(model, subset.device_blocks)}]
    arms = {"device_only": {}, "host": {"host_tier_bytes": AMPLE}, "disk": {"disk_tier_bytes": AMPLE}}
    runs = {}
    with tempfile.TemporaryDirectory() as state:
        for name, pin in (arms | {"disk_restarted": arms["disk"]}).items():
            with testbed.serving(Path(state), model=model, workers=workers, pin=pin) as server:
                runs[name] = testbed.converse(server, subset.turns)
    texts = [each.text for each in runs["device_only"]]
    figures = subset.figures | {"working_set_blocks": subset.working_set, "device_blocks": subset.device_blocks}
    changed = {name: sum(a.text != b for a, b in zip(run, texts, strict=True)) for name, run in runs.items()}
    for name, run in runs.items():
        figures |= {f"{name}_mean_ttft_s": testbed.mean_ttft_s(run), f"{name}_hit_rate": testbed.hit_rate(run)}
    ratio = max(testbed.mean_ttft_s(runs[name]) for name in ("host", "disk")) / testbed.mean_ttft_s(runs["device_only"])
    figures |= {"ttft_ratio": ratio, "distinct_texts": len(set(texts)), "changed_texts": sum(changed.values())}
    met = ratio <= 0.5 and not any(changed.values()) and 4 * subset.device_blocks <= subset.working_set
    return PartResult(
        "with the device at a quarter of the working set, a lower tier halves TTFT, same text", met, figures
    )


def routing(model: str, subset: Subset) -> PartResult:
    """Both workers have room for everything, so that only routing decides what is computed."""
    workers = [{"name": name, "device": "cpu"} for name in ("w0", "w1")]
    figures, computed = subset.figures | {"clients": ROUTING_CLIENTS}, {}
    for name, spec in ROUTINGS.items():
        with testbed.serving(model=model, workers=workers, **spec) as server:
            run = testbed.converse(server, subset.turns, ROUTING_CLIENTS)
            time.sleep(1.5)  # for the last reports
            with Client(server.url, server.token) as client:
                fetched = sum(each.transfer_bytes for each in client.usage().classes)
        computed[name] = sum(each.prompt_tokens - each.cached_tokens for each in run)
        figures |= {f"{name}_computed_tokens": computed[name], f"{name}_mean_ttft_s": testbed.mean_ttft_s(run)}
    fewer = 1 - computed["prefix"] / computed["round_robin"]
    figures |= {"prefix_fetched_bytes": fetched, "fewer_tokens": fewer}
    return PartResult("at least 30% fewer prompt tokens computed than by round-robin", fewer >= 0.3, figures)


def planner(model: str, subset: Subset) -> PartResult:
    """The conversations go on while first a reachable hit rate is stated, and then one that is not."""
    workers = [{"name": "w0", "device": "cpu", "deviceTier": testbed.tier_bytes(model, subset.device_blocks)}]
    with (
        testbed.serving(model=model, workers=workers, planner={}) as server,
        Client(server.url, server.token) as client,
    ):
        client.apply(_intent())
        before = testbed.converse(server, subset.turns[: len(subset.turns) // 8])
        left = subset.turns[len(before) :]
        met, met_after_s, sent = _pursue(server, client, left, TARGET, "met")
        beyond, _, _ = _pursue(server, client, left[sent:], BEYOND_REACH, "infeasible", PURSUED_S)
        plans = [plan for plan in client.plans() if plan.proposed_by != "stated"]
    sizes = [change.after for plan in plans[:1] for change in plan.changes if change.knob == "host_tier_bytes"]
    figures = subset.figures | {
        "hit_rate_before": testbed.hit_rate(before),
        "target": TARGET,
        "state": met.state,
        "recovering": met.recovering,
        "observed": met.observed,
        "seconds": met_after_s,
        "first_host_tier_bytes": next(iter(sizes), 0),
        "plans": [plan.outcome for plan in plans],
        "second_target": BEYOND_REACH,
        "second_state": beyond.state,
        "second_observed": beyond.observed,
        "second_achievable": beyond.achievable,
    }
    good = testbed.hit_rate(before) < TARGET and bool(sizes) and beyond.state == "infeasible"
    good = good and (met.state == "met" or met.recovering)
    return PartResult("the planner sizes the tiers for a hit rate, or says what is achievable", good, figures)


def _pursue(
    server: RunningServer, client: Client, turns: list[testbed.Turn], target: float, state: str, least_s: float = 0
) -> tuple[ObjectiveStatus, float, int]:
    """Converse until the objective is in `state` with no plan on trial. Returns it, the time, and the turns sent."""
    client.apply(_intent(f"cache_hit_rate >= {target:.1%}"))
    started, reached = time.monotonic(), list[tuple[ObjectiveStatus, float]]()

    def done() -> bool:
        reached.append((client.intent(testbed.CLASS).objectives[0], time.monotonic() - started))
        objective = reached[-1][0]
        is_there = objective.state == state or (state == "met" and objective.recovering)
        settled = is_there and client.plan().outcome != "probation"
        return (settled and reached[-1][1] >= least_s) or reached[-1][1] > PLANNER_TIMEOUT_S

    sent = len(testbed.converse(server, turns, done=done))
    return *reached[-1], sent


def _intent(*objectives: str) -> str:
    return document(testbed.CLASS, priority="normal", objectives=objectives)
