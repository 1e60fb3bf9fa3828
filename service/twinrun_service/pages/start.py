"""Start, repeat and cancel a run. Each form calls the API's own route."""

import hashlib
import json
import secrets
from typing import Literal, get_args

from fastapi import APIRouter, Request, Response

from twinrun.errors import BadInput, TwinrunError
from twinrun.records.documents import validate
from twinrun.records.specs import default_suites, kinds
from twinrun.runs.request import read_options
from twinrun_service.api import runs
from twinrun_service.api.guard import FORMS
from twinrun_service.api.shapes import Service, status_of
from twinrun_service.catalog import fix_folders
from twinrun_service.orders import Submission
from twinrun_service.pages import links
from twinrun_service.pages.forms import Fields
from twinrun_service.pages.rendering import error_page, go, page
from twinrun_service.queue import Queue

router = APIRouter()

Kind = Literal["fix", "patch", "pr"]

_MISSING = {"fix": "Choose a fix.", "patch": "Paste a diff.", "pr": "Name a pull request."}


@router.get("/start")
def start_page(request: Request, service: Service, kind: Kind = "fix", fix: str = "") -> Response:
    if not request.state.signed_in:
        return error_page(request, 401, "")
    return _form(request, service, kind, {"fix": fix})


@router.post(f"{FORMS}start/{{kind}}")
def start(request: Request, service: Service, kind: Kind, fields: Fields) -> Response:
    try:
        run = runs.start_run(_submission(kind, fields), service, Response(), _key(fields))
    except TwinrunError as error:
        return _form(request, service, kind, fields, error)
    return go(links.to("runs", run.id))


@router.post(f"{FORMS}runs/{{id}}/rerun")
def rerun(id: str, service: Service, fields: Fields) -> Response:
    return go(links.to("runs", runs.rerun(id, service, Response(), _key(fields)).id))


@router.post(f"{FORMS}runs/{{id}}/cancel")
def cancel(id: str, service: Service) -> Response:
    return go(links.to("runs", runs.cancel_run(id, service).id))


def _form(
    request: Request, service: Queue, kind: Kind, fields: dict[str, str], error: TwinrunError | None = None
) -> Response:
    return page(
        request,
        "start.html",
        status_of(error) if error else 200,
        kind=kind,
        kinds=get_args(Kind),
        fields=fields,
        problem=error and str(error),
        fixes=list(fix_folders(service.settings)),
        suites=[name for name, it in kinds().items() if it.serves and not it.takes_other_names],
        default_suites=default_suites(),
        allowed_images=service.settings.allowed_images,
        nonce=secrets.token_hex(8),
    )


def _submission(kind: Kind, fields: dict[str, str]) -> Submission:
    if kind not in fields:
        raise BadInput(_MISSING[kind])
    given: dict[str, object] = {name: value.strip() for name, value in fields.items() if name != "nonce"}
    for name in given.keys() & {"suites", "targets"}:
        given[name] = fields[name].replace(",", " ").split()
    if "options" in fields:
        given["options"] = read_options(filter(None, map(str.strip, fields["options"].split("\n"))))
    if "patch" in fields:
        # A diff's last line may be one space, and pasting often drops the line end after it.
        given["patch"] = fields["patch"].removesuffix("\n") + "\n"
    return validate(given, Submission, "The form")


def _key(fields: dict[str, str]) -> str | None:
    """A double click starts one run."""
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest() if "nonce" in fields else None
