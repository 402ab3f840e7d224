"""Negative controls: damage that the product cannot prevent, to show that each check can fail. They run last."""

import socket
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from engine.tiers.files import CHECKSUM_BYTES, BlockFiles
from setpoint.bench.faults import checks
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.dependencies import kv_files
from setpoint.bench.faults.invariants import Invariant, InvariantError, until
from setpoint.bench.faults.load import PROMPTS, ask, connect
from setpoint.bench.faults.status_checker import LAG_S, StatusChecker

UNSEEN = 50  # requests


def run_controls(trial: Trial, checker: StatusChecker) -> dict[Invariant, bool]:
    """Whether each check noticed its damage. Call it after the load has ended. It leaves the control plane dead."""
    harms: dict[Invariant, Callable[[Trial], None]] = {"status": partial(_fail_unseen, checker), **_HARMS}
    return {invariant: _is_noticed(invariant, harm, trial) for invariant, harm in harms.items()}


def _is_noticed(invariant: Invariant, harm: Callable[[Trial], None], trial: Trial) -> bool:
    try:
        harm(trial)
    except InvariantError as broken:
        return broken.invariant == invariant
    return False


def _fail_unseen(checker: StatusChecker, trial: Trial) -> None:
    """Requests go to a port where nothing listens, while the gateway serves others well."""
    load = trial.load

    def is_met() -> bool:
        load.note(PROMPTS[0], ask(load.http, PROMPTS[0]))
        return checker.look()

    until("the status is met", is_met)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with connect(f"http://127.0.0.1:{closed.getsockname()[1]}", 1) as http:
            for _ in range(UNSEEN):
                load.note(PROMPTS[0], ask(http, PROMPTS[0]))
    time.sleep(LAG_S)
    until("the status is met", is_met)
    checker.check()


def _lose_an_intent(trial: Trial) -> None:
    trial.writer.write(0, 999)
    checks.intents(trial)


def _forge_kv(trial: Trial) -> None:
    """Overwrites the KV files with zeros and valid checksums."""
    load = trial.load
    for path in kv_files(trial):
        block = np.zeros(max(path.stat().st_size - CHECKSUM_BYTES, 0), np.uint8)
        BlockFiles(path.parent.parent).write(bytes.fromhex(path.stem), block)
    for prompt in 2 * PROMPTS:
        load.note(prompt, ask(load.http, prompt))
    checks.answers(load, may_fail=True)


def _hang_a_request(trial: Trial) -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as deaf,
        connect(f"http://127.0.0.1:{deaf.getsockname()[1]}", 1) as http,
    ):
        trial.load.note(PROMPTS[0], ask(http, PROMPTS[0]))
    checks.answers(trial.load, may_fail=True)


def _leave_everything(trial: Trial) -> None:
    trial.testbed.crash()
    checks.nothing_left(trial.testbed)


_HARMS: dict[Invariant, Callable[[Trial], None]] = {
    "intents": _lose_an_intent,
    "tokens": _forge_kv,
    "requests": _hang_a_request,
    "leftovers": _leave_everything,
}
