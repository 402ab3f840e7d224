"""A typed client of the control plane's REST API."""

import ipaddress
from types import TracebackType
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic import BaseModel, ValidationError

from intent.status import IntentStatus, Series, Status
from intent.usage import Usage
from planner.plan import Plan
from setpoint.results import Applied

DEFAULT_URL = "http://127.0.0.1:8700"
CONNECT_TIMEOUT_S = 5.0
READ_TIMEOUT_S = 10.0
CHANGE_TIMEOUT_S = 300.0  # a first translation may have to download its model

_Model = TypeVar("_Model", bound=BaseModel)


class ApiError(Exception):
    """The server refused, or gave no usable answer, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def bad_input(self) -> bool:
        return self.status in (400, 404, 413, 422)


class _Plans(BaseModel):
    plans: list[Plan]


class _AllSeries(BaseModel):
    series: list[Series]


class _Mode(BaseModel):
    mode: str


def base_url(url: str) -> str:
    """`url` with a scheme and no closing slash. Raises ValueError if it cannot name an HTTP server."""
    full = url.strip() if "://" in url else f"http://{url.strip()}"
    try:
        parts = urlsplit(full)
        named = httpx.URL(full).host and parts.port != 0 and not any(letter.isspace() for letter in full)
        usable = named and parts.scheme in ("http", "https") and not parts.query and not parts.fragment
    except (ValueError, httpx.InvalidURL):
        usable = False
    if not usable:
        raise ValueError(f"{url!r} is not the URL of a server; write it like {DEFAULT_URL}")
    return full.rstrip("/")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Client:
    """Every method raises ApiError when it fails. One client may be used from several threads."""

    def __init__(self, url: str = DEFAULT_URL, token: str | None = None) -> None:
        self.url = base_url(url)
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("the token holds characters that no token has; check SETPOINT_TOKEN")
        local = is_loopback(self.url)
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            trust_env=not local,  # a proxy cannot reach our loopback, and must not see the token
            # Loading the root certificates is a good part of a command's start, and plain loopback never uses them.
            verify=not (local and self.url.startswith("http://")),
        )

    def status(self) -> Status:
        return self._ask(Status, "GET", "/intents")

    def intent(self, name: str) -> IntentStatus:
        return self._ask(IntentStatus, "GET", f"/intents/{_segment(name)}")

    def apply(self, document: bytes | str, source: str = "input", dry_run: bool = False) -> Applied:
        """Store all the intents of a YAML or JSON file, or none. Errors call the file `source`."""
        params = {"source": source, "dry_run": dry_run}
        headers = {"Content-Type": "application/yaml"}
        return self._ask(Applied, "POST", "/intents", params=params, content=document, headers=headers)

    def delete(self, name: str) -> Applied:
        return self._ask(Applied, "DELETE", f"/intents/{_segment(name)}")

    def translate(self, text: str) -> dict[str, Any]:
        """Either a `question`, or `intents`, `assumptions`, a `read_back` and `yaml`, to pass to `accept`."""
        answer = self._send("POST", "/translate", json={"text": text})
        if not isinstance(answer, dict):
            raise self._stranger()
        return answer

    def accept(self, translation: dict[str, Any]) -> Applied:
        """Carry out what `translate` read back: store its intents, and delete those that it withdraws."""
        steps = [self.apply(translation["yaml"], "the sentence")] if translation["intents"] else []
        steps += [self.delete(name) for name in translation.get("removed", [])]
        if not steps:
            return Applied()
        return steps[0].model_copy(update={"deleted": [name for step in steps for name in step.deleted]})

    def plans(self, limit: int = 100) -> list[Plan]:
        """The latest plans, oldest first."""
        return self._ask(_Plans, "GET", "/plans", params={"limit": limit}).plans

    def plan(self, plan_id: int | None = None) -> Plan:
        """One plan, by default the latest."""
        return self._ask(Plan, "GET", _plan_path(plan_id))

    def approve(self, plan_id: int) -> Plan:
        return self._ask(Plan, "POST", f"{_plan_path(plan_id)}/approve")

    def rollback(self, plan_id: int | None = None) -> Plan:
        return self._ask(Plan, "POST", f"{_plan_path(plan_id)}/rollback")

    def freeze(self) -> str:
        """Hold the planner still. Returns its mode."""
        return self._ask(_Mode, "POST", "/planner/freeze").mode

    def resume(self) -> str:
        """Let the planner act again. Returns its mode."""
        return self._ask(_Mode, "POST", "/planner/resume").mode

    def series(self, seconds: int = 120) -> list[Series]:
        return self._ask(_AllSeries, "GET", "/series", params={"seconds": seconds}).series

    def usage(self) -> Usage:
        return self._ask(Usage, "GET", "/usage")

    def inference_url(self) -> str:
        """Where the same server takes completions."""
        return str(httpx.URL(self.url).copy_with(port=self.status().inference_port, path="")).rstrip("/")

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def _ask(self, shape: type[_Model], method: str, path: str, **request: Any) -> _Model:
        try:
            return shape.model_validate(self._send(method, path, **request))
        except ValidationError as error:
            raise self._stranger() from error

    def _send(self, method: str, path: str, **request: Any) -> Any:
        timeout = httpx.Timeout(READ_TIMEOUT_S if method == "GET" else CHANGE_TIMEOUT_S, connect=CONNECT_TIMEOUT_S)
        try:
            response = self._http.request(method, path, timeout=timeout, **request)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            advice = "start `setpoint serve`, or name its address with --url or SETPOINT_URL"
            raise ApiError(f"cannot reach {self.url} ({error}); {advice}") from error
        except httpx.HTTPError as error:
            raise ApiError(f"no answer from {self.url} ({str(error) or type(error).__name__})") from error
        try:
            answer = response.json()
        except ValueError as error:
            raise self._stranger(response.status_code) from error
        if response.is_success:
            return answer
        detail = answer.get("detail") if isinstance(answer, dict) else None
        if detail is None:
            raise self._stranger(response.status_code)
        raise ApiError(str(detail), response.status_code)

    def _stranger(self, status: int = 200) -> ApiError:
        if status >= 500:
            return ApiError(f"{self.url} failed with HTTP {status}; see the server's log", status)
        return ApiError(f"{self.url} does not answer like Setpoint's control port (HTTP {status}); check the URL")


def _segment(name: str) -> str:
    """`name` as exactly one segment of a path. Dots are escaped too, or `..` would climb."""
    if not name:
        raise ApiError("the intent's name is empty", 400)
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def _plan_path(plan_id: int | None) -> str:
    return f"/plans/{'latest' if plan_id is None else plan_id}"
