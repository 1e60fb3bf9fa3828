"""All the pages, as one part of the application."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from twinrun_service.api.guard import STATIC_FILES
from twinrun_service.pages import answers, audio, fixes, history, logs, overview, runs, signing_in, start
from twinrun_service.pages.rendering import STATIC


def add_pages(app: FastAPI) -> None:
    for routes in (overview, runs, answers, audio, logs, fixes, history, start, signing_in):
        app.include_router(routes.router, include_in_schema=False)
    app.mount(STATIC_FILES.rstrip("/"), StaticFiles(directory=STATIC))
