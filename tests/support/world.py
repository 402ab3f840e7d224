"""A cluster on a virtual clock, for tests of the control loop: an hour of it takes seconds.

Its gateway keeps the real ledger, and its one worker runs the real scheduler.
Steps take a stated time, which the planner has to learn from the profile.
"""

import json
import math
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

from enforcers.enforcer import EnforceError
from engine.gateway.measure.metrics import PrometheusMetrics
from engine.gateway.measure.report_buffer import ReportBuffer
from engine.gateway.measure.tracker import RequestStats, RequestTracker
from engine.knobs import Formats, WorkerKnobs
from engine.kv.cache import BlockCache
from engine.messages import Sampling, Submit
from engine.reports import (
    Cursor,
    FormatProfile,
    GatewayReport,
    StepSample,
    WorkerInfo,
    WorkerReport,
)
from engine.scheduler.scheduler import Scheduler
from intent.cluster.schema import Cluster
from intent.schema import Intent
from planner.control.approval import Approvals
from planner.control.controller import Controller
from planner.control.rounds import Rounds
from planner.metrics.recent import Reports
from planner.model.site import Site
from planner.record.record import Record
from setpoint.storage.archive import StoredRecord
from setpoint.storage.store import Store

START = datetime(2026, 3, 2, 12, 0, tzinfo=UTC)
BLOCKS = 2048
FORMATS = {"fp32": (1.0, 0.0), "bf16": (0.98, 0.0), "int8": (0.5, 0.01), "int4": (0.4, 0.2)}  # time and quality loss


def step_s(weights, sequences, tokens):
    return FORMATS[weights][0] * (0.025 + 0.0016 * tokens + 0.0005 * sequences)


def profile(weights):
    sizes = [(1, 1, 50), (4, 4, 900), (16, 16, 800), (1, 16, 136), (1, 64, 2080), (1, 64, 40000), (1, 256, 32896)]
    steps = [StepSample(*size, step_s(weights, *size[:2])) for size in sizes]
    return FormatProfile(Formats(weights=weights).model_dump(), FORMATS[weights][1], 0, 10**8, 46080, steps)


def site(**cluster):
    info = WorkerInfo("model", "both", "cpu", "virtual", 8192, BLOCKS, None, [profile(each) for each in FORMATS])
    cluster = Cluster.model_validate(cluster)
    return Site(cluster, {worker.name: info for worker in cluster.workers})


def intent(name, *objectives, **fields):
    return Intent.model_validate({"name": name, "objectives": objectives, **fields})


class Seen(NamedTuple):
    sender: str
    at: float
    what: str  # ttft, a fate, or unseen where no gateway was there
    value: float | None = None


class Answers:
    """A model that gives these remedies in turn, and then keeps to the last."""

    def __init__(self, *remedies):
        self.remedies, self.questions = list(remedies), []

    def ask(self, messages, schema, timeout_s):
        self.questions.append(messages[-1]["content"])
        answer = self.remedies.pop(0) if self.remedies[1:] else self.remedies[0]
        if isinstance(answer, Exception):
            raise answer
        return json.dumps({"remedy": answer})


def at_once(work):
    future = Future()
    future.set_result(work())
    return future


class VirtualClock:
    """`set_by` is how far the system's clock has been set."""

    def __init__(self, time=0.0):
        self.time, self.set_by, self._start = time, 0.0, time

    def monotonic(self):
        return self.time

    def now(self):
        return START + timedelta(seconds=self.time - self._start + self.set_by)


