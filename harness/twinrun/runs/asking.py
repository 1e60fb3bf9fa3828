"""A turn on a running server: every pass that is due, each kept as it ends."""

from collections.abc import Callable
from dataclasses import dataclass, field

from twinrun.records.failures import Failure
from twinrun.runs.ahead import Ahead, Early
from twinrun.runs.answers import Pass
from twinrun.runs.arms import Arm
from twinrun.runs.journal import Entry, Step
from twinrun.runs.questioning import Questioning
from twinrun.runs.state import State
from twinrun.runs.stopwatch import Stopwatch
from twinrun.runs.workplace import Allotment, Progress
from twinrun.statistics import Ask
from twinrun.suites.base import ScoredLater, Suite
from twinrun.suites.checking import Checking
from twinrun.suites.client import Client
from twinrun.suites.inside import Inside


@dataclass(frozen=True)
class Asking:
    state: State
    arm: Arm
    allotment: Allotment
    keep: Callable[[Entry], None]
    progress: Progress
    check_stop: Callable[[], None]
    stopwatch: Stopwatch
    while_starting: Callable[[], None] = lambda: None
    _unscored: list[tuple[Questioning, Pass]] = field(default_factory=list)
    _failed_in: list[Questioning] = field(default_factory=list)

    def take(self) -> None:
        arm, attempt = self.arm, self.arm.attempt_number
        if probe := self.state.prepared.probe:
            arm.probe(probe)
        else:
            arm.serve(self._ask_all, self.while_starting)
            if (
                arm.failure
                and not arm.bare
                and any(isinstance(each.suite, Inside) for each in self._failed_in)
            ):
                arm.blame_the_suites_code()
            self._score()
        self.keep(Entry(Step(role=arm.role, attempt=attempt, account=arm.account()), arm.probed))
        if arm.failure:
            self.progress.say(f"{arm.label}: {arm.failure.kind.replace('_', ' ')}")

    def _ask_all(self, client: Client) -> Failure | None:
        """Every suite gets its first pass before any gets a second, so that a failure shows early."""
        for suite in sorted(self.state.suites, key=lambda each: not isinstance(each.suite, Inside)):
            if ask := suite.first(self.arm.role):
                if failure := self._pass(client, suite, ask):
                    return failure
                self._tell_of_divergence(suite)
        for suite in self.state.suites:
            while ask := self.state.further(self.arm, suite):
                if failure := self._pass(client, suite, ask):
                    return failure
        return None

    def _tell_of_divergence(self, suite: Questioning) -> None:
        found = suite.dissection() if self.arm.role == "after" else None
        if found and found.numerics.finding == "diverged":
            self.progress.say(f"{self.arm.label}: {found.numerics.reason}")

    def _pass(self, client: Client, suite: Questioning, ask: Ask) -> Failure | None:
        arm, which = self.arm, "added questions" if ask.added else f"pass {ask.pass_number}"

        def count(done: int, total: int) -> None:
            self.progress.count(f"{arm.label}: {suite.suite.name}, {which}", done, total)
            self.check_stop()

        current, failure = Pass(arm.role, arm.attempt_number, ask), None
        client = client.within(arm.within(suite.suite.name, suite.samples("before")))
        ahead, form = self.state.arms["after"].ahead if arm.role != "reference" else None, suite.suite
        early = self._ahead_of_time(ahead, form, ask) if ahead else None
        try:
            held = self.state.held_to_before(arm)
            failure = suite.run(current, client, against_before=held, count=count, early=early)
            if failure and arm.role == "before" and not self.state.prepared.plan.target.expect:
                failure = suite.rephrase_after(failure, current, client, count)
                if ahead and suite.suite is not form:
                    ahead.drop(form)
            if failure:
                self._failed_in.append(suite)
            return failure
        finally:
            if suite.scored_later:
                self._unscored.append((suite, current))
            else:
                self._keep_pass(suite, current, failure)

    def _ahead_of_time(self, ahead: Ahead, suite: Suite, ask: Ask) -> Early | None:
        """In stock's turn, begin the same pass of after. In after's, give what has come of it."""
        if self.arm.role == "after":
            if isinstance(suite, Inside):
                # It needs the server to itself.
                ahead.finish(self.check_stop)
            return ahead.take(suite, ask)
        # A server of our own skips what stock died of, and need not answer what stock answers in advance.
        waits = self.state.restarts and (isinstance(suite, Checking) or ask != Ask(1))
        if not (waits or isinstance(suite, Inside | ScoredLater)):
            ahead.begin(suite, ask)
        return None

    def _score(self) -> None:
        for suite, current in self._unscored:
            self.allotment.give_back()
            self.progress.say(f"{self.arm.label}: scoring {suite.suite.name}")
            self.check_stop()
            with self.stopwatch("scoring"):
                failure = suite.score(current, against_before=self.state.held_to_before(self.arm))
            if failure and not self.arm.failure:
                self.arm.fail(failure)
            self._keep_pass(suite, current, failure)

    def _keep_pass(self, suite: Questioning, done: Pass, failure: Failure | None) -> None:
        account = self.arm.account(failure)
        step = Step(role=self.arm.role, attempt=done.attempt, account=account, asked=suite.asked(done))
        self.keep(Entry(step, done.samples))
