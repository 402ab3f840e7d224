"""One embeddings request on a pool of encoders."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Callable

from msgspec import Raw

from engine.gateway import limits
from engine.gateway.errors import RequestError, invalid, unavailable
from engine.gateway.measure.tracker import RequestTracker
from engine.gateway.upstreams.embedded.connection import EmbeddedWorker
from engine.gateway.upstreams.embedded.generation import MOST_RETRIES
from engine.gateway.upstreams.embedded.pool import EmbeddedPool
from engine.messages import Output, Sampling, Submit

_ONE_RESULT = Sampling(max_tokens=1)


class Embedding:
    """Only so many of its inputs are at the workers at once. Each goes to the worker with the fewest tokens to do."""

    def __init__(
        self, prompts: list[list[int]], encode: Callable[[bytes], Raw], tracker: RequestTracker, pool: EmbeddedPool
    ) -> None:
        self._prompts, self._encode, self._tracker, self._pool = prompts, encode, tracker, pool
        self._name = uuid.uuid4().hex
        self._unsent = deque(sorted(range(len(prompts)), key=lambda index: len(prompts[index])))  # equals batch best
        self._sent: dict[str, tuple[int, EmbeddedWorker]] = {}  # by id
        self._vectors: dict[int, Raw] = {}
        self._losses = 0
        self._ended = asyncio.Event()
        self._error: RequestError | None = None

    async def vectors(self) -> list[Raw]:
        """In the order of the inputs. Raises a RequestError. Cancelling it aborts the request."""
        tracker, tokens = self._tracker, sum(map(len, self._prompts))
        tracker.start(tokens, 0)
        try:
            self._send()
            await self._ended.wait()
        finally:
            for request_id, (_, worker) in self._sent.items():
                worker.abort(request_id)
        if self._error:
            raise self._error
        tracker.prompt(tokens, 0)
        tracker.token(0, count=0)
        tracker.close("completed")
        return [self._vectors[index] for index in range(len(self._prompts))]

    def fail(self, error: RequestError) -> None:
        if not self._ended.is_set():
            self._error = error
            self._ended.set()

    def on_output(self, worker: EmbeddedWorker, output: Output) -> None:
        self._tracker.busy_s += output.busy_s
        self._tracker.prefilled(output.prefill_s or 0)
        if output.finish == "refused":
            self.fail(invalid(output.error or "the worker refused the request", "input"))
        elif output.finish == "error":
            self.fail(RequestError(500, "failed", f"worker {worker.name} failed: {output.error}", code="worker_error"))
        elif output.embedding:
            self._vectors[self._sent.pop(output.id)[0]] = self._encode(output.embedding)
            if len(self._vectors) == len(self._prompts):
                self._ended.set()
            self._send()

    def on_lost(self, worker: EmbeddedWorker) -> None:
        """It is called for each input that was there, and the first call moves them all."""
        if lost := [request_id for request_id, (_, own) in self._sent.items() if own is worker]:
            self._unsent += (self._sent.pop(request_id)[0] for request_id in lost)
            self._losses += 1
            if self._losses > MOST_RETRIES or not self._pool.decoders():
                self.fail(unavailable(f"worker {worker.name} was lost; send the request again", "worker_lost"))
            self._send()

    def _send(self) -> None:
        tracker = self._tracker
        while self._unsent and len(self._sent) < limits.EMBEDDING_WINDOW and not self._ended.is_set():
            if (worker := min(self._pool.decoders(), key=lambda each: each.queued.prompt_tokens, default=None)) is None:
                self.fail(self._pool.no_worker())
                return
            if not (self._sent or self._vectors):
                tracker.assigned(worker.name)
            index = self._unsent.popleft()
            submit = Submit(f"{self._name}-{index}", self._prompts[index], _ONE_RESULT, tracker.traffic_class)
            submit.parent, submit.fairness_id, submit.is_timed = self._name, tracker.tenant, tracker.is_timed
            submit.waited_s = time.monotonic() - tracker.arrived_at
            self._sent[submit.id] = index, worker
            worker.submit(submit, self, len(submit.prompt))
