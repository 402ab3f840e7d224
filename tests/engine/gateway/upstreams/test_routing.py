from dataclasses import dataclass, field

import pytest

from engine.gateway.upstreams.prefixes import PrefixIndex
from engine.gateway.upstreams.routing import QueuedWork, Router, estimate_first_token_s, waits_for
from engine.knobs import GatewayKnobs


@dataclass(eq=False)
class Fixed:
    seconds: float
    load: int = 0
    prefixes: PrefixIndex = field(default_factory=PrefixIndex)

    def first_token_s(self, request):
        return self.seconds


def test_each_policy_goes_by_its_own_measure():
    fast, idle = Fixed(1, load=9), Fixed(5)
    assert Router(lambda: "prefix").choose([idle, fast], "request") is fast
    assert Router(lambda: "prefix").choose([fast, idle], None) is idle
    assert Router(lambda: "least_loaded").choose([fast, idle], "request") is idle
    router = Router(lambda: "round_robin")
    assert [router.choose([fast, idle], "request") for _ in range(3)] == [fast, idle, fast]


def test_of_about_equal_upstreams_the_least_loaded_is_chosen_and_then_the_least_filled():
    busy, filled, empty = Fixed(1, load=2), Fixed(1.05), Fixed(1.09)
    filled.prefixes.add([1, 2], capacity=8)
    assert Router(lambda: "prefix").choose([busy, filled, empty, Fixed(1.2)], "request") is empty


def test_a_fallback_is_chosen_only_if_it_is_clearly_sooner():
    router, plain, sooner = Router(lambda: "prefix"), Fixed(1, load=3), Fixed(0.8)
    assert router.choose([plain], "request", [Fixed(0.95)]) is plain
    assert router.choose([plain], "request", [sooner]) is sooner


@pytest.mark.parametrize(
    ("chat", "overtakes"), [({"priority": 60}, True), ({"has_deadlines": True}, True), ({}, False)]
)
def test_a_request_goes_where_it_waits_least_though_that_worker_has_more_to_do(chat, overtakes):
    ahead = waits_for("chat", GatewayKnobs(classes={"chat": chat, "batch": {}}))
    flooded, busy = QueuedWork(), QueuedWork()
    for index in range(8):
        flooded.add(str(index), "batch", 1000)
    busy.add("0", "chat", 700)
    flooded_s, busy_s = (estimate_first_token_s(each.by_class, ahead, 20, 0.001) for each in (flooded, busy))
    assert (flooded_s < busy_s) is overtakes
    for index in range(8):
        flooded.end_prefill(str(index // 2))
        flooded.remove(str(index))
    assert (flooded.by_class, flooded.prompt_tokens) == ({}, 0)
