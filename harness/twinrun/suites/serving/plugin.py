"""The plug-in for the serving checks."""

from twinrun.suites.base import Suite
from twinrun.suites.context import SuiteContext
from twinrun.suites.plugin import SuitePlugin
from twinrun.suites.serving.options import ServingSpec


def _build(spec: ServingSpec, context: SuiteContext) -> Suite:
    from twinrun.suites.serving.suite import Serving

    return Serving(spec, by_default=context.by_default)


PLUGIN = SuitePlugin(
    summary="Whether chat, tools, schemas, streams, sampling, long prompts and images still work.",
    options=ServingSpec,
    build=_build,
    default=("serving",),
    # It can run a server out of memory, so the other suites get their first pass before it.
    order=90,
)
