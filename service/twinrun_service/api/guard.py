"""What is refused before any route sees it: a missing token, a body over the limit, a NUL."""

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from twinrun.text import MIB

# A diff at its own limit, with room for JSON's escapes.
MAX_BODY_BYTES = 20 * MIB

_READS = ("GET", "HEAD", "OPTIONS")
_ALWAYS_OPEN = ("/healthz",)
_TOO_LARGE = f"The request is over the limit of {MAX_BODY_BYTES // MIB} MiB."


class Guard:
    def __init__(self, app: ASGIApp, token: str, *, private: bool) -> None:
        self._app, self._token, self._private = app, token.encode(), private

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received = 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def unsniffed(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Content-Type-Options"] = "nosniff"
            await send(message)

        await (self._refusal(scope) or self._app)(scope, limited, unsniffed)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        guarded = scope["method"] not in _READS or (self._private and scope["path"] not in _ALWAYS_OPEN)
        if guarded and not self._has_token(headers):
            detail = "This needs the service's token, as `Authorization: Bearer TOKEN`."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BODY_BYTES:
            return JSONResponse({"detail": _TOO_LARGE}, 413)
        # PostgreSQL cannot even compare with such a text.
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return JSONResponse({"detail": "The address holds a NUL character."}, 422)
        return None

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), self._token)
