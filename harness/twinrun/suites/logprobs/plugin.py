"""The plug-in for log-probabilities, which gives three suites."""

from twinrun.suites.base import Suite
from twinrun.suites.context import SuiteContext
from twinrun.suites.logprobs.options import LogprobsSpec
from twinrun.suites.plugin import SuitePlugin


def _build(spec: LogprobsSpec, context: SuiteContext) -> list[Suite]:
    from twinrun.suites.logprobs.suite import logprob_suites

    return logprob_suites(spec, context.settings.gsm8k_dir, on_gpus=context.on_gpus)


PLUGIN = SuitePlugin(
    summary="How likely each arm finds the same texts.",
    options=LogprobsSpec,
    build=_build,
    # It downloads nothing, and finds GSM8K if a task has fetched it.
    builds_last=True,
    default=("logprobs",),
    order=40,
)
