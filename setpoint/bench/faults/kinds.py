"""Every kind of fault, what it may cost, and a seeded order of them."""

import random
from collections.abc import Callable, Collection, Sequence
from functools import partial
from signal import SIGKILL, SIGSTOP
from typing import NamedTuple

from setpoint.bench.faults import crashes, mishaps
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.rig import AGENT, CONTROL, DECODE, GATEWAY, PREFILL, ROLES


class Kind(NamedTuple):
    name: str
    share: int  # of 200; those that restart a worker or wait for the planner take longest
    deal: Callable[[Trial], None]
    replaces: Collection[str] = ()  # every other process must survive it

    @property
    def stops_on_purpose(self) -> bool:
        return self.replaces == ROLES

    @property
    def may_fail_requests(self) -> bool:
        return GATEWAY in self.replaces or DECODE in self.replaces


KINDS = (
    Kind("kill-control", 10, crashes.kill_control, [CONTROL]),
    Kind("kill-mid-apply", 16, crashes.kill_mid_apply, [CONTROL]),
    Kind("kill-mid-probation", 5, crashes.kill_mid_probation, [CONTROL]),
    Kind("kill-mid-start", 6, crashes.kill_mid_start, [CONTROL, GATEWAY, AGENT]),
    Kind("kill-gateway", 14, partial(crashes.strike, GATEWAY, SIGKILL), [GATEWAY]),
    Kind("kill-prefill", 8, partial(crashes.strike, PREFILL, SIGKILL), [PREFILL]),
    Kind("kill-decode", 8, partial(crashes.strike, DECODE, SIGKILL), [DECODE]),
    Kind("kill-agent", 14, partial(crashes.strike, AGENT, SIGKILL), [AGENT]),
    Kind("hang-gateway", 4, partial(crashes.strike, GATEWAY, SIGSTOP), [GATEWAY]),
    Kind("hang-prefill", 3, partial(crashes.strike, PREFILL, SIGSTOP), [PREFILL]),
    Kind("hang-decode", 3, partial(crashes.strike, DECODE, SIGSTOP), [DECODE]),
    Kind("hang-agent", 4, partial(crashes.strike, AGENT, SIGSTOP), [AGENT]),
    Kind("hang-control", 3, crashes.pause_control),
    Kind("hang-unattended", 1, crashes.hang_unattended, [CONTROL, DECODE]),
    Kind("second-serve", 2, crashes.second_serve),
    Kind("sigterm", 1, partial(crashes.terminate, False), ROLES),
    Kind("sigterm-all", 1, partial(crashes.terminate, True), ROLES),
    Kind("crash-and-down", 2, crashes.crash_and_down, ROLES),
    Kind("link-down", 16, mishaps.link_down),
    Kind("qdisc-deleted", 18, mishaps.qdisc_deleted),
    Kind("disk-full", 12, partial(mishaps.disk_full, None)),
    Kind("disk-full-kill", 4, partial(mishaps.disk_full, mishaps.kill_one), [GATEWAY, AGENT]),
    Kind("disk-full-crash", 3, partial(mishaps.disk_full, crashes.kill_control), [CONTROL]),
    Kind("kv-damaged", 18, mishaps.kv_damaged),
    Kind("llm-hung", 5, mishaps.llm_hung),
    Kind("clock-jump", 16, partial(mishaps.clock_jump, None)),
    Kind("clock-jump-crash", 3, partial(mishaps.clock_jump, crashes.kill_control), [CONTROL]),
)


def schedule(kinds: Sequence[Kind], count: int, seed: int) -> list[Kind]:
    """Each kind once, as far as the count allows, and then by their shares."""
    turns = [(turn / kind.share, kind) for kind in kinds for turn in range(count)]
    chosen = [kind for _, kind in sorted(turns, key=lambda turn: turn[0])[:count]]
    random.Random(seed).shuffle(chosen)
    return chosen
