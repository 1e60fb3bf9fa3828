"""Score one clip of speech along its time axis. Importing this needs nothing from `twinrun[audio]`."""

from collections.abc import Sequence
from pathlib import Path

from twinrun.suites.audio.listening.audio import NotAudio, read_clip
from twinrun.suites.audio.listening.judge import Judge, open_judge
from twinrun.suites.audio.listening.results import (
    FALSE_ALARM_RATE,
    Fault,
    JudgeRecord,
    Kind,
    Listening,
    Window,
)

__all__ = [
    "FALSE_ALARM_RATE",
    "Fault",
    "Judge",
    "JudgeRecord",
    "Kind",
    "Listening",
    "NotAudio",
    "Window",
    "listen",
    "open_judge",
]


def listen(
    audio: Path,
    judge: Judge,
    *,
    text: str | None,
    language: str | None,
    capped: bool = False,
    seams: Sequence[float] = (),
) -> Listening:
    """Raises `NotAudio`. An empty, cut or silent clip is a result with a fault.

    `text` is what was meant to be said, and `language` a code such as `en`, detected when None.
    `capped` says that the clip ended at a requested limit, so that the rest of the text was not due.
    `seams` are the seconds at which the chunks of a stream were joined.
    """
    # SciPy's signal processing takes a second to import.
    from twinrun.suites.audio.listening.faults import decide
    from twinrun.suites.audio.listening.measures import measure

    if language is not None:
        judge.check_language(language)
    return decide(measure(read_clip(audio), judge, language), text=text, capped=capped, seams=seams)
