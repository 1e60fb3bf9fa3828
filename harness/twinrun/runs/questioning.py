"""Put one suite's questions to the arms of one target: which pass is next, and asking it."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from twinrun.errors import Inconclusive, NodeFault
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.results import Role
from twinrun.records.samples import Sample
from twinrun.runs.ahead import Early, questions_of
from twinrun.runs.answers import Answers, Pass, deciding_metric
from twinrun.runs.journal import Asked, Entry
from twinrun.runs.tries import Tries
from twinrun.statistics import Ask
from twinrun.suites.base import Rephrasing, ScoredLater
from twinrun.suites.client import Client
from twinrun.suites.inside import Dissecting

# Beyond this share of a pass, the answers that did come are no fair sample of the rest.
MAX_FAILED_SHARE = 0.05
# Each check reads all the answers so far, so after the first few they come at longer and longer steps.
_CHECK_EVERY, _CHECK_GROWTH = 32, 1.25


class Questioning(Answers):
    def rephrase_after(
        self, failure: Failure, failed: Pass, client: Client, count: Callable[[int, int], None]
    ) -> Failure | None:
        """Ask stock's first pass again in the suite's other form. If that is no better, the first stands."""
        suite, samples, tries = self.suite, failed.samples, failed.tries
        if self.rephrasing or self._passes != [failed]:
            return failure
        if not (isinstance(suite, Rephrasing) and suite.may_be_misphrased(failure)):
            return failure
        self.suite, self.rephrasing = suite.rephrased()
        self.forget(failed.role, failed.attempt)
        failed.hold([])
        again = self.run(failed, client, against_before=False, count=count)
        if again is None or failed.whole:
            return again
        self.suite, self.rephrasing, failed.tries = suite, None, tries
        failed.hold(samples)
        return failure

    def first(self, role: Role) -> Ask | None:
        return None if self._refusal or any(done.whole for done in self._own(role)) else Ask(1)

    def as_before_was(self) -> Ask | None:
        """What `before` was asked and `after` has not been, even in a start that is forgotten."""
        done = [done.ask for done in self._passes if done.role == "after"]
        return (
            None if self._refusal else next((ask for ask in self._asked_of_before if ask not in done), None)
        )

    def pairs_with_before(self, ask: Ask) -> bool:
        return any(done.role == "before" and done.ask == ask for done in self._passes)

    def further(self, role: Role, start_s: float) -> Ask | None:
        if self._refusal or role == "reference" or self.scored_later:
            return None
        if self._trial is None and isinstance(self.suite, Dissecting):
            return None
        own = self._own(role)
        if self._trial and (ask := self._trial.next(role, start_s / max(own[0].seconds, 0.001))):
            return ask
        return Ask(len(own) + 1) if role == "after" and len(own) < self._rule.min_passes else None

    def run(
        self,
        current: Pass,
        client: Client,
        *,
        against_before: bool,
        count: Callable[[int, int], None],
        early: Early | None = None,
    ) -> Failure | None:
        """Fill `current`, stopping as soon as the answers show the arm failing."""
        # An arm that was sound on the suite's own questions is held to that on the added ones.
        held = against_before or (current.role == "before" and current.ask.added)
        baseline = self.samples("before") if held else []
        self._add(current)
        client = early.client if early else client.for_pass(current.ask.pass_number)
        try:
            if failure := self._fill(current, client, baseline, count, early):
                return failure
        except NodeFault:
            raise
        except Inconclusive as refusal:
            # The other suites may still have something to say.
            self._refuse(str(refusal))
            return None
        finally:
            current.tries = Tries.of(client)
        return None if self.scored_later else self._conclude(current)

    def score(self, current: Pass, *, against_before: bool) -> Failure | None:
        """Finish a pass of a suite that is scored later."""
        if not isinstance(self.suite, ScoredLater) or self._refusal:
            return None
        current.hold(map(self._fit, self.suite.scored(list(current.samples))))
        if not current.whole:
            return None
        failure = self._failure(current.samples, self.samples("before") if against_before else [])
        return self._conclude(current) or failure

    def asked(self, done: Pass) -> Asked:
        added = done.ask.added
        return Asked(
            suite=self.suite.name,
            pass_number=done.ask.pass_number,
            added=(added.start, added.stop) if added else None,
            whole=done.whole,
            seconds=done.seconds,
            refusal=self._refusal,
            tries=done.tries,
            rephrased=self.rephrasing is not None,
        )

    def restore(self, entry: Entry) -> None:
        """Take over a pass that another process asked, if it is of this suite."""
        step, asked = entry.step, entry.step.asked
        if asked is None or asked.suite != self.suite.name:
            return
        if asked.rephrased and not self.rephrasing and isinstance(self.suite, Rephrasing):
            self.suite, self.rephrasing = self.suite.rephrased()
        done = Pass(
            step.role, step.attempt, asked.ask, entry.samples, asked.whole, asked.seconds, asked.tries
        )
        self._add(done)
        if asked.refusal:
            self._refuse(asked.refusal)
        self._count(done)

    def accepts(self, samples: Sequence[Sample], *, against_before: bool) -> bool:
        """Whether a stored first pass is whole, and would be sound if it were given now."""
        if [sample.question for sample in samples if sample.error is None] != list(self.suite.questions):
            return False
        try:
            if self._failure(samples, self.samples("before") if against_before else []):
                return False
        except Inconclusive:
            return False
        floor, metric = self.suite.spec.floor, deciding_metric(self.suite)
        return (
            floor is None
            or metric is None
            or statistics.fmean(s.scores[metric.name] for s in samples) >= floor
        )

    def _fill(
        self,
        current: Pass,
        client: Client,
        baseline: Sequence[Sample],
        count: Callable[[int, int], None],
        early: Early | None,
    ) -> Failure | None:
        questions = questions_of(self.suite, current.ask)
        began, check_at = time.monotonic(), _CHECK_EVERY
        waiting = partial(count, 0, len(questions))
        waiting()
        answers = early.samples(questions, waiting) if early else self.suite.ask(client, questions)
        with closing(answers):
            for sample in answers:
                current.add(self._fit(sample).model_copy(update={"pass_number": current.ask.pass_number}))
                done = len(current.samples)
                count(done, len(questions))
                too_many = current.errors > MAX_FAILED_SHARE * len(questions)
                if too_many or done in (check_at, len(questions)):
                    check_at = max(done + _CHECK_EVERY, int(done * _CHECK_GROWTH))
                    failure = None if self.scored_later else self._failure(current.samples, baseline)
                    if failure or too_many:
                        return failure or _failed_requests(self.suite.name, current.samples)
        current.whole, current.seconds = True, time.monotonic() - began
        return None

    def _fit(self, sample: Sample) -> Sample:
        """The statistics take these for granted, and a suite may come from any package."""
        said = f"The suite {self.suite.name} gave question {sample.question}"
        if sample.suite != self.suite.name:
            raise Inconclusive(f"{said} a sample of `{sample.suite}`.")
        if sample.error is not None and sample.scores:
            raise Inconclusive(f"{said} both an error and scores.")
        for metric in self.suite.metrics:
            score = sample.scores.get(metric.name, 0)
            if not math.isfinite(score):
                raise Inconclusive(f"{said} the {metric.name} {score}, which is not finite.")
            if metric.tolerance is None and not 0 <= score <= 1:
                raise Inconclusive(f"{said} the {metric.name} {score}, which is not between 0 and 1.")
        return sample

    def _conclude(self, done: Pass) -> Failure | None:
        self._count(done)
        return self._below_floor(done.role)


def _failed_requests(suite: str, samples: Sequence[Sample]) -> Failure:
    errors = [sample.error for sample in samples if sample.error]
    line = f"{len(errors)} of {len(samples)} requests of {suite} failed, the first with: {errors[0]}"
    return Failure(kind="failed_requests", diagnosis=Diagnosis(cause="unknown", line=line))
