"""Install twinrun as a stranger does: from a wheel or a git URL, into a new virtual environment."""

import subprocess
import sys
from pathlib import Path

from tests.conftest import tool

ROOT = Path(__file__).parents[2]


def install(source, folder):
    """The wheel goes on this Python with the locked dependencies, and git's copy on 3.13 with the newest."""
    _uv("build", "--out-dir", folder, ROOT)
    if source == "wheel":
        python, wanted = sys.executable, [*folder.glob("*.whl"), "--constraint", ROOT / "requirements.lock"]
    else:
        python = tool("python3.13")
        wanted = [f"twinrun @ git+{_repository(folder).as_uri()}"]
    _uv("venv", "--python", python, folder / "venv")
    _uv("pip", "install", "--python", folder / "venv", *wanted)
    return folder / "venv" / "bin"


def use(command, installed):
    command.program = installed / "twinrun"
    command.env.pop("PYTHONPATH", None)


def _uv(*args):
    subprocess.run([Path(sys.executable).with_name("uv"), "--quiet", *map(str, args)], check=True)


def _repository(folder):
    """Of the files as they are now. The checkout's own history may be shallow, or behind them."""
    subprocess.run(["tar", "-xf", *folder.glob("*.tar.gz")], cwd=folder, check=True)
    [source] = folder.glob("twinrun-*/")
    (source / "PKG-INFO").unlink()
    git = [tool("git"), "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    git += ["-c", "commit.gpgsign=false"]
    for args in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "All"]):
        subprocess.run([*git, *args], cwd=source, check=True)
    return source
