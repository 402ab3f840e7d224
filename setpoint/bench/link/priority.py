"""A high-priority transfer beside a bulk copy, on a sound path and on one that silently slows."""

import math
import statistics
import time

from planner.twin.link_rates import transfer_s
from setpoint.bench.link import testbed
from setpoint.bench.support.parts import PartResult
from setpoint.lab.network import Lab
from setpoint.lab.transfers import TimedTransfers
from setpoint.traffic.geometry import percentile

CAPACITY_BIT_S = 200_000_000
TRANSFER_BYTES = 6_000_000
CAPACITY_LEFT = 0.7
GOAL = 1.15
RECOVERY_S = 30
_AFTER_S = 40  # longer than a probe and the longest wait for it, so the figure includes one
_IN_A_ROW = 5
_KV, _BULK = 9000, 873
_INTENTS: testbed.Specs = {
    "kv": {"priority": "high", "match": {"port": _KV, "protocol": "tcp"}},
    "backup": {"priority": "best-effort", "match": {"port": _BULK, "protocol": "tcp"}},
}


def measure() -> PartResult:
    with Lab(CAPACITY_BIT_S) as lab, TimedTransfers(lab, _KV, TRANSFER_BYTES) as transfers:
        idle_s = statistics.median(transfers.times_s(10))
        lab.bulk(_BULK, flows=4)
        unshaped = transfers.times_s(10)
        with testbed.agent(lab) as agent:
            policy = testbed.policy(testbed.link(lab, CAPACITY_BIT_S), _INTENTS)
            agent.configure(policy)
            time.sleep(2)  # the path's queue drains
            shaped = transfers.times_s(40)
    ratio = percentile(shaped, 95) / idle_s
    backup, kv = sorted(policy.classes)
    figures = {
        "idle_s": idle_s,
        "unshaped_p95_ratio": percentile(unshaped, 95) / idle_s,
        "shaped_p95_ratio": ratio,
        "shaped_median_s": statistics.median(shaped),
        "predicted_s": transfer_s(policy, kv, TRANSFER_BYTES, {backup: math.inf}),
    }
    return PartResult(f"p95 at most {GOAL} times the idle median", ratio <= GOAL, figures)


def measure_slow_path() -> PartResult:
    """The control plane is told nothing: its agent must notice, and its planner must allow following."""
    reduced = round(CAPACITY_LEFT * CAPACITY_BIT_S)
    with Lab(CAPACITY_BIT_S) as lab, TimedTransfers(lab, _KV, TRANSFER_BYTES) as transfers:
        lab.set_path_rate(reduced)
        idle_s = statistics.median(transfers.times_s(7))
        lab.set_path_rate(CAPACITY_BIT_S)
        with testbed.control_plane(lab) as client:
            client.apply(testbed.intent_file(_INTENTS))
            lab.bulk(_BULK, flows=4)
            transfers.times_s(10)
            lab.set_path_rate(reduced)
            lost_at, starts, ratios = time.monotonic(), [], []
            while (start := time.monotonic() - lost_at) < RECOVERY_S + _AFTER_S:
                starts.append(start)
                ratios.append(transfers.times_s(1)[0] / idle_s)
            plans = [f"{plan.trigger}, by {plan.proposed_by}: {plan.outcome}" for plan in client.plans()]
    good = (at for at in range(len(starts) - _IN_A_ROW + 1) if max(ratios[at : at + _IN_A_ROW]) <= GOAL)
    recovered_s = next((starts[at] for at in good), None)
    after = percentile([ratio for start, ratio in zip(starts, ratios, strict=True) if start >= RECOVERY_S], 95)
    figures = {
        "idle_on_reduced_path_s": idle_s,
        "worst_ratio": max(ratios),
        "recovered_after_s": recovered_s,
        f"p95_ratio_after_{RECOVERY_S}_s": after,
        "plans": plans,
    }
    met = after <= GOAL and recovered_s is not None and recovered_s <= RECOVERY_S
    return PartResult(f"back at {GOAL} within {RECOVERY_S} s of losing {1 - CAPACITY_LEFT:.0%}", met, figures)
