"""Start, list, follow, cancel and repeat runs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from twinrun.records.deltas import Delta
from twinrun.records.results import RunResult, RunSummary, Status
from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict
from twinrun.reports import model_card
from twinrun_service.admission import admit
from twinrun_service.answers import comment
from twinrun_service.api.shapes import (
    NEEDS_TOKEN,
    NOT_ACCEPTED,
    Key,
    Limit,
    Moment,
    Service,
    not_json,
    refusals,
)
from twinrun_service.errors import Conflict
from twinrun_service.orders import Submission
from twinrun_service.queue import Queue
from twinrun_service.store import Store
from twinrun_service.store.claims import cancel
from twinrun_service.store.runs import RunFilter, RunProgress

router = APIRouter(prefix="/runs", tags=["runs"])


class Runs(Value):
    runs: list[RunSummary]
    next: str | None
    """The `cursor` of the next page."""


class TargetDelta(Delta):
    target: str


class Deltas(Value):
    deltas: list[TargetDelta]


@router.post("", status_code=202, dependencies=NEEDS_TOKEN, responses=NOT_ACCEPTED)
def start_run(submission: Submission, service: Service, response: Response, key: Key = None) -> RunResult:
    """Queue a run. Sent again under the same `Idempotency-Key`, it gives the same run."""
    order = submission.order()
    admit(order.request, service.settings)
    return _accepted(service, service.submit(order, key=key), response)


@router.get("")
def list_runs(
    service: Service,
    status: Status | None = None,
    verdict: Verdict | None = None,
    fix: str | None = None,
    target: str | None = None,
    schedule: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    limit: Limit = 50,
    cursor: Annotated[str | None, Query(description="`next` of the page before.")] = None,
    asked_by: str | None = None,
    search: Annotated[
        str | None, Query(description="Words in a title, a target, a model or a module.")
    ] = None,
) -> Runs:
    """The latest first."""
    which = RunFilter(
        status=status,
        verdict=verdict,
        fix=fix,
        target=target,
        schedule=schedule,
        since=since,
        until=until,
        asked_by=asked_by,
        search=search,
    )
    runs = Store(service.engine).history(limit + 1, which, after=cursor)
    return Runs(runs=runs[:limit], next=runs[limit - 1].id if len(runs) > limit else None)


@router.get("/{id}")
def get_run(id: str, service: Service) -> RunResult:
    """What `twinrun show --json` prints. Targets appear as they end."""
    return Store(service.engine).run(id)


@router.get("/{id}/progress")
def get_progress(id: str, service: Service) -> RunProgress:
    """Cheap enough to ask every second."""
    return Store(service.engine).progress(id)


@router.get("/{id}/deltas")
def list_deltas(id: str, service: Service) -> Deltas:
    targets = Store(service.engine).run(id).targets
    return Deltas(deltas=[TargetDelta(target=t.name, **d.model_dump()) for t in targets for d in t.deltas])


@router.get("/{id}/comment", **not_json("text/plain"))
def get_comment(id: str, service: Service) -> Response:
    """Markdown for a pull request."""
    store = Store(service.engine)
    return PlainTextResponse(comment(store, store.run(id), service.settings.public_url))


@router.get("/{id}/model-card", **not_json("text/plain"))
def get_model_card(id: str, service: Service) -> Response:
    """Markdown for a model card."""
    return PlainTextResponse(model_card.of_run(Store(service.engine).run(id)))


@router.post("/{id}/cancel", dependencies=NEEDS_TOKEN, responses=refusals(409))
def cancel_run(id: str, service: Service) -> RunResult:
    store = Store(service.engine)
    cancel(service.engine, store.find(id))
    if (run := store.run(id)).status != "cancelled":
        raise Conflict(f"The run {run.id} has already ended as {run.verdict}.")
    return run


@router.post("/{id}/rerun", status_code=202, dependencies=NEEDS_TOKEN, responses=NOT_ACCEPTED)
def rerun(id: str, service: Service, response: Response, key: Key = None) -> RunResult:
    """A new run of the same request. A pull request stays at the same commit."""
    run = Store(service.engine).run(id)
    # A bisection's step would otherwise only replay its own answers.
    order = service.order_of(run.id).model_copy(update={"bisecting_since": None})
    # A schedule's images and paths are the operator's own.
    if run.schedule is None:
        admit(order.request, service.settings)
    return _accepted(service, service.submit(order, key=key), response)


def _accepted(service: Queue, run_id: str, response: Response) -> RunResult:
    response.headers["Location"] = f"/api/v1/runs/{run_id}"
    return Store(service.engine).run(run_id)
