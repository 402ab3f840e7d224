"""Plan changes under load, through the control plane."""

import random
import time
from collections.abc import Callable

from intent.vocabulary import RANK
from setpoint.bench.link import testbed
from setpoint.bench.support.parts import PartResult
from setpoint.client.rest import Client
from setpoint.lab.network import Lab

CAPACITY_BIT_S = 200_000_000
CHANGES = 100
MOVES = 10
_PORTS = (5001, 5002, 5003)
_IDLE_PORTS = range(6000, 6100)


def measure(seed: int) -> PartResult:
    """The goal covers changes that leave busy flows in their queues. Those that move flows are only reported."""
    chance = random.Random(seed)
    with Lab(CAPACITY_BIT_S) as lab, testbed.control_plane(lab) as client:
        client.apply(testbed.intent_file(_new_limits(chance)))
        copies = [lab.bulk(port, flows=2) for port in _PORTS]
        time.sleep(2)
        at_start = sum(copy.retransmits for copy in copies)
        plans = _change(client, CHANGES, lambda: _new_limits(chance), pause_s=0.1)
        retransmits = sum(copy.retransmits for copy in copies) - at_start
        moves = _change(client, MOVES, lambda: _new_queues(chance), pause_s=1)
        in_moves = sum(copy.retransmits for copy in copies) - at_start - retransmits
        broken = sum(copy.broken for copy in copies)
    figures = {
        "plan_changes": plans,
        "retransmits": retransmits,
        "further_changes_that_move_or_starve_busy_flows": moves,
        "retransmits_in_those": in_moves,
        "broken_connections": broken,
    }
    met = plans >= CHANGES and not broken and not retransmits
    return PartResult(f"{CHANGES} changes break no connection and add no retransmit", met, figures)


def _change(client: Client, count: int, specs: Callable[[], testbed.Specs], pause_s: float) -> int:
    """Returns how many plans the control plane made."""
    first = client.plan().id
    for _ in range(2 * count):
        client.apply(testbed.intent_file(specs()))
        time.sleep(pause_s)
        if client.plan().id - first >= count:
            break
    time.sleep(1)  # a lost tail is only resent after a timeout
    return client.plan().id - first


def _new_limits(chance: random.Random) -> testbed.Specs:
    """New caps and guarantees for the busy classes. An idle class comes and goes, so every filter is replaced too."""
    busy = {f"copy{port}": {"match": {"port": port}, "objectives": [_limit(chance)]} for port in _PORTS}
    return {**busy, "idle": {"match": {"port": chance.choice(_IDLE_PORTS)}, "priority": chance.choice(list(RANK))}}


def _new_queues(chance: random.Random) -> testbed.Specs:
    """New priorities and matches for the busy classes."""
    return {
        f"copy{port}": {"priority": chance.choice(list(RANK)), "match": {"port": chance.choice([port, port + 10])}}
        for port in _PORTS
    }


def _limit(chance: random.Random) -> str:
    return chance.choice([f"bandwidth <= {chance.randint(20, 150)}Mbit/s", f"link_share >= {chance.randint(5, 30)}%"])
