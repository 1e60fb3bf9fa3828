"""Read a forge's delivery. Its headers are not signed, so only the body says what has happened."""

import hashlib
from datetime import datetime
from typing import Literal

from markdown_it import MarkdownIt
from pydantic import AliasPath, AwareDatetime, BaseModel, Field

from twinrun.github.api import Commit
from twinrun.github.conversation import MARK
from twinrun.records.values import Value

COMMAND = "/twinrun"
# Gitea says `synchronized`.
_CHANGES = ("opened", "reopened", "synchronize", "synchronized", "closed")
_MOST_WORDS, _LONGEST_WORD = 30, 120


class Event(Value):
    key: str
    """The same however often it is delivered."""
    kind: Literal["change", "comment", "label", "some_label"]
    """Gitea says only that some label has changed."""
    sender: str
    head: Commit | None
    """GitHub's comments do not say."""
    at: datetime
    """For a comment, when it was written. For the others, a time by which `head` had been pushed."""
    words: list[str] = Field(default_factory=list)


class _Label(BaseModel):
    name: str


class _Pull(BaseModel):
    number: int = Field(gt=0)
    head: Commit = Field(validation_alias=AliasPath("head", "sha"))
    updated_at: AwareDatetime
    labels: list[_Label] | None = None


class _Issue(BaseModel):
    number: int = Field(gt=0)
    pull_request: object = None


class _Comment(BaseModel):
    id: int
    body: str
    created_at: AwareDatetime
    author: str = Field("", validation_alias=AliasPath("user", "login"))


class Delivery(BaseModel):
    action: str = ""
    repository: str = Field("", validation_alias=AliasPath("repository", "full_name"))
    sender: str = Field("", validation_alias=AliasPath("sender", "login"))
    pull_request: _Pull | None = None
    issue: _Issue | None = None
    comment: _Comment | None = None
    label: _Label | None = None

    @property
    def number(self) -> int | None:
        """Of its pull request, if it is about one."""
        about = self.issue if self.issue and self.issue.pull_request else self.pull_request
        return about.number if about else None

    def event(self, body: bytes, label: str, now: datetime) -> Event | None:
        """None for what does not concern the bot, such as the editing of a comment."""
        pull, comment = self.pull_request, self.comment
        head = pull.head if pull else None
        if comment and self.issue and self.action == "created":
            if (words := command_in(comment.body)) is None:
                return None
            key, at = f"{self.repository.lower()} comment {comment.id}", comment.created_at
            return Event(key=key, kind="comment", sender=comment.author, head=head, at=at, words=words)
        if pull is None:
            return None
        kind: Literal["change", "label", "some_label"]
        if self.action in _CHANGES:
            kind = "change"
        elif self.action == "labeled" and self.label == _Label(name=label):
            kind = "label"
        elif self.action == "label_updated" and _Label(name=label) in (pull.labels or []):
            kind = "some_label"
        else:
            return None
        # The forge's own times are whole seconds.
        at = max(pull.updated_at, now.replace(microsecond=0))
        return Event(key=hashlib.sha256(body).hexdigest(), kind=kind, sender=self.sender, head=head, at=at)


def command_in(comment: str) -> list[str] | None:
    """The words after the command. One that is quoted, or in a list or a block of code, is none."""
    if COMMAND not in comment or comment.startswith(MARK):
        return None
    for token in MarkdownIt().parse(comment):
        for line in token.content.split("\n") if token.type == "inline" and token.level == 1 else []:
            if (words := line.replace(",", " ").split())[:1] == [COMMAND]:
                return [word[:_LONGEST_WORD] for word in words[1 : _MOST_WORDS + 1]]
    return None
