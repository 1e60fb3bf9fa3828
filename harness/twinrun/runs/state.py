"""The arms and the answers of one target as they stand, and what each arm is still to be asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from twinrun.records.failures import BREAKDOWNS
from twinrun.records.results import Role
from twinrun.records.verdicts import Verdict
from twinrun.runs import outcome, tries
from twinrun.runs.arms import Arm
from twinrun.runs.baselines import SIDES, Reusable
from twinrun.runs.bearing import Bearing
from twinrun.runs.judgement import hung, teaches_nothing
from twinrun.runs.preparation import Prepared
from twinrun.runs.questioning import Questioning
from twinrun.runs.steps import Record
from twinrun.statistics import Ask


@dataclass(frozen=True)
class State:
    prepared: Prepared
    arms: Mapping[Role, Arm]
    suites: Sequence[Questioning]
    restarts: bool
    reusable: Reusable
    short_way: bool = True

    def record(self) -> Record:
        before, after = self.arms["before"], self.arms["after"]
        doubted = [
            role for role in SIDES if (origin := self.arms[role].reused) and not self.reusable.trusts(origin)
        ]
        rejudged = before.superseded and before.sound and after.failure and after.failure.kind in BREAKDOWNS
        breakdowns = (suite.failure_of_after() for suite in self.suites if rejudged)
        lost = after.sound and self._lost_the_recording()
        return Record(
            **{role: arm.result() for role, arm in self.arms.items()},
            expect=self.prepared.plan.target.expect,
            restarts=self.restarts,
            due=[role for role in SIDES if self._is_due(self.arms[role])],
            unconfirmed=SIDES if lost else doubted if doubted and self._looks_bad(after) else (),
            breakdown=next(filter(None, breakdowns), None),
        )

    def further(self, arm: Arm, suite: Questioning) -> Ask | None:
        """What to ask beyond the suite's first pass."""
        if arm.role != "before" and self.arms["before"].failure:
            # A patch gets no credit for surviving less than what stock failed under.
            return suite.as_before_was() if arm.role == "after" else None
        # Once one suite has regressed, nothing that another could add would change the verdict.
        if any(other.regressed for other in self.suites) or (
            arm.role == "before" and self.arms["after"].failure
        ):
            return None
        if (ask := suite.further(arm.role, arm.start_s or 0)) is None:
            return None
        if self._lost_the_recording():
            return None
        found = self.bearing()
        if found.likely_to_settle:
            # Stock answers in advance only to be spared a restart.
            return None
        if found.bars_a_pass:
            # The harm is sized with what needs no further start.
            return ask if arm.role == "after" and suite.pairs_with_before(ask) else None
        return None if found.short_way and not outcome.leans_to_harm(self.suites) else ask

    def bearing(self) -> Bearing:
        return outcome.bearing_of(self.prepared, self.suites, self.arms["after"], allowed=self.short_way)

    def held_to_before(self, arm: Arm) -> bool:
        return arm.role == "after" and not self.arms["before"].failure

    def forget(self, arm: Arm, attempt: int | None = None) -> None:
        """By default, the answers of its last start."""
        for suite in self.suites:
            suite.forget(arm.role, attempt or len(arm.attempts))

    def _lost_the_recording(self) -> bool:
        """Both arms are then asked afresh, so further answers would only be dropped."""
        return self.arms["before"].reused is not None and self.bearing().unrecorded

    def _is_due(self, arm: Arm) -> bool:
        return arm.sound and any(self.further(arm, suite) for suite in self.suites)

    def _looks_bad(self, after: Arm) -> bool:
        if tries.erring(*outcome.tries(self.suites), same_arguments=self.prepared.differ_by_patch_alone):
            return True
        if after.failure:
            return hung(after.result()) or not teaches_nothing(after.result(), None)
        deltas = (delta for suite in self.suites for delta in suite.deltas())
        return any(delta.decides and delta.verdict is Verdict.REGRESSED for delta in deltas)
