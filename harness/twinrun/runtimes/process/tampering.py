"""Notice what a process changes of the files that stock and later runs read, since nothing can forbid it."""

import hashlib
import json
import os
import stat
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from twinrun.errors import ProofFailed
from twinrun.files.artifacts import write_atomically

_BYTECODE_CHECK = Path(__file__).parents[1] / "inside" / "bytecode.py"
_BEFORE = "watched.json"
_NOTES = "spoiled"
# Sources, tables and configurations are smaller. Weights and shared objects would take too long.
_HASHED_BYTES = 2 * 1024 * 1024
_CODE = (".py", ".pyc", ".pth")
_NEVER_READ = (".lock", ".log", "nohup.out")


class Stamp(NamedTuple):
    size: int
    modified: int
    inode: int
    changed: int
    """Zero for a file with several names, since giving it another one moves this time too."""
    sha256: str | None = None


Stamps = dict[str, Stamp]


@dataclass(frozen=True)
class Watched:
    python: str | None
    """The one that checks new bytecode against its source, if that is wanted."""
    own: Sequence[str]
    """vLLM's packages and the checkpoint, in which any file counts."""
    imports: Sequence[str] = ()
    """The Python's path. Libraries there may add kernels to themselves, so of new files only code counts."""
    hub: str | None = None
    """It grows by downloads and shrinks by cleaning, at any time."""

    @property
    def roots(self) -> list[str]:
        return [*self.own, *self.imports, *filter(None, [self.hub])]

    def stamps(self) -> Stamps:
        snapshots = Path(self.hub).glob("*/snapshots") if self.hub else ()
        roots = {
            *self.own,
            *map(str, snapshots),
            *(p for folder in self.imports for p in _importable(folder)),
        }
        return {path: stamp for root in roots for path, stamp in _walk(root)}

    def spoiled(self, before: Stamps) -> list[str]:
        now = self.stamps()
        differing = [path for path in {*before, *now} if not _same(path, before.get(path), now.get(path))]
        cached = {path for path in differing if "/__pycache__/" in path}
        counted = [p for p in differing if p not in cached and self._counts(p, p in before, p in now)]
        return sorted(counted) + self._planted(cached & now.keys())

    def _counts(self, path: str, was_there: bool, is_there: bool) -> bool:
        if was_there and is_there:
            return True
        if self.hub and _within(path, [self.hub]):
            return _within(path, self.own) if was_there else not _is_download(Path(path), Path(self.hub))
        return was_there or _within(path, self.own) or path.endswith(_CODE)

    def _planted(self, cached: Iterable[str]) -> list[str]:
        """Python writes bytecode as it imports, which is harmless as long as the source gives the same."""
        if not (self.python and (names := b"\0".join(map(os.fsencode, sorted(cached))))):
            return []
        command = [self.python, "-I", "-S", "-B", str(_BYTECODE_CHECK)]
        done = subprocess.run(command, input=names, capture_output=True)
        return [
            os.fsdecode(name) for name in (names if done.returncode else done.stdout).split(b"\0") if name
        ]


@contextmanager
def watching(watched: Watched, folder: Path, cache: Path) -> Iterator[None]:
    """Raises ProofFailed at either end. `folder` keeps enough for `review`, should this process be killed."""
    refuse_spoiled(cache, watched.roots)
    before = watched.stamps()
    own = {path: _hashed(path, stamp) for path, stamp in before.items() if _within(path, watched.own)}
    kept = {"watched": asdict(replace(watched, imports=())), "stamps": own}
    if watched.hub:
        kept["stamps"] = {path: each for path, each in before.items() if _within(path, [watched.hub])} | own
    write_atomically(folder / _BEFORE, json.dumps(kept).encode())
    try:
        yield
    finally:
        _note(cache, watched.spoiled(before | own))
        (folder / _BEFORE).unlink(missing_ok=True)
    refuse_spoiled(cache, watched.roots)


def review(folder: Path, cache: Path) -> None:
    """Note what has changed under another start, which still runs or whose owner was killed."""
    with suppress(FileNotFoundError, PermissionError, ValueError):
        kept = json.loads((folder / _BEFORE).read_bytes())
        before = {path: Stamp(*stamp) for path, stamp in kept["stamps"].items()}
        _note(cache, Watched(**kept["watched"]).spoiled(before))


