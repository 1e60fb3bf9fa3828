"""The ways of questioning an arm."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from twinrun.errors import BadInput
from twinrun.records.targets import SuiteSpec
from twinrun.records.values import repeated
from twinrun.suites.asking import allow_open_files
from twinrun.suites.base import Suite
from twinrun.suites.gsm8k import gsm8k_available
from twinrun.suites.loads.suite import Loads

if TYPE_CHECKING:
    from twinrun.runs.workplace import Workplace

__all__ = ["Suite", "build_suites", "gsm8k_available", "require_suite"]


# lm-eval and `datasets` keep state in their modules, and a worker prepares several runs at once.
_ONE_AT_A_TIME = threading.Lock()


def build_suites(
    specs: Sequence[SuiteSpec], workplace: "Workplace", say: Callable[[str], None], *, on_gpus: bool = False
) -> list[Suite]:
    """The suites in the order of their specs, with data and prompts ready. `logprobs` gives three."""
    allow_open_files()
    built: dict[int, list[Suite]] = {}
    # `logprobs` downloads nothing, so it goes last and finds GSM8K if a task has fetched it.
    for index, spec in sorted(enumerate(specs), key=lambda pair: pair[1].name == "logprobs"):
        built[index] = _build(spec, workplace, say, on_gpus)
    suites = [suite for index in sorted(built) for suite in built[index]]
    names = [suite.name for suite in suites]
    if twice := repeated(names):
        raise BadInput(f"Two suites are named {twice}. Give the task in the file another name.")
    return suites


def require_suite(spec: SuiteSpec) -> None:
    """Refuse a name that is no suite, without loading any data."""
    if spec.name in ("loads", "probe", "logprobs", "speech", "transcription", "gsm8k"):
        return
    with _ONE_AT_A_TIME:
        from twinrun.suites.tasks import catalog

        with catalog.preparing(spec):
            catalog.find(spec.name)


def _build(spec: SuiteSpec, workplace: "Workplace", say: Callable[[str], None], on_gpus: bool) -> list[Suite]:
    if spec.name == "loads":
        return [Loads(spec)]
    if spec.name == "probe":
        raise BadInput("A probe asks no server, so it cannot run among other suites.")
    if spec.name == "logprobs":
        from twinrun.suites.logprobs.suite import logprob_suites

        return logprob_suites(spec, workplace.gsm8k_dir, on_gpus=on_gpus)
    if spec.name == "speech":
        from twinrun.suites.audio.speech import Speech

        return [Speech(spec, workplace, say)]
    if spec.name == "transcription":
        from twinrun.suites.audio.transcription import Transcription

        return [Transcription(spec, workplace, say)]
    say(f"Preparing the questions of {spec.name}")
    with _ONE_AT_A_TIME:
        # Importing lm-eval takes seconds.
        from twinrun.suites.tasks.suite import TaskSuite

        return [TaskSuite(spec, workplace.gsm8k_dir, on_gpus=on_gpus)]
