"""One row of a job, and the line that it becomes in the job's output or errors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from engine.gateway.batches.records import JobUsage, new_id


@dataclass(eq=False, slots=True)
class BatchRow:
    number: int  # from 0
    custom_id: bytes  # in JSON
    body: bytes
    failures: int = 0
    was_refused: bool = False


class RowResult(NamedTuple):
    number: int
    line: bytes
    succeeded: bool
    usage: JobUsage = JobUsage()


class _TokenDetails(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _AnswerUsage(Struct):
    """Completions and embeddings use the first four names, and responses the others."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _TokenDetails | None = None
    output_tokens_details: _TokenDetails | None = None


class _WithUsage(Struct):
    usage: _AnswerUsage


def answered(row: BatchRow, request_id: str, status: int, body: bytes) -> RowResult:
    try:
        shown: object = Raw(msgspec.json.format(body.decode().encode(), indent=-1))
    except (ValueError, msgspec.DecodeError):  # an external server's error may be any text
        shown = {"error": {"message": body.decode(errors="replace"), "type": "server_error"}}
    line = _line(row, response={"status_code": status, "request_id": request_id, "body": shown})
    return RowResult(row.number, line, status == 200, _usage(body))


def unanswered(row: BatchRow, code: str, message: str) -> RowResult:
    return RowResult(row.number, _line(row, error={"code": code, "message": message}), False)


def _line(row: BatchRow, response: dict[str, Any] | None = None, error: dict[str, str] | None = None) -> bytes:
    fields = {"id": new_id("batch_req_"), "custom_id": Raw(row.custom_id), "response": response, "error": error}
    return msgspec.json.encode(fields) + b"\n"


def _usage(body: bytes) -> JobUsage:
    try:
        usage = msgspec.json.decode(body, type=_WithUsage).usage
    except (ValueError, msgspec.DecodeError):
        return JobUsage()
    read = usage.prompt_tokens_details or usage.input_tokens_details or _TokenDetails()
    written = usage.completion_tokens_details or usage.output_tokens_details or _TokenDetails()
    return JobUsage(
        input_tokens=usage.prompt_tokens or usage.input_tokens or 0,
        cached_tokens=read.cached_tokens or 0,
        output_tokens=usage.completion_tokens or usage.output_tokens or 0,
        reasoning_tokens=written.reasoning_tokens or 0,
    )
