import json
from dataclasses import replace

import pytest

from twinrun.checkpoints.inspection import inspect_checkpoint
from twinrun.checkpoints.local import local_checkpoint
from twinrun.errors import Unreachable
from twinrun.local.images import local_image, python_image
from twinrun.local.packages import Packages
from twinrun.local.releases import RELEASES
from twinrun_service.settings import Settings


def python_says(engine, image, code):
    return engine.containers.run(image, ["python3", "-c", code], remove=True, network_mode="none").decode()


@pytest.mark.docker
def test_the_python_image_has_the_standard_librarys_extensions(engine):
    code = "import ctypes, lzma, sqlite3, ssl, sys; print(sys.prefix)"
    assert python_says(engine, python_image(engine), code) == "/opt/venv\n"


@pytest.mark.docker
def test_an_official_image_gets_the_plugin_and_nothing_is_installed(engine, tmp_path, monkeypatch):
    release = replace(RELEASES["local:vllm-0.29.0"], official_image=python_image(engine))
    monkeypatch.setitem(RELEASES, "local:test-official", release)
    tag = local_image("local:test-official", engine, tmp_path, print)
    try:
        code = "import importlib.metadata as m; [plugin] = m.entry_points(group='vllm.general_plugins')"
        assert python_says(engine, tag, f"{code}; print(plugin.load().__name__)") == "register\n"
        assert json.loads(engine.images.get(tag).labels["twinrun.notes"]) == release.plugin_notes
        assert local_image("local:test-official", engine, tmp_path, pytest.fail) == tag
        assert not (tmp_path / "packages").exists()
    finally:
        engine.images.remove(tag)


@pytest.mark.vllm
@pytest.mark.parametrize("name", ["smollm2-135m", "qwen3-omni-mini", "qwen3-5-mini"])
def test_a_local_checkpoint_passes_inspection(name):
    inspection = inspect_checkpoint(local_checkpoint(f"local:{name}-nvfp4", Settings().cache, print))
    assert (inspection.problems, "modelopt" in inspection.format.lower()) == ([], True)


@pytest.mark.releases
def test_a_wheel_with_another_hash_is_not_installed(tmp_path):
    with pytest.raises(Unreachable, match="Hash mismatch"):
        Packages("six", f"six==1.17.0 --hash=sha256:{'0' * 64}\n", {}).folder(tmp_path, print)
    assert not list(tmp_path.rglob("*.py"))
