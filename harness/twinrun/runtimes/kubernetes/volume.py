"""The volume that holds checkpoints, the hub cache and stock's recordings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from twinrun.checkpoints.folders import CONFIGS, checkpoint_folder
from twinrun.errors import BadInput, NodeFault
from twinrun.local.archives import Files
from twinrun.runtimes import jobs, layout
from twinrun.runtimes.base import Build
from twinrun.runtimes.far_disk import FarDisk, is_folder
from twinrun.runtimes.kubernetes.manifests import CLERK, VOLUME
from twinrun.runtimes.kubernetes.pods import Pod

_CHUNK_BYTES = 1024 * 1024


class Volume(FarDisk):
    """A folder under /models is the volume's own. Any other is this machine's, and is copied there once."""

    def __init__(self, desk: Callable[[Build], Pod], label: str, cache: Path, say: Callable[[str], None]):
        super().__init__(label, cache, say)
        self._submit = desk
        self._desk: Pod | None = None

    def close(self) -> None:
        if self._desk:
            self._desk.abandon()
            self._desk = None

    def check(self, model: str) -> None:
        if is_folder(model) and not Path(model).is_relative_to(VOLUME):
            checkpoint_folder(model)

    def has(self, path: str, build: Build) -> bool:
        return Path(path).is_relative_to(VOLUME) and bool(self._tend(build, "exists", {"path": path}))

    def _folder(self, model: str, build: Build) -> Path:
        if not Path(model).is_relative_to(VOLUME):
            return self._copy_of(checkpoint_folder(model), build).folder
        if not any(self.has(f"{model}/{config}", build) for config in CONFIGS):
            raise BadInput(f"There is no checkpoint at {model}, where {VOLUME} is the top of {self._label}.")
        return Path(model)

    def _read(self, folder: Path, build: Build, do: str, **given: object) -> Any:
        return self._tend(build, do, {"folder": inside(folder), **given})

    def _tend(self, build: Build, do: str, given: Mapping[str, object]) -> Any:
        env = layout.hub_environment() | {"HOME": "/tmp"} if do == "download" else {}
        return jobs.answer(self._open(build).finished(CLERK, jobs.query(do, given), env))

    def _put(self, build: Build, files: Files) -> None:
        paths = {name: path for name, path in files.items() if isinstance(path, Path)}
        sizes = {name: path.stat().st_size for name, path in paths.items()}
        chunks = (chunk for path in paths.values() for chunk in _chunks(path))
        self._open(build).errand(CLERK, "take", chunks, folder=layout.HUB_CACHE, sizes=sizes)

    def _open(self, build: Build) -> Pod:
        with suppress(NodeFault):
            if self._desk and self._desk.suits(build) and self._desk.waiting_for() is None:
                return self._desk
        self.close()
        self._desk = self._submit(build)
        self._desk.wait(self._say)
        return self._desk


def inside(folder: Path) -> str:
    """Where a pod finds a checkpoint."""
    return str(Path(layout.HUB_CACHE, folder))


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
