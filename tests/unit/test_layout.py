"""The library's root stays small, and the contracts in `.importlinter` catch what they are for."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_root_has_at_most_ten_loose_modules():
    loose = sorted(path.name for path in (ROOT / "harness" / "twinrun").glob("*.py"))
    assert 0 < len(loose) <= 10, loose


@pytest.mark.parametrize(
    ("file", "line", "broken"),
    [
        ("twinrun/records/gpus.py", "import twinrun.statistics.counts", "or a lower one"),
        ("twinrun/unplaced.py", "", "or a lower one"),
        ("twinrun/runs/plan.py", "import twinrun_service.errors", "imports the service"),
        ("twinrun/patches/paths.py", "import twinrun.github.api", "import each other"),
        ("twinrun/compare/lines.py", "from twinrun.compare import Comparison", "by way of others"),
    ],
)
def test_a_stray_import_breaks_a_contract(file, line, broken, tmp_path):
    for package in ("harness/twinrun", "service/twinrun_service"):
        shutil.copytree(ROOT / package, tmp_path / Path(package).name, ignore=shutil.ignore_patterns("*.pyc"))
    with (tmp_path / file).open("a") as source:
        source.write(f"{line}\n")
    command = [
        Path(sys.executable).with_name("lint-imports"),
        "--no-cache",
        "--config",
        ROOT / ".importlinter",
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env={"PYTHONPATH": ROOT, "COLUMNS": "200"}, capture_output=True, text=True
    )
    assert (done.returncode, f"{broken} BROKEN" in done.stdout) == (1, True), done.stdout + done.stderr
