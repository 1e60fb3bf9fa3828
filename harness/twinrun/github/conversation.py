"""Our one comment on a pull request, the statuses of its commits, and who may ask for them."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Literal
from urllib.parse import quote

from pydantic import AliasPath, AwareDatetime, BaseModel, Field

from twinrun.github import api

MARK = "<!-- twinrun"
# Gitea has `owner`. GitHub counts a maintainer as `write`, and who may only triage as `read`.
_WRITERS = ("write", "admin", "owner")

State = Literal["pending", "success", "failure", "error"]


class Standing(BaseModel):
    head: api.Commit = Field(validation_alias=AliasPath("head", "sha"))
    state: str
    updated_at: AwareDatetime


class _User(BaseModel):
    login: str
    type: str = "User"


class _App(BaseModel):
    slug: str


class _Comment(BaseModel):
    id: int
    body: str = ""
    user: _User | None = None


class _Written(BaseModel):
    id: int


class _Permission(BaseModel):
    permission: str


class Conversation:
    def __init__(self, client: api.Client, repository: str, number: str) -> None:
        self.client, self.repository, self.number = client, repository, number
        self.name, self._root = f"{repository}#{number}", f"repos/{repository}"

    def look(self) -> Standing:
        return api.read(self.client, f"{self._root}/pulls/{self.number}", self.name, Standing)

    def may_write(self, login: str) -> bool:
        path = f"{self._root}/collaborators/{quote(login, safe='')}/permission"
        try:
            found = api.read(self.client, path, f"{login}'s access to {self.repository}", _Permission)
        except api.Refused as refusal:
            # An account that is gone, or that is no person's.
            if refusal.status == 404:
                return False
            raise
        return found.permission in _WRITERS

    def set_status(self, commit: str, context: str, state: State, description: str, link: str | None) -> None:
        # GitHub takes 140 characters, and none of four bytes.
        body = {"context": context, "state": state, "description": re.sub(r"[^ -~]", "?", description)[:140]}
        body |= {"target_url": link} if link else {}
        self._write("POST", f"statuses/{commit}", f"a status for {self.name}", body)

    def comment(self, topic: str, commit: str, text_at: Callable[[str], str]) -> bool:
        """Make or edit our comment on this topic. `text_at` is given the head as it is now.

        Once the head has left `commit`, a comment about any other commit stays, and this gives False.
        """
        mark, listing = f"{MARK}: {topic} at ", f"issues/{self.number}/comments"
        every = api.read_pages(self.client, f"{self._root}/{listing}", self.name, list[_Comment])
        ours = [each for each in every if each.body.startswith(mark) and self._is_us(each.user)]
        # Asked last, since no forge has a conditional edit.
        head = self.look().head
        if head != commit and not all(each.body.startswith(f"{mark}{commit}") for each in ours):
            return False
        name, body = f"a comment on {self.name}", {"body": f"{mark}{commit} -->\n{text_at(head)}"}
        if not ours:
            self._write("POST", listing, name, body)
        # Two jobs that began at once may have made one each.
        for each in ours:
            self._write("PATCH", f"issues/comments/{each.id}", name, body)
        return True

    def _write(self, method: str, path: str, name: str, body: object) -> None:
        # A proxy's page, or a redirect that turned the write into a read, would otherwise pass for success.
        self.client.parse(
            self.client.send(method, f"{self._root}/{path}", name, body=body)[0], name, _Written
        )

    def _is_us(self, author: _User | None) -> bool:
        """Anybody can copy the mark, and could afterwards edit a verdict that we wrote into their comment."""
        if author is None:
            return False
        return author.type == "Bot" if self._login is None else author.login == self._login

    @cached_property
    def _login(self) -> str | None:
        """None for the token of a workflow, or another installation's, which may not ask who it is."""
        if isinstance(self.client.credentials, api.App):
            return f"{api.read(self.client, 'app', 'the App', _App).slug}[bot]"
        try:
            return api.read(self.client, "user", "the token's account", _User).login
        except api.Refused as refusal:
            # GitHub's tokens of installations all start so. Any other would make a new comment each time.
            if refusal.status == 403 and str(self.client.credentials).startswith("ghs_"):
                return None
            raise
