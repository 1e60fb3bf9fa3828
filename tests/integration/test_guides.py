"""The guides' commands run as they are written, with the stand-in in the place of each image."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration.test_python import write_scores
from tests.standin.installs import LOSES_A_TENTH, MENDS_LOADING, make_venv, write_diff
from tests.unit.test_inspection import MODELOPT, Checkpoint

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# These need a forge, a cluster, vLLM's releases or a process that stays. Each has tests of its own.
ELSEWHERE = re.compile(r"--pr |--commits |--runtime (kubernetes|slurm)|twinrun (serve|doctor|fix track)")


@pytest.mark.parametrize("guide", ["carry-a-stack", "publish-a-checkpoint", "find-why-arms-differ"])
def test_its_commands_reach_an_answer(guide, twinrun, standin_venv, sums, tmp_path):
    for number, name in enumerate(("parent", "nvfp4", "nvfp4-mlp-only")):
        (tmp_path / name).mkdir()
        Checkpoint(tmp_path / name, MODELOPT).save()
        (tmp_path / name / "README.md").write_text(str(number))
    (tmp_path / "patches").mkdir()
    write_diff(tmp_path / "patches" / "1.diff", LOSES_A_TENTH)
    write_diff(tmp_path / "my.diff", MENDS_LOADING)
    write_scores(tmp_path / "bf16", 180)
    write_scores(tmp_path / "scores", 170)
    (tmp_path / "server.log").write_text("KeyError: 'weight_scale'\n")
    twinrun.env |= {"TWINRUN_RUNTIME": "process", "TWINRUN_GSM8K_DIR": str(sums), "TWINRUN_MAX_PASSES": "1"}
    stand_ins = {
        "vllm/vllm-openai:v0.29.0": standin_venv,
        "vllm/vllm-openai:v0.30.0": str(make_venv(tmp_path / "next")),
        "nvidia/Qwen3-30B-A3B-NVFP4": "./nvfp4",
        "Qwen/Qwen3-30B-A3B": "./parent",
        "nvfp4": "scores",
    }
    text = (ROOT / "docs" / "guides" / f"{guide}.md").read_text()
    lines = [
        line
        for line in re.findall(r"^(?:\$ )?(twinrun [a-z]+(?: [-\w~].*)?)$", text, re.MULTILINE)
        if _is_a_command(line)
    ]
    assert len(lines) >= 3
    for line in sorted(lines, key=lambda line: line.startswith("twinrun show")):
        if line.startswith("twinrun show"):
            stand_ins |= dict.fromkeys(("ID", "433e"), twinrun("runs", "--json").json["runs"][0]["id"])
        done = twinrun(*(stand_ins.get(word, word) for word in shlex.split(line)[1:]))
        assert (done.code != 2, ": error" in done.out, "Traceback" in done.err) == (True, False, False), (
            line,
            done,
        )


def _is_a_command(line):
    return not (ELSEWHERE.search(line) or line.endswith((".", ":")))


def test_the_manual_builds_strictly_as_a_site_with_search(tmp_path):
    mkdocs = shutil.which("mkdocs", path=Path(sys.executable).parent)
    subprocess.run([mkdocs, "build", "--strict", "--quiet", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert "--after-model" in (tmp_path / "commands" / "index.html").read_text()
    assert "Carry a stack" in (tmp_path / "search" / "search_index.json").read_text()
