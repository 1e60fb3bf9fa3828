"""`twinrun compare`."""

from pathlib import Path
from typing import Annotated

import typer

from twinrun.errors import BadInput
from twinrun_service.cli.forms import Files, Forms, JsonFile, JunitFile, MarkdownFile
from twinrun_service.cli.options import MaxLoss, MinRecovery
from twinrun_service.cli.output import CardFlag, JsonFlag, MarkdownFlag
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
    leave_out: Annotated[
        list[str] | None, typer.Option(help="Pass without this task. May be repeated.")
    ] = None,
    max_loss: MaxLoss = None,
    min_recovery: MinRecovery = None,
    as_card: CardFlag = False,
) -> None:
    """Give a verdict on two outputs of `lm_eval --log_samples`."""
    from twinrun.reports import junit as junit_report
    from twinrun.reports import markdown as markdown_report
    from twinrun.reports import phrases, terminal

    if as_json + markdown + as_card > 1:
        raise BadInput("Give only one of --json, --markdown and --model-card.")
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
        leave_out=leave_out or (),
        max_loss=max_loss,
        min_recovery=min_recovery,
    )
    parts = found.verdict, found.deltas, [*found.notes, *filter(None, [phrases.accepted(found)])]
    forms = Forms(
        document=found.model_dump(mode="json"),
        report=terminal.comparison(*parts),
        comment=lambda: markdown_report.comparison(*parts),
        junit=lambda: junit_report.comparison(*parts),
        card=lambda: functions.model_card(found),
    )
    forms.print(as_json, markdown, as_card)
    files.write(forms)
    raise typer.Exit(found.verdict.exit_code)
