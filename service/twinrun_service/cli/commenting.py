"""`--comment`: tell a pull request of a run's start and of its end, whatever that is."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from twinrun import redaction
from twinrun.errors import BadInput, TwinrunError, Unreachable
from twinrun.files.text import printable
from twinrun.github import api
from twinrun.github.conversation import Conversation
from twinrun.github.pull_requests import parse_reference
from twinrun.records.results import RunResult
from twinrun.reports import pull_request
from twinrun.reports.pull_request import Outcome
from twinrun.runs.request import Request
from twinrun.runtimes.interrupts import heed_interrupt
from twinrun_service.answers import page_of
from twinrun_service.cli.output import stderr
from twinrun_service.python import functions
from twinrun_service.python.client import Client
from twinrun_service.settings import Settings
from twinrun_service.tokens import secrets_of

# A verdict has cost GPU time, so it is worth waiting out an outage or a rate limit for.
_PATIENCE_S = 600
_LONGEST_PAUSE_S = 60

_T = TypeVar("_T")


def run_and_comment(
    request: Request,
    run: Callable[[Request], RunResult],
    settings: Settings,
    server: str | None,
    url: str | None,
) -> int:
    """The exit code. The first write comes before the run, so that a token that cannot write costs none."""
    if not request.pr or request.null:
        raise BadInput("--comment gives the verdict on a pull request, so it needs --pr and takes no --null.")
    if not settings.github_credentials:
        raise BadInput("--comment needs TWINRUN_GITHUB_TOKEN, or a GitHub App.")
    if url and not url.startswith(("http://", "https://")):
        raise BadInput("--comment-link must be an address that starts with https:// or http://.")
    with (
        redaction.knowing(secrets_of(settings)),
        api.connect(settings.github_url, settings.github_credentials) as client,
    ):
        repository, number, commit = parse_reference(request.pr, client.base_url.host)
        forge = Conversation(client, repository, number)
        outcome = Outcome(request.name, commit or _patiently(forge.look).head, url=url)
        _patiently(partial(_tell, forge, outcome))
        try:
            result = run(request.model_copy(update={"pr": f"{forge.name}@{outcome.commit}"}))
            ended = _ended(outcome, result, settings, server)
        except KeyboardInterrupt:
            with suppress(TwinrunError):
                _tell(forge, replace(outcome, status="cancelled"))
            raise
        except Exception as error:
            explained = isinstance(error, TwinrunError | OSError)
            said = str(error) if explained else f"twinrun itself failed with {type(error).__name__}."
            _delivered(forge, replace(outcome, status="finished", problem=redaction.hidden(said)))
            raise
        return result.exit_code if _delivered(forge, ended) else result.exit_code or TwinrunError.exit_code


def _ended(outcome: Outcome, run: RunResult, settings: Settings, server: str | None) -> Outcome:
    if server:
        with Client(server) as service:
            report = service.comment(run.id)
    else:
        report = functions.comment(run, settings=settings)
    url = outcome.url or page_of(run.id, settings.public_url or server)
    return replace(outcome, status=run.status, run=run, report=report, url=url)


def _delivered(forge: Conversation, outcome: Outcome) -> bool:
    try:
        _patiently(partial(_tell, forge, outcome))
    except TwinrunError as error:
        _say(f"error: The verdict has not reached the pull request. {error}")
        return False
    return True


def _tell(forge: Conversation, it: Outcome) -> None:
    def text_at(head: str) -> str:
        return pull_request.comment([it]) if head == it.commit else pull_request.stale([it], head)

    forge.set_status(it.commit, it.context, it.state, it.description, it.url)
    if not forge.comment(it.context, it.commit, text_at):
        _say(f"{forge.name} has moved on and its comment is about another commit, so only the status is set.")


def _patiently(call: Callable[[], _T]) -> _T:
    deadline, pause_s = time.monotonic() + _PATIENCE_S, 1.0
    while True:
        try:
            return call()
        except Unreachable as error:
            wait_s = error.wait_s if isinstance(error, api.RateLimited) else pause_s
            if time.monotonic() + wait_s > deadline:
                raise
            _say(f"{error} Waiting {wait_s:.0f} s.")
        heed_interrupt()
        time.sleep(wait_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def _say(message: str) -> None:
    stderr.print(printable(redaction.hidden(message)), soft_wrap=True)
