"""Give each arm of a target its turns, until the suites have decided or an arm has failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from twinrun.client import Client
from twinrun.failures import Failure
from twinrun.results import Role
from twinrun.runs.arms import Arm
from twinrun.runs.inquiries import Inquiry, Pass
from twinrun.runs.judgement import deserves_retry, teaches_nothing
from twinrun.runs.preparation import Prepared
from twinrun.runs.workplace import Archive, Progress
from twinrun.statistics import Ask


@dataclass(frozen=True)
class Turns:
    prepared: Prepared
    arms: Mapping[Role, Arm]
    inquiries: Sequence[Inquiry]
    progress: Progress
    archive: Archive
    restarts: bool
    """Whether coming back to an arm means starting it again."""

    def take(self) -> None:
        before, after = self.arms["before"], self.arms["after"]
        self._until_settled(before)
        if teaches_nothing(before.result(), self.prepared.plan.target.expect):
            return
        self._until_settled(after)
        if before.failure or after.failure:
            if not after.failure and "reference" in self.arms:
                self._until_settled(self.arms["reference"])
        elif not self.restarts:
            while not (before.failure or after.failure) and (
                arm := self._waiting(before) or self._waiting(after)
            ):
                self._until_settled(arm)
        elif self._waiting(before):
            self._turn(before)
            if before.failure:
                # It was sound when it mattered. The account of its starts shows this one.
                self._forget(before)
                before.failure = None

    def _waiting(self, arm: Arm) -> Arm | None:
        return arm if any(self._further(arm, inquiry) for inquiry in self.inquiries) else None

    def _further(self, arm: Arm, inquiry: Inquiry) -> Ask | None:
        if arm.role != "before" and self.arms["before"].failure:
            # A patch gets no credit for surviving less than what stock failed under.
            return inquiry.as_before_was() if arm.role == "after" else None
        # Once one suite has regressed, nothing that another could add would change the verdict.
        if any(other.regressed for other in self.inquiries):
            return None
        return inquiry.further(arm.role, arm.start_s or 0)

    def _until_settled(self, arm: Arm) -> None:
        self._turn(arm)
        while deserves_retry(arm.role, arm.attempts, self.prepared.plan.target.expect):
            self._forget(arm)
            self._turn(arm)

    def _forget(self, arm: Arm) -> None:
        for inquiry in self.inquiries:
            inquiry.forget(arm.role, len(arm.attempts))

    def _turn(self, arm: Arm) -> None:
        if probe := self.prepared.probe:
            arm.probe(probe)
            self.archive.keep(self.prepared.plan.target.name, arm.role, len(arm.attempts), arm.probed)
        else:
            arm.serve(partial(self._question, arm))

    def _question(self, arm: Arm, client: Client) -> Failure | None:
        """Every suite gets its first pass before any gets a second, so that a failure shows early."""
        for inquiry in self.inquiries:
            if (ask := inquiry.first(arm.role)) and (failure := self._pass(arm, client, inquiry, ask)):
                return failure
        for inquiry in self.inquiries:
            while ask := self._further(arm, inquiry):
                if failure := self._pass(arm, client, inquiry, ask):
                    return failure
        return None

    def _pass(self, arm: Arm, client: Client, inquiry: Inquiry, ask: Ask) -> Failure | None:
        which = "added questions" if ask.added else f"pass {ask.pass_number}"
        count = partial(self.progress.count, f"{arm.label}: {inquiry.suite.name}, {which}")
        against_before = arm.role == "after" and not self.arms["before"].failure
        current = Pass(arm.role, arm.attempt_number, ask)
        try:
            return inquiry.run(current, client, against_before=against_before, count=count)
        finally:
            self.archive.keep(self.prepared.plan.target.name, arm.role, current.attempt, current.samples)
