"""A schedule as an operator writes it, and when it ticks."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from twinrun.records.targets import Name, Text
from twinrun.records.values import Value, repeated
from twinrun.runs.request import read_patch_files
from twinrun_service.orders import Order, Serving


class Watch(Serving):
    name: Name
    model: Text
    patch: Annotated[list[Text], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(
        default_factory=list
    )
    """Files, folders or ranges of git on the worker, which are read each night. Both images get them."""
    skip: list[Text] = Field(default_factory=list)

    def order(self, **more: Any) -> Order:
        return super().order(patch=[], before_patch_files=read_patch_files(self.patch), **more)


class Schedule(Value):
    name: Name
    cron: str
    timezone: str = "UTC"
    image: Text
    """The moving one."""
    release: Text | None = None
    """What each watched target is held to, so that slow drift shows."""
    fixes: list[Name] = Field(default_factory=list)
    local: bool = False
    """Whether the fixes' small targets are run in place of their real ones."""
    watch: list[Watch] = Field(default_factory=list)

    @property
    def subjects(self) -> list[str]:
        return [*self.fixes, *(watch.name for watch in self.watch)]

    def ticks(self, after: datetime) -> Iterator[datetime]:
        """A time that the clocks skip comes late, and one that they repeat comes once."""
        ticks = (
            tick.astimezone(UTC) for tick in CronSim(self.cron, after.astimezone(ZoneInfo(self.timezone)))
        )
        return (tick for tick in ticks if tick > after)

    def latest_tick(self, after: datetime, now: datetime) -> datetime | None:
        latest = None
        for tick in self.ticks(after):
            if tick > now:
                break
            latest = tick
        return latest

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        try:
            CronSim(cron, datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(
                f"{error}; write minute, hour, day, month and weekday, as in `30 2 * * *`"
            ) from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"`{name}` is not a time zone such as Europe/Berlin") from None
        return name

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not self.subjects:
            raise ValueError("give `fixes`, `watch` or both")
        if self.watch and not self.release:
            raise ValueError("`watch` needs a `release` to compare with")
        _distinct(self.subjects)
        return self


def _distinct(names: list[str]) -> None:
    if twice := repeated(names):
        raise ValueError(f"the name `{twice}` is used twice")


def _named_apart(schedules: list[Schedule]) -> list[Schedule]:
    _distinct([schedule.name for schedule in schedules])
    return schedules


Schedules = Annotated[list[Schedule], AfterValidator(_named_apart)]
