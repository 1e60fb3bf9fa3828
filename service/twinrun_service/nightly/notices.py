"""Tell a Slack-compatible webhook when an alarm is raised, and when it ends."""

import html
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import httpx2
from sqlalchemy import Engine, select, update

from twinrun.errors import Unreachable
from twinrun.files.text import printable
from twinrun_service.nightly.findings import Check, Night
from twinrun_service.nightly.troubles import Trouble
from twinrun_service.settings import Settings
from twinrun_service.store import tables
from twinrun_service.store.rows import now

_TIMEOUT_S = 10
_LONGEST_REASON = 600
# Besides those of a server's errors, the codes that mean "not now".
_TRY_AGAIN = (408, 425, 429)
# Such as `channel_is_archived`. Another server's reply may quote the address.
_SLACKS_REASON = re.compile(r"[a-z]+(_[a-z]+){1,6}")
_AGAINST = {
    "stock": "with its patch",
    "last_good": "against the last good night",
    "release": "against the release",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deliveries:
    waiting: int
    refused: int
    last_refusal: tuple[datetime, str] | None
    """When the notice was made and why it was refused, unless a later one was taken."""


def notice(night: Night, checks: Sequence[Check], public_url: str | None) -> str:
    bad = [check for check in checks if check.finding == "regressed"]
    news = "has regressed, and a second run confirms it" if bad else "has recovered"
    lines = [f"twinrun, {night.schedule}: {checks[0].subject} {news}. Image: {night.image}"]
    for check in bad or [check for check in checks if check.run]:
        lines.append(
            f"{_AGAINST[check.against].capitalize()}: {check.reason} {_where(check.run, public_url)}"
        )
    return _as_text(lines)


def trouble_notice(night: Night, troubles: Sequence[Trouble], public_url: str | None) -> str:
    """One for the night, since a node that is down troubles every subject at once."""
    lines = []
    for trouble in troubles:
        reason = (trouble.reason or "")[:_LONGEST_REASON]
        lines.append(" ".join(filter(None, [trouble.news, reason, _where(trouble.run, public_url)])))
    lines[0] = f"twinrun, {night.schedule}: {lines[0]}"
    return _as_text([*lines, f"Image: {night.image}"] if night.image else lines)


def _where(run: str | None, public_url: str | None) -> str:
    if run is None:
        return ""
    return f"{public_url.rstrip('/')}/runs/{run}" if public_url else f"Run {run}"


def _as_text(lines: Sequence[str]) -> str:
    # Slack reads `<!channel>` and `<URL|text>` as markup, and a reason may quote a log.
    return html.escape(printable("\n".join(lines)), quote=False)


def deliver_notices(engine: Engine, settings: Settings) -> None:
    """The oldest only, so that a recovery never overtakes its regression."""
    notices = tables.notices
    if settings.webhook_url is None:
        return
    with engine.begin() as connection:
        unsent = select(notices).where(notices.c.due_at.is_not(None)).order_by("created_at", "subject")
        row, moment = connection.execute(unsent.limit(1)).first(), now(connection)
        if row is None or row.due_at > moment:
            return
        this = update(notices).filter_by(night=row.night, subject=row.subject)
        later = moment + timedelta(seconds=max(settings.lease_seconds, 2 * _TIMEOUT_S))
        if not connection.execute(this.filter_by(due_at=row.due_at).values(due_at=later)).rowcount:
            return
    refusal = _post(settings.webhook_url.get_secret_value(), row.text)
    if refusal:
        logger.error(
            "The webhook refused a notice with %s. Check `webhook_url`. It was: %s", refusal, row.text
        )
    kept = {"text": row.text, "refused": refusal} if refusal else row.text
    with engine.begin() as connection:
        connection.execute(this.values(due_at=None, text=kept))


def deliveries(engine: Engine) -> Deliveries:
    with engine.connect() as connection:
        rows = connection.execute(select(tables.notices).order_by("created_at", "subject")).all()
    ended = [row for row in rows if row.due_at is None]
    refused = [row for row in ended if isinstance(row.text, dict)]
    last = (
        (refused[-1].created_at, refused[-1].text["refused"])
        if refused and refused[-1] is ended[-1]
        else None
    )
    return Deliveries(len(rows) - len(ended), len(refused), last)


def _post(url: str, text: str) -> str | None:
    """Why it is refused for good, if it is. The address is a secret, so no message may quote it."""
    try:
        reply = httpx2.post(url, json={"text": text}, timeout=_TIMEOUT_S)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Unreachable(f"The webhook cannot be reached ({type(error).__name__}).") from None
    if reply.is_success:
        return None
    said = reply.text.strip()
    answer = f"HTTP {reply.status_code}" + (
        f" ({said})" if _SLACKS_REASON.fullmatch(said) and said not in url else ""
    )
    if reply.is_server_error or reply.status_code in _TRY_AGAIN:
        raise Unreachable(f"The webhook answered with {answer}.")
    return answer
