"""The table `[runtimes.slurm]`."""

from typing import Annotated

from pydantic import Field

from twinrun.records.values import Value
from twinrun.runtimes.holds import PATIENCE_S


class SlurmSettings(Value):
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    time: str | int | None = None
    constraint: str | None = None
    gpu_type: str | None = None
    options: list[Annotated[str, Field(pattern=r"^--[a-z][a-z-]*(=.*)?$")]] = Field(default_factory=list)
    """For `sbatch`, each as one word. Any other would be taken for the job's script."""
    patience_seconds: int = Field(default=PATIENCE_S, ge=10)
