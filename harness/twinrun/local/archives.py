"""Sets of files, and the tar stream that carries one to a Docker engine without a copy on disk."""

import fnmatch
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Link:
    target: str


# By path: a file of this machine, literal content, a symbolic link, or None for a folder.
Files = dict[str, Path | bytes | Link | None]


def tree(folder: Path, destination: str, without: Sequence[str] = ()) -> Files:
    """The files under `folder`, less the files and folders whose own name matches a glob in `without`."""
    unwanted = re.compile("|".join(map(fnmatch.translate, without)) or "$^").match
    files: Files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not unwanted(name))
        inside = destination + parent.removeprefix(str(folder))
        for name in sorted(names):
            if not unwanted(name) and (path := Path(parent, name)).is_file():
                files[f"{inside}/{name}"] = path
    return files


def write(files: Files, folder: Path) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir(exist_ok=True)
        elif isinstance(content, Link):
            path.symlink_to(content.target)
        else:
            data = content.read_bytes() if isinstance(content, Path) else content
            path.write_bytes(data)
            path.chmod(_mode(data))


def tar_stream(files: Files) -> Iterator[bytes]:
    pending = bytearray()
    parents = {
        str(parent): None
        for folder in {name.rpartition("/")[0] for name in files}
        for parent in [PurePosixPath(folder), *PurePosixPath(folder).parents]
        if parent.name
    }
    for name, content in sorted((parents | files).items()):
        for piece in _member(name, content):
            pending += piece
            if len(pending) >= _CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, content: Path | bytes | Link | None) -> Iterator[bytes]:
    member = tarfile.TarInfo(name.lstrip("/"))
    if content is None:
        member.type, member.mode = tarfile.DIRTYPE, 0o1777 if name == "/tmp" else 0o755
        yield member.tobuf()
    elif isinstance(content, Link):
        member.type, member.linkname = tarfile.SYMTYPE, content.target
        yield member.tobuf()
    elif isinstance(content, bytes):
        member.size, member.mode = len(content), _mode(content)
        yield member.tobuf() + content
    else:
        status = content.stat()
        # Bytecode is valid only while its source keeps its time.
        member.size, member.mtime = status.st_size, int(status.st_mtime)
        member.mode = 0o755 if status.st_mode & 0o100 else 0o644
        yield member.tobuf()
        with content.open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
    yield bytes(-member.size % tarfile.BLOCKSIZE)


def _mode(content: bytes) -> int:
    return 0o755 if content.startswith(b"#!") else 0o644
