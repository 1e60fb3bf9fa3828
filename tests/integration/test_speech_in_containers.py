"""A real voice in a container, and the real judge."""

import secrets

import pytest

from tests.conftest import needs_system_libraries
from tests.standin import installs, omni
from twinrun_service.settings import Settings

pytestmark = pytest.mark.docker

CURE = "edits: [{file: vllm_omni/talker.py, in: talk, find: 'if decay_s is not None:', replace: 'if False:'}]"


@pytest.fixture(scope="module")
def image(engine):
    needs_system_libraries()
    tag = omni.make_image(engine, f"twinrun-test:{secrets.token_hex(4)}")
    yield tag
    installs.remove_image(engine, tag)


@pytest.fixture
def cured(bench, image, tmp_path_factory):
    checkpoint = omni.make_checkpoint(tmp_path_factory.mktemp("voice"))
    bench.set(runtime="docker", cache=Settings().cache)

    def run(args, expect, way):
        (bench.folder / "cure.yaml").write_text(CURE)
        suite = f"{{name: speech, limit: 5, seconds: 24, {way}}}"
        target = f"{{name: voice, expect: {expect}, suites: [{suite}]}}"
        (bench.folder / "fix.yaml").write_text(f"image: {image}\npatch: cure.yaml\ntargets: [{target}]")
        return bench.run(fix=str(bench.folder), image=image, model=checkpoint, args=f"--omni {args}")

    return run


def test_speech_that_decays_is_fixed_by_patching_the_decay_out(bench, cured):
    run = cured("--release 0.18.0 --decay-s 11", "{failure: decayed}", "chat: true, stream: true")
    [target] = run.targets
    assert target.verdict == "fixed", target.reason
    figures = target.suites[0].figures
    assert (figures["faults_before"], figures["damaged_after"]) == ({"noise": 5}, 0)
    assert figures["onset_before_s"] == pytest.approx(11, abs=5)
    sound, quality = target.deltas
    assert (sound.before, sound.after, quality.delta > 0.5) == (0, 1, True)
    assert len(list(bench.settings.artifacts_of(run.id).glob("clips/*.flac"))) == 10
    assert target.suites[0].protocol["judge"]["whisper_revision"]


def test_two_sound_arms_are_no_failure(cured):
    [target] = cured("--release 0.30.0", "null", "chat: false").targets
    assert (target.arms.before.status, target.arms.after.status) == ("sound", "sound")
    assert target.suites[0].scores["before"]["sound"] == target.suites[0].scores["after"]["sound"] == 1
    assert (target.verdict, "questions would probably decide it" in target.reason) == ("undecided", True)
