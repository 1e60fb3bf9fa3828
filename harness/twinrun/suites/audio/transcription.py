"""Both arms transcribe the same long recordings. The errors are counted overall and by position."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from statistics import fmean
from typing import Any, cast

from pydantic import JsonValue

from twinrun.errors import NodeFault
from twinrun.records.deltas import Metric
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.statistics.unbounded import FEWEST
from twinrun.suites import collapse
from twinrun.suites.asking import concurrently
from twinrun.suites.audio import audio_client, clips
from twinrun.suites.audio.listening.extra import require_audio_extra
from twinrun.suites.audio.listening.words import align, unit_name, units_of
from twinrun.suites.audio.options import TranscriptionSpec
from twinrun.suites.audio.recordings import Recording, find_recordings
from twinrun.suites.client import Client, RequestFailed
from twinrun.suites.context import RunSettings

_SAMPLING = {"temperature": 0, "seed": 1234}
_INSTRUCTION = "Transcribe this recording word for word. Reply with the transcript and nothing else."
# About twice what quick speech needs, so that only a loop reaches the limit.
_TOKENS_A_SECOND, _SPARE_TOKENS = 8, 64
_STRETCH_S = 10
_COLLAPSED, _CLEARLY_WORSE = 0.8, 0.25
_VISIBLY_WORSE = 0.1


class Transcription:
    name = "transcription"
    spare_questions: Sequence[str] = ()

    def __init__(self, spec: TranscriptionSpec, workplace: RunSettings, say: Callable[[str], None]) -> None:
        require_audio_extra()
        self.spec, self._artifacts = spec, workplace.artifacts
        found = find_recordings(spec.data, spec.limit, workplace.cache, say)
        self._recordings = {recording.path.name: recording for recording in found}
        self.questions = list(self._recordings)
        kind: dict[str, Any] = dict(higher_is_better=False, tolerance=spec.tolerance)
        self.metrics = [
            Metric(name="wer", primary=True, unit="fraction", **kind),
            Metric(name="late_wer", unit="fraction", **kind),
        ]
        self._sampling = _SAMPLING | ({"language": spec.language} if spec.language and not spec.chat else {})
        self.protocol: Mapping[str, JsonValue] = {
            "source": spec.data,
            "sha256": hashlib.sha256(json.dumps([(r.sha256, r.text) for r in found]).encode()).hexdigest(),
            "questions": len(found),
            "audio_s": round(sum(recording.duration_s for recording in found), 1),
            "chat": spec.chat,
            "sampling": dict(self._sampling),
        }

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        return concurrently(lambda question: self._put(client, question), questions, self.spec.concurrency)

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        now, was = ([s.scores["wer"] for s in arm if s.scores] for arm in (samples, baseline))
        if len(now) < FEWEST or fmean(now) < max(_COLLAPSED, fmean(was) + _CLEARLY_WORSE if was else 0):
            return collapse.non_finite(samples)
        line = f"it gets {fmean(now):.0%} of the words of {len(now)} recordings wrong"
        hint = None if was else "Check that the transcripts belong to the recordings, and the `language`."
        return Failure(kind="collapsed", diagnosis=Diagnosis(cause="unknown", line=line, hint=hint))

    def damage(self, before: Sequence[Sample], after: Sequence[Sample]) -> Sequence[collapse.Damage]:
        return collapse.damage(before, after)

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        both = {s.question for s in before if s.scores} & {s.question for s in after if s.scores}
        was, now = (_rates_by_position([s for s in arm if s.question in both]) for arm in (before, after))
        figures: dict[str, JsonValue] = {
            "by_position": [{"start_s": start, "before": was[start], "after": now[start]} for start in was]
        }
        if worse := [start for start in was if now[start] - was[start] >= _VISIBLY_WORSE]:
            figures["first_worse_s"] = worse[0]
        return figures

    def _put(self, client: Client, question: str) -> Sample:
        recording = self._recordings[question]
        try:
            data, suffix = recording.path.read_bytes(), recording.path.suffix.lower()
        except OSError as error:
            raise NodeFault(f"{recording.path} can no longer be read: {error.strerror}.") from error
        kept = {"clip": clips.keep(self._artifacts, data, suffix)}
        asked = Sample(suite=self.name, question=question, prompt=_INSTRUCTION if self.spec.chat else "")
        upload = f"recording{suffix}", data
        try:
            if self.spec.chat:
                limit = math.ceil(recording.duration_s * _TOKENS_A_SECOND) + _SPARE_TOKENS
                settings = self._sampling | {"max_tokens": limit}
                answer = audio_client.transcribe_by_chat(client, upload, _INSTRUCTION, **settings)
            else:
                answer = audio_client.transcribe(client, upload, **self._sampling)
        except RequestFailed as failure:
            return collapse.unanswered(asked, failure)
        scores, detail = _marked(recording, answer)
        detail = {**kept, "reference": recording.text, **detail}
        return asked.model_copy(
            update={"answer": answer, "scores": scores, "detail": detail, "artifacts": kept}
        )


def _marked(recording: Recording, answer: str) -> tuple[dict[str, float], dict[str, JsonValue]]:
    meant = units_of(recording.text)
    wrong = [0] * len(meant)
    for step in align(meant, units_of(answer)):
        wrong[min(step.meant, len(meant) - 1)] += step.kind != "equal"
    # A transcript has no times, so the words are taken to be evenly spread.
    stretches: dict[int, list[int]] = {}
    for index, errors in enumerate(wrong):
        second = index / len(meant) * recording.duration_s
        stretches.setdefault(int(second // _STRETCH_S) * _STRETCH_S, []).append(errors)
    detail: dict[str, JsonValue] = {
        "duration_s": round(recording.duration_s, 2),
        "error_unit": unit_name(meant),
        "by_position": [
            {"start_s": start, "words": len(errors), "errors": sum(errors)}
            for start, errors in stretches.items()
        ],
    }
    # Without the cap, one answer that loops would outweigh all the others.
    return {"wer": min(fmean(wrong), 1.0), "late_wer": min(fmean(wrong[len(wrong) // 2 :]), 1.0)}, detail


def _rates_by_position(samples: Sequence[Sample]) -> dict[int, float]:
    words: Counter[int] = Counter()
    errors: Counter[int] = Counter()
    for sample in samples:
        for stretch in cast("list[dict[str, int]]", sample.detail["by_position"]):
            words[stretch["start_s"]] += stretch["words"]
            errors[stretch["start_s"]] += min(stretch["errors"], stretch["words"])
    return {start: round(errors[start] / words[start], 4) for start in sorted(words)}
