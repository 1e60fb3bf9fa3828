"""The plug-in of a runtime: its settings, its nodes, and their upkeep between runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from twinrun.errors import BadInput
from twinrun.records.gpus import Gpu
from twinrun.records.values import Value
from twinrun.runtimes.base import Runtime, Scheduler
from twinrun.runtimes.checks import Check

Say = Callable[[str], None]

_Settings = TypeVar("_Settings", bound=Value)


class Started(NamedTuple):
    """A container, a pod or a job, with the two labels that `Provider.open` was given."""

    id: str
    run_id: str
    owner: str


@dataclass(frozen=True)
class Keep:
    """What `twinrun prune` must leave."""

    shelves_since: datetime
    """Those that an arm has used since then."""
    images_since: datetime | None = None
    """The patched images that were made since then, or all of them."""
    images: Collection[str] = ()
    """Further ones, by `Build.digest`."""
    dry_run: bool = False
    """Everything. What would go is only named."""


class Pruned(NamedTuple):
    kind: Literal["image", "shelf", "folder", "download"]
    id: str = ""


class Provider(ABC, Generic[_Settings]):
    """One node of a runtime: a machine or a whole cluster. Making one contacts nothing."""

    Settings: ClassVar[type[Value]] = Value
    """The keys of the table `[runtimes.NAME]`."""
    default_image: ClassVar[str | None] = None
    """What stock is where a request names no image."""
    pins_images: ClassVar[bool] = False
    """Whether it has `pinned`, which a nightly schedule needs."""

    def __init__(self, runtime: str, settings: _Settings, cache: Path) -> None:
        self.runtime, self.settings, self.cache = runtime, settings, cache

    @classmethod
    def for_nodes(cls, runtime: str, settings: _Settings, cache: Path) -> Sequence[Self]:
        return [cls(runtime, settings, cache)]

    @property
    def name(self) -> str:
        """The node's, in results and on the pages."""
        return self.runtime

    @property
    def label(self) -> str:
        """What a message calls it."""
        return f"the node {self.name}"

    @property
    def url(self) -> str | None:
        """None where it is the worker's own machine, whose folders the worker sees."""
        return None

    @property
    def declared_gpus(self) -> list[Gpu] | None:
        """Those that the settings name, if they do."""
        return None

    @abstractmethod
    def open(self, run_id: str, owner: str, say: Say) -> Runtime:
        """For one run. Whatever could outlive this process is to be labelled with `run_id` and `owner`."""

    def gpus(self) -> list[Gpu] | None:
        """Those that twinrun hands out, and None where a scheduler does."""
        with closing(self.open("survey", "", lambda _: None)) as runtime:
            return None if isinstance(runtime, Scheduler) else runtime.gpus()

    def started(self) -> Sequence[Started]:
        """All that has such labels, running or not. twinrun removes what has lost its run."""
        return []

    def remove(self, id: str) -> None:
        """Return once it is gone. One that is gone already is no fault."""
        raise NotImplementedError(f"{type(self).__name__} has `started`, so it needs `remove`.")

    def prune(self, keep: Keep) -> Iterable[Pruned]:
        """Delete what is old on the node."""
        return []

    @classmethod
    def prune_cache(cls, cache: Path, keep: Keep) -> Iterable[Pruned]:
        """Delete what is old in twinrun's cache. It is called whichever runtime is chosen."""
        return []

    def checks(self, say: Say) -> Iterable[Check]:
        """For `twinrun doctor`. An error that it raises becomes a failed check."""
        return []

    def pinned(self, image: str, say: Say, *, moves: bool) -> str:
        """A name that always means what `image` means now. If it `moves`, an old copy will not do."""
        raise BadInput(f"The {self.runtime} runtime cannot follow an image.")

    def follows(self, image: str) -> bool:
        """Whether `pinned` could take such a name. Nothing is contacted."""
        return self.pins_images

    def keeps(self, image: str) -> bool:
        """Whether what `pinned` names can still be started after `image` has moved on."""
        return True


AnyProvider = Provider[Any]
