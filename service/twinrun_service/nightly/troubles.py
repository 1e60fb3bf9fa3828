"""What keeps a schedule from proving anything, and so raises an alarm of its own."""

from collections.abc import Collection, Iterator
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
        if (check := checks[0]).finding == "drifted":
            news = f"{name} has drifted, and its patch no longer applies."
            yield Trouble(drift_of(name), True, news, check.reason, check.run)
        elif check.against == "stock":
            yield Trouble(drift_of(name), False, f"{name} no longer drifts.")
