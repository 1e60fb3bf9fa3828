"""Which commit and which targets a request is for. A patch is code, so a doubt about either refuses it."""

import hashlib
import re

from twinrun.errors import BadInput
from twinrun.github.conversation import Standing
from twinrun_service.bot.events import COMMAND, Event
from twinrun_service.bot.ledger import Approval, Pull
from twinrun_service.bot.repositories import Repository

_COMMIT = re.compile(r"@([0-9a-f]{40})")


def approvals(event: Event, by: str, pull: Pull, now: Standing, repository: Repository) -> list[Approval]:
    known = [target.name for target in repository.targets]
    names = [word for word in event.words if not _COMMIT.fullmatch(word)]
    if unknown := [name for name in names if name not in known]:
        raise BadInput(
            f"There is no target {unknown[0]}. {COMMAND} takes any of {', '.join(known)}, "
            "and a commit's full hash as @COMMIT."
        )
    if now.state != "open":
        raise BadInput("The pull request is closed.")
    if _commits_meant(event, pull, now) != {now.head}:
        raise BadInput(f"The head is now {now.head}, and {by} may not have meant that commit. Ask again.")
    key = hashlib.sha256(event.key.encode()).hexdigest()
    return [
        Approval(target=name, commit=now.head, by=by, key=f"bot {key} {known.index(name)}")
        for name in dict.fromkeys(names or known)
    ]


def _commits_meant(event: Event, pull: Pull, now: Standing) -> set[str]:
    if named := {match[1] for word in event.words if (match := _COMMIT.fullmatch(word))}:
        return named
    if event.head:
        return {event.head}
    # A comment is handled some time after it was written, and a push may lie between.
    if now.updated_at <= event.at:
        return {now.head}
    return {pull.pushed[0]} if pull.pushed and pull.pushed[1] <= event.at else set()
