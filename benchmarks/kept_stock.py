"""twinrun's own runner, with a stock arm that is started once and whose answers are then replayed.

Many patches share one stock arm in a benchmark, and starting it for each would double the time.
"""

import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from twinrun.errors import Inconclusive
from twinrun.records.failures import Failure
from twinrun.records.results import Attempt, Role, TargetResult
from twinrun.records.samples import Sample
from twinrun.runs.arms import Arm
from twinrun.runs.journal import Entry
from twinrun.runs.opening import open_runtime
from twinrun.runs.plan import make_plan
from twinrun.runs.preparation import Prepared, prepare_target
from twinrun.runs.request import Request
from twinrun.runs.runner import Chosen, Runner
from twinrun.runs.workplace import Allotment, Progress, Workplace
from twinrun.runtimes.base import Runtime
from twinrun.suites import Suite
from twinrun.suites.client import Client

_NO_SERVER = cast(Client, None)


@dataclass
class Answers:
    """An archive in memory."""

    samples: list[Sample] = field(default_factory=list)

    def recall(self, target: str, setting: str) -> list[Entry]:
        return []

    def keep(self, target: str, setting: str, entry: Entry) -> None:
        if entry.step.role == "after":
            self.samples += entry.samples

    def noise_floor(self, fingerprint: str) -> None:
        return None


def read_samples(path: Path) -> list[Sample]:
    with path.open(encoding="utf-8") as file:
        return [Sample.model_validate_json(line) for line in file]


def write_samples(path: Path, samples: Sequence[Sample]) -> None:
    path.write_text("".join(f"{sample.model_dump_json()}\n" for sample in samples), encoding="utf-8")


def judge_patch(
    request: Request, stock_file: Path, workplace: Workplace, progress: Progress
) -> tuple[TargetResult, list[Sample]]:
    """The verdict, and the patched arm's answers. Stock's come from `stock_file`, once it exists."""
    plan, answers = make_plan(request, workplace), Answers()
    with closing(open_runtime(plan, workplace, progress)) as runtime:
        target = prepare_target(plan, plan.targets[0], runtime, workplace, progress.say)
        if not stock_file.exists():
            arm = Arm("before", target, runtime, Chosen(target), workplace, progress)
            write_samples(stock_file, _ask_everything(arm, target))
        stock = read_samples(stock_file)
        target = replace(target, suites=[cast(Suite, _Replayed(suite, stock)) for suite in target.suites])
        runner = _KeptStockRunner(plan, [target], workplace, progress, answers)
        return runner.run(target, runtime, Chosen(target)), answers.samples


def _ask_everything(arm: Arm, target: Prepared) -> list[Sample]:
    samples: list[Sample] = []

    def ask(client: Client) -> None:
        for suite in target.suites:
            samples.extend(suite.ask(client, suite.questions))
            samples.extend(suite.ask(client, suite.spare_questions))

    arm.serve(ask)
    if arm.failure or any(sample.error for sample in samples):
        raise Inconclusive(f"The stock arm did not answer every question: {arm.failure}")
    return samples


class _Replayed:
    def __init__(self, suite: Suite, stock: Sequence[Sample]) -> None:
        self._suite = suite
        self._stock = {sample.question: sample for sample in stock if sample.suite == suite.name}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._suite, name)

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        if client is _NO_SERVER:
            return (self._stock[question] for question in questions)
        return self._suite.ask(client, questions)


class _KeptArm(Arm):
    def serve(self, ask: Callable[[Client], Failure | None], meanwhile: object = None) -> None:
        # Its answers cost nothing, so it gives them all in advance, as a stock arm on a GPU does.
        self.start_s = sys.float_info.max
        if failure := ask(_NO_SERVER):
            raise Inconclusive(f"The stock arm fails: {failure}")
        self.attempts.append(Attempt(number=self.attempt_number))


class _KeptStockRunner(Runner):
    def arm(self, role: Role, prepared: Prepared, runtime: Runtime, allotment: Allotment) -> Arm:
        kind = _KeptArm if role == "before" else Arm
        return kind(role, prepared, runtime, allotment, self.workplace, self.progress)
