"""The plug-in for lm-eval's tasks. It imports lm-eval only when one is used, since that takes seconds."""

from twinrun.suites.base import Suite
from twinrun.suites.context import SuiteContext
from twinrun.suites.plugin import SuitePlugin
from twinrun.suites.tasks.options import ONE_AT_A_TIME, TaskSpec


def _build(spec: TaskSpec, context: SuiteContext) -> Suite:
    context.say(f"Preparing the questions of {spec.name}")
    with ONE_AT_A_TIME:
        from twinrun.suites.tasks.suite import TaskSuite

        return TaskSuite(spec, context.settings.gsm8k_dir, on_gpus=context.on_gpus)


def _check(spec: TaskSpec) -> None:
    if spec.name in PLUGIN.default:
        return
    with ONE_AT_A_TIME:
        from twinrun.suites.tasks import catalog

        with catalog.preparing(spec):
            catalog.find(spec.name)


PLUGIN = SuitePlugin(
    summary="Any lm-eval task, named by its own name, such as gsm8k, or by its file.",
    options=TaskSpec,
    build=_build,
    check=_check,
    takes_other_names=True,
    default=("gsm8k",),
    order=30,
)
