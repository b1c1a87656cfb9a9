"""Errors as application/problem+json."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from traffic_tfm.errors import (
    DamagedModelError,
    InputError,
    NoModelError,
    NotFoundError,
    TooLargeError,
    TrafficError,
    UnavailableError,
)

MEDIA_TYPE = "application/problem+json"
STATUSES = {  # the first class that matches decides
    NotFoundError: 404,
    TooLargeError: 413,
    DamagedModelError: 503,
    InputError: 422,
    NoModelError: 409,
    UnavailableError: 503,
    TrafficError: 500,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


PROBLEM: dict[str, Any] = {
    "description": "What is wrong, and what to do.",
    "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail.encode(errors="replace").decode())
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)


def add_problem_handlers(app: FastAPI) -> None:
    def answer(request: Request, status: int, detail: str) -> JSONResponse:
        is_ogc = request.url.path.startswith("/ogc")  # whose standard demands 400
        return problem(400 if status == 422 and is_ogc else status, detail)

    @app.exception_handler(TrafficError)
    def library_error(request: Request, error: TrafficError) -> JSONResponse:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        return answer(request, status, str(error))

    @app.exception_handler(OSError)
    def disk_error(_: Request, error: OSError) -> JSONResponse:
        return problem(503, f"The server cannot use its files: {error.strerror or error}.")

    @app.exception_handler(RequestValidationError)
    def invalid_request(request: Request, error: RequestValidationError) -> JSONResponse:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10]]
        return answer(request, 422, "; ".join(faults))

    @app.exception_handler(HTTPException)
    def http_error(_: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    def bug(_: Request, __: Exception) -> JSONResponse:
        return problem(500, "The server failed. Its log has the details.")
