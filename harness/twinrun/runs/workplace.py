"""What a run needs from whoever starts it: settings, and somewhere to report to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from twinrun.results import NoiseFloor, Role
from twinrun.samples import Sample
from twinrun.statistics import Rule


@dataclass(frozen=True)
class Workplace:
    run_id: str
    artifacts: Path
    cache: Path
    rule: Rule
    runtime: Literal["docker", "process"]
    start_timeout: float
    request_timeout: float
    gsm8k_dir: Path | None
    github_url: str
    commit_image: str | None
    github_token: str | None = field(repr=False)
    endpoint_api_key: str | None = field(repr=False)


class Progress(Protocol):
    def say(self, message: str) -> None: ...

    def count(self, label: str, done: int, total: int) -> None: ...


class Archive(Protocol):
    def keep(self, target: str, role: Role, attempt: int, samples: Sequence[Sample]) -> None:
        """Called after each pass, whole or not."""

    def noise_floor(self, fingerprint: str) -> NoiseFloor | None: ...
