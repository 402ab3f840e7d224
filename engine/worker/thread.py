"""The engine's thread. Other threads reach the engine only by posting work, which is done between steps."""

import itertools
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from engine.core import Engine
from engine.encoder.engine import EncoderEngine
from engine.knobs import WorkerKnobs
from engine.kv.payload import KvPayload
from engine.kv.promotion import PROMOTE_EVERY_S
from engine.lease import Lease
from engine.messages import Output
from engine.process.work_queue import Submitter
from engine.tiers.export import Prefilled
from engine.worker.idle_job import IdleJob
from engine.worker.intake import Intake
from engine.worker.machine_load import MachineLoad
from engine.worker.neighbours import Neighbours

MAX_FAILED_STEPS = 10  # in a row. After some faults a GPU fails every step, until its process ends
_GIVE_WAY_S = 0.005  # then it looks again
_IDLE_WORK_S = 0.02  # the longest that idle work runs beside another worker's requests
_PREFAULT_EVERY_S = 0.001  # one block at a time, so that a request need not wait
Emit = Callable[[list[Output], list[Prefilled]], None]
log = logging.getLogger(__name__)


class EngineThread:
    def __init__(
        self,
        engine: Engine | EncoderEngine,
        neighbours: Neighbours | None = None,
        idle_jobs: Sequence[IdleJob] = (),
    ) -> None:
        self.engine, self._neighbours, self._idle_jobs = engine, neighbours, idle_jobs
        self.iteration: int | None = None  # counts the loop's passes; None while it waits for work
        self._lease = Lease(engine.knobs)
        self._intake = Intake()
        self._machine = MachineLoad()
        self._posted: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def run(self, emit: Emit) -> None:
        """Returns only once the model has stopped working. `emit` must not block."""
        engine, neighbours, is_giving_way = self.engine, self._neighbours, False
        for iteration in itertools.count():
            self.iteration = None
            awaited = self._await_work(is_giving_way)
            self.iteration = iteration
            if awaited:
                awaited()
            for _ in range(self._posted.qsize()):
                self._posted.get()()
            self._intake.add_some()
            self._emit([], emit)  # a peer's fetch does not wait for another step
            is_giving_way = False
            if engine.has_work:
                self._machine.set_busy(True)
                for job in self._idle_jobs:
                    job.on_work()
                is_giving_way = bool(neighbours and not neighbours.may_step(engine.scheduler.classes_with_work))
                if not is_giving_way:
                    self._emit(engine.step(), emit)
            if engine.failed_steps >= MAX_FAILED_STEPS:
                log.error("%d steps in a row have failed, so the model is taken for broken", engine.failed_steps)
                return

    def _await_work(self, is_giving_way: bool) -> Callable[[], object] | None:
        if not (self.engine.has_work or self._intake):
            self._machine.set_busy(False)
            if self._neighbours:
                self._neighbours.rest()
            waits_s = [wait_s for wait_s in (self._tend_idle_work(), self._promote(), self._prefault()) if wait_s]
            return self._next_posted(min(waits_s, default=None))
        return self._next_posted(_GIVE_WAY_S) if is_giving_way and not self._intake else None

    def _tend_idle_work(self) -> float | None:
        """Lets it run only while the whole machine is idle. Returns when to look again, if ever."""
        for job in self._idle_jobs:
            if job.is_pending and self._machine.is_another_busy():
                job.on_work()
            else:
                job.on_idle(self.post)
        return _IDLE_WORK_S if any(job.is_pending for job in self._idle_jobs) else None

    def _promote(self) -> float | None:
        """Returns when to look again, if ever."""
        if not (isinstance(self.engine, Engine) and self.engine.knobs.hot_prefixes):
            return None
        self.engine.tiers.promote()
        return PROMOTE_EVERY_S

    def _prefault(self) -> float | None:
        """Returns when to look again, if ever."""
        return _PREFAULT_EVERY_S if isinstance(self.engine, Engine) and self.engine.tiers.prefault() else None

    def _next_posted(self, timeout_s: float | None) -> Callable[[], object] | None:
        with suppress(Empty):
            return self._posted.get(timeout=timeout_s)
        return None

    def _emit(self, outputs: list[Output], emit: Emit) -> None:
        prefilled = self.engine.take_prefilled() if isinstance(self.engine, Engine) else []
        if outputs or prefilled:
            emit(outputs, prefilled)

    def post(self, work: Callable[[], object]) -> None:
        self._posted.put(work)

    def submit(self, client: Submitter, request_id: str, add: Callable[[], None]) -> None:
        """`add` puts the request into the engine, once it is the client's turn."""
        self.post(partial(self._intake.push, client, request_id, add))

    def deliver(self, request_id: str, payload: KvPayload | None) -> None:
        assert isinstance(self.engine, Engine)
        self.post(partial(self._intake.add_now, request_id))
        self.post(partial(self.engine.deliver, request_id, payload))

    def abort(self, request_id: str) -> None:
        self.post(partial(self._intake.drop, request_id))
        self.post(partial(self.engine.abort, request_id))

    def configure(self, knobs: WorkerKnobs, expires_s: float | None) -> Future[None]:
        """Post `expire_lease` when the trial is over."""
        done: Future[None] = Future()

        def work() -> None:
            try:
                self.engine.configure(knobs)
            except Exception as error:
                done.set_exception(error)
            else:
                self._lease.set(knobs, expires_s)
                done.set_result(None)

        done.set_running_or_notify_cancel()
        self.post(work)
        return done

    def expire_lease(self) -> None:
        """Go back to the confirmed knobs if a trial has expired."""
        if (knobs := self._lease.value) is not self.engine.knobs:
            try:
                self.engine.configure(knobs)
            except Exception:
                log.exception("can't go back to the confirmed knobs; the expired ones stay in force")
            else:
                log.warning("a configuration was not confirmed in time, and has expired")
