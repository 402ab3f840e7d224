"""The planner's language model: the one that the cluster serves, another one loaded on first need, or an endpoint."""

import asyncio
import json
import logging
import ssl
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from intent.cluster import DEFAULT_MODEL, Cluster, WorkerSpec
from intent.translate.endpoint import MAX_REPLY_BYTES
from planner.loop.graph import AdviceError
from planner.loop.prompt import Message
from setpoint.connection import is_loopback
from setpoint.endpoints import api_key, api_root
from setpoint.fleet import Fleet
from setpoint.leftovers import sweep
from setpoint.machine import free_port
from setpoint.run_folder import PLANNER_FOLDER

LOCAL_ANSWER_TOKENS = 24
REMOTE_ANSWER_TOKENS = 2048  # a large model may reason first
_OWN_KV_BYTES = 256 * 2**20
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Endpoint:
    """Any server that speaks OpenAI's chat API. `url` ends before `/chat/completions`."""

    url: str
    model: str
    key: str | None
    max_tokens: int = LOCAL_ANSWER_TOKENS
    verify: ssl.SSLContext | bool = True

    def ask(self, messages: Sequence[Message], schema: dict[str, Any], timeout_s: float) -> str:
        body = {
            "model": self.model,
            "messages": messages,
            "temperature": 0,
            "max_completion_tokens": self.max_tokens,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "remedy", "strict": True, "schema": schema},
            },
        }
        try:
            return str(json.loads(asyncio.run(self._post(body, timeout_s)))["choices"][0]["message"]["content"])
        except TimeoutError:
            raise AdviceError("the model did not answer in time") from None
        except httpx.HTTPStatusError as error:
            raise AdviceError(f"the model's server answered HTTP {error.response.status_code}") from None
        except httpx.HTTPError:
            raise AdviceError("the model's server could not be reached") from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise AdviceError("the model's server did not answer like OpenAI's API") from None

    async def _post(self, body: object, timeout_s: float) -> bytes:
        """One deadline for all of it: httpx's own starts anew with every byte, so a trickle would never end."""
        headers, answer = {"Authorization": f"Bearer {self.key}"} if self.key else None, b""
        async with (
            httpx.AsyncClient(timeout=None, trust_env=not is_loopback(self.url), verify=self.verify) as client,
            asyncio.timeout(timeout_s),
            client.stream("POST", f"{self.url}/chat/completions", json=body, headers=headers) as response,
        ):
            async for chunk in response.raise_for_status().aiter_bytes():
                if len(answer := answer + chunk) > MAX_REPLY_BYTES:
                    raise AdviceError("the model's answer was too long")
        return answer

    def close(self) -> None:
        """There is nothing to release."""


class OwnEngine:
    """A worker and a gateway for the planner alone, started by its first question."""

    def __init__(self, model: str, state: Path) -> None:
        self._model, self._state = model, state
        self._fleet: Fleet | None = None
        self._loading = threading.Thread(target=self._load, name="planner-model", daemon=True)
        self._closing = threading.Event()
        self._endpoint: Endpoint | None = None

    def ask(self, messages: Sequence[Message], schema: dict[str, Any], timeout_s: float) -> str:
        if self._loading.ident is None:
            self._loading.start()
        if self._endpoint is None:
            raise AdviceError("the model is still loading" if self._loading.is_alive() else "the model failed to load")
        for news in self._fleet.restarts() if self._fleet else ():
            log.warning("of the planner's model, %s", news)
        return self._endpoint.ask(messages, schema, timeout_s)

    def _load(self) -> None:
        worker = WorkerSpec(name="planner", threads=1, device_tier_bytes=_OWN_KV_BYTES)
        try:
            self._state.mkdir(exist_ok=True)
            self._fleet = Fleet(Cluster(model=self._model, workers=(worker,)), self._state, "127.0.0.1", free_port())
            self._fleet.start(self._closing.is_set)
            self._endpoint = Endpoint(f"{self._fleet.inference_url}/v1", self._model, self._fleet.planner_key)
        except Exception as error:
            log.error("the planner's model did not load, so search plans alone: %s", error)
            if self._fleet:
                self._fleet.stop()

    def close(self) -> None:
        self._closing.set()
        if self._loading.is_alive():
            self._loading.join(2)
        if self._fleet:
            self._fleet.stop()


def advisor_for(fleet: Fleet, state: Path) -> Endpoint | OwnEngine:
    cluster, spec = fleet.cluster, fleet.cluster.planner
    # With only external workers, the served model may be huge, or no more than a name.
    only_external = cluster.external and not cluster.embedded
    model = spec.model or (DEFAULT_MODEL if only_external else cluster.model)
    sweep(state / PLANNER_FOLDER)  # a killed control plane's: it serves no client, and may never be asked again
    if spec.endpoint:
        return Endpoint(api_root(spec.endpoint), model, api_key(spec), REMOTE_ANSWER_TOKENS)
    if (cluster.embedded or (cluster.external and spec.model)) and model == cluster.model:
        verify = fleet.certificate.pinned() if fleet.certificate else True
        return Endpoint(f"{fleet.inference_url}/v1", model, fleet.planner_key, verify=verify)
    return OwnEngine(model, state / PLANNER_FOLDER)
