"""`twinrun demo`."""

import typer

from twinrun.errors import TwinrunError
from twinrun.reports import terminal
from twinrun.verdicts import Verdict
from twinrun_service.cli.output import JsonFlag, print_json, stderr, stdout
from twinrun_service.cli.progress import console_progress
from twinrun_service.settings import Settings, load_settings


def demo(as_json: JsonFlag = False) -> None:
    """Prove a real fix, clear a control and catch a planted fault, on real vLLM with no GPU."""
    from twinrun.suites import gsm8k_available
    from twinrun_service.demo import scenes
    from twinrun_service.jobs import execute

    settings = _with_a_runtime(load_settings())
    console = stderr if as_json else stdout
    if not (with_gsm8k := gsm8k_available(settings.gsm8k_dir)):
        stderr.print("GSM8K cannot be had here, so a few model-written word problems take its place.")
    planned, runs, surprises = scenes(with_gsm8k=with_gsm8k), [], 0
    for number, scene in enumerate(planned, 1):
        console.print(f"\n{number} of {len(planned)}. {scene.caption}\n", style="bold")
        with console_progress() as progress:
            run = execute(scene.request, settings, progress)
        runs.append(run)
        console.print(terminal.report(run, settings.artifacts_of(run.id)))
        if run.verdict is not scene.expected:
            surprises += 1
            console.print(f"This run should have given {scene.expected}.", style="bold red")
            # What stopped it would stop the others too.
            if run.verdict is Verdict.ERROR:
                break
    if as_json:
        print_json({"runs": [run.model_dump(mode="json") for run in runs]})
    if surprises:
        raise typer.Exit(runs[-1].verdict.exit_code if runs[-1].verdict is Verdict.ERROR else 1)
    console.print(
        f"\nAll as expected. `twinrun show {runs[-1].id} --markdown` prints a pull-request comment."
    )


def _with_a_runtime(settings: Settings) -> Settings:
    from twinrun.runtimes.engines import connect

    if settings.runtime == "docker":
        try:
            connect().close()
        except TwinrunError:
            stderr.print("No Docker engine answers on this machine, so the servers run as processes.")
            return settings.with_options(runtime="process")
    return settings
