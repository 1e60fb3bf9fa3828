"""Follow one pull request: heed its events, start and cancel its runs, and have the forge told.

Runs are reached through the API's own routes alone, so the bot can do nothing that a token cannot.
"""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from fastapi import Response

from twinrun import redaction
from twinrun.errors import BadInput, TwinrunError, Unreachable
from twinrun.github import api, gitea
from twinrun.github.conversation import Conversation, Standing
from twinrun_service.api import runs
from twinrun_service.bot.approving import approvals
from twinrun_service.bot.events import Event
from twinrun_service.bot.ledger import Approval, Ledger
from twinrun_service.bot.repositories import Repository, find_repository
from twinrun_service.bot.telling import News, is_open
from twinrun_service.errors import Conflict, NotFound
from twinrun_service.queue import Queue

_LONGEST_PAUSE_S, _LONGEST_RATE_LIMIT_S = 300, 3600
# About a week of the longest pauses. The pull request's next event takes it up again.
_MOST_FAILURES = 2000
# Of a run that cannot be started although the forge answers. They span about a quarter of an hour.
_MOST_TRIES = 11
# For so long after a push, the API may still give the head before it.
_LAG = timedelta(seconds=30)

logger = logging.getLogger(__name__)


def conduct(queue: Queue, id: str) -> bool:
    """Do what can be done now, and say whether nothing is left. Any worker may call it, at any time."""
    name, settings = id.partition(" ")[0], queue.settings
    ledger, (repository_name, _, number) = Ledger(queue.engine, name), name.partition("#")
    repository = find_repository(settings.repositories, repository_name)
    if repository is None or ledger.failures >= _MOST_FAILURES:
        logger.error("%s is given up: its repository is not set up here, or has failed for a week.", name)
        return ledger.rest(even_so=True)
    if not ledger.is_due:
        return False
    try:
        with api.connect(settings.github_url, settings.github_credentials) as client:
            _Turn(queue, ledger, repository, Conversation(client, repository.name, number)).take()
    except TwinrunError as error:
        logger.warning("%s: %s", name, error)
        asked_s = min(error.wait_s, _LONGEST_RATE_LIMIT_S) if isinstance(error, api.RateLimited) else 0
        ledger.pause(max(asked_s, min(2**ledger.failures, _LONGEST_PAUSE_S)))
        return False
    ledger.note_success()
    # A run may have ended since the forge was told, so the same reading has to say both.
    news = News(queue, ledger, repository)
    return news.is_told and news.is_final and ledger.rest()


class _Turn:
    def __init__(self, queue: Queue, ledger: Ledger, repository: Repository, forge: Conversation) -> None:
        self._queue, self._ledger, self._repository, self._forge = queue, ledger, repository, forge
        self._setback: TwinrunError | None = None

    def take(self) -> None:
        # First, so that a run whose id was lost with its worker is known before a push cancels it.
        self._start(again=True)
        for event in self._ledger.waiting():
            self._heed(event)
            self._start(again=False)
        if not News(self._queue, self._ledger, self._repository).is_told:
            # The delivery of a push may have been lost.
            self._look()
            News(self._queue, self._ledger, self._repository).tell(self._forge)
        if self._setback:
            raise self._setback

    def _heed(self, event: Event) -> None:
        pull = self._ledger.pull
        changes: dict[str, object] = {}
        if event.head and (pull.pushed is None or pull.pushed[0] != event.head):
            changes["pushed"] = (event.head, event.at)
        if event.kind == "some_label":
            forge = self._forge
            added = gitea.labelling(forge.client, forge.repository, forge.number, self._repository.label)
            if added and added.id != pull.labelling:
                changes |= self._request(event, added.user)
                changes |= {"labelling": added.id} if "approvals" in changes else {}
        elif event.kind != "change":
            changes |= self._request(event, event.sender)
        elif pull.head:
            unmoved = self._look().head == pull.head != event.head
            if unmoved and changes and datetime.now(UTC) - event.at < _LAG:
                raise Unreachable("The forge's API does not show the push yet.")
        self._ledger.change(event, **changes)

    def _request(self, event: Event, by: str) -> dict[str, object]:
        if not (by and self._forge.may_write(by)):
            # A reply would let anybody make the bot talk.
            logger.info("%s: %r has no write access, so nothing is started.", self._forge.name, by)
            return {}
        standing, pull = self._look(), self._ledger.pull
        try:
            asked = approvals(event, by, pull, standing, self._repository)
        except BadInput as refusal:
            if pull.pushed and pull.pushed[0] == standing.head:
                return {"notice": str(refusal)}
            # No delivery has told of this head, and asking again has to help.
            seen_at = max(standing.updated_at, datetime.now(UTC).replace(microsecond=0))
            return {"notice": str(refusal), "pushed": (standing.head, seen_at)}
        under_way = [each for each in pull.approvals if is_open(self._queue, each)]
        kept = {each.target: each for each in (*pull.approvals, *asked, *under_way)}
        return {"approvals": list(kept.values()), "notice": ""}

    def _look(self) -> Standing:
        """A push voids every approval, and so does closing for those that are under way."""
        standing, pull = self._forge.look(), self._ledger.pull
        if standing.head != pull.head:
            voided = list(map(self._cancelled, pull.approvals))
            self._ledger.change(head=standing.head, approvals=[], earlier=voided or pull.earlier, notice="")
        elif standing.state != "open":
            self._ledger.change(approvals=list(map(self._cancelled, pull.approvals)))
        return standing

    def _cancelled(self, approval: Approval) -> Approval:
        if approval.run:
            with suppress(Conflict):
                runs.cancel_run(approval.run, self._queue)
        if approval.run or approval.given_up:
            return approval
        return approval.model_copy(update={"given_up": True, "problem": ""})

    def _start(self, *, again: bool) -> None:
        for at, approval in enumerate(self._ledger.pull.approvals):
            if approval.run is None and not approval.given_up and (again or not approval.tries):
                every = list(self._ledger.pull.approvals)
                every[at] = approval.model_copy(update=self._submit(approval))
                self._ledger.change(approvals=every)

    def _submit(self, approval: Approval) -> dict[str, object]:
        try:
            target = next((each for each in self._repository.targets if each.name == approval.target), None)
            if target is None:
                raise NotFound(f"The service no longer has the target {approval.target}.")
            submission = target.model_copy(update={"pr": f"{self._forge.name}@{approval.commit}"})
            queue = self._queue.used_by(f"github:{approval.by}")
            return {"run": runs.start_run(submission, queue, Response(), approval.key).id, "problem": ""}
        except api.RateLimited:
            raise
        except TwinrunError as error:
            # In an outage this raises, and the try does not count.
            self._forge.look()
            tries = approval.tries + 1
            if not (given_up := isinstance(error, BadInput) or tries >= _MOST_TRIES):
                self._setback = error
            return {"tries": tries, "given_up": given_up, "problem": redaction.hidden(str(error))}
