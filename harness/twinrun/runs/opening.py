"""Open the runtime that a plan needs, for a caller that has one node and no settings."""

from twinrun.runs.nodes import LOCAL, Node, provider_of
from twinrun.runs.plan import Plan
from twinrun.runs.workplace import Progress, Workplace
from twinrun.runtimes import registry
from twinrun.runtimes.base import Runtime
from twinrun.runtimes.provider import AnyProvider


def open_runtime(
    plan: Plan,
    workplace: Workplace,
    progress: Progress,
    *,
    node: AnyProvider | Node = LOCAL,
    owner: str = "",
) -> Runtime:
    if plan.uses_endpoints:
        [node] = registry.providers(
            registry.FOR_URLS, {"api_key": workplace.endpoint_api_key}, workplace.cache
        )
    provider = provider_of(node, workplace.runtime, workplace.cache)
    return provider.open(workplace.run_id, owner, progress.say)
