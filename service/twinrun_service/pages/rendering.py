"""Turn a template into a page, under a policy that lets only our own files run."""

import hashlib
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from twinrun.reports import phrases
from twinrun_service.pages import links, wording

STATIC = Path(__file__).parent / "static"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; media-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # Under `no-referrer`, a browser would withhold the Origin by which the guard knows our own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
_VERSIONS = {file.name: hashlib.sha256(file.read_bytes()).hexdigest()[:12] for file in STATIC.iterdir()}


def _shown(value: object) -> object:
    return phrases.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals.update(
    links=links,
    to=links.to,
    phrases=phrases,
    wording=wording,
    static=lambda name: links.to("static", name, v=_VERSIONS[name]),
)


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    visit = {"signed_in": request.state.signed_in, "path": request.scope["path"], "here": _here(request)}
    return HTMLResponse(templates.get_template(template).render(**visit, **values), status, _HEADERS)


def go(address: str) -> RedirectResponse:
    return RedirectResponse(address, HTTPStatus.SEE_OTHER)


def error_page(request: Request, status: int, message: str) -> Response:
    if status == HTTPStatus.UNAUTHORIZED:
        return go(links.to("sign-in", next=_here(request)))
    return page(request, "error.html", status, heading=HTTPStatus(status).phrase, message=message)


def _here(request: Request) -> str:
    """Where to come back to after signing in."""
    if request.method != "GET":
        return "/"
    path, query = (
        quote(request.scope["path"], errors="replace"),
        request.scope["query_string"].decode("latin-1"),
    )
    return f"{path}?{query}" if query else path
