"""Calls to a service's API that outlast its restarts, and how to follow what it has accepted."""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2

from twinrun.errors import BadInput, TwinrunError, Unreachable
from twinrun.records.bisections import BisectionResult
from twinrun.runs.workplace import Progress
from twinrun.runtimes.interrupts import heed_interrupt

_POLL_S = 1
_TIMEOUT_S = 120
_ASKING_S = 5
# The run goes on while the service restarts, so the job that waits for it should too.
FOLLOWING_S = 600
_NO_TOKEN = "Set TWINRUN_API_TOKEN. On the service's machine it is in api-token."


def path_of(run_id: str) -> str:
    if not re.fullmatch(r"[0-9A-Za-z]+", run_id):
        raise BadInput(f"{run_id!r} is not the id of a run.")
    return f"runs/{run_id}"


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        self.url, self._has_token = url.rstrip("/"), token is not None
        self.api_url = f"{self.url}/api/v1/"
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
                raise ValueError(url)
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            self._http = httpx2.Client(base_url=self.api_url, headers=headers, timeout=_TIMEOUT_S)
        except (ValueError, httpx2.InvalidURL):
            raise BadInput(
                "A service's address looks like http://HOST:PORT. Its token goes in TWINRUN_API_TOKEN."
            ) from None

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, patience_s: float = _ASKING_S, /, **query: Any) -> Any:
        return self._call("GET", path, patience_s, params=query).json()

    def post(self, path: str, body: object = None) -> Any:
        if not self._has_token:
            raise BadInput(_NO_TOKEN)
        key = {"Idempotency-Key": secrets.token_hex(16)}
        return self._call("POST", path, _ASKING_S, json=body, headers=key).json()

    def comment(self, path: str, patience_s: float = _ASKING_S) -> str:
        return self._call("GET", f"{path}/comment", patience_s).text

    def listed(self, path: str, **query: Any) -> Iterator[Any]:
        """The items of every page. They are under the path's last word."""
        while True:
            page = self.get(path, **query, limit=200)
            yield from page[path.rpartition("/")[2]]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def run(self, body: object, progress: Progress) -> Any:
        """Submits it, and gives its document once it has ended."""
        with self._submitted("run", body, progress) as path:
            progress.say(f"Queued as {self.url}/{path}")
            self.follow(path, progress)
        return self.get(path, FOLLOWING_S)

    def bisect(self, body: object, progress: Progress) -> Any:
        with self._submitted("bisection", body, progress) as path:
            progress.say(f"Queued as {self.api_url}{path}")
            followed = None
            while True:
                document = self.get(path, FOLLOWING_S)
                bisection = BisectionResult.model_validate(document, extra="ignore")
                if bisection.finished_at:
                    return document
                if bisection.steps and (step := bisection.steps[-1]).run not in (None, followed):
                    progress.say(f"Step {len(bisection.steps)}: {step.image}")
                    followed = step.run
                    self.follow(f"runs/{followed}", progress)
                time.sleep(_POLL_S)

    def follow(self, path: str, progress: Progress) -> None:
        said, now = None, self.get(f"{path}/progress", FOLLOWING_S)
        while now["status"] in ("queued", "running"):
            if now["message"] and now["message"] != said:
                said = now["message"]
                progress.say(said)
                if now["total"]:
                    progress.count(said, 0, now["total"])
            if now["total"] and now["done"] < now["total"]:
                progress.count(now["message"], now["done"], now["total"])
            time.sleep(_POLL_S)
            now = self.get(f"{path}/progress", FOLLOWING_S)

    @contextmanager
    def _submitted(self, kind: str, body: object, progress: Progress) -> Iterator[str]:
        """Gives its path, and cancels it on Ctrl-C."""
        path = f"{kind}s/{self.post(f'{kind}s', body)['id']}"
        try:
            yield path
        except KeyboardInterrupt:
            with suppress(TwinrunError):
                self.post(f"{path}/cancel")
                progress.say(f"The {kind} is cancelled")
            raise

    def _call(self, method: str, path: str, patience_s: float, **options: Any) -> httpx2.Response:
        deadline = time.monotonic() + patience_s
        while True:
            heed_interrupt()
            try:
                reply = self._http.request(method, path, **options)
                if reply.is_success and (
                    path.endswith("/comment") or "json" in reply.headers.get("content-type", "")
                ):
                    return reply
                problem = _NO_TOKEN if reply.status_code == 401 and not self._has_token else _detail(reply)
                if reply.status_code == 429:
                    raise Unreachable(problem)
                if reply.status_code < 500:
                    raise BadInput(problem)
            except httpx2.HTTPError as error:
                problem = f"{self.api_url} does not answer: {error}"
            if time.monotonic() > deadline:
                raise Unreachable(problem)
            time.sleep(_POLL_S)


def _detail(reply: httpx2.Response) -> str:
    try:
        return str(reply.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return f"{reply.url} answered with HTTP {reply.status_code}, and not as twinrun does."
