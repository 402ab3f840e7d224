"""Caps, guarantees and lending, counted at the receiver."""

import time

from planner.twin.link_rates import GOODPUT
from setpoint.bench.link import testbed
from setpoint.bench.support.parts import PartResult
from setpoint.lab.bulk import Bulk
from setpoint.lab.network import Lab

RATES_MBIT_S = (10, 100, 1000)
TOLERANCE = 0.05
LONE_SHARE = 0.9
_SETTLE_S, _COUNT_S = 1.0, 3.0
_MEASURED, _RIVAL = 5001, 5002


def measure() -> PartResult:
    figures: dict[str, float] = {}
    met = True
    for mbit_s in RATES_MBIT_S:
        cap, guarantee, lone = at_rate(mbit_s * 10**6)
        figures |= {
            f"cap_of_{mbit_s}_mbit_s_ratio": cap,
            f"guarantee_of_{mbit_s}_mbit_s_ratio": guarantee,
            f"lone_class_on_{2 * mbit_s}_mbit_s_share": lone,
        }
        met &= abs(cap - 1) <= TOLERANCE and abs(guarantee - 1) <= TOLERANCE and lone >= LONE_SHARE
    return PartResult("caps and guarantees within 5%, and a lone class gets 90% of the link", met, figures)


def at_rate(rate_bit_s: int) -> tuple[float, float, float]:
    """A cap and a guarantee as ratios to the stated rate, and a lone class's share, on a link of twice that rate."""
    capacity = 2 * rate_bit_s
    # The path is wider than the link, so that only the shaper limits anything.
    with Lab(2 * capacity) as lab, testbed.agent(lab) as agent:

        def state(op: str) -> None:
            measured = {
                "priority": "low",
                "match": {"port": _MEASURED},
                "objectives": [f"bandwidth {op} {rate_bit_s}bit/s"],
            }
            rival = {"priority": "high", "match": {"port": _RIVAL}}
            agent.configure(testbed.policy(testbed.link(lab, capacity), {"measured": measured, "rival": rival}))

        state("<=")
        copy = lab.bulk(_MEASURED, flows=2)
        capped = _wire_bit_s(copy)
        state(">=")
        lone = _wire_bit_s(copy)
        lab.bulk(_RIVAL, flows=4)
        return capped / rate_bit_s, _wire_bit_s(copy) / rate_bit_s, lone / capacity


def _wire_bit_s(copy: Bulk) -> float:
    """From the bytes that arrived and their frames' headers, not from the shaper's own counters."""
    time.sleep(_SETTLE_S)
    started, before = time.monotonic(), copy.delivered_bytes
    time.sleep(_COUNT_S)
    return 8 * (copy.delivered_bytes - before) / (time.monotonic() - started) / GOODPUT
