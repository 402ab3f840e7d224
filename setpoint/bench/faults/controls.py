"""Real harm that the product cannot prevent, to show that each check can fail. It comes last, and is not counted."""

import socket
from collections.abc import Callable

import numpy as np

from engine.kv.files import CHECKSUM_BYTES, BlockFiles
from setpoint.bench.faults import checks
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.load import PROMPTS, ask, connect
from setpoint.bench.faults.mishaps import kv_files
from setpoint.bench.faults.patience import Broken, Promise


def run_controls(trial: Trial) -> dict[Promise, bool]:
    """Whether each harm was noticed. The load has ended, and the control plane is left dead."""
    return {promise: _is_noticed(promise, harm, trial) for promise, harm in _HARMS.items()}


def _is_noticed(promise: Promise, harm: Callable[[Trial], None], trial: Trial) -> bool:
    try:
        harm(trial)
    except Broken as broken:
        return broken.promise == promise
    return False


def _lose_an_intent(trial: Trial) -> None:
    trial.ledger.write(0, 999)
    checks.intents(trial)


def _forge_kv(trial: Trial) -> None:
    """Other blocks, under checksums that fit."""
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
    trial.rig.crash()
    checks.nothing_left(trial.rig)


_HARMS: dict[Promise, Callable[[Trial], None]] = {
    "intents": _lose_an_intent,
    "tokens": _forge_kv,
    "requests": _hang_a_request,
    "leftovers": _leave_everything,
}
