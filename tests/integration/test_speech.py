"""The speech suite against a server that hums, so that runs of many clips take no time.

The judge here hears only noise. `test_speech_in_containers.py` has a real voice and the real judge.
"""

import base64
import json
import re
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from tests.standin import omni
from tests.standin.vllm_omni import talker, wire
from twinrun.errors import BadInput
from twinrun.records.targets import SuiteSpec, Target
from twinrun.suites import build_suites
from twinrun.suites.audio.listening import Fault, JudgeRecord, Listening
from twinrun.suites.client import Client
from twinrun_service.jobs import workplace_for

RECORD = JudgeRecord(whisper="none", whisper_revision="", dnsmos_sha256="", libraries={}, scorer_version=0)
SECONDS, CAP_S = 10, 12.64
WAYS = [{"chat": chat, "stream": stream} for chat in (True, False) for stream in (False, True)]


@pytest.fixture
def quick_judge(monkeypatch):
    """The calls that it got. A clip's quality is ten times its first peak."""
    calls = []

    def listen(audio, judge, **given):
        calls.append(given)
        samples, rate = soundfile.read(audio)
        jumps = np.flatnonzero(np.abs(np.diff(samples)) > 0.35) / rate
        faults = [Fault(kind="noise", onset_s=jumps[0], message="Noise.")] if jumps.size > 100 else []
        unknown = dict.fromkeys(["onset_s", "early_quality", "quality_change", "error_rate", "language"])
        return Listening(
            **unknown
            | dict(bad_share=0, error_unit="word", transcript="", notes=[], windows=[], judge=RECORD),
            duration_s=len(samples) / rate,
            faults=faults,
            late_quality=10 * samples[:rate].max(),
        )

    judge = SimpleNamespace(record=RECORD, check_language=lambda _: None)
    monkeypatch.setattr("twinrun.suites.audio.speech.open_judge", lambda *_: judge)
    monkeypatch.setattr("twinrun.suites.audio.scorer.listen", listen)
    return calls


def heard(bench, server, **spec):
    """The scored samples, and the run's folder."""
    workplace = workplace_for(bench.settings, "run")
    spec = SuiteSpec(**{"name": "speech", "limit": 1, "seconds": SECONDS} | spec)
    [suite] = build_suites([spec], workplace, print)
    with Client(server.url, api_key=None, model=server.model, timeout=30) as client:
        return suite.scored(list(suite.ask(client, suite.questions))), workplace.artifacts


def compared(bench, before, after, *, limit=20):
    with omni.serve(**before) as one, omni.serve(**after) as other:
        arms = dict(before={"image": one.url}, after={"image": other.url}, image=None, model=None, args="")
        return bench.target(**arms, suites=["speech"], protocol=dict(chat=True, limit=limit, seconds=SECONDS))


def decaying(count):
    return {"decay_s": lambda seed: 6 if seed < count else None}


def brief(count):
    return {"story_sentences": lambda seed: 1 if seed < count else 12}


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("release", ["0.18.0", "0.30.0"])
def test_every_wire_format_gives_the_very_samples_and_their_text(bench, quick_judge, release, way):
    with omni.serve(release) as server:
        [sample], artifacts = heard(bench, server, **way)
    made = talker.talk(server.voice, sample.answer, cap_s=CAP_S, seed=0, decay_s=None)
    kept, rate = soundfile.read(artifacts / sample.detail["clip"], dtype="int16")
    assert (rate, kept.tobytes()) == (8000, wire.wav(made, rate)[44:])
    assert re.fullmatch(r"clips/[0-9a-f]{64}\.flac", sample.detail["clip"])
    assert Listening(**sample.detail["listening"]).duration_s == CAP_S
    assert (sample.finish_reason, sample.scores["sound"]) == ("length", 1)
    seams = (2, 4, 6, 8, 10, 12) if all(way.values()) else ()
    assert quick_judge == [{"text": sample.answer, "language": "en", "capped": True, "seams": seams}]


