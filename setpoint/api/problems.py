"""Every error as application/problem+json."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from intent.errors import InputError
from planner.control.decisions import Refusal
from setpoint.control.etags import Outdated
from setpoint.storage.errors import NotFoundError

MEDIA_TYPE = "application/problem+json"
_STATUSES: dict[type[Exception], int] = {NotFoundError: 404, Refusal: 409, Outdated: 412, InputError: 422, OSError: 503}


class Problem(BaseModel):
    """An error, as in RFC 9457. One in a file also has its `line`, and its `cause` without the place."""

    title: str
    status: int
    detail: str
    line: int | None = None
    cause: str | None = None


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, place: InputError | None = None
) -> JSONResponse:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=_encodable(detail))
    if place and place.source:
        body.line, body.cause = place.line, _encodable(place.cause)
    return JSONResponse(body.model_dump(exclude_none=True), status, headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, Exception, *_STATUSES):
        app.add_exception_handler(kind, _answer)


def _answer(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        headers = {"Allow": _allowed(request)} if error.status_code == 405 else error.headers
        return problem(error.status_code, error.detail, headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return problem(422, f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return problem(status, str(error), place=error if isinstance(error, InputError) else None)
    return problem(500, "an internal error; the server's log has its place")


def _allowed(request: Request) -> str:
    """Starlette names only the methods of the first route that has the path."""
    paths = request.app.openapi()["paths"]
    methods = [each for path in paths if compile_path(path)[0].match(request.scope["path"]) for each in paths[path]]
    return ", ".join(sorted(methods)).upper() or "GET"


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
