"""A metric over time, as JSON and as CSV."""

import csv
import io
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from twinrun.records.values import Value
from twinrun_service.api.shapes import Moment, Service, not_json
from twinrun_service.store.runs import RunFilter
from twinrun_service.store.trends import Point, points

router = APIRouter(tags=["history"])

_FORMULA_STARTS = ("=", "+", "-", "@")


class History(Value):
    points: list[Point]


def _points(
    service: Service,
    fix: str | None = None,
    target: str | None = None,
    schedule: str | None = None,
    suite: str | None = None,
    metric: Annotated[str | None, Query(description="Left out, each suite's primary one.")] = None,
    since: Moment | None = None,
    until: Moment | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000, description="How many of the latest points.")] = 500,
) -> list[Point]:
    which = RunFilter(fix=fix, target=target, schedule=schedule, since=since, until=until)
    return points(service.engine, which, suite, metric, limit)


@router.get("/history")
def get_history(found: Annotated[list[Point], Depends(_points)]) -> History:
    """The oldest first."""
    return History(points=found)


@router.get("/history.csv", **not_json("text/csv"))
def get_history_csv(found: Annotated[list[Point], Depends(_points)]) -> Response:
    text = io.StringIO()
    rows = (map(_cell, point.model_dump(mode="json").values()) for point in found)
    csv.writer(text).writerows([Point.model_fields, *rows])
    headers = {"Content-Disposition": 'attachment; filename="history.csv"'}
    return Response(text.getvalue(), headers=headers, media_type="text/csv")


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
