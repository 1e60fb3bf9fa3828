"""A run as one file that loads nothing, to attach to a thread."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from twinrun.files.text import MIB
from twinrun.records.results import RunResult
from twinrun.suites.audio.listening import NotAudio
from twinrun_service.answers import answers, comment
from twinrun_service.api.evidence import AUDIO_TYPES
from twinrun_service.pages.audio import audio_in, clips_of, hearing_of
from twinrun_service.pages.logs import numbered
from twinrun_service.pages.pairs import pair_of
from twinrun_service.pages.rendering import STATIC, templates
from twinrun_service.pages.runs import evidence
from twinrun_service.pages.spectrograms import can_draw, spectrogram
from twinrun_service.store import Store

_LOST_ANSWERS = 10
_LINES_BEFORE, _LINES_AFTER = 30, 10
# GitHub takes an attachment of 25 MB, and Base64 adds a third.
_AUDIO_BYTES = 16 * MIB


def report(store: Store, run: RunResult, folder: Path) -> str:
    """`folder` holds the run's artifacts."""
    lost, hearings = {}, {}
    for target in [] if "samples" in run.pruned else run.targets:
        for suite in target.suites:
            key = target.name, suite.name
            if not audio_in(suite):
                shown = answers(store, run, target, suite, suite.lost[:_LOST_ANSWERS])
                lost[key] = [pair_of(each, target, suite) for each in shown]
            elif asked := clips_of(store, run, target, suite):
                hearings[key] = hearing_of(store, run, target, suite, asked[0], folder)
    clips = list(dict.fromkeys(t.clip for hearing in hearings.values() for t in hearing.tracks if t.clip))
    style, script = ((STATIC / name).read_text("utf-8") for name in ("twinrun.css", "twinrun.js"))
    return templates.get_template("report.html").render(
        **evidence(run),
        lost=lost,
        hearings=hearings,
        excerpts=dict(_excerpts(run, folder)),
        sounds=dict(_sounds(clips, folder)),
        pictures=dict(_pictures(clips, folder)) if can_draw() else None,
        comment=comment(store, run) if run.verdict else None,
        style=Markup(style),
        script=Markup(script),
        icon=_embedded((STATIC / "icon.svg").read_bytes(), "image/svg+xml"),
        policy=(
            f"default-src 'none'; style-src {_hashed(style)}; script-src {_hashed(script)}; "
            "img-src data:; media-src data:; form-action 'none'; base-uri 'none'"
        ),
    )


def _excerpts(run: RunResult, folder: Path) -> Iterator[tuple[str, list[tuple[int, str]]]]:
    for attempt in (a for target in run.targets for _, arm in target.arms.by_role() for a in arm.attempts):
        line = attempt.diagnosis and attempt.diagnosis.line_number
        if line and attempt.log and (folder / attempt.log).is_file():
            first = max(1, line - _LINES_BEFORE)
            yield attempt.log, numbered(folder / attempt.log, first, line - first + 1 + _LINES_AFTER)


def _sounds(clips: list[str], folder: Path) -> Iterator[tuple[str, str]]:
    room = _AUDIO_BYTES
    for clip in clips:
        file = folder / clip
        if file.stat().st_size <= room:
            room -= file.stat().st_size
            yield clip, _embedded(file.read_bytes(), AUDIO_TYPES.get(file.suffix, "application/octet-stream"))


def _pictures(clips: list[str], folder: Path) -> Iterator[tuple[str, str]]:
    for clip in clips:
        try:
            yield clip, _embedded(spectrogram(folder / clip), "image/png")
        except NotAudio:
            continue


def _embedded(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _hashed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
