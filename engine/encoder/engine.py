"""An encoder behind the same scheduler as a generating model, so that classes, shares and deadlines hold alike.

To the scheduler, an input is a request for one token. An encoder cannot take a prompt in chunks, so an input is
computed whole, in the step that holds its last chunk.
"""

import logging
import threading
import time
from collections import defaultdict, deque

from engine.encoder.model import Encoder
from engine.knobs import BLOCK_TOKENS, WorkerKnobs
from engine.kv.cache import BlockCache
from engine.messages import Output, RoutingStats, Submit
from engine.reports import ClassLoad, StepSample, WorkerReport
from engine.scheduler.predictor import StepPredictor
from engine.scheduler.scheduler import Refused, Scheduler
from engine.scheduler.sequence import Sequence
from engine.scheduler.step_time import fit

BLOCKS = 2**13  # they hold no KV, and only bound the tokens in the batch
_TIMED_BATCHES = ((1, 8), (1, 32), (8, 16), (4, 128))  # inputs, and the tokens of each
_STEPS_KEPT = 512
log = logging.getLogger(__name__)


class EncoderEngine:
    """One thread drives it; others may only read `knobs` and `report`."""

    def __init__(self, model: Encoder) -> None:
        self.model, self.failed_steps = model, 0
        self.profile = [self._timed(inputs, min(tokens, model.config.context)) for inputs, tokens in _TIMED_BATCHES]
        self.scheduler = Scheduler(WorkerKnobs(), BlockCache(BLOCKS, BLOCK_TOKENS))
        self.scheduler.deadlines.predictor = StepPredictor(fit(tuple(self.profile)))
        self._routing_stats = RoutingStats(0, 0, self.profile[-1].seconds / self.profile[-1].tokens)
        self._lock = threading.Lock()
        self._steps: deque[StepSample] = deque(maxlen=_STEPS_KEPT)
        self._busy_s: defaultdict[str, float] = defaultdict(float)

    @property
    def knobs(self) -> WorkerKnobs:
        return self.scheduler.knobs

    @property
    def has_work(self) -> bool:
        return self.scheduler.has_work

    def add(self, request: Submit, grammar: object = None) -> None:
        """Raises Refused."""
        config = self.model.config
        if len(request.prompt) > config.context:
            raise Refused(f"an input has {len(request.prompt)} tokens; the most is {config.context}")
        if not all(0 <= token < config.vocab for token in request.prompt):
            raise Refused(f"an input has a token outside the vocabulary of {config.vocab}")
        self.scheduler.cache.clock.now = time.perf_counter()
        self.scheduler.add(request).private = True

    def abort(self, request_id: str) -> None:
        self.scheduler.abort(request_id)

    def configure(self, knobs: WorkerKnobs) -> None:
        self.scheduler.configure(knobs)

    def step(self) -> list[Output]:
        clock = self.scheduler.cache.clock
        clock.now = time.perf_counter()
        step = self.scheduler.schedule()
        whole = [sequence for sequence, span in zip(step.sequences, step.spans, strict=True) if span.logits]
        outputs = self._embed(whole, clock.now) if whole else []
        clock.now = time.perf_counter()
        self.scheduler.record(step, [[0] * span.logits for span in step.spans])
        return outputs

    def report(self) -> WorkerReport:
        classes = self.scheduler.load()
        with self._lock:
            steps = list(self._steps)
            for name, seconds in self._busy_s.items():
                classes.setdefault(name, ClassLoad()).busy_s = seconds
            self._steps.clear()
            self._busy_s.clear()
        return WorkerReport(self.knobs.key, steps, classes, self.model.weight_bytes, max(self.scheduler.cache.free, 0))

    def _embed(self, sequences: list[Sequence], started: float) -> list[Output]:
        inputs = [sequence.request.prompt for sequence in sequences]
        try:
            vectors = self.model.embed(inputs).numpy().astype("<f4", copy=False)
        except Exception as error:
            log.exception("a step failed, and its %d inputs with it", len(inputs))
            self.failed_steps += 1
            return [Output(each.id, finish="error", error=f"the model failed: {error}") for each in sequences]
        self.failed_steps = 0
        sample = _sample(inputs, time.perf_counter() - started)
        self.scheduler.learn(sample)
        outputs = []
        with self._lock:
            self._steps.append(sample)
            for sequence, vector in zip(sequences, vectors, strict=True):
                busy_s = sample.seconds * len(sequence.request.prompt) / sample.tokens
                self._busy_s[sequence.request.traffic_class] += busy_s
                if sequence.request.is_timed:
                    outputs.append(Output(sequence.id, busy_s=busy_s))
                outputs.append(Output(sequence.id, finish="stop", embedding=vector.tobytes(), prefill_s=busy_s))
        outputs[-1].routing_stats = self._routing_stats
        return outputs

    def _timed(self, count: int, tokens: int) -> StepSample:
        """The faster of two, since the first also warms up."""
        inputs, times = [[0] * tokens] * count, []
        for _ in range(2):
            started = time.perf_counter()
            self.model.embed(inputs)
            times.append(time.perf_counter() - started)
        return _sample(inputs, min(times))


def _sample(inputs: list[list[int]], seconds: float) -> StepSample:
    """With no term for attention: the twin takes a request's inputs for one long prompt."""
    return StepSample(len(inputs), sum(map(len, inputs)), 0, seconds)
