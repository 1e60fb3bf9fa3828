"""Take a signed delivery and store it. A worker does the rest, so the forge never waits."""

import hmac
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Request
from pydantic import ValidationError

from twinrun.errors import BadInput
from twinrun.records.values import Value
from twinrun_service.api.guard import WEBHOOK
from twinrun_service.api.shapes import Service, refusals
from twinrun_service.bot.events import Delivery
from twinrun_service.bot.ledger import receive
from twinrun_service.bot.repositories import find_repository

router = APIRouter(tags=["pull requests"])


class Receipt(Value):
    taken: bool
    detail: str


async def _body(request: Request) -> bytes:
    return await request.body()


@router.post(WEBHOOK, status_code=202, responses=refusals(413))
def take_delivery(
    service: Service,
    body: Annotated[bytes, Depends(_body)],
    signature: Annotated[str, Header(alias="X-Hub-Signature-256")] = "",
) -> Receipt:
    """For GitHub or Gitea, which sign it with `github_webhook_secret`."""
    if not (secret := service.settings.github_webhook_secret):
        raise HTTPException(401, "This service has no `github_webhook_secret`, so it takes no deliveries.")
    right = f"sha256={hmac.digest(secret.get_secret_value().encode(), body, 'sha256').hex()}"
    if not hmac.compare_digest(signature.encode(), right.encode()):
        raise HTTPException(401, "The delivery is not signed with the service's `github_webhook_secret`.")
    try:
        delivery = Delivery.model_validate_json(body)
    except ValidationError:
        raise BadInput("This is not an event in JSON. Set the webhook's content type to JSON.") from None
    if (repository := find_repository(service.settings.repositories, delivery.repository)) is None:
        return Receipt(taken=False, detail="The repository is not among the service's `repositories`.")
    event = delivery.event(body, repository.label, datetime.now(UTC))
    if delivery.number is None or event is None:
        return Receipt(taken=False, detail="It asks for nothing, and changes no pull request.")
    if not receive(service, f"{repository.name.lower()}#{delivery.number}", event):
        return Receipt(taken=False, detail="It has been delivered before.")
    return Receipt(taken=True, detail="A worker will see to it.")
