"""What after's log warns of and before's does not, and the risks to accuracy that they share."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from twinrun.diagnosis.cautions import Warnings, warnings_of
from twinrun.records.failures import LogWarning
from twinrun.records.results import ArmResult, Arms

_SHOWN = 5


def warning_notes(arms: Arms, artifacts: Path) -> Iterator[str]:
    before, after = _warnings(arms.before, artifacts), _warnings(arms.after, artifacts)
    if after is None:
        return
    # A stock arm that failed may not have come to the warnings that it would have given.
    new = after.beyond(before) if before and not arms.before.failure else []
    old = [risk for risk in after.risks() if risk not in new]
    new.sort(key=lambda warning: warning.risk is None)
    yield from (f"New in after's log: {_said(warning)}" for warning in new[:_SHOWN])
    if new[_SHOWN:]:
        yield f"After's log has {len(new) - _SHOWN:,} more new warnings."
    whose = "both arms' logs" if before and not arms.before.failure else "after's log"
    yield from (f"In {whose}: {_said(warning)}" for warning in old[:_SHOWN])


def _warnings(arm: ArmResult, artifacts: Path) -> Warnings | None:
    """Of its first start that counts, which is the one that was asked everything."""
    counted = [a for a in arm.attempts if not (a.superseded or a.excused or a.failure)] or arm.attempts[-1:]
    with suppress(OSError):
        if counted and counted[0].log:
            return warnings_of((artifacts / counted[0].log).read_text("utf-8", "replace"))
    return None


def _said(warning: LogWarning) -> str:
    times = f" ({warning.count:,} times)" if warning.count > 1 else ""
    return f'"{warning.line}"{times}.' + (
        f" This is a risk to accuracy. {warning.risk}" if warning.risk else ""
    )