def refuse_spoiled(cache: Path, roots: Sequence[str]) -> None:
    """A file counts as spoiled for as long as it is as an arm left it."""
    for note in sorted((cache / _NOTES).glob("*.json")):
        with suppress(FileNotFoundError):
            left = {path: stamp and Stamp(*stamp) for path, stamp in json.loads(note.read_bytes()).items()}
            still = [path for path, stamp in left.items() if _same(path, stamp, _stamp(path))]
            if not still:
                note.unlink()
            elif ours := [path for path in still if _within(path, roots)]:
                raise ProofFailed(_explained(ours, left, note))


def _explained(paths: Sequence[str], left: Mapping[str, Stamp | None], note: Path) -> str:
    more = f", and {len(paths) - 1} more changed" if paths[1:] else ""
    return (
        f"{paths[0]} was {'written' if left[paths[0]] else 'removed'} while an arm ran{more}. "
        "Stock reads that too, so no verdict can rest on it. Undo the change, or reinstall the file. "
        f"If the change was your own, delete {note}."
    )


def _note(cache: Path, paths: Sequence[str]) -> None:
    if paths:
        left = {path: (stamp := _stamp(path)) and _hashed(path, stamp) for path in paths}
        name = hashlib.sha256(repr(paths).encode()).hexdigest()[:12]
        write_atomically(cache / _NOTES / f"{name}.json", json.dumps(left).encode())


def _importable(folder: str) -> list[str]:
    """A folder on PYTHONPATH may also hold the user's work, and only a site's folder is watched whole."""
    try:
        entries = list(Path(folder).iterdir())
    except OSError:
        return []
    is_site = any(entry.suffix == ".dist-info" for entry in entries)
    return [
        str(entry)
        for entry in entries
        if is_site
        or entry.name.endswith((*_CODE, ".so", "__pycache__"))
        or os.path.exists(entry / "__init__.py")  # noqa: PTH110
    ]


def _walk(root: str) -> Iterator[tuple[str, Stamp]]:
    pending, seen = [root], set()
    while pending:
        path = pending.pop()
        with suppress(OSError):
            found = os.stat(path)  # noqa: PTH116
            if stat.S_ISREG(found.st_mode) and not path.endswith(_NEVER_READ):
                yield path, _stamp_of(found)
            # Links can form a circle.
            elif stat.S_ISDIR(found.st_mode) and (found.st_dev, found.st_ino) not in seen:
                seen.add((found.st_dev, found.st_ino))
                names = sorted(os.listdir(path))  # noqa: PTH208
                pending += [f"{path}/{name}" for name in names if not name.startswith(".")]


def _stamp(path: str) -> Stamp | None:
    with suppress(OSError):
        return _stamp_of(Path(path).stat())
    return None


def _stamp_of(found: os.stat_result) -> Stamp:
    return Stamp(found.st_size, found.st_mtime_ns, found.st_ino, found.st_ctime_ns * (found.st_nlink == 1))


def _hashed(path: str, stamp: Stamp) -> Stamp:
    if stamp.size <= _HASHED_BYTES and "/__pycache__/" not in path:
        with suppress(OSError):
            return stamp._replace(sha256=hashlib.sha256(Path(path).read_bytes()).hexdigest())
    return stamp


def _same(path: str, old: Stamp | None, now: Stamp | None) -> bool:
    if old is None or now is None:
        return old is now
    if old.sha256 and not (old.changed and old[:4] == now[:4]):
        return old.sha256 == _hashed(path, now).sha256
    return old[:3] == now[:3] and (old.changed == now.changed or not (old.changed and now.changed))


def _within(path: str, roots: Sequence[str]) -> bool:
    return any(path == root or path.startswith(f"{root}/") for root in roots)


def _is_download(path: Path, hub: Path) -> bool:
    """The hub's client links a snapshot's file to a blob, unless the disk has no links."""
    if path.is_symlink():
        return "blobs" in path.readlink().parts
    return not any((hub / path.relative_to(hub).parts[0]).glob("blobs/*"))
