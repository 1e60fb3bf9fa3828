"""Tell a Slack-compatible webhook of a confirmed regression, and of its recovery."""

import html
from collections.abc import Sequence
from datetime import timedelta

import httpx2
from sqlalchemy import Engine, select, update

from twinrun.errors import Unreachable
from twinrun_service.nightly.findings import Check, Night
from twinrun_service.settings import Settings
from twinrun_service.store import tables
from twinrun_service.store.rows import now

_TIMEOUT_S = 10
_AGAINST = {
    "stock": "with its patch",
    "last_good": "against the last good night",
    "release": "against the release",
}


def notice(night: Night, checks: Sequence[Check], public_url: str | None) -> str:
    bad = [check for check in checks if check.finding == "regressed"]
    news = "has regressed, and a second run confirms it" if bad else "has recovered"
    lines = [f"twinrun, {night.schedule}: {checks[0].subject} {news}. Image: {night.image}"]
    for check in bad or [check for check in checks if check.run]:
        where = f"{public_url.rstrip('/')}/runs/{check.run}" if public_url else f"Run {check.run}"
        lines.append(f"{_AGAINST[check.against].capitalize()}: {check.reason} {where}")
    # Slack reads `<!channel>` and `<URL|text>` as markup, and a reason may quote a log.
    return html.escape("\n".join(lines), quote=False)


def deliver_notices(engine: Engine, settings: Settings) -> None:
    """The oldest only, so that a recovery never overtakes its regression. It is tried until it is taken."""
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
    _post(settings.webhook_url.get_secret_value(), row.text)
    with engine.begin() as connection:
        connection.execute(this.values(due_at=None))


def _post(url: str, text: str) -> None:
    """The address is the webhook's secret, so no message may quote it."""
    try:
        reply = httpx2.post(url, json={"text": text}, timeout=_TIMEOUT_S)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Unreachable(f"The webhook cannot be reached ({type(error).__name__}).") from None
    if not reply.is_success:
        raise Unreachable(f"The webhook answered with HTTP {reply.status_code}.")
