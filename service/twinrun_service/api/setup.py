"""The fixes, suites, nodes and schedules that the operator has set up."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from twinrun.errors import BadInput
from twinrun.fixes.folders import load_fix
from twinrun.records.targets import Hardware
from twinrun.records.values import Value
from twinrun.suites.offers import SuiteOffer, offers
from twinrun_service.api.shapes import NEEDS_TOKEN, Limit, Moment, Service, refusals
from twinrun_service.catalog import fix_folder, fix_folders
from twinrun_service.nightly.findings import Night, Shift
from twinrun_service.nightly.nights import accept_shift, find_schedule, start_now
from twinrun_service.orders import Plain
from twinrun_service.store.fleet import Fleet, NodeState
from twinrun_service.store.nights import Nights
from twinrun_service.store.workers import Workers

router = APIRouter(tags=["setup"])


class TargetOffer(Value):
    name: str
    model: str | None
    suites: list[str]
    hardware: Hardware
    control: bool
    local: bool


class FixOffer(Value):
    name: str
    summary: str = ""
    image: str | None = None
    links: list[str] = Field(default_factory=list)
    targets: list[TargetOffer] = Field(default_factory=list)
    problem: str | None = None
    """Why its `fix.yaml` cannot be read."""


class Fixes(Value):
    fixes: list[FixOffer]


class Suites(Value):
    suites: list[SuiteOffer]


class Nodes(Value):
    nodes: list[NodeState]
    workers: int


class ScheduleState(Value):
    name: str
    cron: str
    timezone: str
    image: str
    release: str | None
    fixes: list[str]
    watch: list[str]
    next_tick: datetime | None
    alarms: list[str]
    shifts: list[Shift]


class Schedules(Value):
    schedules: list[ScheduleState]


class NightsPage(Value):
    nights: list[Night]
    next: datetime | None


class Acceptance(Plain):
    night: str | None = None
    """The night that was looked at. It is refused if a later one has begun."""
    note: str = Field("", max_length=2000)


@router.get("/fixes")
def list_fixes(service: Service) -> Fixes:
    return Fixes(fixes=[get_fix(name, service) for name in fix_folders(service.settings)])


@router.get("/fixes/{name}")
def get_fix(name: str, service: Service) -> FixOffer:
    folder = fix_folder(service.settings, name)
    try:
        file = load_fix(folder).file
    except BadInput as error:
        return FixOffer(name=name, problem=str(error))
    shown = set(TargetOffer.model_fields) - {"suites"}
    targets = [
        TargetOffer(**t.model_dump(include=shown), suites=[s.name for s in t.suites]) for t in file.targets
    ]
    return FixOffer(name=name, summary=file.summary, image=file.image, links=file.links, targets=targets)


@router.get("/suites")
def list_suites() -> Suites:
    """Those that are installed, with the keys that a run's `options` can give them."""
    return Suites(suites=offers())


@router.get("/nodes")
def list_nodes(service: Service) -> Nodes:
    names = [node.name for node in service.settings.providers()]
    return Nodes(nodes=Fleet(service.engine).states(names), workers=Workers(service.engine).taking_runs())


@router.get("/schedules")
def list_schedules(service: Service) -> Schedules:
    nights = Nights(service.engine)
    return Schedules(
        schedules=[
            ScheduleState(
                **schedule.model_dump(exclude={"watch", "local"}),
                watch=[watch.name for watch in schedule.watch],
                next_tick=next(schedule.ticks(datetime.now(UTC)), None),
                alarms=nights.alarms(schedule),
                shifts=nights.shifts(schedule.name),
            )
            for schedule in service.settings.schedules
        ]
    )


@router.get("/schedules/{name}/nights")
def list_nights(
    name: str,
    service: Service,
    limit: Limit = 30,
    cursor: Annotated[Moment | None, Query(description="`next` of the page before.")] = None,
) -> NightsPage:
    """The latest first."""
    nights = Nights(service.engine).latest(find_schedule(service.settings, name).name, limit + 1, cursor)
    return NightsPage(nights=nights[:limit], next=nights[limit - 1].tick if len(nights) > limit else None)


@router.post("/schedules/{name}/nights", status_code=202, dependencies=NEEDS_TOKEN, responses=refusals(409))
def start_night(name: str, service: Service) -> Night:
    """Run the schedule now, besides its ticks."""
    return start_now(service, name)


@router.post(
    "/schedules/{name}/watch/{watch}/accept", dependencies=NEEDS_TOKEN, responses=refusals(400, 409, 413)
)
def accept(name: str, watch: str, service: Service, acceptance: Acceptance | None = None) -> Shift:
    """Make the last night's image the baseline of a watched target."""
    acceptance = acceptance or Acceptance()
    return accept_shift(service, name, watch, acceptance.night, acceptance.note)
