"""The GPUs that one target holds on one node."""

import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from twinrun.errors import NodeFault, NodeUnfit
from twinrun.records.gpus import Gpu
from twinrun.records.results import Role
from twinrun.runs.nodes import provider_of
from twinrun.runs.plan import TargetPlan
from twinrun.runs.preparation import Prepared, gpus_wanted, place
from twinrun.runtimes import sweeping
from twinrun.runtimes.base import Runtime
from twinrun.runtimes.provider import AnyProvider
from twinrun.suites.base import ScoredLater
from twinrun_service.store.claims import Claim
from twinrun_service.store.fleet import Fleet, device

# vLLM on a CPU takes every core, so queued targets that need no GPU take turns as well.
_CPU = "cpu"
# A GPU that holds more is in use by somebody who does not go through twinrun.
_IDLE_MIB = 1024

Placing = dict[Role, list[Gpu]]


@dataclass
class Seat:
    claim: Claim
    node: AnyProvider
    runtime: Runtime
    target: TargetPlan
    present: Sequence[Gpu]
    queued: bool
    pause: Callable[[], None]
    side_by_side: bool = False
    _held: Placing | None = field(default=None, init=False)
    _held_since: float = field(default=0.0, init=False)
    gpu_s: float = field(default=0.0, init=False)
    """Of the leases that have been given back."""

    def __post_init__(self) -> None:
        self.node = provider_of(self.node, self.runtime.name, Path())

    @property
    def line(self) -> str:
        """What it waits for."""
        return f"{self.node.name}/{'gpu' if self._on_gpus else _CPU}"

    @property
    def machine(self) -> str:
        return f"{self.node.name} at {self.node.url or socket.gethostname()}"

    def has_room(self) -> bool:
        return self._free(self.present) is not None

    def take(self) -> bool:
        # What a dead process left, or this run when the node was away, is not waited for.
        if self._fleet.former_holders(self.node.name, self.claim.owner):
            self.sweep()
        if not self.has_room():
            return False
        if self._on_gpus:
            # How much memory each holds now is what it has to come back to between the arms.
            known = {gpu.uuid for gpu in self.present}
            self.present = [gpu for gpu in self.runtime.gpus() if gpu.uuid in known]
            place(self.target, self.present)
        chosen = self._free(self.present)
        if chosen is None or not self._lease(self._uuids(chosen)):
            return False
        self._held, self._held_since = chosen, time.monotonic()
        self.present = [gpu for gpu in self.present if _kind(gpu) == _kind(chosen["before"][0])]
        return True

    def widen(self, prepared: Prepared) -> None:
        """Give `after` GPUs of its own, if nobody else wants them."""
        pauses = prepared.probe or any(isinstance(suite, ScoredLater) for suite in prepared.suites)
        if self._held is None or not self._on_gpus or pauses or self._fleet.in_demand():
            return
        more = self._free([gpu for gpu in self.present if (gpu.used_mib or 0) < _IDLE_MIB])
        if more and self._lease({gpu.uuid for gpu in more["after"]}):
            self._held, self.side_by_side = self._held | {"after": more["after"]}, True

    def seated(self, prepared: Prepared) -> Prepared:
        arms = {role: replace(arm, gpus=self.gpus(role)) for role, arm in prepared.arms.items()}
        return replace(prepared, arms=arms)

    def gpus(self, role: Role) -> Sequence[Gpu]:
        while self._held is None:
            if not self.take():
                self.claim.note(waiting_for=self.line)
                self.pause()
        # A process that was paused may have lost them, and must start nothing there.
        self.claim.check()
        return self._held[role]

    def give_back(self) -> None:
        """While the node does not answer, a server may still be on them, so they stay leased."""
        if self._held is not None:
            with suppress(NodeFault):
                self.sweep()
                count = len({gpu.uuid for gpus in self._held.values() for gpu in gpus})
                self.gpu_s += count * (time.monotonic() - self._held_since)
                self._held = None

    def _lease(self, uuids: set[str]) -> bool:
        return self._fleet.lease(self.claim, self.node.name, uuids, runtime=self.node.runtime)

    def sweep(self) -> None:
        """Remove what dead processes have left on the node, and all of this run's."""
        sweeping.clear(self._fleet, self.node, self.claim.owner)

    @property
    def _fleet(self) -> Fleet:
        return Fleet(self.claim.engine)

    @property
    def _on_gpus(self) -> bool:
        return bool(self.present) and gpus_wanted(self.target) != 0

    def _uuids(self, chosen: Placing) -> set[str]:
        if self._on_gpus:
            return {gpu.uuid for gpus in chosen.values() for gpu in gpus}
        return {_CPU} if self.queued and self.runtime.starts_servers else set()

    def _free(self, gpus: Sequence[Gpu]) -> Placing | None:
        leased = self._fleet.leased()
        free = [gpu for gpu in gpus if device(self.node.name, gpu.uuid) not in leased]
        try:
            chosen = place(self.target, free)
        except NodeUnfit:
            return None
        wanted = {device(self.node.name, uuid) for uuid in self._uuids(chosen)}
        if (self._on_gpus and not wanted) or wanted & leased:
            return None
        return chosen if not wanted or self._fleet.is_next(self.claim, self.line) else None


def _kind(gpu: Gpu) -> tuple[str, str]:
    return gpu.name, gpu.driver
