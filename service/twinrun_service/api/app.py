"""The application: its routes, and the status code of each explained error."""

import logging
from collections.abc import Mapping
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import InterfaceError, OperationalError
from starlette.exceptions import HTTPException

from twinrun.errors import TwinrunError
from twinrun.files.text import printable
from twinrun.records.documents import explain_problems
from twinrun_service.api import bisections, evidence, health, history, runs, setup
from twinrun_service.api.guard import Guard, is_page
from twinrun_service.api.sessions import Sessions
from twinrun_service.api.shapes import refusals, status_of
from twinrun_service.bot import webhook
from twinrun_service.orders import Submission
from twinrun_service.pages.rendering import error_page
from twinrun_service.pages.site import add_pages
from twinrun_service.queue import Queue
from twinrun_service.tokens import ensure_token, named_tokens

_PROBLEMS_SHOWN = 10
_NO_PAGE = "There is no page at this address."

logger = logging.getLogger(__name__)


def create_app(queue: Queue) -> FastAPI:
    app = FastAPI(
        title="twinrun",
        version=version("twinrun"),
        # FastAPI's own pages of documentation load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses=refusals(401, 404, 422, 503),
    )
    app.state.queue = queue
    for routes in (runs, evidence, bisections, setup, history):
        app.include_router(routes.router, prefix="/api/v1")
    app.include_router(health.router)
    app.include_router(webhook.router)
    add_pages(app)
    app.state.sessions = Sessions(ensure_token(queue.settings), named_tokens(queue.settings))
    app.add_middleware(Guard, app.state.sessions, queue.settings, _refusal)
    for kind in (TwinrunError, HTTPException, RequestValidationError, OperationalError, InterfaceError):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(Exception, _apologise)
    return app


def status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, RequestValidationError):
        # Each place starts with `body`, `query` or the like. No value is echoed, since it may be a secret.
        problems = [problem | {"loc": problem["loc"][1:]} for problem in error.errors()[:_PROBLEMS_SHOWN]]
        error = explain_problems(problems, Submission, "the request")
    if isinstance(error, TwinrunError):
        return status_of(error), printable(str(error))
    logger.warning("%s", " ".join(str(getattr(error, "orig", error)).split()))
    return 503, "The database does not answer. Try again."


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        absent = error.status_code == 404 and is_page(request)
        return _refusal(request, error.status_code, _NO_PAGE if absent else error.detail, error.headers)
    status, message = status_and_message(error)
    return _refusal(request, status, message, {"Retry-After": "30"} if status in (429, 503) else None)


def _apologise(request: Request, _: Exception) -> Response:
    return _refusal(request, 500, "This is a bug in twinrun. The service's log has the traceback.", None)


def _refusal(request: Request, status: int, message: str, headers: Mapping[str, str] | None) -> Response:
    if is_page(request):
        return error_page(request, status, message)
    return JSONResponse({"detail": message}, status, headers)
