"""The manual's runtime, installed beside a twinrun that knows nothing of it."""

import fcntl
import re
from pathlib import Path

import pytest

from tests.conftest import eventually
from tests.integration.runtimes import EXAMPLE
from tests.standin.installs import LOSES_A_TENTH, write_diff

MANUAL = Path(__file__).parents[2] / "docs" / "writing-a-runtime.md"


@pytest.fixture
def lock(service, example_runtime):
    service.set(runtime=None)
    service.command.env["PYTHONPATH"] = str(example_runtime)
    (service.folder / "twinrun.toml").write_text(f"[runtimes.lockfile]\nfile = '{service.folder}/lock'\n")
    return service.folder / "lock"


def test_the_manual_quotes_it_truly():
    quoted = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    source = (EXAMPLE / "twinrun_example_runtime.py").read_text()
    assert quoted
    assert [block for block in quoted if block not in source] == []


@pytest.mark.slow
def test_through_the_command_line(service, lock):
    words = ["run", "--runtime", "lockfile", "--image", service.image, "--model", service.model, "--json"]
    patch = write_diff(service.folder / "change.diff", LOSES_A_TENTH)
    run = service.command(*words, "--patch", patch, "--suite", "gsm8k", "--no-inspect").json
    assert (run["verdict"], run["runtime"], lock.exists()) == ("regressed", "lockfile", True)
    assert "--runtime lockfile" in run["command"]
    service.set(runtime="lockfile")
    env = {"HF_HUB_OFFLINE": 1, "TWINRUN_RUNTIMES__LOCKFILE__FILE": service.folder / "absent" / "lock"}
    *_, check = service.command("doctor", "--json", **env).json["checks"]
    assert (check["node"], check["status"], "Set `file`" in check["detail"]) == ("lockfile", "failed", True)


@pytest.mark.slow
def test_through_the_api_and_the_pages(service, lock):
    def page(path):
        return service.api.get(f"{service.url}/{path}").text

    service.set(runtime="lockfile")
    service.serve()
    with lock.open("a") as somebody:
        fcntl.flock(somebody, fcntl.LOCK_EX)
        run_id = service.submit(LOSES_A_TENTH, suites=["gsm8k"])
        eventually(lambda: service.progress(run_id)["waiting"])
        assert f"waiting for whoever holds {lock}" in page(f"runs/{run_id}")
    run = service.ended(run_id)
    assert (run["verdict"], run["targets"][0]["node"]) == ("regressed", "lockfile")
    assert "regressed" in page(f"runs/{run_id}")
    assert "Its scheduler hands out the GPUs" in page("")
