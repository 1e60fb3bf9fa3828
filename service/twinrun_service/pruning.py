"""Delete what is bulky and old. What a verdict says is never deleted."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import Field

from twinrun.errors import TwinrunError
from twinrun.files.artifacts import KEPT_FILES
from twinrun.records.results import Kept
from twinrun.records.values import Value
from twinrun.runtimes import registry, sweeping
from twinrun.runtimes.provider import Keep, Pruned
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
    """Or whatever else the runtime starts."""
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
    shelves: list[str] = Field(default_factory=list)
    """What stock arms had kept on the nodes, whose answers can no longer be reused."""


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
        self._reusable_since = self._live_since - timedelta(days=settings.reuse_days)
        self._baselines = retention.baseline_runs(self._reusable_since, self._live_since)

    def prune(self) -> Pruning:
        # First, since a container keeps its image and its shelf.
        swept = 0 if self._dry_run else self._sweep()
        pruned = list(self._of_the_runtimes(self._keep()))
        counts = Counter(each.kind for _, each in pruned)
        return Pruning(
            dry_run=self._dry_run,
            leftovers=Leftovers(containers=swept, folders=counts["folder"], downloads=counts["download"]),
            audio=self._files("audio", self._settings.keep_audio_days),
            logs=self._files("logs", self._settings.keep_logs_days),
            samples=self._samples(),
            images=[RemovedImage(node=node, id=each.id) for node, each in pruned if each.kind == "image"],
            shelves=sorted({each.id for _, each in pruned if each.kind == "shelf"}),
            baselines=sorted(self._baselines),
            notes=self._notes,
            problems=list(dict.fromkeys(self._problems)),
        )

    def _sweep(self) -> int:
        fleet, swept = Fleet(self._retention.engine), 0
        for node in self._settings.providers():
            with self._noting_problems():
                swept += sweeping.clear(fleet, node)
        return swept

    def _keep(self) -> Keep:
        keep = Keep(shelves_since=self._reusable_since, dry_run=self._dry_run)
        if self._retention.somebody_prepares():
            self._notes.append("A `twinrun run` is preparing its images, so none was looked at.")
            return keep
        since = min(self._now - timedelta(days=self._settings.keep_images_days), self._live_since)
        return replace(keep, images_since=since, images=self._retention.images_in_use(since))

    def _of_the_runtimes(self, keep: Keep) -> Iterator[tuple[str, Pruned]]:
        for node in self._settings.providers():
            with self._noting_problems():
                yield from ((node.name, each) for each in node.prune(keep))
        # `--runtime` may have chosen another for some run.
        for kind in registry.working():
            with self._noting_problems():
                yield from (("local", each) for each in kind.prune_cache(self._settings.cache, keep))

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except TwinrunError as error:
            self._problems.append(str(error))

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
