"""Open the runtime that a plan needs."""

from twinrun.runs.plan import Plan
from twinrun.runs.workplace import Progress, Workplace
from twinrun.runtimes.base import Runtime
from twinrun.runtimes.docker.nodes import LOCAL, Node
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun.runtimes.endpoint.runtime import EndpointRuntime
from twinrun.runtimes.process.runtime import ProcessRuntime


def open_runtime(
    plan: Plan, workplace: Workplace, progress: Progress, *, node: Node = LOCAL, owner: str = ""
) -> Runtime:
    if plan.uses_endpoints:
        return EndpointRuntime(workplace.endpoint_api_key)
    if workplace.runtime == "process":
        return ProcessRuntime(workplace.cache, progress.say)
    return DockerRuntime(workplace.run_id, workplace.cache, progress.say, node=node, owner=owner)
