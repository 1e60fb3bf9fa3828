"""What a container is shown of its node's disk: one checkpoint and the hub cache, both read-only."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from docker.types import Mount
from huggingface_hub import get_token
from huggingface_hub.constants import HF_HUB_CACHE

from twinrun import server_args
from twinrun.checkpoints.folders import files_of, name_of
from twinrun.runtimes import jobs
from twinrun.runtimes.docker.nodes import Node

CHECKPOINT = "/checkpoint"
HUB_CACHE = "/huggingface"
PRIVATE = f"/{jobs.FOLDER}/private"
"""Any user can write here, and it goes with the container."""

_HUB_VOLUME = "twinrun-hub"
_PRIVATE_CACHE = f"{PRIVATE}/hub"
_FURNISH = Path(__file__).parents[1] / "inside" / "private.py"


def hub_cache(node: Node, *, writable: bool = False) -> dict[str, dict[str, str]]:
    """As the SDK's `volumes`, which the engine makes if it is not there."""
    source = node.hub_cache or _HUB_VOLUME
    if node.url is None:
        source = str(Path(HF_HUB_CACHE).absolute())
        Path(source).mkdir(parents=True, exist_ok=True)
    return {source: {"bind": HUB_CACHE, "mode": "rw" if writable else "ro"}}


def hub_environment() -> dict[str, str]:
    """For twinrun's own downloads."""
    token = get_token()
    return _hub_settings() | {"HF_HUB_CACHE": HUB_CACHE} | ({"HF_TOKEN": token} if token else {})


def arm_environment() -> dict[str, str]:
    """With no token, and no password in a mirror's address."""
    settings = {name: re.sub(r"//[^/]*@", "//", value) for name, value in _hub_settings().items()}
    return settings | {"HF_HUB_CACHE": _PRIVATE_CACHE, "HF_MODULES_CACHE": f"{PRIVATE}/modules"}


def _hub_settings() -> dict[str, str]:
    return {name: value for name in ("HF_ENDPOINT", "HF_HUB_OFFLINE") if (value := os.environ.get(name))}


def in_hub_cache(snapshot: Path) -> str:
    return str(Path(HUB_CACHE, *snapshot.parts[-3:]))


def named(folder: Path, args: Sequence[str]) -> str:
    """The path that the server is given. vllm-omni may choose its pipeline by the last part."""
    name = name_of(folder) or "checkpoint"
    # Older releases of transformers make a package's name of it, and take a dot for the start of a module.
    if server_args.trusts_remote_code(args) and not server_args.is_omni(args):
        name = name.replace(".", "_")
    return f"{PRIVATE}/served/{name}"


def furnishing(checkpoint: str, named: str) -> tuple[jobs.Job, list[str]]:
    """The file to add to an arm's job, and the words to put before its command."""
    given = {"shared": HUB_CACHE, "private": _PRIVATE_CACHE, "checkpoint": checkpoint, "named": named}
    words = ["python3", "-I", "-S", f"/{jobs.FOLDER}/furnish.py", json.dumps(given)]
    return {"furnish.py": _FURNISH.read_bytes()}, words


def local_folder(folder: Path) -> list[Mount]:
    files = files_of(folder)
    if any(file.is_symlink() for file in files):
        return file_by_file({str(file.relative_to(folder)): file.resolve() for file in files})
    return whole_folder(folder.resolve())


def whole_folder(folder: Path) -> list[Mount]:
    return [Mount(CHECKPOINT, str(folder), "bind", read_only=True)]


def file_by_file(files: Mapping[str, Path]) -> list[Mount]:
    """A folder of the hub's cache holds links, which would lead nowhere inside a container."""
    return [Mount(f"{CHECKPOINT}/{name}", str(path), "bind", read_only=True) for name, path in files.items()]
