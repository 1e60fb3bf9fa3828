"""`twinrun prune`."""

from typing import Annotated

import typer

from twinrun.files.text import printable
from twinrun_service.cli.output import JsonFlag, print_json, stdout

Days = Annotated[float | None, typer.Option(help="In place of the setting.", metavar="N", show_default=False)]


def prune(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")
    ] = False,
    keep_audio_days: Days = None,
    keep_logs_days: Days = None,
    keep_samples_days: Days = None,
    keep_images_days: Days = None,
    as_json: JsonFlag = False,
) -> None:
    """Delete old audio, logs, samples, shelves, patched images and what killed runs left. Verdicts stay."""
    from rich.filesize import decimal

    from twinrun_service import pruning
    from twinrun_service.settings import load_settings

    settings = load_settings().with_options(
        keep_audio_days=keep_audio_days,
        keep_logs_days=keep_logs_days,
        keep_samples_days=keep_samples_days,
        keep_images_days=keep_images_days,
    )
    done = pruning.prune(settings, dry_run=dry_run)
    if as_json:
        print_json(done.model_dump(mode="json"))
    else:
        stdout.print("Would delete:" if dry_run else "Deleted:", style="bold")
        for name, files in (("audio", done.audio), ("logs", done.logs)):
            stdout.print(
                f"  {name}: {files.count:,} files of {len(files.runs):,} runs, {decimal(files.bytes or 0)}"
            )
        theirs = f", with {decimal(done.samples.bytes)} of artifacts" if done.samples.bytes else ""
        stdout.print(f"  samples: {done.samples.count:,} of {len(done.samples.runs):,} runs{theirs}")
        stdout.print(f"  patched images: {len(done.images):,}")
        stdout.print(f"  stock's shelves: {len(done.shelves):,}")
        if not dry_run:
            left = ", ".join(f"{count:,} {name}" for name, count in done.leftovers)
            stdout.print(f"  left by killed runs: {left}")
        if done.baselines:
            stdout.print(
                f"{len(done.baselines):,} runs stay whole, since their stock arms can still be reused."
            )
        for line in (*done.notes, *(f"error: {problem}" for problem in done.problems)):
            stdout.print(printable(line), soft_wrap=True)
    if done.problems:
        raise typer.Exit(3)
