"""Remove the containers of processes that have lost their run, and only then free their GPUs."""

from twinrun.runtimes.docker.containers import containers_on, remove_container
from twinrun.runtimes.docker.nodes import Node
from twinrun_service.store.fleet import Fleet


def sweep(fleet: Fleet, node: Node, *, docker: bool, also: str | None = None) -> int:
    """How many were removed. `also` is an owner that gives up its own. Another database's are left alone."""
    former = fleet.former_holders(node.name, also)
    found = containers_on(node) if docker or any(former.values()) else []
    # Asked after the listing, so that the container of a run that has just been taken is no orphan.
    owners = fleet.owners({container.run_id for container in found})
    orphans = [c for c in found if c.owner == also or owners.get(c.run_id, c.owner) != c.owner]
    for container in orphans:
        remove_container(node, container.id)
    if former:
        fleet.release(node.name, former)
    return len(orphans)
