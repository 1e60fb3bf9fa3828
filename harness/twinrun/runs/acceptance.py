"""What changes in a run whose user accepts some loss, as the publisher of a quantized checkpoint does."""

from collections.abc import Sequence
from dataclasses import replace

from twinrun.records.deltas import Acceptance, Delta
from twinrun.runs.preparation import Prepared
from twinrun.suites.base import Forgiving


def only_checkpoints_differ(prepared: Prepared) -> bool:
    """Of servers that already ran, nobody can tell."""
    before, after = prepared.arms["before"], prepared.arms["after"]
    if prepared.changes or not (before.checkpoint and after.checkpoint) or before.identity == after.identity:
        return False
    return replace(after, checkpoint=before.checkpoint).identity == before.identity


def adapted(prepared: Prepared, accepted: Acceptance) -> Prepared:
    if not (accepted.accepts_a_loss and only_checkpoints_differ(prepared)):
        return prepared
    suites = [it.between_checkpoints(accepted) if isinstance(it, Forgiving) else it for it in prepared.suites]
    return replace(prepared, suites=suites)


def doubt(deltas: Sequence[Delta], accepted: Acceptance) -> str | None:
    """The other suites cannot vouch for a recovery."""
    if accepted.accepts_a_loss and not any(delta.decides and delta.acceptable for delta in deltas):
        return "No task was held to the acceptable loss. A task on which before scores more would decide it."
    return None
