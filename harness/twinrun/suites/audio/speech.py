"""A model speaks for minutes, and a judge that is not the build under test listens along each clip."""

import hashlib
import json
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, cast

from pydantic import JsonValue

from twinrun.errors import BadInput
from twinrun.records.deltas import Metric
from twinrun.records.failures import Failure
from twinrun.records.samples import Sample
from twinrun.statistics.clips import CLIPS
from twinrun.suites import collapse
from twinrun.suites.asking import concurrently
from twinrun.suites.audio import audio_client, clips, damage, scripts
from twinrun.suites.audio.damage import Heard, Outcome
from twinrun.suites.audio.listening import Listening, NotAudio, open_judge
from twinrun.suites.audio.listening.together import Member, heard_together
from twinrun.suites.audio.options import AUDIO_TOKENS, SECONDS, TOKEN_MS, SpeechSpec
from twinrun.suites.audio.scorer import Job, Scorer
from twinrun.suites.client import Client, RequestFailed
from twinrun.suites.context import RunSettings

# A vocoder drops a few frames at each end, and a few samples of every chunk.
_CAP_REACHED = 0.98
_TEXT_TOKENS_A_SECOND = 8
_TALKER_STOP = 2150
# `/v1/audio/speech` refuses a higher cap, for nearly every model.
_MOST_TTS_TOKENS = 4096


