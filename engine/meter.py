"""What an engine has done since its last report. Any thread may take the report, without waiting for a step."""

import threading
from collections import Counter, defaultdict, deque

from engine.reports import ClassLoad, StepSample, WorkerReport
from engine.scheduler.scheduler import Scheduler
from engine.scheduler.step import Step

MOST_STEPS = 512
MOST_CLASSES = 1024


class Meter:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._lock = threading.Lock()
        self._formats_key = scheduler.knobs.key
        self._steps: deque[StepSample] = deque(maxlen=MOST_STEPS)
        self._busy_s: defaultdict[str, float] = defaultdict(float)
        self._reported: Counter[str] = Counter()
        self._prompts: Counter[str] = Counter()

    def add(self, step: Step, seconds: float) -> None:
        tokens = step.tokens
        with self._lock:
            self._steps.append(StepSample(len(step.spans), tokens, step.attended, seconds))
            for sequence, span in zip(step.sequences, step.spans, strict=True):
                name = sequence.request.traffic_class
                if name in self._busy_s or len(self._busy_s) < MOST_CLASSES:
                    self._busy_s[name] += seconds * len(span.tokens) / tokens
                if span.cached == sequence.cached_tokens:  # its first span
                    self._prompts.update(prompt_tokens=len(sequence.request.prompt), cached_tokens=span.cached)

    def switch(self, formats_key: str) -> None:
        """A report's steps all ran in one combination of formats."""
        with self._lock:
            self._formats_key = formats_key
            self._steps.clear()

    def report(self, weight_bytes: int) -> WorkerReport:
        scheduler, cache = self._scheduler, self._scheduler.cache
        classes = scheduler.load()
        with self._lock:
            totals = Counter(
                evicted_blocks=cache.evicted,
                preemptions=scheduler.preemptions,
                drafted_tokens=scheduler.drafted,
                accepted_tokens=scheduler.accepted,
            )
            totals.update(self._prompts)
            for name, seconds in self._busy_s.items():
                classes.setdefault(name, ClassLoad()).busy_s = seconds
            memory = weight_bytes + (cache.capacity + cache.host_blocks) * cache.block_bytes
            counts = totals - self._reported
            report = WorkerReport(self._formats_key, list(self._steps), classes, memory, cache.free, **counts)
            self._reported = totals
            self._steps.clear()
            self._busy_s.clear()
        return report
