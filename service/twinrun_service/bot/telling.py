"""Compare what the forge should show with what it last took, and send the difference."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from twinrun.errors import BadInput
from twinrun.github.conversation import Conversation
from twinrun.records.results import Status
from twinrun.reports import pull_request
from twinrun.reports.pull_request import Outcome
from twinrun_service.answers import page_of
from twinrun_service.api import runs
from twinrun_service.bot.events import COMMAND
from twinrun_service.bot.ledger import Approval, Ledger
from twinrun_service.bot.repositories import Repository
from twinrun_service.queue import Queue

_TOPIC = "the bot"
_AGAIN = f"A patch is code, so each push needs a new {COMMAND} from someone with write access."


def is_open(queue: Queue, approval: Approval) -> bool:
    return _status(queue, approval) == "running"


class News:
    """One reading of a pull request's runs. It is cheap, and their results are read only to be sent."""

    def __init__(self, queue: Queue, ledger: Ledger, repository: Repository) -> None:
        self._queue, self._ledger, self._repository, self._pull = queue, ledger, repository, ledger.pull
        every = [*self._pull.earlier, *self._pull.approvals]
        self._statuses = {each.key: _status(queue, each) for each in every}
        self._parts: dict[str, tuple[str, Callable[[Conversation], bool]]] = {
            # Where a commit has come back, its new approval takes the place of the voided one.
            f"{each.commit} {each.target}": (self._digest([each]), partial(self._set_status, each))
            for each in every
        }
        if every or self._pull.notice:
            digest = self._digest(every, self._pull.head, self._pull.notice, len(self._pull.approvals))
            self._parts["comment"] = (digest, self._comment)

    @property
    def is_final(self) -> bool:
        return "running" not in self._statuses.values()

    @property
    def is_told(self) -> bool:
        return all(self._ledger.posted.get(part) == digest for part, (digest, _) in self._parts.items())

    def tell(self, forge: Conversation) -> None:
        refusal = None
        for part, (digest, send) in self._parts.items():
            try:
                if self._ledger.posted.get(part) != digest and send(forge):
                    posted = {key: value for key, value in self._ledger.posted.items() if key in self._parts}
                    self._ledger.note_posted(posted | {part: digest})
            except BadInput as error:
                # A locked conversation must not hold up the statuses, nor a missing permission the comment.
                refusal = error
        if refusal:
            raise refusal

    def _digest(self, approvals: list[Approval], *more: object) -> str:
        parts = [(each.key, each.run, each.problem, self._statuses[each.key]) for each in approvals]
        return hashlib.sha256(repr((parts, more)).encode()).hexdigest()

    def _set_status(self, approval: Approval, forge: Conversation) -> bool:
        it = self._outcome(approval)
        try:
            forge.set_status(it.commit, it.context, it.state, it.description, it.url)
        except BadInput:
            # A commit that a push has replaced may be gone for good.
            if approval in self._pull.approvals:
                raise
        return True

    def _comment(self, forge: Conversation) -> bool:
        pull = self._pull
        outcomes = [self._outcome(each) for each in pull.approvals or pull.earlier]
        asked = [each.target for each in pull.approvals]
        others = [target.name for target in self._repository.targets if target.name not in asked]

        def text_at(head: str) -> str:
            if outcomes and (head != pull.head or not pull.approvals):
                return pull_request.stale(outcomes, head, pull.notice or _AGAIN)
            return pull_request.comment(outcomes, others, pull.notice)

        return pull.head is None or forge.comment(_TOPIC, pull.head, text_at)

    def _outcome(self, approval: Approval) -> Outcome:
        status, id = self._statuses[approval.key], approval.run
        outcome = Outcome(approval.target, approval.commit, status, problem=approval.problem)
        if id is None:
            again = "It has not started yet, and will be tried again.\n" * bool(
                is_open(self._queue, approval)
            )
            return replace(outcome, problem=approval.problem and again + approval.problem)
        outcome = replace(outcome, url=page_of(id, self._queue.settings.public_url))
        if status != "finished":
            return outcome
        report = bytes(runs.get_comment(id, self._queue).body).decode()
        return replace(outcome, run=runs.get_run(id, self._queue), report=report)


def _status(queue: Queue, approval: Approval) -> Status:
    """The forge is not told when a run leaves the queue."""
    if approval.run:
        status = runs.get_progress(approval.run, queue).status
        return "running" if status == "queued" else status
    if not approval.given_up:
        return "running"
    return "finished" if approval.problem else "cancelled"
