"""A target over time, and accepting the shift of a watched one."""

from collections import defaultdict
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from twinrun.records.documents import validate
from twinrun.records.results import RunSummary
from twinrun_service.api.guard import FORMS
from twinrun_service.api.setup import Acceptance, accept
from twinrun_service.api.shapes import Service
from twinrun_service.errors import NotFound
from twinrun_service.nightly.findings import Shift
from twinrun_service.pages import links
from twinrun_service.pages.charts import Chart
from twinrun_service.pages.forms import Fields
from twinrun_service.pages.grids import Grid
from twinrun_service.pages.rendering import go, page
from twinrun_service.pages.trends import Measure, trends
from twinrun_service.queue import Queue
from twinrun_service.store import Store
from twinrun_service.store.digests import Digests
from twinrun_service.store.nights import Nights
from twinrun_service.store.runs import RunFilter

router = APIRouter()

_RUNS = 30


@dataclass(frozen=True)
class History:
    runs: list[RunSummary]
    """The latest first."""
    measures: dict[str, list[Measure]]
    charts: dict[str, list[Chart]]
    """Both by target."""
    older: str | None
    csv: str


@router.get("/targets/{name}")
def target_page(
    request: Request,
    service: Service,
    name: str,
    fix: str | None = None,
    schedule: str | None = None,
    cursor: str | None = None,
) -> Response:
    nights = Nights(service.engine)
    watching = (s for s in service.settings.schedules if s.name == schedule and not fix)
    grid = next((Grid.of(s, nights) for s in watching if name in (watch.name for watch in s.watch)), None)
    shifts = [shift for shift in nights.shifts(schedule) if shift.watch == name] if grid else []
    history = history_of(service, RunFilter(fix=fix, target=name, schedule=schedule), cursor, shifts)
    if not (history.runs or grid or cursor):
        raise NotFound(f"No run has a target {name}.")
    subject = nights.subjects(grid.schedule.name).get(name) if grid else None
    return page(
        request,
        "target.html",
        name=name,
        fix=fix,
        schedule=schedule,
        history=history,
        grid=grid,
        shifts=shifts,
        alarm=bool(subject and subject.alarm),
    )


@router.post(f"{FORMS}schedules/{{schedule}}/watch/{{watch}}/accept")
def accept_from_form(service: Service, schedule: str, watch: str, fields: Fields) -> Response:
    accept(schedule, watch, service, validate(fields, Acceptance, "The form"))
    return go(links.to("targets", watch, schedule=schedule))


def history_of(service: Queue, which: RunFilter, cursor: str | None, shifts: list[Shift]) -> History:
    found = Store(service.engine).history(_RUNS + 1, which, after=cursor)
    runs, measures = found[:_RUNS], defaultdict(list)
    targets = Digests(service.engine).targets(runs)
    for run in reversed(runs):
        for target in targets[run.id]:
            if which.target in (None, target.name):
                measures[target.name].append(Measure(run, target))
    if cursor and runs:
        shifts = [shift for shift in shifts if shift.accepted_at <= runs[0].created_at]
    return History(
        runs=runs,
        measures=dict(measures),
        charts={name: trends(own, shifts) for name, own in measures.items()},
        older=runs[-1].id if found[_RUNS:] else None,
        csv=links.to("api", "v1", "history.csv", **which.model_dump()),
    )