class Speech:
    name = "speech"
    spare_questions: Sequence[str] = ()

    def __init__(self, spec: SpeechSpec, workplace: RunSettings, say: Callable[[str], None]) -> None:
        self.spec, self._workplace = spec, workplace
        self._seconds = spec.seconds
        token_s = spec.token_ms / 1000
        usual_cap_s = self._seconds / SECONDS * AUDIO_TOKENS * TOKEN_MS / 1000
        usual = round(usual_cap_s / token_s)
        self._tokens = spec.audio_tokens or (usual if spec.chat else min(usual, _MOST_TTS_TOKENS))
        self._cap_s = self._tokens * token_s
        if _CAP_REACHED * self._cap_s < self._seconds:
            may_rise = spec.chat or self._tokens < _MOST_TTS_TOKENS
            advice = "Raise `audio_tokens`, or lower `seconds`." if may_rise else "Lower `seconds`."
            raise BadInput(
                f"{self._tokens} audio tokens last {self._cap_s:g} s, so no clip could pass the "
                f"{self._seconds:g} s under test. {advice}"
            )
        self._scripts = {str(index): script for index, script in enumerate(self._find_scripts())}
        self.questions = list(self._scripts)
        self.metrics = [
            Metric(name="sound", primary=True, margin=spec.margin),
            Metric(name="late_quality", primary=True, tolerance=spec.tolerance, unit="MOS"),
        ]
        language = spec.language or (None if spec.data else "en")
        another = partial(open_judge, workplace.whisper, workplace.cache, say)
        judge = another()
        if language:
            judge.check_language(language)
        self._scorer = Scorer(judge, another, language)
        self.protocol: Mapping[str, JsonValue] = {
            "source": spec.data or scripts.SOURCE,
            "sha256": hashlib.sha256(json.dumps(self._scripts).encode()).hexdigest(),
            "questions": len(self.questions),
            "chat": spec.chat,
            "stream": spec.stream,
            "seconds": self._seconds,
            "cap_s": round(self._cap_s, 2),
            "language": language,
            "sampling": self._sampling(seed=0),
            "judge": judge.record.model_dump(mode="json"),
            **({"voices": [*spec.voice]} if isinstance(spec.voice, list) else {}),
        }

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        spoken = concurrently(lambda question: self._put(client, question), questions, self.spec.concurrency)
        with self._scorer.in_background() as start, closing(spoken):
            for sample in spoken:
                if job := self._job(sample):
                    start(job)
                yield sample

    def scored(self, samples: Sequence[Sample]) -> list[Sample]:
        jobs = [self._job(sample) for sample in samples]
        heard = self._scorer.finish([job for job in jobs if job], self._workplace.heed)
        members = {
            at: Member(heard[job], job.text, self._speaker(int(samples[at].question)))
            for at, job in enumerate(jobs)
            if job
        }
        found = dict(zip(members, heard_together(list(members.values())), strict=True))
        return [self._judged(s, found[at]) if at in found else s for at, s in enumerate(samples)]

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        sound = Heard.of(baseline) if baseline else None
        found = damage.failure(Heard.of(samples), sound, self._workplace.rule.alpha)
        return None if found and found.kind == "decayed" and self.spec.informational else found

    def doubt(self, before: Sequence[Sample], after: Sequence[Sample]) -> str | None:
        return damage.doubt(Heard.of(before), Heard.of(after), self._seconds, self._workplace.rule.alpha)

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        return damage.figures(Heard.of(before), "before") | damage.figures(Heard.of(after), "after")

    def _find_scripts(self) -> list[str]:
        count = self.spec.limit or CLIPS
        if self.spec.data:
            return scripts.from_folder(self.spec.data, count)
        return (scripts.story_prompts if self.spec.chat else scripts.readings)(count, self._seconds)

    def _speaker(self, seed: int) -> str | None:
        voice = self.spec.voice
        return voice[seed % len(voice)] if isinstance(voice, list) else voice

    def _sampling(self, seed: int) -> dict[str, Any]:
        """Defaults differ between releases, so none is left to the server where a request can set it."""
        voice = self._speaker(seed)
        if not self.spec.chat:
            return {"seed": seed, "max_new_tokens": self._tokens} | ({"voice": voice} if voice else {})
        text_tokens = math.ceil(self._seconds * _TEXT_TOKENS_A_SECOND)
        thinker = dict(temperature=0.0, max_tokens=text_tokens, repetition_penalty=1.05)
        talker = dict(temperature=0.9, top_k=50, max_tokens=self._tokens, repetition_penalty=1.05)
        talker_ends = dict(stop_token_ids=[_TALKER_STOP], detokenize=False)
        code2wav = dict(temperature=0.0, top_p=1.0, top_k=-1, max_tokens=65536, repetition_penalty=1.1)
        stages = [{**stage, "seed": seed} for stage in (thinker, {**talker, **talker_ends}, code2wav)]
        return {"sampling_params_list": stages} | ({"speaker": voice} if voice else {})

    def _put(self, client: Client, question: str) -> Sample:
        asked = Sample(suite=self.name, question=question, prompt=self._scripts[question])
        speak = audio_client.answer_aloud if self.spec.chat else audio_client.read_aloud
        try:
            spoken = speak(client, asked.prompt, stream=self.spec.stream, **self._sampling(int(question)))
        except RequestFailed as failure:
            return collapse.unanswered(asked, failure)
        asked = asked.model_copy(update={"answer": spoken.text})
        try:
            clip = clips.join(spoken.chunks)
        except NotAudio as error:
            return _without_audio(asked, "not_audio", str(error))
        if clip is None:
            return _without_audio(asked, "empty", "The reply holds no audio.")
        # The server does not say when it cut the speech off.
        finish_reason = "length" if clip.duration_s >= _CAP_REACHED * self._cap_s else "stop"
        path = clips.keep(self._workplace.artifacts, clip.flac, ".flac")
        detail = {"clip": path, "seams": clip.seams, "cut": clip.cut}
        return asked.model_copy(
            update={"finish_reason": finish_reason, "detail": detail, "artifacts": {"clip": path}}
        )

    def _job(self, sample: Sample) -> Job | None:
        if "clip" not in sample.detail:
            return None
        clip, seams = str(sample.detail["clip"]), cast("list[float]", sample.detail["seams"])
        capped = sample.finish_reason == "length"
        return Job(self._workplace.artifacts / clip, sample.answer or "", capped, tuple(seams))

    def _judged(self, sample: Sample, heard: Listening) -> Sample:
        scores = {} if heard.late_quality is None else {"late_quality": heard.late_quality}
        if heard.faults:
            first = heard.faults[0]
            scores["sound"] = 0.0
            found = _damaged(first.kind, first.onset_s, first.message)
        elif sample.detail["cut"]:
            scores["sound"] = 0.0
            found = _damaged("truncation", heard.duration_s, "The audio ends before its own header says.")
        elif heard.duration_s < self._seconds:
            found = _outcome(
                "too_short", f"It ends at {heard.duration_s:.0f} s, too early to count as sound."
            )
        else:
            scores["sound"] = 1.0
            found = _outcome("sound", f"Sound for {heard.duration_s:.0f} s.")
        found |= {"listening": heard.model_dump(mode="json"), "speaker": self._speaker(int(sample.question))}
        return sample.model_copy(update={"scores": scores, "detail": sample.detail | found})


def _without_audio(sample: Sample, fault: str, message: str) -> Sample:
    return sample.model_copy(update={"scores": {"sound": 0.0}, "detail": _damaged(fault, 0.0, message)})


def _damaged(fault: str, onset_s: float, message: str) -> dict[str, JsonValue]:
    finding = f"{fault} from {onset_s:.0f} s: {message}"
    return _outcome("damaged", finding) | {"fault": fault, "onset_s": onset_s}


def _outcome(outcome: Outcome, finding: str) -> dict[str, JsonValue]:
    return {"outcome": outcome, "finding": finding}
