"""Calls to one external server, and its metrics."""

from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
from msgspec import Struct
from msgspec.json import encode
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from engine.gateway.upstreams.external.events import MOST_EVENT_BYTES, Json, read_object
from engine.servers.kinds import KINDS

ANSWER_S = 5.0  # for a connection, and for each question about the server itself
_KEEP_ALIVE_S = 2.0  # well under a server's own, or a request may be sent just as its connection is closed
_ROUTES = ("/chat/completions", "/completions", "/embeddings")


class Address(Struct):
    """One external worker, as the cluster file has it."""

    name: str
    engine: str
    url: str
    control: str  # the socket at which the gateway answers for it
    api_key_env: str | None = None
    max_running: int | None = None
    token_budget: int | None = None
    remote_model: str | None = None  # what the server calls the model
    known_as: tuple[str, ...] = ()  # if the file binds it to its model, the names under which it may list that one
    overflow_classes: tuple[str, ...] = ()  # if there are any, it takes only their overflow
    overflow_after_s: float = 0.0
    last_seen: str | None = None  # a file that keeps what it served, for when it is down at the next start


class ServerFault(Exception):
    """The server cannot serve. The message says why, and what to do."""


class HttpAnswer(NamedTuple):
    status: int
    body: bytes


def root_of(url: str) -> str:
    return _without_route(url).removesuffix("/v1")


def _without_route(url: str) -> str:
    """People give the URL that they give to an OpenAI client, or to curl."""
    url = url.rstrip("/")
    for route in _ROUTES:
        url = url.removesuffix(route)
    return url


class ServerClient:
    """Make it inside the event loop."""

    def __init__(self, address: Address, key: str | None) -> None:
        self.address, self.kind, self.url = address, KINDS[address.engine], root_of(address.url)
        base = _without_route(address.url)
        self._v1 = base if self.kind.is_opaque and urlsplit(base).path else f"{self.url}/v1"  # a provider's may differ
        reuse: Json = {"force_close": True} if self.kind.closes_connections else {"keepalive_timeout": _KEEP_ALIVE_S}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, **reuse),
            timeout=aiohttp.ClientTimeout(connect=ANSWER_S),
            headers={"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    def _url_of(self, path: str) -> str:
        return self._v1 + path.removeprefix("/v1") if path.startswith("/v1/") else self.url + path

    async def post(self, path: str, body: Json, headers: dict[str, str] | None = None) -> aiohttp.ClientResponse:
        headers = {"Content-Type": "application/json", **(headers or {})}
        return await self._session.post(self._url_of(path), data=encode(body), headers=headers, allow_redirects=False)

    async def ask(self, path: str, body: Json) -> Json:
        """Empty if it refuses."""
        async with await self.post(path, body) as response:
            return read_object(await read_all(response)) if response.status == 200 else {}

    async def get(self, path: str) -> HttpAnswer:
        """Raises a ServerFault if there is no answer, or the key is refused."""
        try:
            timeout = aiohttp.ClientTimeout(total=ANSWER_S)
            async with self._session.get(self._url_of(path), timeout=timeout, allow_redirects=False) as response:
                answer = HttpAnswer(response.status, await read_all(response))
        except TimeoutError:
            raise ServerFault(f"it did not answer {path} within {ANSWER_S:g} s") from None
        except aiohttp.ClientError as error:
            raise ServerFault(cause_of(error)) from None
        if answer.status == 401:
            raise ServerFault(self.key_error)
        return answer

    @property
    def key_error(self) -> str:
        variable = self.address.api_key_env
        return f"it refuses the key in {variable}" if variable else "it needs an API key; give the worker apiKeyEnv"

    async def check_health(self) -> None:
        """A proxy in front of it may pass on only /v1."""
        if self.kind.is_opaque:  # it has no such route, and its list of models is read instead
            return
        status = (await self.get("/health")).status
        if status in (403, 404):
            status = (await self.get("/v1/models")).status
        if status != 200:
            raise ServerFault(f"its health check answers HTTP {status}" + "; it may be loading" * (status == 503))

    async def gauges(self, query: str = "") -> dict[str, list[float]] | None:
        """Each of its kind's metrics, with a value for each of its engines. None if it shows none."""
        fields = {name: field for field, name in self.kind.metrics.items()}
        found: dict[str, list[float]] = {}
        for name, sample in await self._samples(fields, query):
            # SGLang shows a total, and beside it a part for each priority.
            if 0 <= sample.value < 2**63 and not sample.labels.get("priority"):
                found.setdefault(fields[name], []).append(sample.value)
        return found or None

    async def block_tokens(self) -> int | None:
        """The unit of vLLM's prefix cache. None if it has several engines, since each has a cache of its own."""
        sizes = [sample.labels.get("block_size", "") for _, sample in await self._samples(["vllm:cache_config_info"])]
        return int(sizes[0]) if len(sizes) == 1 and sizes[0].isdecimal() else None

    async def _samples(self, names: Collection[str], query: str = "") -> list[tuple[str, Sample]]:
        answer = await self.get("/metrics" + query)
        if answer.status == 307:  # where they are mounted as an application of their own
            answer = await self.get("/metrics/")
        lines = answer.body.decode(errors="replace").splitlines() if answer.status == 200 else []
        named = ((line.partition("{")[0].partition(" ")[0], line) for line in lines)
        return [(name, sample) for name, line in named if name in names for sample in _parsed(line)]


def _parsed(line: str) -> list[Sample]:
    try:
        return [sample for family in text_string_to_metric_families(line) for sample in family.samples]
    except (ValueError, IndexError):
        return []


async def read_all(response: aiohttp.ClientResponse, most_bytes: int = MOST_EVENT_BYTES) -> bytes:
    body = bytearray()
    async for data in response.content.iter_any():
        body += data
        if len(body) > most_bytes:
            raise aiohttp.ClientPayloadError(f"the answer is over the limit of {most_bytes} bytes")
    return bytes(body)


def cause_of(error: Exception) -> str:
    """In words that hold no address, since clients read them too."""
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed; check https or http, and trust its certificate with SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return "it takes no connection"
    if isinstance(error, aiohttp.ClientResponseError):
        return "it does not speak HTTP"
    return str(error) if "over the limit" in str(error) else "the connection broke"
