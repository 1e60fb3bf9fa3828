"""Remove what was started by processes that have lost their run, and only then free their GPUs."""

from collections.abc import Collection, Mapping
from typing import Protocol

from twinrun.runtimes import registry
from twinrun.runtimes.provider import AnyProvider


class Leases(Protocol):
    def former_holders(self, node: str, also: str | None = None) -> Mapping[str, bool]:
        """Owners that have lost their run, each with whether it used the default runtime."""

    def owners(self, run_ids: Collection[str]) -> Mapping[str, str | None]: ...

    def release(self, node: str, owners: Collection[str]) -> None: ...


def clear(leases: Leases, node: AnyProvider, also: str | None = None) -> int:
    """How many were removed. `also` is an owner that gives up its own. Another database's are left alone."""
    former = leases.former_holders(node.name, also)
    removed = _remove_orphans(leases, node, also)
    # Two runtimes share this machine's GPUs, and the other one's servers may still be on them.
    if any(former.values()) and node.runtime != registry.DEFAULT:
        removed += _remove_orphans(leases, registry.providers(registry.DEFAULT, {}, node.cache)[0], also)
    if former:
        leases.release(node.name, former)
    return removed


def _remove_orphans(leases: Leases, node: AnyProvider, also: str | None) -> int:
    found = node.started()
    # Asked after the listing, so that what belongs to a run that has just been taken is no orphan.
    owners = leases.owners({each.run_id for each in found})
    orphans = [x for x in found if x.owner == also or owners.get(x.run_id, x.owner) != x.owner]
    for orphan in orphans:
        node.remove(orphan.id)
    return len(orphans)
