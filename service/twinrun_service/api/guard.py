"""What is refused before any route sees it: a missing token, another site's post, a large body, a NUL.

A token allows everything. A session's cookie allows reads, and posts from our own pages to `FORMS`.
The route at `WEBHOOK` checks a signature itself.
"""

from collections.abc import Callable, Mapping

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from twinrun.files.text import MIB
from twinrun_service.api.sessions import COOKIE, Sessions
from twinrun_service.settings import Settings

# A diff at its own limit, with room for JSON's escapes.
MAX_BODY_BYTES = 20 * MIB
FORMS, STATIC_FILES, SIGN_IN = "/forms/", "/static/", "/sign-in"
SIGN_IN_FORM = f"{FORMS}sign-in"
WEBHOOK = "/api/v1/webhooks/github"

Refuse = Callable[[Request, int, str, Mapping[str, str] | None], Response]

_READS = ("GET", "HEAD", "OPTIONS")
_ALWAYS_OPEN = ("/healthz", SIGN_IN)
_NOT_PAGES = ("api", "healthz", "metrics", "openapi.json")
# Anybody may post to these, so their bodies are held to far less.
_OPEN_BYTES = {SIGN_IN_FORM: MIB, WEBHOOK: 2 * MIB}
_NO_TOKEN = "This needs the service's token, as `Authorization: Bearer TOKEN`."
_NOT_OURS = (
    "This form was not sent from one of this service's own pages. "
    "Behind a proxy that changes the Host header, set `public_url`."
)


def is_page(request: Request) -> bool:
    return request.scope["path"].lstrip("/").partition("/")[0] not in _NOT_PAGES


class Guard:
    def __init__(self, app: ASGIApp, sessions: Sessions, settings: Settings, refuse: Refuse) -> None:
        self._app, self._sessions, self._settings, self._refuse = app, sessions, settings, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received, limit = 0, _OPEN_BYTES.get(scope["path"], MAX_BODY_BYTES)

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, _too_large(limit))
            return message

        async def unsniffed(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Content-Type-Options"] = "nosniff"
            await send(message)

        await (self._refusal(Request(scope), limit) or self._app)(scope, limited, unsniffed)

    def _refusal(self, request: Request, limit: int) -> Response | None:
        path, bearer = request.scope["path"], self._bearer(request)
        request.state.caller = bearer or self._sessions.holder_of(request.cookies.get(COOKIE, ""))
        request.state.signed_in, has_token = request.state.caller is not None, bearer is not None
        if request.method in _READS:
            is_open = not self._settings.private or path in _ALWAYS_OPEN or path.startswith(STATIC_FILES)
            allowed = is_open or request.state.signed_in
        elif has_token or not path.startswith(FORMS):
            allowed = has_token or path == WEBHOOK
        elif self._is_from_our_pages(request):
            allowed = request.state.signed_in or path == SIGN_IN_FORM
        else:
            return self._refuse(request, 403, _NOT_OURS, None)
        if not allowed:
            return self._refuse(request, 401, _NO_TOKEN, {"WWW-Authenticate": "Bearer"})
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > limit:
            return self._refuse(request, 413, _too_large(limit), None)
        # PostgreSQL cannot even compare with such a text.
        if "\0" in path or b"%00" in request.scope["query_string"]:
            return self._refuse(request, 422, "The address holds a NUL character.", None)
        return None

    def _bearer(self, request: Request) -> str | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return self._sessions.name_of(token) if scheme.lower() == "bearer" else None

    def _is_from_our_pages(self, request: Request) -> bool:
        """No page can set either header. Browsers send the first only to HTTPS and to localhost."""
        if site := request.headers.get("sec-fetch-site"):
            return site == "same-origin"
        host = _host_of(request.headers.get("origin"))
        return bool(host) and host in (request.headers.get("host"), _host_of(self._settings.public_url))


def _host_of(address: str | None) -> str:
    return (address or "").partition("://")[2].partition("/")[0]


def _too_large(limit: int) -> str:
    return f"The request is over the limit of {limit // MIB} MiB."
