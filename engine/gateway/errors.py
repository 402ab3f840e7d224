"""Why a request ends without its answer, in OpenAI's error shape."""

import logging
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Literal

from msgspec.json import encode

RequestOutcome = Literal["completed", "invalid", "limited", "shed", "failed", "hung_up"]

_TYPES: dict[RequestOutcome, str] = {
    "invalid": "invalid_request_error",
    "limited": "rate_limit_error",
    "shed": "rate_limit_error",
}
_MAX_MESSAGE_CHARS = 1000  # a library's message may quote the whole input
log = logging.getLogger(__name__)


class RequestError(Exception):
    """An HTTP status and a message for the client, and the outcome under which the request is counted."""

    def __init__(
        self,
        status: int,
        outcome: RequestOutcome,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message[:_MAX_MESSAGE_CHARS])
        self.status = status
        self.outcome = outcome
        self.code = code
        self.param = param
        self.retry_after_s = retry_after_s

    @property
    def is_unsupported(self) -> bool:
        """An embedded worker can't serve the request, but an external one may."""
        return self.code in ("unsupported_parameter", "unsupported_value")

    def body(self) -> dict[str, object]:
        kind = _TYPES.get(self.outcome, "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def encoded(self) -> bytes:
        return encode(self.body())


class UpstreamError(RequestError):
    """An external server's own error, for the client as it came."""

    def __init__(self, status: int, data: bytes, headers: Mapping[str, str], is_invalid: bool = False) -> None:
        is_invalid |= status < 500 or status == HTTPStatus.NOT_IMPLEMENTED
        outcome: RequestOutcome = "shed" if status == 429 else "invalid" if is_invalid else "failed"
        super().__init__(status, outcome, "the server refused the request")
        self._data = data
        self.headers = {name: headers[name] for name in ("Content-Type", "Retry-After") if name in headers}

    def encoded(self) -> bytes:
        return self._data


def invalid(message: str, param: str | None = None, code: str | None = None) -> RequestError:
    """The request's own fault."""
    return RequestError(400, "invalid", message, param=param, code=code)


def unsupported(param: str, advice: str) -> RequestError:
    """A field that an embedded worker would have to ignore, although it changes the answer."""
    return invalid(f"{param} is not supported; {advice}", param, "unsupported_parameter")


def limited(message: str, retry_after_s: float) -> RequestError:
    """Over a rate that an operator stated."""
    return RequestError(429, "limited", message, code="rate_limit_exceeded", retry_after_s=retry_after_s)


def shed(message: str) -> RequestError:
    """Turned away for load."""
    return RequestError(429, "shed", message, code="overloaded", retry_after_s=1)


def internal_error(cause: Exception) -> RequestError:
    """Logs a bug. The exception's message may quote a prompt, so only its type and place are logged."""
    log.error("a request failed with %s\n%s", type(cause).__name__, "".join(traceback.format_tb(cause.__traceback__)))
    return RequestError(500, "failed", "an internal error; the gateway's log has its place")


def unavailable(message: str, code: str) -> RequestError:
    """Our fault, and worth another try."""
    return RequestError(503, "failed", message, code=code, retry_after_s=1)
