"""What must hold after every fault. Each check raises InvariantError."""

import random
from collections.abc import Collection
from dataclasses import dataclass

from setpoint.bench.faults.intent_writer import Held, IntentWriter
from setpoint.bench.faults.invariants import InvariantError, until
from setpoint.bench.faults.load import CheckedLoad
from setpoint.bench.faults.testbed import GATEWAY, ROLES, FaultTestbed
from setpoint.bench.support.waiting import within
from setpoint.client.rest import ApiError

_PASSING_S = 30  # for a helper process that is about to end


@dataclass
class Trial:
    testbed: FaultTestbed
    load: CheckedLoad
    writer: IntentWriter
    chance: random.Random

    def pids(self) -> dict[str, int]:
        return {role: found[0].pid for role, found in self.testbed.processes().items() if role in ROLES}


def recovered(trial: Trial) -> None:
    """Every process is up, and a new request is answered with KV that crossed the link."""
    testbed = trial.testbed
    until("every process is up", testbed.is_whole)
    sent = testbed.metric("kv_transfer_bytes_total") or 0
    trial.load.await_service()
    with trial.load.at_full_rate():
        until("KV crosses the link", lambda: (testbed.metric("kv_transfer_bytes_total") or 0) > sent)


def answers(load: CheckedLoad, may_fail: bool) -> None:
    """No request since the last check was wrong or hung, and none failed unless `may_fail`."""
    load.await_ends()
    since = load.take_outcomes()
    if since["wrong"]:
        raise InvariantError("tokens", f"{since['wrong']} answers were wrong, such as {load.examples['wrong']}")
    if since["hung"]:
        raise InvariantError("requests", f"{since['hung']} requests got neither an answer nor an error")
    if since["failed"] and not may_fail:
        raise InvariantError("serving", f"{since['failed']} requests failed, such as with: {load.examples['failed']}")


def intents(trial: Trial) -> None:
    """What was acknowledged is stored, and in force at the gateway and in the kernel."""

    def stored() -> Held | None:
        try:
            return trial.writer.stored()
        except ApiError:
            return None

    held = until("the intents can be read", stored)
    if mismatch := trial.writer.mismatch(held):
        raise InvariantError("intents", mismatch)
    until("the intents are in force", lambda: in_force(trial.testbed, held), "intents")


def in_force(testbed: FaultTestbed, held: Held) -> bool:
    classes, tree = testbed.knobs(GATEWAY).get("classes"), testbed.lab.sender.tree()
    if not (classes and tree.classes):
        return False
    quotas = {pair: classes.get(f"quota-{pair}", {}).get("max_request_rate") for pair in held}
    highest = max(each.ceil_bytes_s for each in tree.classes.values())
    caps = {each.ceil_bytes_s * 8 / 1000 for each in tree.classes.values() if each.ceil_bytes_s < highest}
    return quotas == {pair: quota for pair, (quota, _) in held.items()} and caps == {c for _, c in held.values() if c}


def processes(trial: Trial, before: dict[str, int], replaced: Collection[str]) -> None:
    """Exactly one process runs for each role, and only those in `replaced` have restarted."""

    def counts() -> dict[str, int]:
        return {role: len(found) for role, found in trial.testbed.processes().items()}

    if not within(_PASSING_S, lambda: counts() == dict.fromkeys(ROLES, 1)):
        raise InvariantError("leftovers", f"these processes run: {counts()}")
    if changed := [role for role, pid in trial.pids().items() if before.get(role) != pid and role not in replaced]:
        raise InvariantError("serving", f"{', '.join(changed)} was restarted, though no fault had touched it")


def idle(testbed: FaultTestbed) -> None:
    """Once the load has ended, nothing still holds a request."""

    def is_idle() -> bool:
        held = [each.running + each.waiting + (each.tiers[0].held_bytes or 0) for each in testbed.client.workers()]
        return testbed.metric("requests_in_flight") == 0 and not any(held)

    until("the gateway and the workers hold no request and no block", is_idle, "requests")


def left_behind(testbed: FaultTestbed) -> dict[str, list[str]]:
    found = {
        "processes": sorted(testbed.processes()),
        "files": sorted(str(path.relative_to(testbed.state)) for path in testbed.state.glob("**/run/*")),
        "trees": [end.interface for end in (testbed.lab.sender, testbed.lab.receiver) if end.tree().classes],
    }
    return {kind: names for kind, names in found.items() if names}


def nothing_left(testbed: FaultTestbed) -> None:
    if found := left_behind(testbed):
        raise InvariantError("leftovers", f"left behind: {found}")
