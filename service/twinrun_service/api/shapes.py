"""What several routes share: their way to the service, their filters and their refusals."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request, Response, Security
from fastapi.security import HTTPBearer
from pydantic import AfterValidator

from twinrun.errors import BadInput, TwinrunError
from twinrun.records.values import Value
from twinrun_service.errors import Conflict, Forbidden, NotFound, QueueFull
from twinrun_service.queue import Queue

_STATUS = {NotFound: 404, Forbidden: 403, Conflict: 409, BadInput: 422, QueueFull: 429, TwinrunError: 502}


class Refusal(Value):
    detail: str


def refusals(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Refusal} for code in codes}


def not_json(*media_types: str) -> dict[str, Any]:
    """The options of a route whose answer is not JSON, though its refusals are."""
    return {"response_class": Response, "responses": {200: {"content": {kind: {} for kind in media_types}}}}


def status_of(error: TwinrunError) -> int:
    return next(code for kind, code in _STATUS.items() if isinstance(error, kind))


def _queue(request: Request) -> Queue:
    queue: Queue = request.app.state.queue
    return queue.used_by(request.state.caller)


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


Service = Annotated[Queue, Depends(_queue)]
Limit = Annotated[int, Query(ge=1, le=200)]
Moment = Annotated[datetime, AfterValidator(_in_utc)]
Offset = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="`next` of the page before.")]
Key = Annotated[str | None, Header(alias="Idempotency-Key", pattern=r"^[ -~]{1,255}$")]

NOT_ACCEPTED = refusals(400, 403, 409, 413, 429, 502)

# The guard enforces it. This puts it into the OpenAPI document.
NEEDS_TOKEN = [Security(HTTPBearer(auto_error=False))]
