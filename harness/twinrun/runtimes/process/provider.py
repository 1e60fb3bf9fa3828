"""The process runtime as a plug-in. Its one node is this machine, and its servers die with twinrun."""

from collections.abc import Iterator
from pathlib import Path

from twinrun.records.values import Value
from twinrun.runtimes import checks, shelves
from twinrun.runtimes.disks import prune_local_downloads
from twinrun.runtimes.gpus import find_gpus
from twinrun.runtimes.process.runtime import SHELVES, ProcessRuntime
from twinrun.runtimes.process.scratch import clear_abandoned
from twinrun.runtimes.provider import Keep, Provider, Pruned, Say


class ProcessProvider(Provider[Value]):
    default_image = "installed"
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

    def checks(self, say: Say) -> Iterator[checks.Check]:
        yield checks.tried("gpus", lambda: checks.gpus(find_gpus()))
