"""Which workers serve a sequence."""

from collections.abc import Sequence
from typing import NamedTuple

from engine.gateway.errors import ApiError, unavailable
from engine.gateway.workers import Worker
from engine.messages import Submit


class Route(NamedTuple):
    decoder: Worker  # makes every token
    prefiller: Worker | None = None
    kv_address: tuple[str, int] | None = None  # where the prefiller sends to


class Router:
    """Picks the least loaded of the connected workers, by sequences in flight."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers = workers

    def context_tokens(self) -> int | None:
        """The longest request that some worker can serve; None while none can serve any."""
        sizes = [worker.info.context_tokens for worker in self.workers if worker.info and worker.info.role != "prefill"]
        return max(sizes, default=None)

    def route(self, submit: Submit) -> Route:
        decoder = self._least_loaded(("both", "decode"), len(submit.prompt) + submit.sampling.max_tokens)
        if decoder is None or decoder.info is None:
            raise self.no_worker()
        # A prompt's last token is always the decoder's, so a prompt of one token leaves nothing to send.
        if decoder.info.role == "decode" and decoder.info.kv_address and len(submit.prompt) > 1:
            return Route(decoder, self._least_loaded(("prefill",), len(submit.prompt) + 1), decoder.info.kv_address)
        return Route(decoder)

    def no_worker(self) -> ApiError:
        cause = "no worker that can serve this request is connected" if self.workers else "this cluster has no workers"
        return unavailable(cause, "no_worker")

    def _least_loaded(self, roles: tuple[str, ...], tokens: int) -> Worker | None:
        able = [
            worker
            for worker in self.workers
            if worker.info and worker.info.role in roles and worker.info.context_tokens >= tokens
        ]
        return min(able, key=lambda worker: worker.load, default=None)
