"""What keeps a schedule from proving anything, and so raises an alarm of its own."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from twinrun_service.nightly.findings import Night


@dataclass(frozen=True)
class Trouble:
    name: str
    """That of its row among the schedule's subjects. It has a space, which no subject's name can."""
    stands: bool
    news: str
    """What is said when `stands` has changed."""
    reason: str | None = None
    run: str | None = None


def drift_of(fix: str) -> str:
    return f"{fix} drifted"


def troubles_of(night: Night, inconclusive: Collection[str]) -> Iterator[Trouble]:
    """Those that this night can judge. An `inconclusive` run did run, so it is no trouble."""
    failed = night.problem is not None
    news = "The night could not run." if failed else "The night could run again."
    yield Trouble("whole night", failed, news, night.problem)
    for name in dict.fromkeys(check.subject for check in night.checks):
        checks = [check for check in night.checks if check.subject == name]
        if lost := next((c for c in checks if c.finding == "unknown" and c.run not in inconclusive), None):
            yield Trouble(f"{name} unchecked", True, f"{name} could not be checked.", lost.reason, lost.run)
            continue
        yield Trouble(f"{name} unchecked", False, f"{name} could be checked again.")
        if check := next((c for c in checks if c.finding == "drifted"), None):
            drifted = [patch.name for patch in check.patches if patch.status == "drifted"]
            which = ", ".join(drifted) if len(check.patches) > 1 and drifted else "its patch"
            news = f"{name} has drifted, and {which} no longer {'apply' if drifted[1:] else 'applies'}."
            yield Trouble(drift_of(name), True, news, check.reason, check.run)
        elif any(c.run for c in checks):
            yield Trouble(drift_of(name), False, f"{name} no longer drifts.")


def gone_upstream(night: Night, earlier: Sequence[Night]) -> Iterator[Trouble]:
    """News of a stack, which is told once and raises no alarm. `earlier` has the latest first."""
    stacks = {c.subject: c for c in night.checks if len(c.patches) > (c.against == "stock")}
    for name, check in stacks.items():
        was = next((c.patches for n in earlier for c in n.checks if c.subject == name and c.patches), [])
        known = {patch.name for patch in was if patch.status == "already_applied"}
        if new := [p.name for p in check.patches if p.status == "already_applied" and p.name not in known]:
            news = f"Of the patches of {name}, the image now has {', '.join(new)}."
            yield Trouble(f"{name} upstream", False, news, run=check.run)
