"""`twinrun compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from twinrun.errors import BadInput
from twinrun_service.cli.output import JsonFlag, MarkdownFlag, print_json, print_text, stdout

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
    ] = 0.005,
    as_json: JsonFlag = False,
    markdown: MarkdownFlag = False,
) -> None:
    """Give a verdict on two outputs of `lm_eval --log_samples`."""
    from twinrun.compare import compare as compare_outputs
    from twinrun.records.documents import validate
    from twinrun.reports import markdown as markdown_report
    from twinrun.reports import terminal
    from twinrun.statistics import Rule
    from twinrun_service.settings import load_settings

    if as_json and markdown:
        raise BadInput("Give --json or --markdown, not both.")
    if not 0 < tolerance < math.inf:
        raise BadInput("--tolerance must be a number above 0.")
    settings = load_settings()
    chosen = {
        "margin": settings.margin if margin is None else margin,
        "alpha": settings.alpha if alpha is None else alpha,
    }
    rule = validate(chosen, Rule, "The command line")
    found = compare_outputs(
        before, after, rule, tolerance=tolerance, tasks=task or (), metric=metric, all_runs=all_runs
    )
    if as_json:
        print_json(found.model_dump(mode="json"))
    elif markdown:
        print_text(markdown_report.comparison(found.verdict, found.deltas, found.notes))
    else:
        stdout.print(terminal.comparison(found.verdict, found.deltas, found.notes))
    raise typer.Exit(found.verdict.exit_code)
