"""The simulated cluster obeys the gateway's knobs as the gateway does."""

import pytest

from enforcers.config import Configuration
from engine.reports import RequestShape
from planner.twin.twin import Twin
from planner.twin.workload import Demand
from setpoint.lab.simulation.cluster import SimulatedCluster
from tests.support.world import site

TWO_WORKERS = site(workers=[{"name": "a"}, {"name": "b"}])


def configured(**gateway):
    return Configuration(gateway=gateway, workers={name: TWO_WORKERS.baseline(name) for name in "ab"})


def cluster_with(**gateway):
    cluster = SimulatedCluster(TWO_WORKERS)
    cluster.reconcile(configured(**gateway))
    return cluster


def drain(cluster):
    while cluster.open:
        cluster.advance(cluster.monotonic() + 1)


def test_a_class_is_held_to_its_caps_and_the_report_counts_each_refusal():
    cluster = cluster_with(classes={"rated": {"max_request_rate": 2}, "narrow": {"max_in_flight": 1}})
    requests = [cluster.submit(name, [1] * 20, 2) for name in ["rated"] * 3 + ["narrow"] * 2 + ["unknown"]]
    drain(cluster)
    assert [each.outcome for each in requests] == [
        "completed",
        "completed",
        "limited",
        "completed",
        "shed",
        "completed",
    ]
    report = cluster.reports().gateway
    counts = {each.traffic_class: (each.completed, each.limited, each.shed) for each in report.seconds}
    assert counts == {"rated": (2, 1, 0), "narrow": (1, 0, 1), "default": (1, 0, 0)}
    assert report.unclaimed == ["unknown"]


@pytest.mark.parametrize(("routing", "cached"), [("prefix", [96, 96]), ("round_robin", [0, 0])])
def test_a_conversation_returns_to_its_worker_only_under_prefix_routing(routing, cached):
    cluster = cluster_with(routing=routing)
    for stem, tokens in ((5, 100), (6, 100), (6, 150), (5, 150)):
        cluster.submit("default", [stem] * tokens, 1)
        drain(cluster)
    assert [each.cached_tokens for each in cluster.ended[2:]] == cached


def test_only_the_requests_of_a_killed_worker_fail():
    cluster = cluster_with(routing="round_robin")
    requests = [cluster.submit("default", [stem] * 20, 50) for stem in range(4)]
    cluster.advance(0.5)
    cluster.kill("a")
    drain(cluster)
    assert [each.outcome for each in requests] == ["failed", "completed"] * 2


def test_the_twin_too_goes_by_the_routing_policy():
    def worst_ttft_s(routing):
        twin = Twin(TWO_WORKERS, {"default": Demand((RequestShape(100, 0, 1),), (1,))}, {"b": 4.0}, {})
        return max(twin.run(configured(routing=routing)).outcome.classes["default"].latencies["ttft"])

    assert worst_ttft_s("round_robin") > 1.9 * worst_ttft_s("prefix")
