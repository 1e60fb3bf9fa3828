"""Find the first bad image of a list: which to try next, and what each run shows. Nothing is started here.

Every step is an ordinary run of the first image against another. The first step takes the last image, and
what it finds is the fault. Any other image is good or bad only with regard to that fault. A stack is such a
list too: stock, then stock with one more of its patches each time.
"""

import math
from datetime import datetime
from itertools import pairwise
from typing import Self

from twinrun.records.bisections import BisectionResult, Fault, Finding, Outcome, Step
from twinrun.records.deltas import Delta
from twinrun.records.failures import DEATHS
from twinrun.records.results import RunResult, TargetResult
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases
from twinrun.runs.judgement import fail_alike
from twinrun.runs.preparation import ARMS_ARE_ALIKE

# Where images have expired, all of a long list could be tried in vain.
MAX_SKIPPED = 16


class Bisection(BisectionResult):
    @property
    def usual_steps(self) -> int:
        return 1 + math.ceil(math.log2(len(self.candidates) - 1))

    def next_step(self) -> Step | None:
        if not self.steps:
            return self._step(len(self.candidates) - 1, thorough=False)
        last = self.steps[-1]
        if last.outcome is None:
            return last
        if last.outcome == "undecided" and not last.thorough:
            return self._step(last.position, thorough=True)
        passed_over = {step.position for step in self.steps if step.outcome in ("undecided", "skipped")}
        if self.fault is None or len(passed_over) >= MAX_SKIPPED:
            return None
        good, bad = self._bounds()
        # Images that cannot start come in rows, so the next is taken as far from them as can be.
        walls = sorted({good, bad} | {position for position in passed_over if good < position < bad})
        low, high = max(pairwise(walls), key=lambda gap: gap[1] - gap[0])
        thorough = next(step.thorough for step in self.steps if step.outcome == "bad")
        return self._step((low + high) // 2, thorough=thorough) if high - low > 1 else None

    def with_step(self, step: Step) -> Self:
        steps = [*(each for each in self.steps if each.outcome), step]
        return self.model_copy(update={"steps": steps, "starts": sum(each.starts for each in steps)})

    def with_problem(self, step: Step, message: str) -> Self:
        """For a step that ended before any arm was started."""
        alike = {"outcome": "good", "reason": "It is the first image under another name."}
        found = alike if message == ARMS_ARE_ALIKE else {"outcome": "skipped", "reason": message}
        return self.with_step(step.model_copy(update=found))

    def with_run(self, step: Step, run: RunResult) -> Self:
        step = step.model_copy(update={"run": run.id})
        if not run.targets:
            return self.with_problem(
                step, run.problem.message if run.problem else f"The run was {run.status}."
            )
        [target] = run.targets
        fault = self.fault or _fault_of(target, by_modules=self.of == "patch" and not self.accept_change)
        outcome, reason = (
            _compared(target, self.fault) if self.fault else (_first_outcome(target, fault), target.reason)
        )
        starts = sum(arm.starts for _, arm in target.arms.by_role())
        found = {"outcome": outcome, "reason": reason, "starts": starts}
        learned = self._without_upstream(target) if self.of == "patch" else self._with_commits(step, target)
        if self.fault is None:
            found |= {"position": len(learned.candidates) - 1, "image": learned.candidates[-1].image}
        return learned.model_copy(update={"fault": fault}).with_step(step.model_copy(update=found))

    def _with_commits(self, step: Step, target: TargetResult) -> Self:
        candidates = list(self.candidates)
        for position, arm in ((0, target.arms.before), (step.position, target.arms.after)):
            commit = candidates[position].commit or arm.commit
            candidates[position] = candidates[position].model_copy(update={"commit": commit})
        return self.model_copy(update={"candidates": candidates})

    def _without_upstream(self, target: TargetResult) -> Self:
        """The first step shows which patches the image has. Noise alone could otherwise name one of them."""
        there = [each.name for each in target.patches if each.status == "already_applied"]
        stock, *patches = self.candidates
        kept = [each for each in patches if each.image not in there]
        if any(step.outcome for step in self.steps) or not kept:
            return self
        return self.model_copy(update={"candidates": [stock, *kept], "already_applied": there})

    def concluded(self, now: datetime) -> Self:
        return self.model_copy(update={"status": "finished", "finished_at": now, **self._conclusion()})

    def _conclusion(self) -> dict[str, object]:
        if self.fault is None:
            last = self.steps[-1]
            finding, said = _WITHOUT_A_FAULT[last.outcome or "skipped"]
            ends = ("the whole stack", "stock") if self.of == "patch" else ("the last image", "the first")
            said = said.format(*ends)
            return {"finding": finding, "reason": f"{said[0].upper()}{said[1:]} {last.reason}"}
        good, bad = self._bounds()
        first, last_image = self.candidates[good], self.candidates[bad]
        suspects = [candidate.image for candidate in self.candidates[good + 1 : bad + 1]]
        commits = f"{first.commit}..{last_image.commit}" if first.commit and last_image.commit else None
        bounds: dict[str, object] = {"last_good": first.image, "suspects": suspects, "commit_range": commits}
        if len(suspects) == 1:
            subject = f" ({last_image.subject})" if last_image.subject else ""
            reason = f"The first bad {self.of} is {last_image.image}{subject}.{self._harm(bad)}"
            return bounds | {"finding": "found", "reason": reason, "first_bad": last_image.image}
        reason = (
            f"The first bad {self.of} is one of {len(suspects)}, after {first.image} and up to "
            f"{last_image.image}. Those between could not be judged."
        )
        return bounds | {"finding": "narrowed", "reason": reason}

    def _harm(self, position: int) -> str:
        """A divergence is no measured loss, and a fix is meant to cause one."""
        if not (self.fault and self.fault.diverged):
            return ""
        step = next(step for step in self.steps if (step.position, step.outcome) == (position, "bad"))
        return (
            f" It is the first under which a module computes something else, and no loss was shown. "
            f"{step.reason} If that is meant, give the patches up to it as --before-patch."
        )

    def _bounds(self) -> tuple[int, int]:
        good = max((step.position for step in self.steps if step.outcome == "good"), default=0)
        return good, min(step.position for step in self.steps if step.outcome == "bad")

    def _step(self, position: int, *, thorough: bool) -> Step:
        return Step(position=position, image=self.candidates[position].image, thorough=thorough)


_WITHOUT_A_FAULT: dict[str, tuple[Finding, str]] = {
    "good": ("not_reproduced", "{} is no worse than {}."),
    "undecided": ("undecided", "It is not known whether {} is worse than {}."),
    "skipped": ("error", "{} could not be compared with {}."),
}


def _first_outcome(target: TargetResult, fault: Fault | None) -> Outcome:
    if fault:
        return "bad"
    if target.verdict is Verdict.ERROR or target.arms.before.failure:
        return "skipped"
    return "undecided" if target.verdict is Verdict.UNDECIDED else "good"


def _fault_of(target: TargetResult, *, by_modules: bool) -> Fault | None:
    if target.verdict is Verdict.BROKE:
        after, (passes, added) = target.arms.after, _asked_of_after(target)
        return Fault(failure=after.failure, diagnosis=after.diagnosis, passes=passes, added=added)
    worse = [delta for delta in target.deltas if delta.decides and delta.verdict is Verdict.REGRESSED]
    if target.verdict is Verdict.REGRESSED:
        # The clearest of them takes the fewest questions to see again. A check has no interval.
        return Fault(delta=max(worse, key=lambda d: -math.inf if d.finding else d.losses[0] / d.loss))
    # A loss outranks this, since the first patch to diverge may be a fix and not the cause of the loss.
    open_ = target.verdict in (Verdict.UNDECIDED, Verdict.ERROR) and not target.arms.before.failure
    return Fault(diverged=True) if by_modules and open_ and target.numerics.finding == "diverged" else None


def _compared(target: TargetResult, fault: Fault) -> tuple[Outcome, str]:
    after, numerics = target.arms.after, target.numerics
    if target.patch_status and target.patches and _changes_nothing(target):
        return "good", "It changes nothing."
    if fault.diverged and numerics.finding == "diverged" and not target.arms.before.failure:
        return "bad", numerics.reason
    if target.verdict is Verdict.ERROR or target.arms.before.failure:
        return "skipped", target.reason
    if after.failure:
        if after.failure in DEATHS:
            alike = fault.failure in DEATHS and fail_alike(after.diagnosis, fault.diagnosis)
        else:
            alike = after.failure == fault.failure
        line = after.diagnosis.line if after.diagnosis else after.failure
        return ("bad", f"It fails too: {line}") if alike else ("skipped", f"It fails in another way: {line}")
    if target.verdict is Verdict.BROKE:
        # It answers requests with errors.
        alike = not (fault.failure or fault.delta or fault.diverged)
        return "bad" if alike else "skipped", target.reason
    if fault.diverged:
        return "skipped" if numerics.finding == "not_checked" else "good", numerics.reason
    if fault.delta is None:
        return _without_the_failure(target, fault)
    if target.took_the_short_way:
        return "good", target.reason
    return _by_its_loss(target, fault.delta, fault.cleared_below or 0)


def _changes_nothing(target: TargetResult) -> bool:
    """As when a patch is followed by its revert. Where all the patches are on both arms, stock's drifted."""
    drifted = any(each.status == "drifted" for each in target.patches)
    return not (drifted or all(each.both_arms for each in target.patches))


def _without_the_failure(target: TargetResult, fault: Fault) -> tuple[Outcome, str]:
    causes = {a.diagnosis.cause for a in target.arms.after.attempts if a.diagnosis and not a.superseded}
    if causes - {"infrastructure"}:
        return "skipped", "It failed on one start and not on the next."
    passes, added = _asked_of_after(target)
    if passes < fault.passes or added < fault.added:
        return "undecided", "It was asked less than it took for the last one to fail."
    # The same fault may stay just short of the limit at which an arm fails.
    if fault.failure not in DEATHS and (target.doubts or target.verdict is Verdict.REGRESSED):
        return "undecided", f"It does not fail, but may have the fault. {target.reason}"
    return "good", "It does not fail."


def _asked_of_after(target: TargetResult) -> tuple[int, int]:
    passes = max([1, *(suite.passes.get("after", 0) for suite in target.suites)])
    return passes, max([0, *(suite.added.get("after", 0) for suite in target.suites)])


def _by_its_loss(target: TargetResult, wanted: Delta, cleared_below: float) -> tuple[Outcome, str]:
    """An image may have a small regression of its own, and that is not the one being looked for."""
    suite = suite_of(wanted)
    alike = [d for d in target.deltas if (suite_of(d), d.metric) == (suite, wanted.metric) and d.decides]
    if wanted.finding and _was_checked(target, suite) and all(d.verdict is Verdict.IMPROVED for d in alike):
        return "good", f"It keeps the check {wanted.metric} of {suite}."
    if not alike:
        return "skipped", f"It has no score on {suite}. {target.reason}"
    said = phrases.moved(alike)
    if any(delta.verdict is Verdict.REGRESSED and delta.loss >= wanted.loss / 2 for delta in alike):
        return "bad", f"{said}."
    # Failed requests leave a delta undecided whatever its interval.
    sure = [delta for delta in alike if not (delta.missing and delta.verdict is Verdict.UNDECIDED)]
    cleared = len(sure) == len(alike) and all(delta.losses[1] <= cleared_below for delta in alike)
    return "good" if cleared else "undecided", f"{said}."


def _was_checked(target: TargetResult, suite: str) -> bool:
    """A check that holds has no delta, but neither has one that got no replies."""
    results = (each for each in target.suites if each.name == suite)
    return any(each.passes.get("after") and not any(each.failed_requests.values()) for each in results)


def suite_of(delta: Delta) -> str:
    """Without a remark such as `(added questions)`."""
    return delta.suite.partition(" (")[0]
