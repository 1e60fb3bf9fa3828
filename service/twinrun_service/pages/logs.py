"""A server's log, with the lines numbered as its diagnosis numbers them."""

import re
from itertools import islice
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from twinrun_service.api.evidence import artifact
from twinrun_service.api.shapes import Service
from twinrun_service.errors import NotFound
from twinrun_service.pages.rendering import page
from twinrun_service.store import Store

router = APIRouter()

LineNumber = Annotated[int | None, Query(ge=1, le=10**9)]

_AT_ONCE, _WIDTH = 2000, 4000
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")


@router.get("/runs/{id}/logs/{path:path}")
def log_page(
    request: Request, service: Service, id: str, path: str, line: LineNumber = None, first: LineNumber = None
) -> Response:
    run = Store(service.engine).run(id)
    file = artifact(service.settings.artifacts_of(run.id), path)
    if file.suffix != ".log":
        raise NotFound(f"The run has no log {path}.")
    first = first or max(1, (line or 1) - _AT_ONCE // 2)
    lines = numbered(file, first, _AT_ONCE + 1)
    return page(
        request,
        "log.html",
        run=run,
        log=path,
        lines=lines[:_AT_ONCE],
        line=line,
        earlier=max(1, first - _AT_ONCE) if first > 1 else None,
        later=first + _AT_ONCE if lines[_AT_ONCE:] else None,
    )


def numbered(log: Path, first: int, count: int) -> list[tuple[int, str]]:
    with log.open(errors="replace") as file:
        lines = islice(file, first - 1, first - 1 + count)
        return [(number, _plain(text)) for number, text in enumerate(lines, first)]


def _plain(line: str) -> str:
    text = _COLOURS.sub("", line.rstrip("\n"))
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]} [...]"
