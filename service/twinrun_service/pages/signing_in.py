"""Exchange the token for a cookie, and give the cookie up."""

import re

from fastapi import APIRouter, Request, Response

from twinrun_service.api.guard import FORMS, SIGN_IN, SIGN_IN_FORM
from twinrun_service.api.sessions import COOKIE, LIFETIME_S, Sessions
from twinrun_service.pages.forms import Fields
from twinrun_service.pages.rendering import go, page

router = APIRouter()

# A browser takes `//host` and `/\host` for another site.
_OUR_OWN = re.compile(r"/(?![/\\])[!-~]*")


@router.get(SIGN_IN)
def sign_in_page(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in.html", next=next, refused=False)


@router.post(SIGN_IN_FORM)
def sign_in(request: Request, fields: Fields) -> Response:
    sessions: Sessions = request.app.state.sessions
    back = fields.get("next", "/")
    if (name := sessions.name_of(fields.get("token", ""))) is None:
        return page(request, "sign_in.html", 403, next=back, refused=True)
    response = go(back if _OUR_OWN.fullmatch(back) else "/")
    secure = request.headers.get("origin", "").startswith("https:")
    # Lax, since under Strict a link from a pull request would arrive signed out.
    response.set_cookie(
        COOKIE, sessions.begin(name), LIFETIME_S, secure=secure, httponly=True, samesite="lax"
    )
    return response


@router.post(f"{FORMS}sign-out")
def sign_out() -> Response:
    response = go("/")
    response.delete_cookie(COOKIE)
    return response
