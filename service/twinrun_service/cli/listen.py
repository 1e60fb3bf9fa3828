"""`twinrun listen`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twinrun.errors import BadInput
from twinrun.files.text import read_prose
from twinrun_service.cli.output import JsonFlag, print_json, stderr, stdout

if TYPE_CHECKING:
    from twinrun.suites.audio.listening import Listening


def listen(
    audio: Annotated[Path, typer.Argument(help="A WAV, FLAC, Ogg or MP3 file.")],
    text: Annotated[Path | None, typer.Option(help="A file with the text that was meant.")] = None,
    language: Annotated[
        str | None, typer.Option(help="A code such as en or zh. Without it, Whisper detects one.")
    ] = None,
    capped: Annotated[
        bool, typer.Option("--capped", help="The clip ended at a token limit, so text may be left unread.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say at which second a clip of speech goes bad, and how. Exits 1 on faults."""
    from twinrun.suites.audio import listening
    from twinrun.suites.audio.listening.words import units_of
    from twinrun_service.settings import load_settings

    settings = load_settings()
    meant = read_prose(text) if text else None
    if meant is not None and not units_of(meant):
        raise BadInput(f"{text} has no words. Give the text that was meant, or leave out --text.")
    # The judge may have to be downloaded first, which a mistyped name should not wait for.
    if not audio.exists():
        raise BadInput(f"Cannot read {audio}: No such file or directory.")
    judge = listening.open_judge(settings.whisper, settings.cache, stderr.print)
    found = listening.listen(audio, judge, text=meant, language=language, capped=capped)
    if as_json:
        print_json(found.model_dump())
    else:
        _print(found)
    if found.faults:
        raise typer.Exit(1)


def _print(found: "Listening") -> None:
    if found.onset_s is None:
        stdout.print(f"sound: no fault in {found.duration_s:.0f} s", style="bold green")
    else:
        stdout.print(f"damaged from {found.onset_s:.0f} s of {found.duration_s:.0f} s", style="bold red")
    for fault in found.faults:
        stdout.print(f"{fault.kind} at {fault.onset_s:.0f} s: {fault.message}", soft_wrap=True)
    for sign in found.signs:
        stdout.print(
            f"too faint to count: {sign.kind} at {sign.onset_s:.0f} s: {sign.message}", soft_wrap=True
        )
    if found.windows:
        marks = "".join("X" if window.bad else "?" if window.fault else "." for window in found.windows)
        stdout.print(f"windows: {marks} ({found.bad_share:.0%} bad)", soft_wrap=True)
        stdout.print(f"quality: {found.early_quality:.2f} early, {found.late_quality:.2f} late, of 5")
    if found.error_rate is not None:
        stdout.print(f"{found.error_unit} error rate: {found.error_rate:.1%}")
    for note in found.notes:
        stdout.print(f"note: {note}", soft_wrap=True)
