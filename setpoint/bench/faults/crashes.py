"""Faults of processes. Each is injected and undone, and raises NoEffectError if it had no effect."""

import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from engine.messages import DRAIN_S
from setpoint.bench.faults import checks, planning
from setpoint.bench.faults.checks import Trial
from setpoint.bench.faults.invariants import InvariantError, NoEffectError, until
from setpoint.bench.faults.load import PROMPTS, ask
from setpoint.bench.faults.testbed import AGENT, CONTROL, DECODE, GATEWAY, PREFILL
from setpoint.processes.hang_detection import STOPPED_S

_LONG_TOKENS = 40


@contextmanager
def mid_request(trial: Trial) -> Iterator[None]:
    with trial.load.at_full_rate():
        time.sleep(trial.chance.uniform(0, 0.3))
        yield


def signal_process(role: str, number: signal.Signals, trial: Trial) -> None:
    """Signals a process in the middle of a request. The control plane must notice, and replace it."""
    victim = trial.testbed.process(role)
    with mid_request(trial):
        victim.send_signal(number)
    trial.writer.change()
    until(f"{role} is replaced", lambda: trial.pids().get(role, victim.pid) != victim.pid)


def kill_control(trial: Trial) -> None:
    with mid_request(trial):
        trial.testbed.crash()
    _fails_static(trial)


def kill_mid_apply(trial: Trial) -> None:
    """Changes follow each other without a pause, so the kill falls within one."""
    writer, first = trial.writer, threading.Event()

    def keep_changing() -> None:
        while writer.change() == "acknowledged":
            first.set()
        first.set()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(keep_changing)
        first.wait()
        time.sleep(trial.chance.uniform(0, 0.3))
        trial.testbed.crash()
    _fails_static(trial)
    if not writer.last_error.startswith("no answer from"):
        raise NoEffectError(f"it fell between two changes: {writer.last_error}")


def kill_mid_probation(trial: Trial) -> None:
    testbed = trial.testbed
    with planning.forcing_a_plan(trial) as latest:
        plan = planning.on_probation(testbed, latest)
        testbed.crash()
        _fails_static(trial)
        after = testbed.client.plan(plan.id)
        if after.outcome in ("pending", "probation"):
            raise InvariantError("recovery", f"plan {plan.id} is still {after.outcome}, and nobody judges it")
        if "restarted" not in after.verdict:
            raise NoEffectError(f"the plan had just been {after.outcome}")
    until("the plan is undone", lambda: not planning.in_force(testbed, plan))


def kill_mid_start(trial: Trial) -> None:
    """Kills the control plane as it starts, just when it has replaced a dead process or a little later."""
    testbed, role = trial.testbed, trial.chance.choice((GATEWAY, AGENT))
    testbed.crash()
    (victim := testbed.process(role)).kill()
    testbed.launch()
    until(f"{role} is replaced", lambda: trial.pids().get(role, victim.pid) != victim.pid)
    time.sleep(trial.chance.choice((0, trial.chance.uniform(0, 0.5))))
    was_up = testbed.health(testbed.url)
    testbed.crash()
    testbed.start()
    if was_up:
        raise NoEffectError("the start had ended")


def pause_control(trial: Trial) -> None:
    """Suspends the control plane for longer than the hang timeout. It must not then take the others for hung."""
    control = trial.testbed.process(CONTROL)
    with mid_request(trial):
        control.suspend()
    try:
        time.sleep(STOPPED_S + 1)
        trial.load.await_service()
    finally:
        control.resume()


def hang_unattended(trial: Trial) -> None:
    """A worker hangs while the control plane is dead. The gateway must end its requests, and a restart replace it."""
    trial.testbed.crash()
    trial.testbed.process(DECODE).suspend()
    trial.load.await_service()
    trial.load.await_ends()
    trial.testbed.start()


def second_serve(trial: Trial) -> None:
    second = trial.testbed.run(*trial.testbed.serve)
    if second.returncode != 1 or "another `setpoint serve`" not in second.stderr:
        raise InvariantError(
            "recovery", f"a second serve ended with {second.returncode}: {second.stderr.strip()[-200:]}"
        )


def terminate(everyone: bool, trial: Trial) -> None:
    """SIGTERM during a long answer, which must be finished. A service manager may signal every process at once."""
    testbed, load, prompt = trial.testbed, trial.load, PROMPTS[0]
    reference = ask(load.http, prompt, max_tokens=_LONG_TOKENS).tokens
    victims = [found[0] for role, found in testbed.processes().items() if everyone or role == CONTROL]
    signalled_at = time.monotonic()

    def signal_once() -> bool:
        while victims:
            victims.pop().terminate()
        return True

    answer = ask(load.http, prompt, signal_once, max_tokens=_LONG_TOKENS, stream=True)
    took_s, outcome = time.monotonic() - signalled_at, load.note(prompt, answer, reference)
    until("the control plane has ended", lambda: testbed.control and testbed.control.poll() is not None)
    checks.nothing_left(testbed)
    testbed.start()
    if outcome == "failed" and took_s >= DRAIN_S:
        raise NoEffectError("the machine was too slow to finish the answer within the drain")
    if outcome == "failed":
        raise InvariantError("serving", f"SIGTERM cut a request short: {answer.error}")


def crash_and_down(trial: Trial) -> None:
    """The control plane and the link agent die, and a worker hangs."""
    testbed = trial.testbed
    testbed.crash()
    testbed.process(AGENT).kill()
    testbed.process(trial.chance.choice((PREFILL, DECODE))).suspend()
    if checks.left_behind(testbed).keys() != {"processes", "files", "trees"}:
        raise InvariantError("serving", f"a crash of the control plane left only {checks.left_behind(testbed)}")
    if (down := testbed.run("down")).returncode:
        raise InvariantError("leftovers", f"down ended with {down.returncode}: {down.stderr.strip()[-200:]}")
    checks.nothing_left(testbed)
    testbed.start()


def _fails_static(trial: Trial) -> None:
    """With the control plane dead, requests are served and the link stays shaped. Then it is started again."""
    trial.load.await_service()
    if not trial.testbed.lab.sender.tree().classes:
        raise InvariantError("serving", "the link lost its tree with the control plane")
    trial.testbed.start()
