"""`twinrun runs` and `twinrun show`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twinrun.errors import BadInput
from twinrun_service.cli.forms import NO_FILES, Files, Forms, JsonFile, JunitFile, MarkdownFile, write_file
from twinrun_service.cli.output import (
    CardFlag,
    JsonFlag,
    MarkdownFlag,
    print_json,
    print_text,
    stderr,
    stdout,
)
from twinrun_service.python import functions

if TYPE_CHECKING:
    from twinrun.records.results import RunResult
    from twinrun_service.settings import Settings
    from twinrun_service.store import Store


def runs(
    limit: Annotated[int, typer.Option(min=1, max=10**6, help="How many to list.")] = 20,
    as_json: JsonFlag = False,
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Only those with this patch, model, module or asker.")
    ] = None,
) -> None:
    """List runs, the latest first."""
    from twinrun.reports import terminal
    from twinrun_service.settings import load_settings
    from twinrun_service.store import Store, open_database
    from twinrun_service.store.digests import Digests
    from twinrun_service.store.runs import RunFilter

    with open_database(load_settings()) as engine:
        history = Store(engine).history(limit, RunFilter(search=search))
        if as_json:
            print_json({"runs": [run.model_dump(mode="json") for run in history]})
        elif search and not history:
            stdout.print("No run fits.")
        else:
            stdout.print(terminal.history(history, Digests(engine).gists(history)))


def show(
    run_id: Annotated[
        str, typer.Argument(metavar="ID", help="A run's id, or its first four or more digits.")
    ],
    as_json: JsonFlag = False,
    as_markdown: MarkdownFlag = False,
    samples: Annotated[bool, typer.Option("--samples", help="Print every sample, as JSON lines.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page that needs no other file.")
    ] = None,
    json_file: JsonFile = None,
    markdown_file: MarkdownFile = None,
    junit: JunitFile = None,
    server: Annotated[str | None, typer.Option(metavar="URL", help="Ask this service for it.")] = None,
    as_card: CardFlag = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Add the figures that no verdict needs.")
    ] = False,
) -> None:
    """Show one run."""
    from twinrun_service.settings import load_settings

    require_one_format(as_json, as_markdown, as_card, samples, html is not None)
    if server is not None and html is not None:
        raise BadInput("--html needs the run's logs and clips, so run it on the service's machine.")
    files, settings = Files(json_file, markdown_file, junit).emptied(), load_settings()
    if server is not None:
        from twinrun_service.cli.remote import show_on

        show_on(
            server,
            run_id,
            settings,
            as_json=as_json,
            as_markdown=as_markdown,
            samples=samples,
            files=files,
            as_card=as_card,
            verbose=verbose,
        )
        return
    from twinrun_service.store import Store, open_database

    with open_database(settings) as engine:
        run = Store(engine).run(run_id)
        if samples and "samples" in run.pruned:
            raise BadInput(f"The samples of the run {run.id} have been pruned.")
        for sample in Store(engine).samples(run.id) if samples else ():
            print_text(sample.model_dump_json())
        if html is not None:
            _write_report(html, Store(engine), run, settings)
    if samples or html is not None:
        files.write(_forms(run, settings))
    else:
        print_run(
            run,
            settings,
            as_json=as_json,
            as_markdown=as_markdown,
            files=files,
            as_card=as_card,
            verbose=verbose,
        )


def require_one_format(*flags: bool) -> None:
    if sum(flags) > 1:
        raise BadInput("Choose one form of output.")


def print_run(
    run: "RunResult",
    settings: "Settings",
    *,
    as_json: bool = False,
    as_markdown: bool = False,
    files: Files = NO_FILES,
    as_card: bool = False,
    verbose: bool = False,
) -> None:
    forms = _forms(run, settings, verbose=verbose)
    forms.print(as_json, as_markdown, as_card)
    files.write(forms)


def _forms(run: "RunResult", settings: "Settings", *, verbose: bool = False) -> Forms:
    document, artifacts = run.model_dump(mode="json"), str(settings.artifacts_of(run.id))
    return Forms.of_run(run, document, artifacts, lambda: functions.comment(run, settings=settings), verbose)


def _write_report(file: Path, store: "Store", run: "RunResult", settings: "Settings") -> None:
    from twinrun_service.pages.report import report

    write_file(file, report(store, run, settings.artifacts_of(run.id)))
    stderr.print(f"Wrote {file}", soft_wrap=True)
