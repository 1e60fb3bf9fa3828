"""`twinrun demo`."""

import os
import shutil
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from twinrun.errors import BadInput, TwinrunError
from twinrun.records.verdicts import Verdict
from twinrun_service.cli.output import JsonFlag, print_json, stderr, stdout
from twinrun_service.cli.serve import DEFAULT_PORT

if TYPE_CHECKING:
    from twinrun_service.demo import Scene
    from twinrun_service.settings import Settings


def demo(
    audio: Annotated[
        bool, typer.Option("--audio", help="Instead, catch a fault that harms only long recordings.")
    ] = False,
    as_json: JsonFlag = False,
    cpu: Annotated[bool, typer.Option("--cpu", help="Leave the GPU and the installed vLLM alone.")] = False,
    model: Annotated[str | None, typer.Option(help="On a GPU, your copy of SmolLM2-1.7B in NVFP4.")] = None,
) -> None:
    """Clear a harmless patch and catch planted faults, on real vLLM. It needs no GPU."""
    from twinrun.reports import terminal
    from twinrun.runtimes import registry
    from twinrun.runtimes.gpus import find_gpus
    from twinrun_service.cli.progress import console_progress
    from twinrun_service.demo import gpu_scenes
    from twinrun_service.jobs import execute
    from twinrun_service.settings import load_settings

    if not (cpu or audio) and shutil.which("vllm") and find_gpus():
        stderr.print("This uses the GPU and the installed vLLM. If a patch does not fit it, give --cpu.")
        settings, planned = (
            load_settings().with_options(runtime=registry.WITHOUT_AN_ENGINE),
            gpu_scenes(model),
        )
    elif model:
        raise BadInput("--model is for the demo on a GPU, which needs a `vllm` on the PATH.")
    else:
        settings = _with_a_runtime(load_settings())
        planned = _scenes(settings, audio=audio)
    console = stderr if as_json else stdout
    runs, surprises = [], 0
    for number, scene in enumerate(planned, 1):
        console.print(f"\n{number} of {len(planned)}. {scene.caption}\n", style="bold")
        with console_progress() as progress:
            run = execute(scene.request, settings, progress)
        runs.append(run)
        console.print(terminal.report(run, settings.artifacts_of(run.id)), crop=False)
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
    # `make demo` leaves the command in a virtual environment that is not on the PATH.
    command = "twinrun" if shutil.which("twinrun") else os.path.relpath(sys.argv[0])
    console.print(
        f"To see these runs as pages, run `{command} serve` and open http://127.0.0.1:{DEFAULT_PORT}",
        soft_wrap=True,
    )


def _scenes(settings: "Settings", *, audio: bool) -> list["Scene"]:
    from twinrun.suites import gsm8k_available
    from twinrun.suites.audio.listening.extra import require_audio_extra
    from twinrun_service.demo import audio_scenes, scenes

    if audio:
        require_audio_extra()
        return audio_scenes()
    if not (with_gsm8k := gsm8k_available(settings.gsm8k_dir)):
        stderr.print("GSM8K cannot be had here, so a few model-written word problems take its place.")
    return scenes(with_gsm8k=with_gsm8k)


def _with_a_runtime(settings: "Settings") -> "Settings":
    from twinrun.runtimes import registry

    if settings.runtime != registry.DEFAULT:
        return settings
    for node in settings.providers():
        with suppress(TwinrunError):
            node.started()
            return settings
    stderr.print(f"No node of the {settings.runtime} runtime answers, so the servers run as processes.")
    return settings.with_options(runtime=registry.WITHOUT_AN_ENGINE)
