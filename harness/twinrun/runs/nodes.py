"""The top-level setting `nodes`, which is the default runtime's, and the calls that take its entries."""

from pathlib import Path

from twinrun.runtimes import registry, sweeping
from twinrun.runtimes.docker.nodes import LOCAL, Node, Nodes
from twinrun.runtimes.provider import AnyProvider, Provider

__all__ = ["LOCAL", "Node", "Nodes", "provider_of", "sweep"]


def provider_of(node: AnyProvider | Node, runtime: str, cache: Path) -> AnyProvider:
    if isinstance(node, Provider):
        return node
    return registry.providers(runtime, {"nodes": [node]} if runtime == registry.DEFAULT else {}, cache)[0]


def sweep(fleet: sweeping.Leases, node: Node, *, docker: bool, also: str | None = None) -> int:
    runtime = registry.DEFAULT if docker else registry.WITHOUT_AN_ENGINE
    # Sweeping has no use for the cache.
    return sweeping.clear(fleet, provider_of(node, runtime, Path()), also)
