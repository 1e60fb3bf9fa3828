"""What a suite is given by the run that it belongs to."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from twinrun.files.artifacts import keep_file

if TYPE_CHECKING:
    from twinrun.statistics import Rule


class RunSettings(Protocol):
    """Those that twinrun's own suites read."""

    @property
    def artifacts(self) -> Path: ...

    @property
    def cache(self) -> Path: ...

    @property
    def rule(self) -> "Rule": ...

    @property
    def gsm8k_dir(self) -> Path | None: ...

    @property
    def whisper(self) -> str | None: ...

    @property
    def heed(self) -> Callable[[], None]: ...


@dataclass(frozen=True)
class SuiteContext:
    settings: RunSettings
    say: Callable[[str], None]
    """Tells the user what is going on."""
    on_gpus: bool = False
    starts_servers: bool = True
    """False where the arms are servers that already run."""
    by_default: bool = False
    """Whether the suite is there only because nobody listed any. It may then decline, and give no suite."""
    folder: Path | None = None
    """The fix's."""

    @property
    def cache(self) -> Path:
        """For downloads. It outlives the run, and other runs use it at the same time."""
        return self.settings.cache

    def check_stop(self) -> None:
        """Raises when the run has been cancelled. Long work outside `ask` calls it now and then."""
        self.settings.heed()

    def keep(self, data: bytes | Path, suffix: str) -> str:
        """Store a file with the run. The result goes into a sample's `artifacts`."""
        return keep_file(self.settings.artifacts, data, suffix)

    def kept(self, artifact: str) -> Path:
        """Where a value of a sample's `artifacts` is, also for a sample that an earlier run stored."""
        return self.settings.artifacts / artifact
