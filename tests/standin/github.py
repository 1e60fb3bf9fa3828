"""GitHub, for one pull request. Requests, replies and payloads are held to GitHub's published schemas.

githubkit is generated from those. A request has to be the one that its own method would build.
"""

import json
import re
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx
import jwt
from githubkit import GitHub as Kit
from githubkit.utils import UNSET
from githubkit_schemas.v2022_11_28 import models
from pydantic import BaseModel, TypeAdapter

VERSION, REPOSITORY, NUMBER, BASE = "2022-11-28", "org/vllm", 7, "b" * 40
NAME = f"{REPOSITORY}#{NUMBER}"
TOKEN, WORKFLOW_TOKEN, INSTALLATION_TOKEN = "ghp_" + "t" * 36, "ghs_" + "w" * 36, "ghs_" + "i" * 36
_ACCOUNTS = {TOKEN: "bot", WORKFLOW_TOKEN: "github-actions[bot]", INSTALLATION_TOKEN: "our-app[bot]"}
_REPO = r"/repos/([^/]+)/([^/]+)"
_ROUTES = {
    "users.get_authenticated": "GET /user",
    "apps.get_authenticated": "GET /app",
    "apps.get_repo_installation": f"GET {_REPO}/installation",
    "apps.create_installation_access_token": r"POST /app/installations/(\d+)/access_tokens",
    "pulls.get": rf"GET {_REPO}/pulls/(\d+)",
    "repos.compare_commits": f"GET {_REPO}/compare/(.+)",
    "repos.get_collaborator_permission_level": f"GET {_REPO}/collaborators/([^/]+)/permission",
    "repos.create_commit_status": f"POST {_REPO}/statuses/(.+)",
    "issues.list_comments": rf"GET {_REPO}/issues/(\d+)/comments",
    "issues.create_comment": rf"POST {_REPO}/issues/(\d+)/comments",
    "issues.update_comment": rf"PATCH {_REPO}/issues/comments/(\d+)",
}
_PLAIN = {str: "x", int: 1, float: 1.0, bool: False, datetime: "2020-01-01T00:00:00Z"}


