"""Looks at a node's disk and GPUs from inside a container. All but a download need only Python itself."""

from __future__ import annotations

import base64
import json
import os
import shutil
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
# The job brings along the few modules of twinrun that a query shares with the worker.
sys.path.insert(0, str(HERE))

from twinrun.errors import BadInput, NodeUnfit, TwinrunError  # noqa: E402

_CHUNK_BYTES = 16 * 1024 * 1024
_MAX_HEADER_BYTES = 100_000_000
_MAX_JSON_BYTES = 256 * 1024 * 1024
_FLOATS = {"F64": ("Q", "<d"), "F32": ("I", "<f"), "F16": ("H", "<e"), "BF16": ("H", "<f")}
# In E4M3 the top bit is the sign, and all of the other bits set is NaN.
_E4M3 = bytes(
    0 if code & 0x7F == 0x7F else 2 if code & 0x7F == 0 else 1 if code > 0x80 else 3 for code in range(256)
)


def listing(folder: str) -> dict[str, Any]:
    """Links lead nowhere in a container, and are listed as they are."""
    paths = [path for path in Path(folder).rglob("*") if path.is_symlink() or not path.is_dir()]
    names = {str(path.relative_to(folder)): path for path in paths}
    shown = sorted(name for name in names if not any(part.startswith(".") for part in Path(name).parts))
    return {"files": shown, "links": any(names[name].is_symlink() for name in shown)}


def fingerprint(folder: str) -> dict[str, Any]:
    from twinrun.checkpoints.folders import config_of, fingerprint

    if sockets := [path for path in Path(folder).rglob("*") if path.is_socket()]:
        raise BadInput(f"{sockets[0].name} in the checkpoint is a socket, and no arm may be given one.")
    return {"revision": fingerprint(Path(folder)), "config": config_of(Path(folder))}


def download(name: str, revision: str | None, part: Any = "checkpoint") -> dict[str, Any]:
    try:
        from twinrun.checkpoints import hub
    except ImportError as error:
        raise NodeUnfit(f"The image cannot download {name}: {error}. Give a folder on the node.") from error
    found = hub.fetch(name, revision, print, part)
    return {"folder": str(found.folder), "notes": found.notes, "config": found.config}


def prune(folder: str, dry_run: bool) -> list[int]:
    from twinrun.checkpoints.folders import prune_unfinished

    return prune_unfinished(Path(folder), dry_run)


def outline(folder: str, documents: list[str]) -> dict[str, Any]:
    """Each file's size, and as much of its beginning as is not weights."""
    from twinrun.checkpoints.folders import files_of

    found = {}
    for path in files_of(Path(folder)):
        with path.open("rb") as file:
            head = b""
            if path.suffix == ".safetensors":
                head = file.read(8)
                length = int.from_bytes(head, "little")
                head += file.read(length if length <= _MAX_HEADER_BYTES else 100)
            elif any(path.match(pattern) for pattern in documents):
                head = file.read(_MAX_JSON_BYTES)
        found[str(path.relative_to(folder))] = [path.stat().st_size, base64.b64encode(head).decode()]
    return found


def scales(folder: str, whole: list[list[Any]], tallied: list[list[Any]]) -> dict[str, Any]:
    def chunks(name: str, start: int, end: int) -> Any:
        with Path(folder, name).open("rb") as file:
            file.seek(start)
            for at in range(start, end, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, end - at))

    return {
        "whole": [base64.b64encode(b"".join(chunks(*place))).decode() for _, *place in whole],
        "tallied": [
            [sum(counts) for counts in zip((0, 0, 0), *(_count(chunk, dtype) for chunk in chunks(*place)))]
            for dtype, *place in tallied
        ],
    }


def _count(chunk: bytes, dtype: str) -> list[int]:
    """How many scales are NaN, negative and zero."""
    if dtype == "F8_E4M3":
        kinds = chunk.translate(_E4M3)
        return [kinds.count(kind) for kind in range(3)]
    code, layout = _FLOATS[dtype]
    counts = [0, 0, 0]
    codes: Any = memoryview(chunk)
    for bits, times in Counter(codes.cast(code)).items():
        packed = (bits << 16 if dtype == "BF16" else bits).to_bytes(struct.calcsize(layout), "little")
        (value,) = struct.unpack(layout, packed)
        for kind, holds in enumerate((not abs(value) < float("inf"), value < 0, value == 0)):
            counts[kind] += holds * times
    return counts


def exists(path: str) -> bool:
    return Path(path).exists()


def move(source: str, destination: str) -> None:
    """Whoever comes second finds the same files there."""
    try:
        Path(source).rename(destination)
    except OSError:
        if not Path(destination).is_dir():
            raise
        shutil.rmtree(source)


def command(words: list[str], timeout: float) -> dict[str, Any] | None:
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=timeout)
    except FileNotFoundError:
        return None
    except subprocess.TimeoutExpired:
        return {"code": 1, "out": "", "err": "it does not answer."}
    return {"code": done.returncode, "out": done.stdout, "err": done.stderr}


def gpus_in_sight(timeout: float) -> list[str]:
    """Their UUIDs, or their devices where the image has not asked for `nvidia-smi`."""
    reply = command(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], timeout)
    if reply and not reply["code"]:
        return list(reply["out"].split())
    return sorted(map(str, Path("/dev").glob("nvidia[0-9]*")))


def free_bytes(folders: list[str]) -> list[int]:
    return [shutil.disk_usage(folder).free for folder in folders]


def reach(url: str, timeout: float) -> str | None:
    """Why not, or None. Any HTTP status shows that the way is open."""
    import urllib.error
    import urllib.request

    try:
        urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=timeout).close()
    except urllib.error.HTTPError:
        return None
    except OSError as error:
        # A bare image has no certificate authorities, and a certificate came from somewhere.
        return None if "CERTIFICATE_VERIFY_FAILED" in str(error) else str(getattr(error, "reason", error))
    return None


def _do(job: dict[str, Any]) -> dict[str, Any]:
    queries: list[Any] = [
        listing,
        fingerprint,
        download,
        prune,
        outline,
        scales,
        exists,
        move,
        command,
        gpus_in_sight,
        free_bytes,
        reach,
    ]
    try:
        return {"answer": {query.__name__: query for query in queries}[job.pop("do")](**job)}
    except TwinrunError as error:
        return {"error": type(error).__name__, "message": str(error)}
    except OSError as error:
        return {"error": "NodeFault", "message": f"The node's disk failed: {error}"}
    except Exception as error:
        # An old Python or an odd library is the image's fault, and the node may serve others well.
        version = sys.version.split()[0]
        return {"error": "NodeUnfit", "message": f"The image's Python {version} failed: {error!r}"}


if __name__ == "__main__":
    os.umask(0o022)
    (HERE / "events.jsonl").write_text(json.dumps(_do(json.loads((HERE / "job.json").read_text()))) + "\n")
