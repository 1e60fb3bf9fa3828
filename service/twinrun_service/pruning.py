"""Delete what is bulky and old. What a verdict says is never deleted."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import Field

from twinrun.errors import NodeFault, TwinrunError
from twinrun.files.artifacts import KEPT_FILES
from twinrun.records.results import Kept
from twinrun.records.values import Value
from twinrun.runtimes.docker.images import patched_images, remove_image
from twinrun.runtimes.docker.node_disk import prune_downloads
from twinrun.runtimes.process.scratch import clear_abandoned
from twinrun_service.execution.sweeping import sweep
from twinrun_service.settings import Settings
from twinrun_service.store import open_database
from twinrun_service.store.fleet import Fleet
from twinrun_service.store.retention import Retention


class Removed(Value):
    runs: list[str] = Field(default_factory=list)
    count: int = 0
    bytes: int | None = None
    """Of files. A file that a later run shares takes its space until that run is pruned too."""


class RemovedImage(Value):
    node: str
    id: str


class Leftovers(Value):
    """Of runs that were killed. A dry run does not look for them."""

    containers: int = 0
    folders: int = 0
    downloads: int = 0
    """Unfinished files in the hub caches."""


class Pruning(Value):
    dry_run: bool
    audio: Removed
    logs: Removed
    samples: Removed
    images: list[RemovedImage]
    baselines: list[str]
    """The runs that stay whole, whatever their age."""
    notes: list[str]
    problems: list[str]
    leftovers: Leftovers = Leftovers()


def prune(settings: Settings, *, dry_run: bool, now: datetime | None = None) -> Pruning:
    with open_database(settings) as engine:
        return _Pruner(Retention(engine), settings, dry_run, now or datetime.now(UTC)).prune()


class _Pruner:
    def __init__(self, retention: Retention, settings: Settings, dry_run: bool, now: datetime) -> None:
        self._retention, self._settings, self._dry_run, self._now = retention, settings, dry_run, now
        self._notes: list[str] = []
        self._problems: list[str] = []
        # What is under way may have chosen its baseline when it began.
        self._live_since = min(now, retention.oldest_live() or now)
        self._baselines = retention.baseline_runs(
            self._live_since - timedelta(days=settings.reuse_days), self._live_since
        )

    def prune(self) -> Pruning:
        return Pruning(
            dry_run=self._dry_run,
            # First, since a container keeps its image.
            leftovers=Leftovers() if self._dry_run else self._leftovers(),
            audio=self._files("audio", self._settings.keep_audio_days),
            logs=self._files("logs", self._settings.keep_logs_days),
            samples=self._samples(),
            images=list(self._images()),
            baselines=sorted(self._baselines),
            notes=self._notes,
            problems=list(dict.fromkeys(self._problems)),
        )

    def _leftovers(self) -> Leftovers:
        fleet, containers, downloads = Fleet(self._retention.engine), 0, 0
        for node in self._settings.usable_nodes:
            try:
                containers += sweep(fleet, node, docker=self._settings.runtime == "docker")
                downloads += len(prune_downloads(node, self._settings.cache, dry_run=False))
            except TwinrunError as error:
                self._problems.append(str(error))
        folders = clear_abandoned(self._settings.cache)
        return Leftovers(containers=containers, folders=folders, downloads=downloads)

    def _old_runs(self, days: float) -> list[str]:
        ended = self._retention.ended_before(self._now - timedelta(days=days))
        return [run for run in ended if run not in self._baselines]

    def _files(self, kind: Kept, days: float) -> Removed:
        runs: list[str] = []
        sizes: list[int] = []
        for run in self._old_runs(days):
            folder = self._settings.artifacts_of(run)
            try:
                if files := {file: file.lstat().st_size for file in _files_of(folder, kind)}:
                    if not self._dry_run:
                        self._retention.mark(run, kind)
                        _delete(list(files), folder)
                    runs.append(run)
                    sizes += files.values()
            except OSError as error:
                self._problems.append(f"Cannot delete {error.filename}: {error.strerror}.")
        return Removed(runs=runs, count=len(sizes), bytes=sum(sizes))

    def _samples(self) -> Removed:
        counts = {
            run: self._retention.samples_of(run) for run in self._old_runs(self._settings.keep_samples_days)
        }
        files = self._files("samples", self._settings.keep_samples_days)
        runs = [run for run, count in counts.items() if count or run in files.runs]
        if not self._dry_run:
            for run in runs:
                self._retention.delete_samples(run)
            self._retention.delete_unused_prompts()
        return Removed(runs=runs, count=sum(counts.values()), bytes=files.bytes or None)

    def _images(self) -> Iterator[RemovedImage]:
        if self._settings.runtime != "docker":
            return
        if self._retention.somebody_prepares():
            self._notes.append("A `twinrun run` is preparing its images, so none was looked at.")
            return
        cutoff = min(self._now - timedelta(days=self._settings.keep_images_days), self._live_since)
        in_use = self._retention.images_in_use(cutoff)
        for node in self._settings.nodes:
            try:
                for id, created in patched_images(node).items():
                    if created < cutoff and id not in in_use and (self._dry_run or remove_image(node, id)):
                        yield RemovedImage(node=node.name, id=id)
            except NodeFault as error:
                self._problems.append(str(error))


def _files_of(folder: Path, kind: Kept) -> list[Path]:
    if kind == "logs":
        return list(folder.glob("*/*.log"))
    if kind == "samples":
        return list(folder.glob(KEPT_FILES))
    return [file for file in folder.glob("clips/*") if file.suffix != ".log"]


def _delete(files: list[Path], folder: Path) -> None:
    for file in files:
        file.unlink(missing_ok=True)
    above = {parent for file in files for parent in file.parents if parent.is_relative_to(folder)}
    for emptied in sorted(above, reverse=True):
        with suppress(OSError):
            emptied.rmdir()
