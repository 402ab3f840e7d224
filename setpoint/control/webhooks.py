"""Tells the cluster file's webhooks when an intent's state changes. A slow one holds up nothing but itself."""

import hmac
import json
import queue
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import httpx

from intent.cluster.clients import WebhookSpec
from intent.cluster.fields import http_url
from intent.errors import InputError
from intent.status import IntentStatus
from setpoint.access.secrets import from_environment
from setpoint.addresses import is_loopback

TIMEOUT_S = 10.0
PAUSES_S = (1.0, 5.0, 30.0)  # before each further attempt
MAX_WAITING = 1000


class Webhook:
    """Delivers in order. Its URL may be a secret, so `report` only ever hears its name."""

    def __init__(
        self, name: str, spec: WebhookSpec, report: Callable[[str], None], pauses_s: Sequence[float] = PAUSES_S
    ) -> None:
        self._name, self._report, self._pauses_s = name, report, pauses_s
        self._url = spec.url or _url_in(spec.url_env or "")
        self._secret = from_environment(spec.secret_env, "a webhook's secret") if spec.secret_env else None
        self._waiting: queue.Queue[bytes] = queue.Queue(MAX_WAITING)
        self._overflowing = False
        self._closing = threading.Event()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def send(self, body: bytes) -> None:
        full = self._waiting.full()
        if not full:
            self._waiting.put_nowait(body)
        elif not self._overflowing:
            self._report(f"{self._name} is {MAX_WAITING} changes behind, and misses those that follow")
        self._overflowing = full

    def close(self) -> None:
        self._closing.set()

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                body = self._waiting.get(timeout=1)
            except queue.Empty:
                continue
            if (failure := self._deliver(body)) and not self._closing.is_set():
                self._report(f"{self._name} missed a change of state: {failure}")

    def _deliver(self, body: bytes) -> str | None:
        """Why it failed, if it did."""
        for pause_s in (0, *self._pauses_s):
            if self._closing.wait(pause_s):
                return None
            try:
                status = self._post(body)
            except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OSError) as error:
                failure = f"it could not be reached ({type(error).__name__})"
                continue
            failure = f"it answered HTTP {status}"
            if status < 500 and status not in (408, 429):
                return None if 200 <= status < 300 else failure
        return failure

    def _post(self, body: bytes) -> int:
        headers = {"Content-Type": "application/json"}
        if self._secret:
            now = int(time.time())
            signature = hmac.new(self._secret.encode(), b"%d.%b" % (now, body), "sha256").hexdigest()
            headers["X-Setpoint-Signature"] = f"t={now},sha256={signature}"
        proxied = not is_loopback(self._url)
        with httpx.stream(
            "POST", self._url, content=body, headers=headers, timeout=TIMEOUT_S, trust_env=proxied
        ) as got:
            return got.status_code


class Webhooks:
    def __init__(self, specs: Sequence[WebhookSpec], report: Callable[[str], None]) -> None:
        self._hooks = [Webhook(f"webhook {number}", spec, report) for number, spec in enumerate(specs, 1)]
        self._seen: dict[str, IntentStatus] = {}

    def observe(self, intents: Sequence[IntentStatus]) -> None:
        """An intent starts as `unknown`, and ends as `deleted`."""
        before, self._seen = self._seen, {intent.name: intent for intent in intents}
        for name, intent in (before | self._seen).items() if self._hooks else ():
            previous = before[name].state if name in before else "unknown"
            state = intent.state if name in self._seen else "deleted"
            if state != previous:
                body = _body(intent, previous, state)
                for hook in self._hooks:
                    hook.send(body)

    def close(self) -> None:
        for hook in self._hooks:
            hook.close()


def _body(intent: IntentStatus, previous: str, state: str) -> bytes:
    change = {
        "id": str(uuid.uuid4()),
        "at": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "intent": intent.name,
        "previous": previous,
        "state": state,
        "text": f"{intent.name} is {state}" + (f": {intent.reason}" if state != "deleted" else ""),
        "status": intent.model_dump(mode="json"),
    }
    return json.dumps(change).encode()


def _url_in(variable: str) -> str:
    written = from_environment(variable, "a webhook's URL")
    try:
        return http_url(written)
    except InputError as error:
        raise InputError(f"{variable}: {error.cause}") from None
