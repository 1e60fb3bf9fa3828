"""The plug-in for the replay."""

from twinrun.suites.base import Suite
from twinrun.suites.context import SuiteContext
from twinrun.suites.plugin import SuitePlugin
from twinrun.suites.replay.options import ReplaySpec


def _build(spec: ReplaySpec, context: SuiteContext) -> list[Suite]:
    from twinrun.suites.replay.suite import Replay

    return [Replay(spec, spec.late_position or (8192 if context.on_gpus else 1024))]


PLUGIN = SuitePlugin(
    summary="Whether each module computes the same on the same input.",
    options=ReplaySpec,
    build=_build,
    default=("replay",),
    order=10,
    has_answers=False,
    dissects=True,
)
