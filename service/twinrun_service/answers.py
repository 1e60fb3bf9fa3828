"""The two arms' answers to the same questions, side by side."""

from typing import Literal

from twinrun.records.results import ArmResult, RunResult, SuiteResult, TargetResult
from twinrun.records.specs import kinds, listed_as
from twinrun.records.values import Value
from twinrun.reports import markdown
from twinrun_service.errors import NotFound
from twinrun_service.store import Store, StoredSample

Change = Literal["lost", "gained", "unstable", "all"]

_EXAMPLES = 3


class Answers(Value):
    question: str
    change: Literal["lost", "gained"] | None
    unstable: bool
    """Its answer flips with no change to vLLM."""
    before: list[StoredSample]
    after: list[StoredSample]
    """One a pass, less those of a start that failed and was tried again."""


def has_answers(suite: SuiteResult) -> bool:
    kind = kinds().get(listed_as(suite.name))
    return kind is None or kind.has_answers


def find_suite(run: RunResult, target: str | None, suite: str | None) -> tuple[TargetResult, SuiteResult]:
    """The first that fits. One without answers has to be named."""
    if "samples" in run.pruned:
        raise NotFound(f"The answers of the run {run.id} have been pruned.")
    for each in run.targets:
        for result in each.suites:
            if target in (None, each.name) and (
                result.name == suite or (suite is None and has_answers(result))
            ):
                return each, result
    raise NotFound(f"The run {run.id} has no results for such a target and suite.")


def questions(
    store: Store, run: RunResult, target: TargetResult, suite: SuiteResult, change: Change
) -> list[str]:
    if change == "all":
        return store.questions(run.id, target.name, suite.name)
    return {"lost": suite.lost, "gained": suite.gained, "unstable": suite.unstable}[change]


def answers(
    store: Store, run: RunResult, target: TargetResult, suite: SuiteResult, asked: list[str]
) -> list[Answers]:
    samples = store.samples_of(run.id, target.name, suite.name, asked)
    # A pass that was interrupted is asked again, and the later answer is the one that counts.
    before, after = (
        list({(s.question, s.pass_number): s for s in samples if s.role == role and _counts(s, arm)}.values())
        for role, arm in (("before", target.arms.before), ("after", target.arms.after))
    )
    return [
        Answers(
            question=question,
            change="lost" if question in suite.lost else "gained" if question in suite.gained else None,
            unstable=question in suite.unstable,
            before=[sample for sample in before if sample.question == question],
            after=[sample for sample in after if sample.question == question],
        )
        for question in asked
    ]


def comment(store: Store, run: RunResult, public_url: str | None = None) -> str:
    """Its examples are questions that do not flip anyway, so that any pass shows the loss."""
    examples = []
    for target in run.targets:
        for suite in target.suites:
            steady = [lost for lost in suite.lost if lost not in suite.unstable][:_EXAMPLES]
            for pair in answers(store, run, target, suite, steady) if steady else []:
                before, after = (
                    [sample for sample in arm if sample.scores] for arm in (pair.before, pair.after)
                )
                if before and after:
                    examples.append(markdown.ChangedAnswer(target.name, before[-1], after[-1]))
    return markdown.comment(run, examples, page_of(run.id, public_url))


def page_of(run_id: str, public_url: str | None) -> str | None:
    return f"{public_url.rstrip('/')}/runs/{run_id}" if public_url else None


def _counts(sample: StoredSample, arm: ArmResult) -> bool:
    final = arm.attempts[:-1] if arm.failure else arm.attempts
    dropped = [*(a for a in final if a.failure), *(a for a in arm.attempts if a.superseded)]
    return all(attempt.number != sample.attempt for attempt in dropped)
