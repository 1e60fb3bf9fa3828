"""Give each arm of a target its turns, until the suites have decided or an arm has failed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from twinrun.records.failures import BREAKDOWNS, HUNG, Failure
from twinrun.records.results import Role
from twinrun.records.targets import AUDIO_SUITES
from twinrun.records.verdicts import Verdict
from twinrun.runs import outcome, tries
from twinrun.runs.arms import Arm
from twinrun.runs.baselines import Baseline, Reusable
from twinrun.runs.inquiries import Inquiry, Pass
from twinrun.runs.journal import Entry, Step, counted, next_turn
from twinrun.runs.judgement import deserves_retry, teaches_nothing
from twinrun.runs.preparation import Prepared
from twinrun.runs.stopwatch import Stopwatch
from twinrun.runs.workplace import Allotment, Progress
from twinrun.statistics import Ask
from twinrun.suites.client import Client


@dataclass(frozen=True)
class Turns:
    prepared: Prepared
    arms: Mapping[Role, Arm]
    inquiries: Sequence[Inquiry]
    progress: Progress
    allotment: Allotment
    past: list[Entry]
    """What an interrupted process had done. It is gone through in place of the same turns."""
    keep: Callable[[Entry], None]
    restarts: bool
    """Whether coming back to an arm means starting it again."""
    reusable: Reusable = field(default_factory=Reusable)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def take(self) -> None:
        early = self.allotment.side_by_side and not self.past and "after" not in self.reusable.by_role
        before, after = self.arms["before"], self.arms["after"]
        with after.warming_up() if early else nullcontext():
            self._take(before, after)
        self._confirm(before, after)

    def _take(self, before: Arm, after: Arm) -> None:
        self._until_settled(before)
        if teaches_nothing(before.result(), self.prepared.plan.target.expect):
            return
        self._until_settled(after)
        if before.failure or after.failure:
            if not after.failure and "reference" in self.arms:
                self._until_settled(self.arms["reference"])
        elif not self.restarts:
            self._alternate(before, after)
            if before.failure and not after.failure and self._waiting(after):
                self._until_settled(after)
        elif self._waiting(before):
            self._turn(before)
            if before.failure:
                # It was sound when it mattered. The account of its starts shows this one.
                self._forget(before)
                before.failure = None

    def _confirm(self, before: Arm, after: Arm) -> None:
        """No change is blamed on the strength of answers from another day."""
        doubted = [arm for arm in (before, after) if arm.reused and not self.reusable.trusts(arm.reused)]
        if not doubted or not self._looks_bad(after):
            return
        for arm in doubted:
            self._supersede(arm)
        for arm in doubted:
            self._until_settled(arm)
            if arm.failure:
                return
        if after.failure and after.failure.kind in BREAKDOWNS:
            if failure := next(filter(None, (i.failure_of_after() for i in self.inquiries)), None):
                after.fail(failure)
            else:
                self._supersede(after)
                self._until_settled(after)
        self._alternate(after, before)

    def _supersede(self, arm: Arm) -> None:
        self.progress.say(f"{arm.label}: asking afresh, to confirm what the stored answers show")
        for attempt in arm.attempts:
            self._forget(arm, attempt.number)
        arm.supersede()

    def _looks_bad(self, after: Arm) -> bool:
        if tries.erring(*outcome.tries(self.inquiries), same_arguments=self.prepared.differ_by_patch_alone):
            return True
        if after.failure:
            return after.failure.diagnosis.signature == HUNG or not teaches_nothing(after.result(), None)
        deltas = (delta for inquiry in self.inquiries for delta in inquiry.deltas())
        return any(delta.decides and delta.verdict is Verdict.REGRESSED for delta in deltas)

    def _alternate(self, first: Arm, second: Arm) -> None:
        while not (first.failure or second.failure) and (
            arm := self._waiting(first) or self._waiting(second)
        ):
            self._until_settled(arm)

    def _waiting(self, arm: Arm) -> Arm | None:
        return arm if any(self._further(arm, inquiry) for inquiry in self.inquiries) else None

    def _further(self, arm: Arm, inquiry: Inquiry) -> Ask | None:
        if arm.role != "before" and self.arms["before"].failure:
            # A patch gets no credit for surviving less than what stock failed under.
            return inquiry.as_before_was() if arm.role == "after" else None
        # Once one suite has regressed, nothing that another could add would change the verdict.
        if any(other.regressed for other in self.inquiries) or (
            arm.role == "before" and self.arms["after"].failure
        ):
            return None
        return inquiry.further(arm.role, arm.start_s or 0)

    def _until_settled(self, arm: Arm) -> None:
        self._turn(arm)
        while deserves_retry(arm.role, arm.attempts, self.prepared.plan.target.expect):
            self._forget(arm)
            self._turn(arm)

    def _forget(self, arm: Arm, attempt: int | None = None) -> None:
        """By default, its last."""
        for inquiry in self.inquiries:
            inquiry.forget(arm.role, attempt or len(arm.attempts))

    def _turn(self, arm: Arm) -> None:
        while self._recall(arm) or self._reuse(arm):
            # Passes that stock would only give in advance are not worth a start.
            in_advance = not self.arms["after"].attempts
            if not arm.attempts[-1].reused or in_advance or not self._waiting(arm):
                return
        attempt = arm.attempt_number
        if probe := self.prepared.probe:
            arm.probe(probe)
        else:
            unscored: list[tuple[Inquiry, Pass]] = []
            arm.serve(partial(self._question, arm, unscored))
            self._score(arm, unscored)
        self.keep(Entry(Step(role=arm.role, attempt=attempt, account=arm.account()), arm.probed))
        if arm.failure:
            self.progress.say(f"{arm.label}: {arm.failure.kind.replace('_', ' ')}")

    def _recall(self, arm: Arm) -> bool:
        """Whether this turn has already been taken to its end."""
        turn = next_turn(self.past, arm.role)
        finished = bool(turn) and turn[-1].step.asked is None
        if not finished:
            self.past.clear()
        if not turn:
            return False
        arm.restore(turn[-1])
        for entry in counted(turn):
            for inquiry in self.inquiries:
                inquiry.restore(entry)
        if (
            finished
            or not (arm.attempts and arm.attempts[-1].reused)
            or any(i.first(arm.role) for i in self.inquiries)
        ):
            return finished
        # Stored answers had been taken over, and no server has to be started to end that turn.
        self.keep(Entry(Step(role=arm.role, attempt=len(arm.attempts), account=arm.account())))
        return True

    def _reuse(self, arm: Arm) -> bool:
        """Whether stored answers have stood in for a turn.

        They are asked for just as a server's would be. How many there are depends on how their own run went,
        so taking all of them would bias the test.
        """
        baseline = self.reusable.by_role.get(arm.role)
        failed = self.arms["before"].failure or any(attempt.failure for attempt in arm.attempts)
        if (
            baseline is None
            or failed
            or arm.superseded
            or (due := self._stored_firsts(arm, baseline)) is None
        ):
            return False
        if not (due or any(self._stored_further(arm, inquiry, baseline) for inquiry in self.inquiries)):
            return False
        self.progress.say(f"{arm.label}: reusing the answers of run {baseline.origin.run}")
        arm.reuse(baseline)
        turn = Step(role=arm.role, attempt=len(arm.attempts), account=arm.account())

        def take(inquiry: Inquiry, stored: Entry) -> None:
            entry = Entry(turn.model_copy(update={"asked": stored.step.asked}), stored.samples)
            if inquiry.suite.spec.name in AUDIO_SUITES:
                arm.share_clips(baseline, entry.samples)
            inquiry.restore(entry)
            self.keep(entry)

        for inquiry, first in due:
            take(inquiry, first)
        for inquiry in self.inquiries:
            while further := self._stored_further(arm, inquiry, baseline):
                take(inquiry, further)
        self.keep(Entry(turn))
        return True

    def _stored_firsts(self, arm: Arm, baseline: Baseline) -> list[tuple[Inquiry, Entry]] | None:
        """The first passes that are due. None if one is missing, or shows the arm failing."""
        firsts = []
        for inquiry in self.inquiries:
            if ask := inquiry.first(arm.role):
                entry = baseline.answers(inquiry.suite.name, ask)
                if entry is None or not inquiry.accepts(
                    entry.samples, against_before=self._held_to_before(arm)
                ):
                    return None
                firsts.append((inquiry, entry))
        return firsts

    def _stored_further(self, arm: Arm, inquiry: Inquiry, baseline: Baseline) -> Entry | None:
        ask = self._further(arm, inquiry)
        return baseline.answers(inquiry.suite.name, ask) if ask else None

    def _question(self, arm: Arm, unscored: list[tuple[Inquiry, Pass]], client: Client) -> Failure | None:
        """Every suite gets its first pass before any gets a second, so that a failure shows early."""
        run = partial(self._pass, arm, unscored, client)
        for inquiry in self.inquiries:
            if (ask := inquiry.first(arm.role)) and (failure := run(inquiry, ask)):
                return failure
        for inquiry in self.inquiries:
            while ask := self._further(arm, inquiry):
                if failure := run(inquiry, ask):
                    return failure
        return None

    def _pass(
        self, arm: Arm, unscored: list[tuple[Inquiry, Pass]], client: Client, inquiry: Inquiry, ask: Ask
    ) -> Failure | None:
        which = "added questions" if ask.added else f"pass {ask.pass_number}"
        count = partial(self.progress.count, f"{arm.label}: {inquiry.suite.name}, {which}")
        current, failure = Pass(arm.role, arm.attempt_number, ask), None
        try:
            failure = inquiry.run(current, client, against_before=self._held_to_before(arm), count=count)
            return failure
        finally:
            if inquiry.scored_later:
                unscored.append((inquiry, current))
            else:
                self._keep_pass(arm, inquiry, current, failure)

    def _score(self, arm: Arm, unscored: Sequence[tuple[Inquiry, Pass]]) -> None:
        for inquiry, current in unscored:
            self.allotment.give_back()
            self.progress.say(f"{arm.label}: scoring {inquiry.suite.name}")
            with self.stopwatch("scoring"):
                failure = inquiry.score(current, against_before=self._held_to_before(arm))
            if failure and not arm.failure:
                arm.fail(failure)
            self._keep_pass(arm, inquiry, current, failure)

    def _held_to_before(self, arm: Arm) -> bool:
        return arm.role == "after" and not self.arms["before"].failure

    def _keep_pass(self, arm: Arm, inquiry: Inquiry, done: Pass, failure: Failure | None) -> None:
        step = Step(
            role=arm.role, attempt=done.attempt, account=arm.account(failure), asked=inquiry.asked(done)
        )
        self.keep(Entry(step, done.samples))
