"""The application: its routes, and the status code of each explained error."""

import logging
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import InterfaceError, OperationalError

from twinrun.documents import explain_problems
from twinrun.errors import BadInput, TwinrunError
from twinrun.reports.phrases import printable
from twinrun_service.api import evidence, health, history, runs, setup
from twinrun_service.api.guard import Guard
from twinrun_service.api.shapes import refusals
from twinrun_service.errors import Conflict, Forbidden, NotFound, QueueFull
from twinrun_service.orders import Submission
from twinrun_service.queue import Queue
from twinrun_service.tokens import ensure_token

_STATUS = {NotFound: 404, Forbidden: 403, Conflict: 409, BadInput: 422, QueueFull: 429, TwinrunError: 502}
_PROBLEMS_SHOWN = 10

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
    for routes in (runs, evidence, setup, history):
        app.include_router(routes.router, prefix="/api/v1")
    app.include_router(health.router)
    app.add_middleware(Guard, ensure_token(queue.settings), private=queue.settings.private)
    for kind in (TwinrunError, RequestValidationError, OperationalError, InterfaceError):
        app.add_exception_handler(kind, _refuse)
    return app


def status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, RequestValidationError):
        # Each place starts with `body`, `query` or the like. No value is echoed, since it may be a secret.
        problems = [problem | {"loc": problem["loc"][1:]} for problem in error.errors()[:_PROBLEMS_SHOWN]]
        error = explain_problems(problems, Submission, "the request")
    if isinstance(error, TwinrunError):
        return next(code for kind, code in _STATUS.items() if isinstance(error, kind)), printable(str(error))
    logger.warning("%s", " ".join(str(getattr(error, "orig", error)).split()))
    return 503, "The database does not answer. Try again."


def _refuse(_: Request, error: Exception) -> JSONResponse:
    status, message = status_and_message(error)
    return JSONResponse({"detail": message}, status, {"Retry-After": "30"} if status in (429, 503) else None)
