"""The first page: what needs attention, the nights, what is under way, and the nodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fastapi import APIRouter, Request, Response

from twinrun.records.verdicts import Verdict
from twinrun_service.api.setup import list_nodes
from twinrun_service.api.shapes import Service
from twinrun_service.nightly.findings import reason_of
from twinrun_service.nightly.notices import deliveries
from twinrun_service.nightly.troubles import drift_of
from twinrun_service.pages import links
from twinrun_service.pages.grids import Grid
from twinrun_service.pages.rendering import page
from twinrun_service.pages.wording import FINDINGS, SET_ASIDE, Badge, verdict_badge
from twinrun_service.queue import Queue
from twinrun_service.store import Store
from twinrun_service.store.digests import Digests
from twinrun_service.store.nights import Nights
from twinrun_service.store.trends import run_counts

router = APIRouter()

_LATEST, _UNDER_WAY, _FAILED = 8, 10, 10
# Monday morning still shows Friday's.
_RECENT = timedelta(days=3)
_URGENCY = ("bad", "unsure", "note")


@dataclass(frozen=True)
class Concern:
    badge: Badge
    title: str
    text: str
    link: str | None = None
    when: datetime | None = None


@router.get("/")
def overview_page(request: Request, service: Service) -> Response:
    nights, fleet, counts = Nights(service.engine), list_nodes(service), run_counts(service.engine)
    grids = [Grid.of(schedule, nights) for schedule in service.settings.schedules]
    running, queued = (counts.get((status, None), 0) for status in ("running", "queued"))
    concerns = [concern for grid in grids for concern in _of_nights(grid, nights)]
    concerns += _of_runs(service)
    concerns += [
        Concern(SET_ASIDE, f"Node {node.name}", node.problem or "") for node in fleet.nodes if node.set_aside
    ]
    if service.settings.webhook_url and (refusal := deliveries(service.engine).last_refusal):
        advice = f"It answered with {refusal[1]}. Check `webhook_url`."
        concerns.append(
            Concern(
                Badge("unsure", "Not sent"), "The webhook refused the last notice", advice, when=refusal[0]
            )
        )
    if not fleet.workers and (queued or grids):
        advice = "Nothing queued or scheduled will start. Run `twinrun worker`."
        concerns.append(Concern(Badge("unsure", "No worker"), "No worker takes runs", advice))
    return page(
        request,
        "overview.html",
        concerns=sorted(concerns, key=lambda concern: _URGENCY.index(concern.badge.tone)),
        grids=grids,
        under_way=Digests(service.engine).under_way(_UNDER_WAY),
        running=running,
        queued=queued,
        latest=Store(service.engine).history(_LATEST),
        fleet=fleet,
        declared={
            node.name: node.declared_gpus for node in service.settings.providers() if node.declared_gpus
        },
    )


def _of_nights(grid: Grid, nights: Nights) -> Iterator[Concern]:
    name = grid.schedule.name
    if (last := next((night for night in grid.nights if night.finished_at), None)) and last.problem:
        yield Concern(
            Badge("unsure", "Did not run"), f"The last night of {name}", last.problem, when=last.tick
        )
    alarmed = {subject.name for subject in nights.subjects(name).values() if subject.alarm}
    for subject, history in grid.subjects.items():
        findings = grid.findings(subject)
        if drift_of(subject) in alarmed and (
            subject in alarmed or not findings or findings[0][1].finding == "unknown"
        ):
            yield Concern(
                FINDINGS["drifted"], subject, "No night has shown its patch to apply again.", history
            )
        if subject in alarmed:
            # An alarm outlasts the nights that learn nothing.
            findings = [(night, check) for night, check in findings if check.finding == "regressed"]
            if not findings:
                yield Concern(
                    FINDINGS["regressed"], subject, "No night has shown it to have recovered.", history
                )
        elif findings and findings[0][1].finding == "regressed" and findings[0][0].finished_at:
            # With no alarm standing, somebody has accepted the shift.
            continue
        for night, check in findings[:1]:
            if (badge := FINDINGS[check.finding]).tone in _URGENCY:
                link = links.to("runs", check.run) if check.run else history
                yield Concern(badge, subject, check.reason or "", link, night.tick)


def _of_runs(service: Queue) -> Iterator[Concern]:
    digests, bad = Digests(service.engine), [verdict for verdict in Verdict if verdict.exit_code == 1]
    for run in digests.unscheduled([*bad, Verdict.ERROR], datetime.now(UTC) - _RECENT, _FAILED):
        badge = verdict_badge(run.verdict or Verdict.ERROR)
        yield Concern(badge, run.title, reason_of(run), links.to("runs", run.id), run.created_at)
