"""Where an arm in a container finds its job, its checkpoint and the hub cache, whoever runs the container."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from huggingface_hub import get_token

from twinrun import server_args
from twinrun.checkpoints import companions
from twinrun.checkpoints.companions import Companion
from twinrun.checkpoints.folders import files_of, name_of
from twinrun.runtimes import jobs
from twinrun.runtimes.base import Launch

CHECKPOINT = "/checkpoint"
HUB_CACHE = "/huggingface"
PRIVATE = f"/{jobs.FOLDER}/private"
"""Any user can write here, and it goes with the start."""
AGENT = ("python3", f"/{jobs.FOLDER}/{jobs.AGENT}")

_BROUGHT = "/brought"
_PRIVATE_CACHE = f"{PRIVATE}/hub"
_FURNISH = Path(__file__).parent / "inside" / "private.py"


def hub_environment() -> dict[str, str]:
    """For twinrun's own downloads."""
    token = get_token()
    return _hub_settings() | {"HF_HUB_CACHE": HUB_CACHE} | ({"HF_TOKEN": token} if token else {})


def arm_environment() -> dict[str, str]:
    """With no token, and no password in a mirror's address."""
    settings = {name: re.sub(r"//[^/]*@", "//", value) for name, value in _hub_settings().items()}
    return settings | {"HF_HUB_CACHE": _PRIVATE_CACHE, "HF_MODULES_CACHE": f"{PRIVATE}/modules"}


def brought_parts(launch: Launch) -> dict[str, Path]:
    """For an arm on twinrun's own disk."""
    wholes = {_place_of(x, path): path for x, path in launch.companions.items() if x.part == "path"}
    return {inside: path for place, whole in wholes.items() for inside, path in parts(whole, place).items()}


def parts(whole: Path, place: str = CHECKPOINT) -> dict[str, Path]:
    """What to show where. A folder of the hub's cache holds links, which lead nowhere in a container."""
    files = files_of(whole) if whole.is_dir() else []
    if any(file.is_symlink() for file in files):
        return {f"{place}/{file.relative_to(whole)}": file.resolve() for file in files}
    return {place: whole.resolve()}


def start_job(launch: Launch, checkpoint: str, host: str, port: int) -> tuple[jobs.Job, list[str]]:
    """And the words that come before its command."""
    if launch.checkpoint is None:
        return jobs.start(launch, checkpoint, host, port), []
    folders = {wanted: _place_of(wanted, folder) for wanted, folder in launch.companions.items()}
    located = replace(launch, args=companions.with_folders(launch.args, folders))
    named = _named(launch.checkpoint, launch.args)
    given = {"shared": HUB_CACHE, "private": _PRIVATE_CACHE, "checkpoint": checkpoint, "named": named}
    words = ["python3", "-I", "-S", f"/{jobs.FOLDER}/furnish.py", json.dumps(given)]
    return jobs.start(located, named, host, port) | {"furnish.py": _FURNISH.read_bytes()}, words


def _hub_settings() -> dict[str, str]:
    return {name: value for name in ("HF_ENDPOINT", "HF_HUB_OFFLINE") if (value := os.environ.get(name))}


def _place_of(wanted: Companion, path: Path) -> str:
    if wanted.part == "path" and path.is_absolute():
        return f"{_BROUGHT}/{hashlib.sha256(bytes(path)).hexdigest()[:12]}/{path.name}"
    return str(Path(HUB_CACHE, *path.parts[-3:]))


def _named(folder: Path, args: Sequence[str]) -> str:
    """The path that the server is given. vllm-omni may choose its pipeline by the last part."""
    name = name_of(folder) or "checkpoint"
    # Older releases of transformers make a package's name of it, and take a dot for the start of a module.
    if server_args.trusts_remote_code(args) and not server_args.is_omni(args):
        name = name.replace(".", "_")
    return f"{PRIVATE}/served/{name}"
