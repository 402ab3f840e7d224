"""HTTP to a control port: its address, its certificate, and every failure as one kind of error."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, ValidationError

from setpoint.addresses import is_loopback

DEFAULT_URL = "http://127.0.0.1:8700"
CONNECT_TIMEOUT_S = 5.0
READ_TIMEOUT_S = 10.0
CHANGE_TIMEOUT_S = 300.0  # a first translation may have to download its model
CLUSTER_TIMEOUT_S = 3600.0  # models are downloaded and loaded, and workers drain
SILENT_STREAM_S = 60.0  # a live stream of events sends a comment every 15 s

Model = TypeVar("Model", bound=BaseModel)


class ApiError(Exception):
    """The server refused, or gave no usable answer, in which case `status` is None.

    An error in a file has its `line`, and in `cause` the message without the file and the line.
    """

    def __init__(
        self, message: str, status: int | None = None, line: int | None = None, cause: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.line, self.cause = status, line, cause or message

    @property
    def bad_input(self) -> bool:
        return self.status in (400, 404, 413, 422)


def base_url(url: str) -> str:
    """`url` with a scheme and no closing slash. Raises ValueError if it cannot name an HTTP server."""
    full = url.strip() if "://" in url else f"http://{url.strip()}"
    if "@" in full:
        raise ValueError("the server's URL holds a user or a password; give the token in SETPOINT_TOKEN instead")
    try:
        parts = urlsplit(full)
        named = httpx.URL(full).host and parts.port != 0 and not any(letter.isspace() for letter in full)
        usable = named and parts.scheme in ("http", "https") and not parts.query and not parts.fragment
    except (ValueError, httpx.InvalidURL):
        usable = False
    if not usable:
        raise ValueError(f"{url!r} is not the URL of a server; write it like {DEFAULT_URL}")
    return full.rstrip("/")


def trusting(ca_file: str | Path) -> ssl.SSLContext:
    """Raises ValueError if the file holds no certificate."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ValueError(f"{ca_file} cannot be trusted: {cause}; check SETPOINT_CA") from None


class Transport:
    def __init__(self, url: str, token: str | None, ca_file: str | Path | None) -> None:
        self.url = base_url(url)
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("the token holds characters that no token has; check SETPOINT_TOKEN")
        local = is_loopback(self.url)
        # Loading the root certificates is a good part of a command's start, and plain loopback never uses them.
        plain = local and self.url.startswith("http://")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            trust_env=not local,  # a proxy cannot reach our loopback, and must not see the token
            verify=False if plain else trusting(ca_file) if ca_file else True,
        )

    def close(self) -> None:
        self._http.close()

    def ask(self, shape: type[Model], method: str, path: str, **request: Any) -> Model:
        return self.parse(shape, self.send(method, path, **request).content)

    def parse(self, shape: type[Model], body: bytes | str) -> Model:
        try:
            return shape.model_validate_json(body)
        except ValidationError as error:
            raise self.unexpected_answer() from error

    def send(self, method: str, path: str, change_s: float = CHANGE_TIMEOUT_S, **request: Any) -> httpx.Response:
        timeout = httpx.Timeout(READ_TIMEOUT_S if method == "GET" else change_s, connect=CONNECT_TIMEOUT_S)
        with self._as_api_errors():
            return self._accepted(self._http.request(method, path, timeout=timeout, **request))

    def lines(self, path: str, headers: dict[str, str]) -> Iterator[str]:
        timeout = httpx.Timeout(SILENT_STREAM_S, connect=CONNECT_TIMEOUT_S)
        with self._as_api_errors(), self._http.stream("GET", path, headers=headers, timeout=timeout) as response:
            yield from self._accepted(response).iter_lines()

    def unexpected_answer(self, status: int = 200) -> ApiError:
        if status >= 500:
            return ApiError(f"{self.url} failed with HTTP {status}; see the server's log", status)
        return ApiError(f"{self.url} does not answer like Setpoint's control port (HTTP {status}); check the URL")

    @contextmanager
    def _as_api_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            advice = "start `setpoint serve`, or name its address with --url or SETPOINT_URL"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                advice = "use the name on its certificate, and put the file of that certificate's CA in SETPOINT_CA"
            raise ApiError(f"cannot reach {self.url} ({error}); {advice}") from error
        except httpx.HTTPError as error:
            cut_off = isinstance(error, httpx.RemoteProtocolError | httpx.ReadError) and self.url.startswith("http:")
            advice = "; if it serves TLS, write https://" if cut_off else ""
            raise ApiError(f"no answer from {self.url} ({str(error) or type(error).__name__}){advice}") from error
        except (UnicodeError, httpx.InvalidURL) as error:
            raise ApiError("the request is too long or is not valid Unicode, so it was not sent", 400) from error

    def _accepted(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        response.read()
        try:
            problem = response.json()
            detail = str(problem["detail"])
        except (ValueError, LookupError, TypeError) as error:
            raise self.unexpected_answer(response.status_code) from error
        raise ApiError(detail, response.status_code, problem.get("line"), problem.get("cause"))