def test_by_default_qwen_gets_its_usual_cap_and_every_stage_a_seed(bench, quick_judge):
    [suite] = build_suites([SuiteSpec(name="speech", chat=True)], workplace_for(bench.settings, "run"), print)
    stages = suite.protocol["sampling"]["sampling_params_list"]
    assert [(stage["max_tokens"], stage["seed"]) for stage in stages] == [(2080, 0), (4096, 0), (65536, 0)]
    assert (len(suite.questions), suite.protocol["cap_s"]) == (32, 327.68)


def test_a_tts_model_gets_no_higher_cap_than_its_server_takes(bench, quick_judge):
    workplace = workplace_for(bench.settings, "run")
    [suite] = build_suites([SuiteSpec(name="speech", seconds=300)], workplace, print)
    assert suite.protocol["sampling"]["max_new_tokens"] == 4096
    with pytest.raises(BadInput, match="Lower `seconds`"):
        build_suites([SuiteSpec(name="speech", seconds=330)], workplace, print)


def test_own_texts_are_read_under_several_seeds(bench, quick_judge, tmp_path):
    (tmp_path / "one.txt").write_text("今天天气很好 我们 去 公园.")
    with omni.serve() as server:
        heard(bench, server, data=str(tmp_path), limit=2, voice="ryan", concurrency=1)
    asked = [(body["input"], body["seed"], body["voice"]) for _, body, _ in server.exchanges]
    assert asked == [("今天天气很好 我们 去 公园.", seed, "ryan") for seed in (0, 1)]
    assert [(call["language"], call["capped"]) for call in quick_judge] == [(None, False)]


@pytest.mark.parametrize(
    ("spec", "message"),
    [({"audio_tokens": 100}, "100 audio tokens last 8 s"), ({"data": "/absent"}, "not a folder with .txt")],
)
def test_a_protocol_that_cannot_work_is_refused(bench, spec, message):
    with pytest.raises(BadInput, match=message):
        heard(bench, None, **spec)


def without_audio(reply):
    parsed = json.loads(reply)
    del parsed["choices"][0]["message"]["audio"]
    return json.dumps(parsed).encode()


def with_an_error(reply):
    return reply.replace(b"data: [DONE]", b'data: {"error": {"message": "Engine died"}}\n\ndata: [DONE]')


WHOLE, STREAMED, READ = WAYS[:3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "behaviour", "fault"),
    [
        (READ, {"spoil": lambda reply: b""}, "empty"),
        (READ, {"spoil": lambda reply: reply[:44]}, "empty"),
        (WHOLE, {"spoil": without_audio}, "empty"),
        (STREAMED, {"encode": lambda *_: b""}, "empty"),
        (READ, {"spoil": lambda reply: b"<html>Bad gateway</html>"}, "not_audio"),
        (READ, {"spoil": lambda reply: reply[:20]}, "not_audio"),
        (STREAMED, {"encode": lambda *_: b"\0\1\2" * 99}, "not_audio"),
        (WHOLE, {"spoil": lambda reply: reply.replace(base64.b64encode(b"RIF"), b"?", 1)}, "not_audio"),
        (READ, {"encode": lambda samples, rate: wire.wav(0 * samples, rate)}, "silence"),
    ],
)
def test_a_reply_without_speech_is_a_damaged_clip_to_the_real_judge(bench, way, behaviour, fault):
    bench.set(cache=type(bench.settings)().cache)
    with omni.serve(**behaviour) as server:
        [sample], _ = heard(bench, server, **way)
    assert (sample.error, sample.detail["fault"], sample.scores["sound"]) == (None, fault, 0)


def test_a_file_that_is_cut_is_truncated_though_it_is_long_enough(bench, quick_judge):
    with omni.serve(spoil=lambda reply: reply[:-1001]) as server:
        [sample], _ = heard(bench, server)
    assert (sample.detail["fault"], sample.scores["sound"]) == ("truncation", 0)


