"""The table `[runtimes.kubernetes]`."""

from pathlib import Path
from typing import Any

from pydantic import Field

from twinrun.records.values import Value
from twinrun.runtimes.holds import PATIENCE_S


class KubernetesSettings(Value):
    context: str | None = None
    namespace: str | None = Field(default=None, pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")
    volume: str = Field(default="twinrun", pattern=r"^[a-z0-9][a-z0-9.-]{0,252}$")
    hub_cache: str = Field(default="hub", pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")
    pull_secrets: list[str] = Field(default_factory=list)
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[dict[str, Any]] = Field(default_factory=list)
    queue: str | None = None
    queue_label: str = "kueue.x-k8s.io/queue-name"
    gpu_resource: str = "nvidia.com/gpu"
    pod_template: Path | None = None
    deadline_hours: float = Field(default=12, gt=0, le=24 * 365)
    patience_seconds: int = Field(default=PATIENCE_S, ge=10)
