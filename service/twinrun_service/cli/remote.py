"""`--server`: submit a run or a bisection to a service and follow it, or show a run that it has."""

import json
from contextlib import closing
from typing import Any

from twinrun.errors import BadInput
from twinrun.records.results import RunResult
from twinrun.runs.bisection import Bisection
from twinrun.runs.workplace import Progress
from twinrun_service.cli.forms import NO_FILES, Files, Forms
from twinrun_service.cli.output import print_text
from twinrun_service.cli.progress import console_progress
from twinrun_service.orders import BisectOrder, Submission
from twinrun_service.python.connection import FOLLOWING_S, Connection, path_of
from twinrun_service.settings import Settings
from twinrun_service.tokens import find_token


def run_on(
    url: str,
    submission: Submission,
    settings: Settings,
    *,
    as_json: bool,
    as_markdown: bool,
    files: Files = NO_FILES,
    as_card: bool = False,
) -> RunResult:
    with closing(Connection(url, find_token(settings))) as connection:
        with console_progress() as progress:
            document = connection.run(submission.model_dump(mode="json", exclude_defaults=True), progress)
        run, forms = _read(connection, document)
        forms.print(as_json, as_markdown, as_card)
        files.write(forms)
    return run


def show_on(
    url: str,
    run_id: str,
    settings: Settings,
    *,
    as_json: bool,
    as_markdown: bool,
    samples: bool,
    files: Files,
    as_card: bool = False,
    verbose: bool = False,
) -> None:
    with closing(Connection(url, find_token(settings))) as connection:
        run, forms = _read(connection, connection.get(path_of(run_id)), verbose)
        if not samples:
            forms.print(as_json, as_markdown, as_card)
        elif "samples" in run.pruned:
            raise BadInput(f"The samples of the run {run.id} have been pruned.")
        else:
            for sample in connection.listed(f"{path_of(run.id)}/samples"):
                print_text(json.dumps(sample, ensure_ascii=False, separators=(",", ":")))
        files.write(forms)


def bisect_on(url: str, order: BisectOrder, settings: Settings, progress: Progress) -> Bisection:
    with closing(Connection(url, find_token(settings))) as connection:
        document = connection.bisect(order.model_dump(mode="json", exclude_defaults=True), progress)
    return Bisection.model_validate(document, extra="ignore")


def _read(connection: Connection, document: Any, verbose: bool = False) -> tuple[RunResult, Forms]:
    # A later service may have more keys.
    run = RunResult.model_validate(document, extra="ignore")
    path = path_of(run.id)
    artifacts = f"{connection.api_url}{path}/artifacts"
    return run, Forms.of_run(run, document, artifacts, lambda: connection.comment(path, FOLLOWING_S), verbose)
