"""Plan changes under load, through the control plane."""

import random
import time

from intent.vocabulary import RANK
from setpoint.bench.link import rig
from setpoint.lab.network import Lab

CAPACITY_BIT_S = 200_000_000
CHANGES = 100
_PORTS = (5001, 5002, 5003)
_PAUSE_S = 0.15
_CONTROL_S = 10


def measure(seed: int) -> rig.Result:
    chance = random.Random(seed)
    with Lab(CAPACITY_BIT_S) as lab, rig.control_plane(lab) as client:
        client.apply(rig.document({f"copy{port}": {"match": {"port": port}} for port in _PORTS}))
        copies = [lab.bulk(port, flows=2) for port in _PORTS]
        time.sleep(2)
        at_start = sum(copy.retransmits for copy in copies)
        time.sleep(_CONTROL_S)
        before, first_plan, started = sum(copy.retransmits for copy in copies), client.plan().id, time.monotonic()
        while (plans := client.plan().id - first_plan) < CHANGES and time.monotonic() - started < CHANGES:
            client.apply(rig.document({f"copy{port}": _spec(chance, port) for port in _PORTS}))
            time.sleep(_PAUSE_S)
        changing_s = time.monotonic() - started
        time.sleep(1)  # a lost tail is only resent after a timeout
        retransmits = sum(copy.retransmits for copy in copies) - before
        broken = sum(copy.broken for copy in copies)
    usual = (before - at_start) * changing_s / _CONTROL_S
    figures = {
        "plan_changes": plans,
        "seconds": changing_s,
        "broken_connections": broken,
        "retransmits": retransmits,
        "retransmits_in_as_long_unchanged": usual,
    }
    met = plans >= CHANGES and not broken and retransmits <= usual
    return rig.Result(f"{CHANGES} changes break no connection and add no retransmit", met, figures)


def _spec(chance: random.Random, port: int) -> dict[str, object]:
    """Priorities, rates and matches all change, and sometimes a copy's traffic is left unmatched."""
    match = chance.choice([{"port": port}, {"port": port, "protocol": "tcp"}, {"port": port + 1000}])
    limit = chance.choice([f"bandwidth <= {chance.randint(20, 150)}Mbit/s", f"link_share >= {chance.randint(5, 30)}%"])
    return {"priority": chance.choice(list(RANK)), "match": match, "objectives": [limit]}
