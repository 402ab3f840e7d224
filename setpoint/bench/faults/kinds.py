"""Every kind of fault, what it may cost, and a seeded order of them."""

import random
from collections.abc import Callable, Collection, Sequence
from functools import partial
from signal import SIGKILL, SIGSTOP
from typing import NamedTuple

from setpoint.bench.faults import crashes, dependencies
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.testbed import AGENT, CONTROL, DECODE, GATEWAY, PREFILL, ROLES


class FaultKind(NamedTuple):
    name: str
    share: int  # of 200; those that restart a worker or wait for the planner take longest
    inject: Callable[[Trial], None]
    replaces: Collection[str] = ()  # every other process must survive it

    @property
    def stops_on_purpose(self) -> bool:
        return self.replaces == ROLES

    @property
    def may_fail_requests(self) -> bool:
        return GATEWAY in self.replaces or DECODE in self.replaces


KINDS = (
    FaultKind("kill-control", 10, crashes.kill_control, [CONTROL]),
    FaultKind("kill-mid-apply", 16, crashes.kill_mid_apply, [CONTROL]),
    FaultKind("kill-mid-probation", 5, crashes.kill_mid_probation, [CONTROL]),
    FaultKind("kill-mid-start", 6, crashes.kill_mid_start, [CONTROL, GATEWAY, AGENT]),
    FaultKind("kill-gateway", 14, partial(crashes.signal_process, GATEWAY, SIGKILL), [GATEWAY]),
    FaultKind("kill-prefill", 8, partial(crashes.signal_process, PREFILL, SIGKILL), [PREFILL]),
    FaultKind("kill-decode", 8, partial(crashes.signal_process, DECODE, SIGKILL), [DECODE]),
    FaultKind("kill-agent", 14, partial(crashes.signal_process, AGENT, SIGKILL), [AGENT]),
    FaultKind("hang-gateway", 4, partial(crashes.signal_process, GATEWAY, SIGSTOP), [GATEWAY]),
    FaultKind("hang-prefill", 3, partial(crashes.signal_process, PREFILL, SIGSTOP), [PREFILL]),
    FaultKind("hang-decode", 3, partial(crashes.signal_process, DECODE, SIGSTOP), [DECODE]),
    FaultKind("hang-agent", 4, partial(crashes.signal_process, AGENT, SIGSTOP), [AGENT]),
    FaultKind("hang-control", 3, crashes.pause_control),
    FaultKind("hang-unattended", 1, crashes.hang_unattended, [CONTROL, DECODE]),
    FaultKind("second-serve", 2, crashes.second_serve),
    FaultKind("sigterm", 1, partial(crashes.terminate, False), ROLES),
    FaultKind("sigterm-all", 1, partial(crashes.terminate, True), ROLES),
    FaultKind("crash-and-down", 2, crashes.crash_and_down, ROLES),
    FaultKind("link-down", 16, dependencies.link_down),
    FaultKind("qdisc-deleted", 18, dependencies.qdisc_deleted),
    FaultKind("disk-full", 12, partial(dependencies.disk_full, None)),
    FaultKind("disk-full-kill", 4, partial(dependencies.disk_full, dependencies.kill_one), [GATEWAY, AGENT]),
    FaultKind("disk-full-crash", 3, partial(dependencies.disk_full, crashes.kill_control), [CONTROL]),
    FaultKind("kv-damaged", 18, dependencies.kv_damaged),
    FaultKind("llm-hung", 5, dependencies.llm_hung),
    FaultKind("clock-jump", 16, partial(dependencies.clock_jump, None)),
    FaultKind("clock-jump-crash", 3, partial(dependencies.clock_jump, crashes.kill_control), [CONTROL]),
)


def schedule(kinds: Sequence[FaultKind], count: int, seed: int) -> list[FaultKind]:
    """The faults to inject, shuffled: each kind once if `count` allows, and the rest in proportion to their shares."""
    turns = [(turn / kind.share, kind) for kind in kinds for turn in range(count)]
    chosen = [kind for _, kind in sorted(turns, key=lambda turn: turn[0])[:count]]
    random.Random(seed).shuffle(chosen)
    return chosen
