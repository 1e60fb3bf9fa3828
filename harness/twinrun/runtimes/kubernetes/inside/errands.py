"""What twinrun does inside a pod. It is sent anew for each errand, so no arm can change it.

The next line of standard input names a function and its arguments, and the answer goes to standard output.
"""

from __future__ import annotations

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

JOB = Path("/twinrun-job")
LOG, EXIT = JOB / "server.log", JOB / "exit"
WRITABLE = (JOB, Path("/tmp"), Path("/dev/shm"))
KEEPER = b"twinrun-keeper"
_CHUNK_BYTES = 4 * 1024 * 1024


def take(folder: str, sizes: dict[str, int]) -> None:
    """The files follow on standard input, one after the other."""
    for name, left in sizes.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        with Path(folder, name).open("wb") as file:
            while left:
                if not (chunk := sys.stdin.buffer.read(min(left, _CHUNK_BYTES))):
                    raise OSError(f"{name} was cut off")
                left -= file.write(chunk)


def job(sizes: dict[str, int], env: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        take(folder, sizes)
        done = subprocess.run(
            ["python3", f"{folder}/agent.py"], env={**os.environ, **env}, capture_output=True
        )
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed")
        return Path(folder, "events.jsonl").read_text()


def beat() -> None:
    _require_keeper()
    os.kill(1, signal.SIGUSR1)


def stop() -> None:
    """End every process of the container but its first and this one."""
    _require_keeper()
    while _others():
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        time.sleep(0.05)


def launch(sizes: dict[str, int], command: list[str], shelf: list[str] | None) -> None:
    """`shelf` is a folder to copy, and where to."""
    stop()
    for top in WRITABLE:
        _empty(top)
    take(str(JOB), sizes)
    if shelf:
        Path(shelf[1]).mkdir()
        if Path(shelf[0]).is_dir():
            shutil.copytree(shelf[0], shelf[1], dirs_exist_ok=True)
    log = LOG.open("wb")
    if os.fork():
        return
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        code = subprocess.call(command, start_new_session=True)
        EXIT.with_suffix(".new").write_text(str(code if code >= 0 else 128 - code))
        EXIT.with_suffix(".new").rename(EXIT)
    finally:
        os._exit(0)


def look(offset: int, wait_s: float) -> dict[str, Any]:
    """Returns early when the server has ended, or has written to its log a second ago."""
    deadline = time.monotonic() + wait_s
    while time.monotonic() < deadline and not EXIT.exists():
        if LOG.stat().st_size > offset:
            deadline = min(deadline, time.monotonic() + 1)
        time.sleep(0.1)
    code = int(EXIT.read_text()) if EXIT.exists() else None
    with LOG.open("rb") as log:
        log.seek(offset)
        data = log.read(_CHUNK_BYTES)
    more = len(data) == _CHUNK_BYTES
    return {"log": base64.b64encode(data).decode(), "more": more, "code": None if more else code}


def events(offset: int) -> str:
    with (JOB / "events.jsonl").open("rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read()).decode()


def shelve(source: str, shelf: str, age_s: float) -> None:
    """Keep what stock has recorded. What is newer on the shelf than its start is another run's."""
    Path(shelf).mkdir(parents=True, exist_ok=True)
    for old in _files(shelf):
        with suppress(FileNotFoundError):
            if not Path(source, old).exists() and Path(shelf, old).stat().st_mtime < time.time() - age_s:
                Path(shelf, old).unlink()
    for name in _files(source):
        new, kept = Path(source, name), Path(shelf, name)
        if not (kept.exists() and _stamp(kept) == _stamp(new)):
            kept.parent.mkdir(parents=True, exist_ok=True)
            draft = kept.with_name(f".{os.urandom(6).hex()}")
            shutil.copy2(new, draft)
            draft.rename(kept)
    os.utime(shelf)


def prune(shelves: str, since: float, dry_run: bool) -> list[str]:
    old = sorted(shelf for shelf in Path(shelves).glob("*") if shelf.stat().st_mtime < since)
    for shelf in [] if dry_run else old:
        shutil.rmtree(shelf)
    return [shelf.name for shelf in old]


def _require_keeper() -> None:
    if KEEPER not in Path("/proc/1/cmdline").read_bytes():
        raise OSError("the container shares its processes with others")


def _others() -> bool:
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state = (folder / "stat").read_text().rpartition(") ")[2][:1]
            if int(folder.name) not in (1, os.getpid()) and state != "Z":
                return True
    return False


def _empty(folder: Path) -> None:
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            entry.chmod(0o700)
            _empty(entry)
            entry.rmdir()
        else:
            entry.unlink()


def _files(folder: str) -> list[Path]:
    paths = Path(folder).rglob("*")
    return [path.relative_to(folder) for path in paths if path.is_file() and not path.is_symlink()]


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


if __name__ == "__main__":
    os.umask(0o022)
    given = json.loads(sys.stdin.buffer.readline())
    try:
        print(json.dumps({"answer": globals()[given.pop("do")](**given)}))
    except OSError as error:
        print(json.dumps({"trouble": str(error)}))
