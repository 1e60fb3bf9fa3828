"""What a container sees of its node: its checkpoint, its companions and the hub cache, all read-only."""

from collections.abc import Mapping
from pathlib import Path

from docker.types import Mount
from huggingface_hub.constants import HF_HUB_CACHE

from twinrun.runtimes import layout
from twinrun.runtimes.base import Launch
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.layout import CHECKPOINT as CHECKPOINT
from twinrun.runtimes.layout import HUB_CACHE as HUB_CACHE
from twinrun.runtimes.layout import hub_environment as hub_environment

_HUB_VOLUME = "twinrun-hub"


def hub_cache(node: Node, *, writable: bool = False) -> dict[str, dict[str, str]]:
    """As the SDK's `volumes`, which the engine makes if it is not there."""
    source = node.hub_cache or _HUB_VOLUME
    if node.url is None:
        source = str(Path(HF_HUB_CACHE).absolute())
        Path(source).mkdir(parents=True, exist_ok=True)
    return {source: {"bind": HUB_CACHE, "mode": "rw" if writable else "ro"}}


def local_folder(folder: Path) -> list[Mount]:
    return [_shown(inside, path) for inside, path in layout.parts(folder).items()]


def brought(launch: Launch) -> list[Mount]:
    return [_shown(inside, path) for inside, path in layout.brought_parts(launch).items()]


def whole_folder(folder: Path) -> list[Mount]:
    return [_shown(CHECKPOINT, folder)]


def file_by_file(files: Mapping[str, Path]) -> list[Mount]:
    return [_shown(f"{CHECKPOINT}/{name}", path) for name, path in files.items()]


def _shown(inside: str, path: Path) -> Mount:
    return Mount(inside, str(path), "bind", read_only=True)