@pytest.mark.parametrize(
    ("way", "spoil", "error"),
    [
        (STREAMED, lambda reply: reply[: len(reply) // 2], "ended its stream before [DONE]"),
        (STREAMED, lambda reply: b"", "ended its stream before [DONE]"),
        (STREAMED, with_an_error, "ended its stream with an error: Engine died"),
        (STREAMED, lambda reply: reply.replace(b'"stop"', b'"abort"'), "with the finish reason `abort`"),
        (STREAMED, lambda reply: b"data: [DONE]\n\n", "neither text nor audio"),
        (WHOLE, lambda reply: reply.replace(b'"stop"', b'"error"'), "with the finish reason `error`"),
        (WHOLE, lambda reply: b'{"choices": []}', "with no choices"),
        ({}, lambda reply: b'{"error": {"message": "Stage 1 died"}}', "with an error: Stage 1 died"),
        (WHOLE, lambda reply: reply[: len(reply) // 2], "a reply unlike vLLM's"),
        (WHOLE, lambda reply: b'{"choices": [{"message": {"audio": {"data": 1}}}]}', "a reply unlike vLLM's"),
    ],
)
def test_a_reply_that_breaks_off_is_a_failed_request(bench, quick_judge, monkeypatch, way, spoil, error):
    monkeypatch.setattr("twinrun.suites.client._PAUSES", ())
    with omni.serve(spoil=spoil) as server:
        [sample], _ = heard(bench, server, **way)
    assert error in sample.error
    assert sample.scores == {}


DECAYED = {"failure": "decayed"}
QUIETER = {"encode": lambda samples, rate: wire.wav(0.8 * samples, rate)}
MUTE = {"spoil": without_audio}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "options", "verdict", "reason"),
    [
        ({}, {}, {"limit": 32}, "no_harm", "25 pt on speech, 0.2 MOS on speech"),
        ({}, {}, {"limit": 8}, "undecided", "questions would probably decide it"),
        (
            {},
            decaying(8),
            {},
            "broke",
            "8 of 20 clips are damaged, against 0 of 20 on the other arm; most by",
        ),
        ({}, decaying(1), {"limit": 1}, "undecided", "It takes 5 an arm"),
        ({}, decaying(4), {"limit": 4}, "undecided", "It takes 5 an arm"),
        (decaying(3), decaying(7), {}, "undecided", "not clearly more than before's 3"),
        ({}, QUIETER, {}, "regressed", "speech -0.6"),
        (decaying(20), {}, {}, "fixed", "most by noise, from about 6 s"),
        (decaying(20), decaying(9), {}, "still_broken", "9 of 20 clips"),
        (decaying(7), decaying(3), {}, "undecided", "After is not clearly better"),
        (decaying(20), brief(20), {}, "undecided", "After ended 20 of 20 clips before the 10 s under test"),
        (decaying(20), brief(6), {}, "undecided", "After ended 6 of 20 clips"),
        (decaying(8), brief(5), {}, "undecided", "After is not clearly better"),
        (brief(20), brief(20), {}, "undecided", "ended 20 of 20 clips"),
        ({}, {}, {"expect": DECAYED}, "not_reproduced", "It was sound"),
        (brief(20), {}, {"expect": DECAYED}, "undecided", "Before ended 20 of 20 clips"),
        (decaying(2), {}, {"expect": DECAYED, "limit": 2}, "undecided", "It takes 5 an arm"),
        (MUTE, {}, {"expect": DECAYED}, "not_reproduced", "20 of 20 replies hold no audio (empty)"),
        (MUTE, MUTE, {}, "error", "from the way they were set up"),
        ({}, MUTE, {}, "broke", "20 of 20 replies hold no audio"),
    ],
)
def test_verdicts(bench, quick_judge, monkeypatch, before, after, options, verdict, reason):
    # Only a fix can say `expect`, and a fix's patch cannot be applied to a server that already runs.
    monkeypatch.setattr("twinrun.runs.plan.Target", partial(Target, expect=options.get("expect")))
    monkeypatch.setattr("twinrun.runs.plan.validate", lambda fields, *_: Target(**fields))
    target = compared(bench, before, after, limit=options.get("limit", 20))
    assert (target.verdict, reason in target.reason) == (verdict, True), target.reason


def test_a_deadlock_in_speech_alone_is_the_patchs(bench, quick_judge):
    bench.set(request_timeout=3)
    target = compared(bench, {}, {"spoil": lambda _: time.sleep(600)}, limit=4)
    assert target.verdict == "broke"
    assert "hung in both of its starts" in target.reason
