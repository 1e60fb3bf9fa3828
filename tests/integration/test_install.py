"""The base install, as a stranger gets it: from a wheel or a git URL, outside the checkout."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.integration.services import a_service
from tests.integration.strangers import ROOT, install, use
from tests.standin.installs import LOSES_A_TENTH, write_diff
from twinrun.fixes.folders import shipped_fixes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    return install(request.param, tmp_path_factory.mktemp("stranger"))


@pytest.fixture
def stranger(installed, tmp_path, standin_venv, empty_checkpoint, sums):
    with a_service(tmp_path, standin_venv, empty_checkpoint, runtime="process", gsm8k_dir=sums) as service:
        use(service.command, installed)
        yield service


def test_it_has_no_torch_and_all_of_its_own_files(installed, tmp_path):
    script = """
import importlib.util, json, twinrun
from twinrun.fixes import load_fix, shipped_fixes
from twinrun.patches import read_patch
from twinrun_service.demo import audio_scenes, scenes
for fix in [*shipped_fixes(), *(scene.request.fix for scene in [*scenes(with_gsm8k=False), *audio_scenes()])]:
    read_patch(load_fix(fix).patch_paths)
print(json.dumps([twinrun.__path__[0], list(shipped_fixes()), bool(importlib.util.find_spec("torch"))]))
"""
    done = subprocess.run(
        [installed / "python", "-I", "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, check=True
    )
    package, fixes, torch = json.loads(done.stdout)
    assert (Path(package).is_relative_to(installed.parent), fixes, torch) == (
        True,
        list(shipped_fixes()),
        False,
    )
    files = [f.relative_to(ROOT / top) for top in ("harness", "service") for f in (ROOT / top).rglob("*.*")]
    assert [f for f in files if f.suffix != ".pyc" and not (Path(package).parent / f).exists()] == []


def test_a_run_through_the_service_reaches_its_page(stranger):
    stranger.serve()
    patch = write_diff(stranger.folder / "mine.diff", LOSES_A_TENTH)
    served = "--image", stranger.image, "--model", stranger.model, "--no-inspect", "--suite", "gsm8k"
    done = stranger.command("run", "--server", stranger.url, "--patch", patch, *served, "--json")
    assert (done.code, done.json["verdict"]) == (1, "regressed"), done.err
    for path in (
        "",
        f"runs/{done.json['id']}",
        f"runs/{done.json['id']}/answers",
        "fixes",
        "static/twinrun.css",
    ):
        assert stranger.api.get(f"{stranger.url}/{path}").status_code == 200


def test_a_missing_extra_says_which_to_add(stranger):
    (stranger.folder / "clip.wav").touch()
    assert "twinrun[audio]" in stranger.command("listen", "clip.wav").err
    (patch := stranger.folder / "mine.diff").write_text(stranger.body()["patch"])
    done = stranger.command("run", "--patch", patch, "--model", stranger.model, PATH=os.defpath)
    assert "twinrun[vllm]" in done.out + done.err
