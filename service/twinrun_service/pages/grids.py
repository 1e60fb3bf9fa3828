"""A schedule's last nights, by fix and watched target."""

from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from twinrun_service.nightly.findings import Check, Night
from twinrun_service.nightly.schedules import Schedule
from twinrun_service.pages import links
from twinrun_service.pages.wording import FINDINGS
from twinrun_service.store.nights import Nights

_NIGHTS = 14


@dataclass(frozen=True)
class Grid:
    schedule: Schedule
    nights: list[Night]
    """The latest first."""

    @classmethod
    def of(cls, schedule: Schedule, nights: Nights) -> "Grid":
        return cls(schedule, nights.latest(schedule.name, _NIGHTS))

    @property
    def subjects(self) -> dict[str, str]:
        """The address of each one's history."""
        fixes = {name: links.to("fixes", name) for name in self.schedule.fixes}
        watched = (watch.name for watch in self.schedule.watch)
        return fixes | {name: links.to("targets", name, schedule=self.schedule.name) for name in watched}

    @property
    def next_tick(self) -> datetime | None:
        return next(self.schedule.ticks(datetime.now(UTC)), None)

    def day(self, night: Night) -> datetime:
        return night.tick.astimezone(ZoneInfo(self.schedule.timezone))

    def check(self, night: Night, subject: str) -> Check | None:
        """A watched target has two a night, and the worse one counts."""
        own = (check for check in night.checks if check.subject == subject)
        return min(own, key=lambda check: list(FINDINGS).index(check.finding), default=None)

    def findings(self, subject: str) -> list[tuple[Night, Check]]:
        checks = ((night, self.check(night, subject)) for night in self.nights)
        return [(night, check) for night, check in checks if check and check.finding]
