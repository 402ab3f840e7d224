"""Every error as application/problem+json."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from intent.errors import InputError
from planner.controller import Refusal
from setpoint.store import StoreError

_STATUSES: dict[type[Exception], int] = {InputError: 422, Refusal: 409, StoreError: 503}


class Problem(BaseModel):
    title: str
    status: int
    detail: str


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail.encode(errors="replace").decode())
    return JSONResponse(body.model_dump(), status, headers, "application/problem+json")


def install(app: FastAPI) -> None:
    def answer(_: Request, error: Exception) -> JSONResponse:
        if isinstance(error, HTTPException):
            return problem(error.status_code, error.detail, error.headers)
        if isinstance(error, RequestValidationError):
            first = error.errors()[0]
            return problem(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
        return problem(next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error))

    for kind in (HTTPException, RequestValidationError, *_STATUSES):
        app.add_exception_handler(kind, answer)
