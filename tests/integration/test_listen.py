"""The real judge on real synthetic speech."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr

from benchmarks.listening_clips import RememberingJudge
from benchmarks.speech_damage import DAMAGES, damaged
from benchmarks.speech_slips import SLIPS, Material
from benchmarks.voices import RATE, TEXTS, read_for, speak
from twinrun.errors import BadInput, Unreachable
from twinrun.suites.audio.listening import listen, open_judge, weights
from twinrun.suites.audio.listening.frames import frames_of, voiced_seconds
from twinrun_service.settings import Settings

pytestmark = pytest.mark.slow

VOICE = "ljspeech"
SENTENCES = "The last ferry left the island at six. The harbour master went in to put the kettle on."


@pytest.fixture(scope="module")
def whisper():
    return weights.find_whisper(None, Settings().cache, print)


@pytest.fixture(scope="module")
def judge(whisper, tmp_path_factory):
    return RememberingJudge(whisper, tmp_path_factory.mktemp("heard"))


@pytest.fixture(scope="module")
def story():
    return read_for(95, TEXTS["ferry"], VOICE, take=0, slowness=1.0)


@pytest.fixture
def heard(judge, tmp_path):
    def hear(samples, text, language="en", **options):
        soundfile.write(tmp_path / "clip.wav", samples.clip(-1, 1), RATE)
        return listen(tmp_path / "clip.wav", judge, text=text, language=language, **options)

    return hear


def kinds(found):
    return [fault.kind for fault in found.faults]


def test_sound_speech_has_no_fault(heard, story):
    text, samples = story
    found = heard(samples, text)
    assert (found.faults, found.onset_s, found.bad_share) == ([], None, 0)
    assert found.error_rate < 0.1
    assert found.early_quality > 3.5
    assert (found.windows[0].start_s, found.windows[-1].end_s) == (0, found.duration_s)


@pytest.mark.parametrize(
    "name",
    [
        "noise",
        "rough",
        "nonsense",
        "loop",
        "silence",
        "truncation",
        "skip",
        "seam cuts",
        "fading",
        "speeding up",
    ],
)
def test_damage_is_named_and_dated(heard, story, name):
    text, samples = story
    found = heard(damaged(samples, name, 52, VOICE), text)
    assert kinds(found)[0] in DAMAGES[name].kinds
    assert found.onset_s == pytest.approx(52, abs=15)


@pytest.mark.parametrize(
    "name", ["spans dropped", "burst", "last words missing", "begun again", "voice drifts", "timbre drifts"]
)
def test_a_short_or_slow_fault_is_named_and_dated(heard, story, name):
    text, samples = story
    samples, onset = SLIPS[name].make(Material(samples, None, None, np.random.default_rng(0)))
    found = heard(samples, text)
    assert kinds(found)[0] in SLIPS[name].kinds
    assert found.onset_s == pytest.approx(onset / RATE, abs=SLIPS[name].slack_s)


@pytest.mark.parametrize("semitones", [-2, 0, 3])
def test_the_resonances_of_the_same_voice_played_faster_move_by_as_much(judge, story, semitones):
    first, then = story[1][: 30 * RATE], story[1][30 * RATE : 55 * RATE]
    parts = [soxr.resample(first, RATE, 16_000), soxr.resample(then, RATE * 2 ** (semitones / 12), 16_000)]
    seconds = voiced_seconds(frames_of(np.concatenate(parts), judge))
    moved = np.mean([each.resonance for each in seconds if each.second >= 30])
    assert moved == pytest.approx(semitones, abs=0.6)


@pytest.mark.parametrize("name", ["shuffled", "rough"])
def test_a_clip_that_is_bad_from_its_first_second(heard, story, name):
    found = heard(damaged(story[1][: 28 * RATE], name, 0, VOICE), None)
    assert (found.onset_s, found.bad_share) == (0, 1)


def test_a_capped_clip_is_not_truncated(heard, story):
    text, samples = story
    found = heard(samples[: 52 * RATE], text, capped=True)
    assert found.faults == []
    assert found.error_rate < 0.1


def test_a_quiet_voice_is_sound(heard):
    assert heard(speak(SENTENCES) / 30, SENTENCES).faults == []


@pytest.mark.parametrize(
    ("samples", "kind"),
    [
        (np.zeros(0), "empty"),
        (np.ones(7), "empty"),
        (np.zeros(30 * RATE), "silence"),
        (np.ones(RATE), "silence"),
    ],
)
@pytest.mark.parametrize("text", [None, SENTENCES])
def test_a_clip_without_sound_has_a_named_fault(heard, samples, kind, text):
    found = heard(samples, text, language=None)
    assert (kinds(found), found.onset_s, found.bad_share) == ([kind], 0, 1)
    json.dumps(found.model_dump(), allow_nan=False)


@pytest.mark.parametrize("seconds", [0.1, 0.25])
def test_an_instant_of_speech_is_not_the_text(heard, seconds):
    assert heard(speak(SENTENCES)[RATE // 2 :][: int(seconds * RATE)], SENTENCES).faults


def test_a_cut_file_is_truncated_even_with_no_text(judge, tmp_path):
    path = tmp_path / "clip.wav"
    soundfile.write(path, speak(SENTENCES), RATE)
    path.write_bytes(path.read_bytes()[: 6 * RATE + 45])
    found = listen(path, judge, text=None, language="en")
    assert (kinds(found), found.onset_s) == (["truncation"], 3)


def test_threads_share_a_judge_that_was_named_by_its_folder(whisper, tmp_path):
    judge = open_judge(str(whisper.folder), tmp_path, print)
    soundfile.write(tmp_path / "clip.wav", speak(SENTENCES), RATE)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(
            lambda _: listen(tmp_path / "clip.wav", judge, text=None, language="en"), "12"
        )
    assert first == second
    assert "ferry left the island" in first.transcript
    assert first.judge.whisper_revision.startswith("sha256:")


def test_an_unknown_language_is_bad_input(heard):
    with pytest.raises(BadInput, match="no language 'English'"):
        heard(np.zeros(RATE), None, language="English")


@pytest.mark.parametrize(
    "files",
    [(), ("config.json",), ("config.json", "tokenizer.json"), ("config.json", "tokenizer.json", "model.bin")],
)
def test_a_folder_that_is_not_whisper_is_bad_input(tmp_path, files):
    folder = tmp_path / "model"
    folder.mkdir()
    for name in files:
        (folder / name).write_text("{}")
    with pytest.raises(BadInput, match=r"cannot judge speech.*TWINRUN_WHISPER"):
        open_judge(str(folder), tmp_path, print)


def test_a_judge_that_is_here_needs_no_hub(whisper, monkeypatch):
    def refuse(*_):
        raise Unreachable("No hub.")

    monkeypatch.setattr(weights, "fetch_checkpoint", refuse)
    assert weights.find_whisper(None, Settings().cache, print) == whisper
    monkeypatch.setattr(weights, "DEFAULTS", {"nobody/nothing": "0" * 40})
    with pytest.raises(Unreachable, match="TWINRUN_WHISPER"):
        weights.find_whisper(None, Settings().cache, print)


def test_the_command_on_a_sound_stereo_mp3(twinrun, whisper):
    samples = soxr.resample(speak(SENTENCES), RATE, 44_100)
    soundfile.write(twinrun.folder / "clip.mp3", np.stack([samples, samples / 2], axis=1), 44_100)
    (twinrun.folder / "text").write_text(SENTENCES)
    done = twinrun("listen", "clip.mp3", "--text", "text", "--json")
    assert (done.code, done.json["onset_s"], done.json["faults"], done.json["language"]) == (
        0,
        None,
        [],
        "en",
    )
    assert done.json["duration_s"] == done.json["windows"][-1]["end_s"]
    assert done.json["judge"]["whisper_revision"] == weights.DEFAULTS[whisper.name]


@pytest.mark.parametrize(
    ("content", "args", "code", "expected"),
    [
        (b"", ["clip"], 1, "empty at 0 s"),
        (b'{"error": "overloaded"}', ["clip"], 2, "is not WAV, FLAC, Ogg or MP3"),
        (b"", ["absent"], 2, "Cannot read absent"),
        (b" \n", ["clip", "--text", "clip"], 2, "has no words"),
    ],
)
def test_the_command_names_what_is_wrong(twinrun, whisper, content, args, code, expected):
    (twinrun.folder / "clip").write_bytes(content)
    done = twinrun("listen", *args)
    assert done.code == code
    assert expected in (done.out if code == 1 else done.err)
    assert "Traceback" not in done.err


def test_importing_loads_nothing_of_the_extra():
    code = "import sys, twinrun.suites.audio.listening, twinrun_service.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"faster_whisper", "jiwer", "onnxruntime", "soundfile", "soxr"} & set(loaded.split())
