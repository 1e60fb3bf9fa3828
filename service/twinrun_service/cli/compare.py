"""`twinrun compare`."""

from pathlib import Path
from typing import Annotated

import typer

from twinrun.errors import BadInput
from twinrun_service.cli.forms import Files, Forms, JsonFile, JunitFile, MarkdownFile
from twinrun_service.cli.output import JsonFlag, MarkdownFlag
from twinrun_service.python import functions

_OUTPUT = "lm-eval's output folder, or one samples or results file."


def compare(
    before: Annotated[Path, typer.Argument(help=_OUTPUT)],
    after: Annotated[Path, typer.Argument(help=_OUTPUT)],
    task: Annotated[list[str] | None, typer.Option(help="Compare only this task. May be repeated.")] = None,
    metric: Annotated[str | None, typer.Option(help="The metric that decides, not the task's first.")] = None,
    all_runs: Annotated[
        bool, typer.Option("--all-runs", help="Count every run in a folder as a pass, not only the newest.")
    ] = False,
    margin: Annotated[float | None, typer.Option(help="The loss to rule out; 0.01 is one point.")] = None,
    alpha: Annotated[float | None, typer.Option(help="The chance of a false alarm, over all tasks.")] = None,
    tolerance: Annotated[
        float, typer.Option(help="For a perplexity, the change in nats that rounding can explain.")
    ] = functions.TOLERANCE,
    as_json: JsonFlag = False,
    markdown: MarkdownFlag = False,
    json_file: JsonFile = None,
    markdown_file: MarkdownFile = None,
    junit: JunitFile = None,
) -> None:
    """Give a verdict on two outputs of `lm_eval --log_samples`."""
    from twinrun.reports import junit as junit_report
    from twinrun.reports import markdown as markdown_report
    from twinrun.reports import terminal

    if as_json and markdown:
        raise BadInput("Give --json or --markdown, not both.")
    files = Files(json_file, markdown_file, junit).emptied()
    found = functions.compare(
        before,
        after,
        tasks=task or (),
        metric=metric,
        all_runs=all_runs,
        margin=margin,
        alpha=alpha,
        tolerance=tolerance,
    )
    parts = found.verdict, found.deltas, found.notes
    forms = Forms(
        document=found.model_dump(mode="json"),
        report=terminal.comparison(*parts),
        comment=lambda: markdown_report.comparison(*parts),
        junit=lambda: junit_report.comparison(*parts),
    )
    forms.print(as_json, markdown)
    files.write(forms)
    raise typer.Exit(found.verdict.exit_code)
