"""`--server`: submit a run or a bisection to a service, and follow it."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2

from twinrun.errors import BadInput, TwinrunError, Unreachable
from twinrun.records.results import RunResult
from twinrun.reports import terminal
from twinrun.runs.bisection import Bisection
from twinrun.runs.workplace import Progress
from twinrun.runtimes.interrupts import heed_interrupt
from twinrun_service.cli.output import print_json, print_text, stdout
from twinrun_service.cli.progress import console_progress
from twinrun_service.orders import BisectOrder, Serving, Submission
from twinrun_service.settings import Settings
from twinrun_service.tokens import find_token, token_file

_POLL_S = 1
_TIMEOUT_S = 120
_SUBMITTING_S = 5
# The run goes on while the service restarts, so the job that waits for it should too.
_FOLLOWING_S = 600


def run_on(
    url: str, submission: Submission, settings: Settings, *, as_json: bool, as_markdown: bool
) -> RunResult:
    with _client(url, settings) as client:
        with console_progress() as progress, _submitted(client, "run", submission, progress) as path:
            progress.say(f"Queued as {url.rstrip('/')}/{path}")
            _follow(client, path, progress)
        document = _call(client, "GET", path, _FOLLOWING_S).json()
        # A later service may have more keys.
        run = RunResult.model_validate(document, extra="ignore")
        if as_json:
            print_json(document)
        elif as_markdown:
            print_text(_call(client, "GET", f"{path}/comment", _FOLLOWING_S).text)
        else:
            stdout.print(terminal.report(run, f"{client.base_url}{path}/artifacts"))
    return run


def bisect_on(url: str, order: BisectOrder, settings: Settings, progress: Progress) -> Bisection:
    with _client(url, settings) as client, _submitted(client, "bisection", order, progress) as path:
        progress.say(f"Queued as {client.base_url}{path}")
        followed = None
        while True:
            document = _call(client, "GET", path, _FOLLOWING_S).json()
            bisection = Bisection.model_validate(document, extra="ignore")
            if bisection.finished_at:
                return bisection
            if bisection.steps and (step := bisection.steps[-1]).run not in (None, followed):
                progress.say(f"Step {len(bisection.steps)}: {step.image}")
                followed = step.run
                _follow(client, f"runs/{followed}", progress)
            time.sleep(_POLL_S)


@contextmanager
def _submitted(client: httpx2.Client, kind: str, order: Serving, progress: Progress) -> Iterator[str]:
    """Gives its path, and cancels it on Ctrl-C."""
    body, key = (
        order.model_dump(mode="json", exclude_defaults=True),
        {"Idempotency-Key": secrets.token_hex(16)},
    )
    accepted = _call(client, "POST", f"{kind}s", _SUBMITTING_S, json=body, headers=key)
    path = f"{kind}s/{accepted.json()['id']}"
    try:
        yield path
    except KeyboardInterrupt:
        with suppress(TwinrunError):
            _call(client, "POST", f"{path}/cancel", _SUBMITTING_S)
            progress.say(f"The {kind} is cancelled")
        raise


def _client(url: str, settings: Settings) -> httpx2.Client:
    if (token := find_token(settings)) is None:
        raise BadInput(
            f"Set TWINRUN_API_TOKEN. On the service's machine it is in {token_file(settings).name}."
        )
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
            raise ValueError(url)
        headers = {"Authorization": f"Bearer {token}"}
        return httpx2.Client(base_url=f"{url.rstrip('/')}/api/v1/", headers=headers, timeout=_TIMEOUT_S)
    except (ValueError, httpx2.InvalidURL):
        raise BadInput("--server looks like http://HOST:PORT. Its token goes in TWINRUN_API_TOKEN.") from None


def _follow(client: httpx2.Client, path: str, progress: Progress) -> None:
    said = None
    while (now := _call(client, "GET", f"{path}/progress", _FOLLOWING_S).json())["status"] in (
        "queued",
        "running",
    ):
        if now["message"] and now["message"] != said:
            said = now["message"]
            progress.say(said)
            if now["total"]:
                progress.count(said, 0, now["total"])
        if now["total"] and now["done"] < now["total"]:
            progress.count(now["message"], now["done"], now["total"])
        time.sleep(_POLL_S)


def _call(
    client: httpx2.Client, method: str, path: str, patience_s: float, **options: Any
) -> httpx2.Response:
    deadline = time.monotonic() + patience_s
    while True:
        heed_interrupt()
        try:
            reply = client.request(method, path, **options)
            if reply.is_success and (
                path.endswith("/comment") or "json" in reply.headers.get("content-type", "")
            ):
                return reply
            problem = _detail(reply)
            if reply.status_code == 429:
                raise Unreachable(problem)
            if reply.status_code < 500:
                raise BadInput(problem)
        except httpx2.HTTPError as error:
            problem = f"{client.base_url} does not answer: {error}"
        if time.monotonic() > deadline:
            raise Unreachable(problem)
        time.sleep(_POLL_S)


def _detail(reply: httpx2.Response) -> str:
    try:
        return str(reply.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return f"{reply.url} answered with HTTP {reply.status_code}, and not as twinrun does."