class World(VirtualClock):
    """Also the controller's clock and its targets."""

    def __init__(self, folder, advisor=None, boot="", **cluster):
        super().__init__(1000.0)
        self._boot = boot
        self.site, self.advisor = site(**cluster), advisor
        self.folder = folder
        self.store = Store(folder / "setpoint.db")
        self.scheduler = Scheduler(WorkerKnobs(), BlockCache(BLOCKS, 1))
        self.slowdown = lambda knobs: 1.0
        self.refuses = self.mute = False
        self.periodic, self.closed = {}, {}  # by class: (gap, prompt, output) and (clients, prompt, output)
        self.finished = []  # (class, arrival, ttft, tokens)
        self.shed = []
        self._ids, self._requests, self._due = count(1), {}, {}
        self.seen = []  # all that clients saw
        self.fails = lambda sender: False
        self._steps, self._busy_until, self._step = [], 0.0, None
        self._metrics, self._doomed = PrometheusMetrics(int), set()
        self._new_gateway()
        self.restart()

    def restart(self):
        approvals = Approvals(self.folder / "checkpoints.db")
        rounds, record = Rounds(self.advisor, at_once), Record(self, StoredRecord(self.store.database), self._boot)
        self.controller = Controller(self.site, self.store, self, rounds, self, approvals, record)

    def attempt(self, current, desired, expires_s):
        if self.refuses:
            raise EnforceError("worker-w0: no")
        self.reconcile(desired, expires_s)

    def reconcile(self, desired, expires_s=None, silent=()):
        self.configuration, self.expires_s = desired, expires_s
        return dict.fromkeys(silent, "it does not answer")

    @property
    def knobs(self):
        return self.configuration.workers["w0"]

    @property
    def chosen(self):
        return [plan for plan in self.store.plans(1000) if plan.proposed_by != "stated"]

    def status(self, name):
        return next(each for each in self.controller.status().intents if each.name == name)

    def ttfts(self, name, last_s):
        return [ttft for own, at, ttft, _ in self.finished if own == name and at >= self.time - last_s]

    def tokens_per_s(self, name, last_s):
        return sum(n for own, at, ttft, n in self.finished if own == name and at + ttft >= self.time - last_s) / last_s

    def run(self, seconds):
        for _ in range(seconds):
            self._serve_until(self.time + 1)
            self.controller.tick(Reports() if self.mute else self._reports())
            self.controller.collect()

    def _serve_until(self, end):
        while self.time < end:
            for name, (gap_s, prompt, output) in self.periodic.items():
                if self._due.setdefault(name, self.time) <= self.time:
                    self._submit(name, prompt, output)
                    self._due[name] = self.time + gap_s
            if self._step and self.time >= self._busy_until:
                self._finish_step()
            for name, (clients, prompt, output) in self.closed.items():
                for _ in range(clients - sum(each["sender"] == name for each in self._requests.values())):
                    self._submit(name, prompt, output)
            if not self._step:
                self._start_step()
            busy = [self._busy_until] if self._step else []
            self.time = min([end, *busy, *(self._due[name] for name in self.periodic)])

    def _submit(self, sender, prompt, output):
        name, number = sender if sender in self.configuration.gateway.classes else "default", next(self._ids)
        submit = Submit(str(number), [number] * prompt, Sampling(max_tokens=output), name)
        if self._ledger is None:
            self.seen.append(Seen(sender, self.time, "unseen"))
            return
        meter = RequestTracker(self._ledger, self._metrics.of(name), name, self.time)
        request = {"sender": sender, "submit": submit, "at": self.time, "meter": meter, "times": []}
        in_flight = sum(each["submit"].traffic_class == name for each in self._requests.values())
        if in_flight >= self.configuration.gateway.of(name).max_in_flight:
            self._end(request, "shed")
            self.shed.append(name)
        elif self.fails(sender):
            self._end(request, "failed")
        else:
            meter.start(prompt, output)
            self._requests[submit.id] = request

    def _start_step(self):
        while self._doomed:
            self.scheduler.abort(self._doomed.pop())
        if self.scheduler.knobs != self.knobs:
            self.scheduler.configure(self.knobs)
        for request_id, request in self._requests.items():
            if request_id not in self.scheduler.sequences:
                self.scheduler.add(request["submit"])
        if self.scheduler.has_work:
            step = self._step = self.scheduler.schedule()
            seconds = self.slowdown(self.knobs) * step_s(self.knobs.weights, len(step.spans), step.tokens)
            self._steps.append(StepSample(len(step.spans), step.tokens, step.attended, seconds))
            self.scheduler.cost.learn(*self._steps[-1])
            self._busy_until = self.time + seconds

    def _finish_step(self):
        step, self._step = self._step, None
        for sequence, span in zip(step.sequences, step.spans, strict=True):
            if span.logits and sequence.id in self._requests:
                self._token(self._requests[sequence.id])
        for sequence in self.scheduler.record(step, [[0] * span.logits for span in step.spans]):
            if request := self._requests.pop(sequence.id, None):
                self._end(request, "completed")
                tokens = len(request["submit"].prompt) + len(request["times"])
                self.finished.append((request["sender"], request["at"], request["times"][0] - request["at"], tokens))

    def _token(self, request):
        if not request["times"]:
            self._note(request, "ttft", self.time - request["at"])
        request["meter"].token(0)
        request["times"].append(self.time)

    def _note(self, request, what, value=None):
        self.seen.append(Seen(request["sender"], self.time, what, value))

    def _end(self, request, fate):
        request["meter"].close(fate)
        self._note(request, fate)
        if fate != "completed" and not request["times"]:
            self._note(request, "ttft", math.inf)

    def fail(self, sender):
        """Its open requests, as when their worker dies."""
        for request_id, request in list(self._requests.items()):
            if request["sender"] == sender:
                self._end(self._requests.pop(request_id), "failed")
                self._doomed.add(request_id)

    def lose_gateway(self, seconds):
        """It is killed just after a report, and another is up so much later."""
        for sender in {request["sender"] for request in self._requests.values()}:
            self.fail(sender)
        self._ledger = None
        self.run(seconds)
        self._new_gateway()

    def _new_gateway(self):
        self._ledger, self._outbox = RequestStats(self.monotonic), ReportBuffer()
        self._outbox.cursor = Cursor(f"run {next(self._ids)}")

    def _reports(self):
        gateway = None
        if ledger := self._ledger:
            self._outbox.add(ledger.collect())
            seconds = self._outbox.after(self.controller.assurance.record.cursor)
            gateway = GatewayReport(self.time, seconds, ledger.in_flight(), [], self._outbox.cursor)
        worker = WorkerReport(self.knobs.key, self._steps, {}, 10**8, BLOCKS)
        self._steps = []
        return Reports(gateway, {"w0": worker})
