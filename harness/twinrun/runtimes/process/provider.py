"""The process runtime as a plug-in. Its one node is this machine, and its servers die with twinrun."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from twinrun import local
from twinrun.files.text import typed_path
from twinrun.records.values import Value
from twinrun.runtimes import checks, shelves
from twinrun.runtimes.disks import prune_local_downloads
from twinrun.runtimes.gpus import find_gpus
from twinrun.runtimes.process.runtime import INSTALLED, SHELVES, ProcessRuntime, is_installed
from twinrun.runtimes.process.scratch import clear_abandoned
from twinrun.runtimes.provider import Keep, Provider, Pruned, Say


class ProcessProvider(Provider[Value]):
    default_image = INSTALLED
    pins_images = True
    name = "local"
    label = "this machine"

    def open(self, run_id: str, owner: str, say: Say) -> ProcessRuntime:
        return ProcessRuntime(self.cache, say)

    def prune(self, keep: Keep) -> Iterator[Pruned]:
        if not keep.dry_run:
            yield from (Pruned("download") for _ in prune_local_downloads(dry_run=False))

    @classmethod
    def prune_cache(cls, cache: Path, keep: Keep) -> Iterator[Pruned]:
        if not keep.dry_run:
            yield from [Pruned("folder")] * clear_abandoned(cache)
        for name in shelves.prune(cache / SHELVES, keep.shelves_since, dry_run=keep.dry_run):
            yield Pruned("shelf", name)

    def pinned(self, image: str, say: Say, *, moves: bool) -> str:
        with closing(self.open("pin", "", say)) as runtime:
            return runtime.pinned(image)

    def follows(self, image: str) -> bool:
        """For an image's name it would run the installed vLLM, and find that unchanged every night."""
        return is_installed(image)

    def keeps(self, image: str) -> bool:
        """A link can move on to a new folder, where any other installation is replaced."""
        link = typed_path(image)
        return image.startswith(local.PREFIX) or (link.is_symlink() and link.is_dir())

    def checks(self, say: Say) -> Iterator[checks.Check]:
        yield checks.tried("gpus", lambda: checks.gpus(find_gpus()))
