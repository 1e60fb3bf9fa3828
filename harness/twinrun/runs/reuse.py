"""Let an earlier run's answers stand in for a turn.

They are asked for just as a server's would be. How many there are depends on how their own run went, so
taking all of them would bias the test.
"""

from collections.abc import Callable

from twinrun.runs.arms import Arm
from twinrun.runs.baselines import Baseline, shelf_name
from twinrun.runs.bearing import can_bear
from twinrun.runs.journal import Entry, Step
from twinrun.runs.questioning import Questioning
from twinrun.runs.state import State
from twinrun.suites.inside import Dissecting


def reuse(state: State, arm: Arm, keep: Callable[[Entry], None], say: Callable[[str], None]) -> bool:
    """Whether any of what is due was stored."""
    baseline = state.reusable.by_role.get(arm.role)
    failed = state.arms["before"].failure or any(attempt.failure for attempt in arm.attempts)
    if baseline is None or failed or arm.superseded or (firsts := _firsts(state, arm, baseline)) is None:
        return False

    def stored_further(suite: Questioning) -> Entry | None:
        ask = state.further(arm, suite)
        entry = baseline.answers(suite.suite.name, ask) if ask else None
        return entry if entry and _in_the_same_form(entry, suite) else None

    if not (firsts or any(map(stored_further, state.suites))):
        return False
    say(f"{arm.label}: reusing the answers of run {baseline.origin.run}")
    arm.reuse(baseline)
    turn = Step(role=arm.role, attempt=len(arm.attempts), account=arm.account())

    def take(suite: Questioning, stored: Entry) -> None:
        entry = Entry(turn.model_copy(update={"asked": stored.step.asked}), stored.samples)
        arm.share_artifacts(baseline, entry.samples)
        suite.restore(entry)
        keep(entry)

    for suite, first in firsts:
        take(suite, first)
    for suite in state.suites:
        while further := stored_further(suite):
            take(suite, further)
    keep(Entry(turn))
    return True


def _firsts(state: State, arm: Arm, baseline: Baseline) -> list[tuple[Questioning, Entry]] | None:
    """The first passes that are due. None if one is missing, or shows the arm failing."""
    firsts = []
    for suite in state.suites:
        if ask := suite.first(arm.role):
            entry = baseline.answers(suite.suite.name, ask)
            if entry is None or not suite.accepts(entry.samples, against_before=state.held_to_before(arm)):
                return None
            # Both arms get the form that stock needed.
            if arm.role == "after" and not _in_the_same_form(entry, suite):
                return None
            dissecting = (
                suite.suite if isinstance(suite.suite, Dissecting) and can_bear(state.prepared) else None
            )
            if dissecting and not dissecting.fits(entry.samples, arm.role, shelf_name(state.prepared)):
                return None
            firsts.append((suite, entry))
    return firsts


def _in_the_same_form(stored: Entry, suite: Questioning) -> bool:
    return stored.step.asked is not None and stored.step.asked.rephrased == (suite.rephrasing is not None)
