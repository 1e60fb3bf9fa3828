"""One clip from both arms, on one time axis: its scores, its picture and its sound."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from fastapi import APIRouter, Request, Response

from twinrun.records.results import RunResult, SuiteResult, TargetResult
from twinrun.records.samples import Sample
from twinrun.records.specs import kinds, listed_as
from twinrun.suites.audio.listening import Listening
from twinrun_service.answers import answers, find_suite
from twinrun_service.api.evidence import artifact
from twinrun_service.api.shapes import Service
from twinrun_service.errors import NotFound
from twinrun_service.pages import links
from twinrun_service.pages.charts import Chart, Line, Mark, Scale, clock_ticks, share
from twinrun_service.pages.pairs import Pair, pair_of
from twinrun_service.pages.positions import Rows, error_rates
from twinrun_service.pages.rendering import page
from twinrun_service.pages.spectrograms import can_draw, spectrogram
from twinrun_service.pages.wording import clock
from twinrun_service.store import Store, StoredSample

router = APIRouter()

_OPINION_SCORES = Scale(1, 5, 1)
_VISIBLY_WORSE = 0.1


@dataclass(frozen=True)
class Track:
    role: str
    """`recording` for what both arms were given."""
    clip: str | None
    """None when there is no audio, or its file is gone."""
    duration_s: float | None
    onset_s: float | None
    finding: str
    heard: Listening | None = None


@dataclass(frozen=True)
class Hearing:
    pair: Pair
    tracks: list[Track]
    duration_s: float
    chart: Chart | None


@router.get("/runs/{id}/audio")
def audio_page(
    request: Request,
    service: Service,
    id: str,
    target: str | None = None,
    suite: str | None = None,
    question: str | None = None,
) -> Response:
    store = Store(service.engine)
    run = store.run(id)
    audible = (s.name for t in run.targets if target in (None, t.name) for s in t.suites if audio_in(s))
    if not (suite := suite or next(audible, None)):
        raise NotFound(f"The run {run.id} has no such clip.")
    its_target, its_suite = find_suite(run, target, suite)
    asked = clips_of(store, run, its_target, its_suite)
    if not asked or question not in (None, *asked):
        raise NotFound(f"The run {run.id} has no such clip.")
    folder = service.settings.artifacts_of(run.id)
    hearing = hearing_of(store, run, its_target, its_suite, question or asked[0], folder)
    clips = [track.clip for track in hearing.tracks if track.clip]
    pictures = {clip: links.to("runs", run.id, "spectrograms", *clip.split("/")) for clip in clips}
    return page(
        request,
        "audio.html",
        run=run,
        target=its_target,
        suite=its_suite,
        asked=asked,
        hearing=hearing,
        sounds={clip: links.artifact(run.id, clip) for clip in clips},
        pictures=pictures if can_draw() else None,
    )


@router.get("/runs/{id}/spectrograms/{path:path}")
def spectrogram_image(service: Service, id: str, path: str) -> Response:
    clip = artifact(service.settings.artifacts_of(Store(service.engine).find(id)), path)
    if clip.parent.name != "clips":
        raise NotFound(f"The run has no clip {path}.")
    return Response(
        spectrogram(clip), media_type="image/png", headers={"Cache-Control": "private, max-age=86400"}
    )


def audio_in(suite: SuiteResult) -> str | None:
    """A suite whose plug-in is gone is shown as text."""
    kind = kinds().get(listed_as(suite.name))
    return kind.audio if kind else None


def clips_of(store: Store, run: RunResult, target: TargetResult, suite: SuiteResult) -> list[str]:
    """Those that changed come first."""
    return list(
        dict.fromkeys([*suite.lost, *suite.gained, *store.questions(run.id, target.name, suite.name)])
    )


def hearing_of(
    store: Store, run: RunResult, target: TargetResult, suite: SuiteResult, question: str, folder: Path
) -> Hearing:
    [both] = answers(store, run, target, suite, [question])
    pair = pair_of(both, target, suite)
    samples = {role: side.sample for role, side in pair.sides.items() if side}
    if audio_in(suite) == "questions":
        return _transcribed(pair, {role: s for role, s in samples.items() if "clip" in s.detail}, folder)
    tracks = [_spoken(role, samples.get(role), folder) for role in pair.sides]
    duration_s = max(track.duration_s or 0 for track in tracks)
    return Hearing(pair, tracks, duration_s, _quality(tracks, duration_s))


def _spoken(role: str, sample: Sample | None, folder: Path) -> Track:
    if sample is None:
        return Track(role, None, None, None, "This arm was never asked.")
    heard = Listening.model_validate(sample.detail["listening"]) if "listening" in sample.detail else None
    onset_s = cast("float | None", sample.detail.get("onset_s"))
    finding = str(sample.detail.get("finding") or sample.error or "It was not scored.")
    return Track(role, _kept(sample, folder), heard.duration_s if heard else None, onset_s, finding, heard)


def _quality(tracks: list[Track], duration_s: float) -> Chart | None:
    scale, lines, marks = _OPINION_SCORES, [], []
    for track in tracks:
        if track.heard and (windows := track.heard.windows):
            seconds = [0, *((window.start_s + window.end_s) / 2 for window in windows), windows[-1].end_s]
            scores = [min(max(w.quality, scale.low), scale.high) for w in (windows[0], *windows, windows[-1])]
            points = [
                (share(at, duration_s), scale.y(score)) for at, score in zip(seconds, scores, strict=True)
            ]
            lines.append(Line(track.role, points))
        if track.onset_s is not None:
            label = f"{track.role.capitalize()}: onset at {clock(track.onset_s)}"
            marks.append(Mark(track.role, share(track.onset_s, duration_s), label))
    title = "Quality over time, as an opinion score from 1 to 5"
    return Chart(title, clock_ticks(duration_s), scale.ticks(), lines, marks=marks) if lines else None


def _transcribed(pair: Pair, samples: dict[str, StoredSample], folder: Path) -> Hearing:
    if not samples:
        return Hearing(pair, [], 0, None)
    first = next(iter(samples.values()))
    duration_s = cast("float", first.detail["duration_s"])
    rates = {
        role: [
            (row["start_s"], min(row["errors"] / row["words"], 1))
            for row in cast("Rows", sample.detail["by_position"])
        ]
        for role, sample in samples.items()
    }
    steps = zip(rates.get("before", []), rates.get("after", []), strict=False)
    onset_s = next((start for (start, was), (_, now) in steps if now - was >= _VISIBLY_WORSE), None)
    marks = (
        [] if onset_s is None else [Mark("after", share(onset_s, duration_s), f"Worse from {clock(onset_s)}")]
    )
    track = Track(
        "recording", _kept(first, folder), duration_s, onset_s, "Both arms were given this recording."
    )
    title = "Words wrong by position, taking the words to be evenly spread"
    return Hearing(pair, [track], duration_s, error_rates(title, rates, duration_s, marks))


def _kept(sample: Sample, folder: Path) -> str | None:
    clip = str(sample.detail.get("clip", ""))
    return clip if clip and (folder / clip).is_file() else None
