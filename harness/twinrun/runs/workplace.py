"""What a run needs from whoever starts it: settings, and somewhere to report to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from twinrun.github.api import Credentials
from twinrun.records.gpus import Gpu
from twinrun.records.results import NoiseFloor, Role
from twinrun.runs.journal import Entry
from twinrun.runs.stopwatch import Stopwatch
from twinrun.statistics import Rule


@dataclass(frozen=True)
class Workplace:
    run_id: str
    artifacts: Path
    cache: Path
    rule: Rule
    runtime: str
    start_timeout: float
    request_timeout: float
    gsm8k_dir: Path | None
    github_url: str
    commit_image: str | None
    github_token: Credentials = field(repr=False)
    endpoint_api_key: str | None = field(repr=False)
    whisper: str | None = None
    heed: Callable[[], None] = lambda: None
    """Called often. It raises, with no `Exception`, when the run has to stop."""
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    pass_env: Sequence[str] = ()
    starts_early: bool = True
    """Whether after may begin to start before stock has ended."""
    short_way: bool = True
    """Whether a pass may rest on the replay."""
    build_command: Sequence[str] = ()
    roots: Sequence[Path] | None = None
    """The folders from which server arguments may have files brought to an arm. None stands for any."""


class Progress(Protocol):
    def say(self, message: str) -> None: ...

    def count(self, label: str, done: int, total: int) -> None: ...


class Archive(Protocol):
    def recall(self, target: str, setting: str) -> list[Entry]:
        """What was kept of this target. If that was in another setting, it is dropped."""

    def keep(self, target: str, setting: str, entry: Entry) -> None:
        """Called after each pass, whole or not, and at the end of each start."""

    def noise_floor(self, fingerprint: str) -> NoiseFloor | None: ...


class Allotment(Protocol):
    """The GPUs that one target may use, all of one model and driver."""

    @property
    def machine(self) -> str:
        """Answers from two machines are never compared."""

    @property
    def side_by_side(self) -> bool:
        """Whether `after` has GPUs of its own."""

    def gpus(self, role: Role) -> Sequence[Gpu]:
        """Asked before each start. It may wait for them."""

    def give_back(self) -> None:
        """No arm is running, and none will for a while."""
