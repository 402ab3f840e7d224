"""Faults of processes. Each returns once it has been dealt and undone, and raises Missed if it did not bite."""

import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from engine.gateway.limits import DRAIN_S
from setpoint.bench.faults import checks, planning
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.load import PROMPTS, ask
from setpoint.bench.faults.patience import Broken, Missed, until
from setpoint.bench.faults.rig import AGENT, CONTROL, DECODE, GATEWAY, PREFILL
from setpoint.processes.hang_detection import STOPPED_S

_LONG_TOKENS = 40


@contextmanager
def mid_request(trial: Trial) -> Iterator[None]:
    with trial.load.hurried():
        time.sleep(trial.chance.uniform(0, 0.3))
        yield


def strike(role: str, number: signal.Signals, trial: Trial) -> None:
    """The control plane must notice, and replace the process."""
    victim = trial.rig.process(role)
    with mid_request(trial):
        victim.send_signal(number)
    trial.ledger.change()
    until(f"{role} is replaced", lambda: trial.pids().get(role, victim.pid) != victim.pid)


def kill_control(trial: Trial) -> None:
    with mid_request(trial):
        trial.rig.crash()
    _fails_static(trial)


def kill_mid_apply(trial: Trial) -> None:
    """Changes follow each other without a pause, so the kill falls within one."""
    ledger, first = trial.ledger, threading.Event()

    def keep_changing() -> None:
        while ledger.change() == "acknowledged":
            first.set()
        first.set()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(keep_changing)
        first.wait()
        time.sleep(trial.chance.uniform(0, 0.3))
        trial.rig.crash()
    _fails_static(trial)
    if not ledger.last_error.startswith("no answer from"):
        raise Missed(f"it fell between two changes: {ledger.last_error}")


def kill_mid_probation(trial: Trial) -> None:
    rig = trial.rig
    with planning.provoked(trial) as latest:
        plan = planning.on_probation(rig, latest)
        rig.crash()
        _fails_static(trial)
        after = rig.client.plan(plan.id)
        if after.outcome in ("pending", "probation"):
            raise Broken("recovery", f"plan {plan.id} is still {after.fate}, and nobody judges it")
        if "restarted" not in after.verdict:
            raise Missed(f"the plan had just been {after.fate}")
    until("the plan is undone", lambda: not planning.in_force(rig, plan))


def kill_mid_start(trial: Trial) -> None:
    """The start has a process to replace, and is cut short just as it does, or a little later."""
    rig, role = trial.rig, trial.chance.choice((GATEWAY, AGENT))
    rig.crash()
    (victim := rig.process(role)).kill()
    rig.launch()
    until(f"{role} is replaced", lambda: trial.pids().get(role, victim.pid) != victim.pid)
    time.sleep(trial.chance.choice((0, trial.chance.uniform(0, 0.5))))
    was_up = rig.health(rig.url)
    rig.crash()
    rig.start()
    if was_up:
        raise Missed("the start had ended")


def pause_control(trial: Trial) -> None:
    """For longer than a hang is borne. It must not blame the others for the time that it has missed."""
    control = trial.rig.process(CONTROL)
    with mid_request(trial):
        control.suspend()
    try:
        time.sleep(STOPPED_S + 1)
        trial.load.await_service()
    finally:
        control.resume()


def hang_unattended(trial: Trial) -> None:
    """A worker hangs while the control plane is dead. The gateway must free its requests, and the next start it."""
    trial.rig.crash()
    trial.rig.process(DECODE).suspend()
    trial.load.await_service()
    trial.load.await_ends()
    trial.rig.start()


def second_serve(trial: Trial) -> None:
    second = trial.rig.run(*trial.rig.serve)
    if second.returncode != 1 or "another `setpoint serve`" not in second.stderr:
        raise Broken("recovery", f"a second serve ended with {second.returncode}: {second.stderr.strip()[-200:]}")


def terminate(everyone: bool, trial: Trial) -> None:
    """SIGTERM during a long answer, which must be finished. A service manager may signal every process at once."""
    rig, load, prompt = trial.rig, trial.load, PROMPTS[0]
    reference = ask(load.http, prompt, max_tokens=_LONG_TOKENS).tokens
    victims = [found[0] for role, found in rig.processes().items() if everyone or role == CONTROL]
    signalled_at = time.monotonic()

    def signal_once() -> bool:
        while victims:
            victims.pop().terminate()
        return True

    answer = ask(load.http, prompt, signal_once, max_tokens=_LONG_TOKENS, stream=True)
    took_s, fate = time.monotonic() - signalled_at, load.note(prompt, answer, reference)
    until("the control plane has ended", lambda: rig.control and rig.control.poll() is not None)
    checks.nothing_left(rig)
    rig.start()
    if fate == "failed" and took_s >= DRAIN_S:
        raise Missed("the machine was too slow to finish the answer within the drain")
    if fate == "failed":
        raise Broken("serving", f"SIGTERM cut a request short: {answer.error}")


def crash_and_down(trial: Trial) -> None:
    """The control plane and the link agent die, and a worker hangs."""
    rig = trial.rig
    rig.crash()
    rig.process(AGENT).kill()
    rig.process(trial.chance.choice((PREFILL, DECODE))).suspend()
    if checks.left_behind(rig).keys() != {"processes", "files", "trees"}:
        raise Broken("serving", f"a crash of the control plane left only {checks.left_behind(rig)}")
    if (down := rig.run("down")).returncode:
        raise Broken("leftovers", f"down ended with {down.returncode}: {down.stderr.strip()[-200:]}")
    checks.nothing_left(rig)
    rig.start()


def _fails_static(trial: Trial) -> None:
    """With the control plane dead, requests are served and the link stays shaped. Then it is started again."""
    trial.load.await_service()
    if not trial.rig.lab.sender.tree().classes:
        raise Broken("serving", "the link lost its tree with the control plane")
    trial.rig.start()
