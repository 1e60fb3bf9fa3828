"""What a container is shown of its node's disk: one checkpoint, and the hub cache."""

import os
from collections.abc import Mapping
from pathlib import Path

from docker.types import Mount
from huggingface_hub import get_token
from huggingface_hub.constants import HF_HUB_CACHE

from twinrun.checkpoints import files_of
from twinrun.nodes import Node

CHECKPOINT = "/checkpoint"
HUB_CACHE = "/huggingface"

_HUB_VOLUME = "twinrun-hub"


def hub_cache(node: Node) -> dict[str, dict[str, str]]:
    """As the SDK's `volumes`, which the engine makes if it is not there."""
    source = node.hub_cache or _HUB_VOLUME
    if node.url is None:
        source = str(Path(HF_HUB_CACHE).absolute())
        Path(source).mkdir(parents=True, exist_ok=True)
    return {source: {"bind": HUB_CACHE, "mode": "rw"}}


def hub_environment() -> dict[str, str]:
    inherited = {"HF_TOKEN": get_token(), "HF_ENDPOINT": os.environ.get("HF_ENDPOINT")}
    return {name: value for name, value in inherited.items() if value} | {"HF_HUB_CACHE": HUB_CACHE}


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
