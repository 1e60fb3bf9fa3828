"""A real Gitea on loopback, with a repository that holds vLLM's files and people of each kind."""

import base64
import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
import pytest

from tests.conftest import eventually, tool

SECRET = "a-secret-for-the-webhook"
_SETTINGS = """[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[queue]
TYPE = channel
[webhook]
ALLOWED_HOST_LIST = loopback
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Gitea:
    """`owner` owns each repository, `bot` administers it, `writer` may push and `stranger` may read."""

    def __init__(self, folder, stack):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/api/v1"
        self._folder, self._http = folder, stack.enter_context(httpx2.Client(base_url=self.url, timeout=60))
        # Gitea does not run as root, and another user may not reach the place where it is installed.
        self._user = "nobody" if os.geteuid() == 0 else None
        shutil.copy(tool("gitea"), folder / "gitea")
        (folder / "app.ini").write_text(_SETTINGS.format(port=port))
        for path in (folder, folder / "app.ini"):
            shutil.chown(path, self._user or os.geteuid())
        password = secrets.token_hex(12)
        owner = ["--username=owner", f"--password={password}", "--email=owner@example.invalid", "--admin"]
        for words in (["migrate"], ["admin", "user", "create", *owner, "--must-change-password=false"]):
            assert self._spawn(*words).wait() == 0, (folder / "output").read_text()
        self.start()
        stack.callback(self.stop)
        self.tokens = {}
        for name in ("owner", "bot", "writer", "stranger"):
            if name != "owner":
                person = dict(username=name, password=password, email=f"{name}@example.invalid")
                self.call("POST", "admin/users", **person, must_change_password=False)
            token = {"name": "tests", "scopes": ["all"]}
            made = self._http.post(f"users/{name}/tokens", json=token, auth=(name, password))
            self.tokens[name] = made.json()["sha1"]

    def start(self):
        self._process = self._spawn("web")

        def answers():
            assert self._process.poll() is None, (self._folder / "output").read_text()
            with suppress(httpx2.TransportError):
                return self._http.get("version").is_success

        eventually(answers)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def call(self, method, path, by="owner", **body):
        headers = {"Authorization": f"token {self.tokens[by]}"}
        reply = self._http.request(method, path, json=body or None, headers=headers)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def _spawn(self, *words):
        command = [self._folder / "gitea", "--work-path", self._folder, "--config", self._folder / "app.ini"]
        env = {"HOME": self._folder, "PATH": f"{Path(tool('git')).parent}:{os.defpath}", "USER": "gitea"}
        with (self._folder / "output").open("a") as log:
            return subprocess.Popen(
                [*command, *words], user=self._user, cwd=self._folder, env=env, stdout=log, stderr=log
            )


class Repository:
    def __init__(self, gitea, name, files):
        """`files` maps each path to its text."""
        self.gitea, self.name, self._branches = gitea, f"owner/{name}", itertools.count()
        gitea.call("POST", "user/repos", name=name, default_branch="main")
        for person, permission in (("bot", "admin"), ("writer", "write")):
            self.call("PUT", f"collaborators/{person}", permission=permission)
        self.label = self.call("POST", "labels", name="twinrun", color="#336699")["id"]
        self.commit(files, branch="main")

    def call(self, method, path, by="owner", **body):
        return self.gitea.call(method, f"repos/{self.name}/{path}", by, **body)

    def commit(self, files, **branch):
        changes = [
            {"operation": "upload", "path": path, "content": base64.b64encode(text.encode()).decode()}
            for path, text in files.items()
        ]
        return self.call("POST", "contents", files=changes, **branch)["commit"]["sha"]

    def send_events_to(self, url):
        config = {"url": url, "content_type": "json", "secret": SECRET}
        self.call("POST", "hooks", type="gitea", config=config, events=["pull_request"], active=True)

    def pull_request(self, files):
        return PullRequest(self, f"change-{next(self._branches)}", files)


class PullRequest:
    def __init__(self, repository, branch, files):
        self._repository, self._branch, self._call = repository, branch, repository.call
        self.head = repository.commit(files, branch="main", new_branch=branch)
        self.number = self._call("POST", "pulls", "owner", base="main", head=branch, title="A change")[
            "number"
        ]
        self.name = f"{repository.name}#{self.number}"

    def push(self, files):
        self.head = self._repository.commit(files, branch=self._branch)
        return self.head

    def say(self, text, by):
        return self._call("POST", f"issues/{self.number}/comments", by, body=text)

    def add_label(self, label, by):
        self._call("POST", f"issues/{self.number}/labels", by, labels=[label])

    def comments(self, by="bot"):
        return [c for c in self._call("GET", f"issues/{self.number}/comments") if c["user"]["login"] == by]

    def comment_with(self, words, seconds=300):
        """The bot's only comment, once it has these words."""
        eventually(lambda: any(words in comment["body"] for comment in self.comments()), seconds)
        [comment] = self.comments()
        return comment

    def statuses(self, commit=None):
        """The latest state of each context."""
        combined = self._call("GET", f"commits/{commit or self.head}/status")
        return {status["context"]: status["status"] for status in combined["statuses"] or []}


@contextmanager
def a_gitea():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        yield Gitea(Path(folder), stack)


@pytest.fixture(scope="module")
def gitea():
    with a_gitea() as server:
        yield server
