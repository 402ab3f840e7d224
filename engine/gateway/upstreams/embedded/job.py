"""One sequence on its one or two workers."""

import asyncio
from typing import Protocol

from msgspec.structs import replace

from engine.gateway.errors import RequestError, invalid, unavailable
from engine.gateway.upstreams.embedded.connection import EmbeddedWorker
from engine.gateway.upstreams.embedded.pool import Assignment
from engine.messages import Output, Recompute, Sampling, Submit

# A short answer can end before the sender has reported what it cached and sent, which usage and the metrics need.
_PREFILLER_GRACE_S = 0.25


class Owner(Protocol):
    def on_cached(self, tokens: int) -> None:
        """How many prompt tokens the prefix cache spared. Called at most once."""

    def on_prefill(self, seconds: float) -> None:
        """How long one worker took over its part of the prompt."""

    def on_transfer(self, seconds: float, size_bytes: int) -> None: ...

    def on_busy(self, seconds: float) -> None: ...

    def on_tokens(self, output: Output) -> None:
        """After the last token that it wants, the owner calls `finish`."""

    def on_error(self, error: RequestError) -> None: ...

    def on_lost(self, error: RequestError) -> None:
        """The worker that makes the tokens has gone, and the job is over."""

    def on_closed(self) -> None:
        """Follows `finish`, once no worker has anything more to say."""


class Job:
    def __init__(self, submit: Submit, assignment: Assignment, owner: Owner) -> None:
        self._id = submit.id
        self._decoder, self._sender = assignment.decoder, assignment.sender  # the sender only until it has answered
        self._owner = owner
        self._cached_reported = False
        self._grace: asyncio.TimerHandle | None = None
        self._fetch_timer: asyncio.TimerHandle | None = None
        if not self._sender:
            self._decoder.submit(submit, self, assignment.uncached)
            return
        assert self._decoder.info
        send = replace(submit, sampling=Sampling(max_tokens=1), send_to=self._decoder.info.kv_address)
        self._decoder.submit(replace(submit, awaits_kv=True), self, assignment.uncached if assignment.fetch else 0)
        if assignment.fetch:
            self._sender.submit(replace(send, prompt=submit.prompt[: assignment.fetch.tokens], cached_only=True), self)
            self._fetch_timer = asyncio.get_running_loop().call_later(assignment.fetch.timeout_s, self._stop_fetching)
        else:
            self._sender.submit(send, self, assignment.uncached)

    def finish(self) -> None:
        self._decoder.abort(self._id)
        if self._sender:
            self._grace = asyncio.get_running_loop().call_later(_PREFILLER_GRACE_S, self._close)
        else:
            self._close()

    def abort(self) -> None:
        """Drop the sequence on every worker that still has it. The owner hears nothing more."""
        self._decoder.abort(self._id)
        if self._sender:
            self._sender.abort(self._id)
        for timer in (self._grace, self._fetch_timer):
            if timer:
                timer.cancel()

    def on_output(self, worker: EmbeddedWorker, output: Output) -> None:
        if output.prefill_s:
            self._owner.on_prefill(output.prefill_s)
        if output.busy_s:
            self._owner.on_busy(output.busy_s)
        elif worker is self._sender:
            self._on_prefill(output)
        elif output.finish == "refused":
            self._owner.on_error(invalid(output.error or "the worker refused the request"))
        elif output.finish == "error":
            message = f"worker {worker.name} failed: {output.error}"
            self._owner.on_error(RequestError(500, "failed", message, code="worker_error"))
        else:
            if self._fetch_timer or not self._sender:
                self._report_cached(output.cached_tokens or 0)
            self._owner.on_tokens(output)

    def on_lost(self, worker: EmbeddedWorker) -> None:
        if worker is self._sender:
            self._prefill_ended(sent=False)
        else:
            self.abort()
            self._owner.on_lost(unavailable(f"worker {worker.name} was lost; send the request again", "worker_lost"))

    def _on_prefill(self, output: Output) -> None:
        if output.cached_tokens is not None and output.finish in (None, "sent") and not self._fetch_timer:
            self._report_cached(output.cached_tokens)
        if output.transfer_s is not None:
            self._owner.on_transfer(output.transfer_s, output.transfer_bytes)
        if output.finish:
            self._prefill_ended(sent=output.finish == "sent")

    def _prefill_ended(self, sent: bool) -> None:
        if self._sender and self._fetch_timer and not sent:
            self._sender.failed_to_send()
        self._sender = None
        if sent and not self._fetch_timer:
            self._report_cached(0)  # to the decoder, what it received looks cached
        if self._grace:
            self._close()
        elif not sent:
            self._decoder.send(Recompute(self._id))

    def _stop_fetching(self) -> None:
        if self._sender:
            self._sender.abort(self._id)
            self._prefill_ended(sent=False)

    def _report_cached(self, tokens: int) -> None:
        if not self._cached_reported:
            self._cached_reported = True
            self._owner.on_cached(tokens)

    def _close(self) -> None:
        self.abort()
        self._report_cached(0)
        self._owner.on_closed()
