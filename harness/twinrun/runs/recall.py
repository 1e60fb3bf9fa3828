"""Take a turn from the journal of a process that was interrupted."""

from collections.abc import Callable

from twinrun.runs.arms import Arm
from twinrun.runs.journal import Entry, Step, counted, next_turn
from twinrun.runs.state import State


def recall(state: State, arm: Arm, past: list[Entry], keep: Callable[[Entry], None]) -> bool:
    """Whether the turn has been taken to its end. What is used of `past` is removed from it."""
    turn = next_turn(past, arm.role)
    finished = bool(turn) and turn[-1].step.asked is None
    if not finished:
        past.clear()
    if not turn:
        return False
    arm.restore(turn[-1])
    for entry in counted(turn):
        for suite in state.suites:
            suite.restore(entry)
    reused = bool(arm.attempts and arm.attempts[-1].reused)
    if finished or not reused or any(suite.first(arm.role) for suite in state.suites):
        return finished
    # Stored answers had been taken over, and no server has to be started to end that turn.
    keep(Entry(Step(role=arm.role, attempt=len(arm.attempts), account=arm.account())))
    return True
