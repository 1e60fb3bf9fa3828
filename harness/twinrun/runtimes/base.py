"""What a place to run arms has to provide."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from twinrun.checkpoints.companions import Companion
from twinrun.checkpoints.folders import Checkpoint
from twinrun.checkpoints.inspection import Inspection
from twinrun.records.gpus import Gpu

Files = Mapping[str, bytes | None]
"""By path from the top-level package down. None stands for no file."""

Event = dict[str, Any]

SHELF_VARIABLE = "TWINRUN_SHELF"


@dataclass(frozen=True)
class Build:
    """One vLLM that can be started."""

    name: str
    digest: str | None = None
    """Equal only where the files are."""
    base_digest: str | None = None
    commit: str | None = None
    files: Files = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)
    """The folder of each top-level package."""
    versions: Mapping[str, str | None] = field(default_factory=dict)
    notes: Sequence[str] = ()
    models: Sequence[str] | None = None
    """What a server that already runs offers."""
    surroundings: str | None = None
    """A hash of the other packages and the variables that it starts with. None where they are unknown."""
    processor: str | None = None
    """A hash of the CPU's model and features."""
    installed: Mapping[str, str] = field(default_factory=dict)
    """The version of every distribution."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Those that it starts with. Both are empty where they are unknown."""


@dataclass(frozen=True)
class Shelf:
    """A folder that stays on the node from start to start. The arm finds it by TWINRUN_SHELF."""

    name: str
    """Hexadecimal, and the same for all arms that are held to one stock arm."""
    writable: bool

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{1,64}", self.name):
            raise ValueError(f"A shelf's name has 1 to 64 hexadecimal digits, unlike {self.name!r}.")


@dataclass(frozen=True)
class Launch:
    build: Build
    log: Path
    checkpoint: Path | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    gpus: Sequence[Gpu] = ()
    probe: bytes | None = None
    """A script to run in place of the server."""
    watch: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The files to read back, each with the functions to watch."""
    passed_on: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables of twinrun's own that the user wants the arm to have."""
    start_timeout: float | None = None
    companions: Mapping[Companion, Path] = field(default_factory=dict)
    """The folder of each that was fetched in advance, as `Disk.companion` gave it."""
    inside: Mapping[str, bytes] = field(default_factory=dict)
    """The suites' own Python files, by path. Each process of the arm imports the top-level modules."""
    shelf: Shelf | None = None


class Running(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def api_key(self) -> str | None: ...

    def exit_code(self) -> int | None:
        """None while it runs. Death by a signal is 128 plus its number, as in a shell."""

    def log(self) -> str: ...

    def events(self) -> list[Event]:
        """What the agent and the witness have reported from inside."""


@runtime_checkable
class Scheduled(Protocol):
    """An allocation. A `Running` is one too, if a start can have to wait in the queue again."""

    def waiting_for(self) -> str | None:
        """Why it is still in a queue. That time counts toward no limit, and is no failed start."""

    def granted(self) -> Sequence[Gpu]:
        """The GPUs that it got, which are reported in place of those that were asked for."""


@dataclass(frozen=True)
class Needs:
    """What one target asks of a scheduler. Its arms take turns."""

    gpus: int
    """All of one model."""
    compute_capability: float | None = None
    memory_gib: float | None = None
    """Both are the least that each GPU must have."""
    builds: Sequence[Build] = ()
    checkpoints: Sequence[Path] = ()
    """Those that will be started, and served."""


@runtime_checkable
class Scheduler(Protocol):
    """What a `Runtime` adds where twinrun does not hand out the GPUs. Its `gpus` is then never asked."""

    def offers_gpus(self) -> bool:
        """Whether a target that does not say what it needs is to have any."""

    def allocate(self, needs: Needs) -> AbstractContextManager[Scheduled]:
        """Join the queue, and do not wait. Every start of the target comes within the context."""


@runtime_checkable
class Receiving(Protocol):
    """What a `Running` adds if its runtime can start one arm while another has the same GPUs."""

    def put(self, path: str, data: bytes) -> None:
        """Add a file to those of `Launch.inside`."""


class Disk(Protocol):
    """Where checkpoints are. One that twinrun cannot see is read under the Python of `build`."""

    def check(self, model: str) -> None:
        """Refuse at once what can be told to be wrong without an image."""

    def fetch(self, model: str, revision: str | None, build: Build) -> Checkpoint: ...

    def companion(self, wanted: Companion, build: Build) -> Checkpoint: ...

    def inspect(
        self, folder: Path, build: Build, tensor_parallel: int, expert_parallel: bool
    ) -> Inspection: ...


class Runtime(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def starts_servers(self) -> bool: ...

    @property
    def disk(self) -> Disk: ...

    def gpus(self) -> list[Gpu]:
        """The node's. Their UUIDs are unique within it."""

    def wait_until_freed(self, gpus: Sequence[Gpu]) -> None: ...

    def stock(self, image: str, paths: Sequence[str], distributions: Sequence[str]) -> Build:
        """Resolve an image, and read these files and these distributions' versions out of it.

        A path that starts with `/` or `./` is in no package. It reads as empty if an arm would find it.
        """

    def patched(self, stock: Build, files: Files) -> Build: ...

    def start(self, launch: Launch) -> AbstractContextManager[Running]:
        """Nothing that it started outlives the context."""

    def close(self) -> None: ...
