"""The questions that a change lost, gained or left alone."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from twinrun_service.answers import Change, answers, find_suite, has_answers, questions
from twinrun_service.api.shapes import Service
from twinrun_service.pages import links
from twinrun_service.pages.audio import audio_in
from twinrun_service.pages.pairs import pair_of
from twinrun_service.pages.positions import suite_chart
from twinrun_service.pages.rendering import go, page
from twinrun_service.store import Store

router = APIRouter()

_AT_ONCE = 10


@router.get("/runs/{id}/answers")
def answers_page(
    request: Request,
    service: Service,
    id: str,
    target: str | None = None,
    suite: str | None = None,
    change: Change | None = None,
    start: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    store = Store(service.engine)
    run = store.run(id)
    its_target, its_suite = find_suite(run, target, suite)
    if not has_answers(its_suite):
        return go(links.to("runs", run.id))
    change = change or ("lost" if its_suite.lost else "all")
    asked = questions(store, run, its_target, its_suite, change)
    shown = answers(store, run, its_target, its_suite, asked[start : start + _AT_ONCE])
    return page(
        request,
        "answers.html",
        run=run,
        target=its_target,
        suite=its_suite,
        suites=list(filter(has_answers, its_target.suites)),
        change=change,
        pairs=[pair_of(each, its_target, its_suite) for each in shown],
        chart=suite_chart(its_suite),
        audible=bool(audio_in(its_suite)),
        start=start,
        step=_AT_ONCE,
        total=len(asked),
    )