def filled(kind, given=UNSET):
    """The smallest value of a schema that holds what is given. A key that the schema lacks is an error."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return filled(parts[0], given)
    if origin in (Union, UnionType):
        if NoneType in parts and given in (UNSET, None):
            return None
        for part in (part for part in parts if part is not NoneType and get_args(part) != (UNSET,)):
            with suppress(KeyError):
                return filled(part, given)
        raise KeyError(given)
    if origin is list:
        return [filled(parts[0], each) for each in ([] if given is UNSET else given)]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        kind.model_rebuild()
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
        given = {} if given is UNSET else given
        keys = [*(key for key, field in fields.items() if field.is_required()), *given]
        return {key: filled(fields[key].annotation, given.get(key, UNSET)) for key in keys}
    return given if given is not UNSET else parts[0] if origin is Literal else _PLAIN[kind]


def valid(kind, given):
    TypeAdapter(kind).validate_json(text := json.dumps(filled(kind, given)))
    return text.encode()


def _user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


class Refusal(Exception):
    """Its arguments are the status and the headers."""


class GitHub:
    def __init__(self):
        self.diffs, self.comments, self.statuses, self.asked, self.faults = {}, [], [], [], []
        self.head, self.state, self.public_key = None, "open", None
        self.permissions = {"writer": "write", "stranger": "read"}
        self.before = {}
        """By operation, what happens first. It may raise a `Refusal`."""
        self.lose_reply_to = None
        # Ahead, so that whatever a test does next comes after a delivery's arrival.
        self.updated_at = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)

    def push(self, diff):
        self.head = f"{len(self.diffs) + 1:x}" * 40
        self.diffs[self.head] = f"diff --git a/{diff.split()[1][2:]} b/{diff.split()[1][2:]}\n{diff}"
        return self._of_the_pull(models.WebhookPullRequestSynchronize, "synchronize", "stranger")

    def label(self, name, by):
        return self._of_the_pull(models.WebhookPullRequestLabeled, "labeled", by, label={"name": name})

    def close(self):
        self.state = "closed"
        return self._of_the_pull(models.WebhookPullRequestClosed, "closed", "writer")

    def say(self, text, by):
        comment = self._add_comment(text, by) | {"created_at": self._now()}
        about = {"issue": {"number": NUMBER, "pull_request": {"url": "x"}}, "comment": comment}
        return self._payload(models.WebhookIssueCommentCreated, "created", by, **about)

    def comment_by(self, login="bot"):
        [body] = [each["body"] for each in self.comments if each["user"]["login"] == login]
        return body

    def states(self, commit=None):
        return {each["context"]: each["state"] for at, each in self.statuses if at == (commit or self.head)}

    def answer(self, method, address, headers, body):
        path, query = urlsplit(address).path, {k: int(v) for k, v in parse_qsl(urlsplit(address).query)}
        [(operation, arguments)] = [
            (operation, list(map(unquote, match.groups())))
            for operation, route in _ROUTES.items()
            if (match := re.fullmatch(route, f"{method} {path}"))
        ]
        schema = _check(operation, arguments, query, method, path, body)
        # githubkit asks for an installation's token by itself.
        assert headers["X-GitHub-Api-Version"] == VERSION or operation.endswith("access_token")
        self.asked.append(operation)
        self.before.get(operation, lambda: None)()
        token = headers["Authorization"].partition(" ")[2]
        if operation.startswith("apps."):
            assert jwt.decode(token, self.public_key, ["RS256"])["iss"].isdecimal()
        elif token not in _ACCOUNTS:
            raise Refusal(401, {})
        if operation == "repos.compare_commits" and headers["Accept"].endswith("diff"):
            return self.diffs[arguments[-1][-40:]].encode(), {}
        given = self._do(operation, arguments[-1:], query, body, _ACCOUNTS.get(token))
        if operation == self.lose_reply_to:
            self.lose_reply_to = None
            raise Refusal(502, {})
        has_more = operation == "issues.list_comments" and query["page"] * 100 < len(self.comments)
        return valid(schema, given), {"Link": '<unused>; rel="next"'} if has_more else {}

    def _do(self, operation, last, query, body, login):
        match operation:
            case "users.get_authenticated" if login.endswith("[bot]"):
                raise Refusal(403, {})
            case "users.get_authenticated":
                return _user(login)
            case "apps.get_authenticated":
                return {"slug": "our-app"}
            case "apps.create_installation_access_token":
                return {
                    "token": INSTALLATION_TOKEN,
                    "expires_at": self.updated_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
                }
            case "pulls.get":
                return self._pull() | {"changed_files": 1, "additions": 1, "deletions": 1}
            case "repos.compare_commits":
                return {"merge_base_commit": {"sha": BASE}, "files": [{"additions": 1, "deletions": 1}]}
            case "repos.get_collaborator_permission_level" if last[0] not in self.permissions:
                raise Refusal(404, {})
            case "repos.get_collaborator_permission_level":
                return {"permission": self.permissions[last[0]]}
            case "repos.create_commit_status":
                self.statuses.append((last[0], body))
            case "issues.list_comments":
                return self.comments[(query["page"] - 1) * 100 :][:100]
            case "issues.create_comment":
                return self._add_comment(body["body"], login)
            case "issues.update_comment":
                self.comments[int(last[0]) - 1]["body"] = body["body"]
        return {}

    def _add_comment(self, text, by):
        self.updated_at += timedelta(seconds=1)
        self.comments.append({"id": len(self.comments) + 1, "body": text, "user": _user(by)})
        return self.comments[-1]

    def _now(self):
        return self.updated_at.isoformat()

    def _pull(self):
        commits = {"head": {"sha": self.head}, "base": {"sha": BASE}}
        return {"number": NUMBER, "state": self.state, "updated_at": self._now(), **commits}

    def _of_the_pull(self, model, action, by, **more):
        self.updated_at += timedelta(seconds=1)
        return self._payload(model, action, by, number=NUMBER, pull_request=self._pull(), **more)

    def _payload(self, model, action, by, **more):
        return valid(
            model, dict(action=action, repository={"full_name": REPOSITORY}, sender=_user(by), **more)
        )


def _check(operation, arguments, query, method, path, body):
    """Gives the schema of the reply."""
    kit = Kit(transport=httpx.MockTransport(lambda _: httpx.Response(200)), http_cache=False)
    group, _, name = operation.partition(".")
    call = getattr(getattr(kit.rest(VERSION), group), name)
    reply = call(*arguments, **query, **{} if body is None else {"data": body})
    built = reply.raw_request
    assert (built.method, built.url.path, json.loads(built.content or "null")) == (
        method,
        unquote(path),
        body,
    )
    return reply._data_model


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github, sent = self.server.github, self.rfile.read(int(self.headers["Content-Length"] or 0))
        try:
            status, (body, headers) = (
                200,
                github.answer(self.command, self.path, self.headers, json.loads(sent or "null")),
            )
        except Refusal as refusal:
            body, (status, headers) = b"{}", refusal.args
        except Exception as fault:
            github.faults.append(f"{self.command} {self.path}: {fault!r}")
            status, body, headers = 400, b"{}", {}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PATCH = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def a_github():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.github = github = GitHub()
        github.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield github
        finally:
            server.shutdown()
    assert github.faults == []
