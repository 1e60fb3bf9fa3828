"""The fixes, and whether each is still needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter, Request, Response

from twinrun_service.api.setup import get_fix, list_fixes
from twinrun_service.api.shapes import Service
from twinrun_service.catalog import fix_folders
from twinrun_service.errors import NotFound
from twinrun_service.nightly.findings import Finding, finding_of, reason_of
from twinrun_service.pages.grids import Grid
from twinrun_service.pages.history import history_of
from twinrun_service.pages.rendering import page
from twinrun_service.queue import Queue
from twinrun_service.store.digests import Digests
from twinrun_service.store.nights import Nights
from twinrun_service.store.runs import RunFilter

router = APIRouter()

_NOT_KNOWN = "Whether this fix is still needed is not known"
_SENTENCES: dict[Finding, str] = {
    "still_needed": "This fix is still needed: stock fails, and the patch cures it.",
    "no_longer_fails": "This fix may no longer be needed: stock did not fail.",
    "already_applied": "This image does not need the fix: it has the change already.",
    "drifted": f"{_NOT_KNOWN}: its patch no longer applies.",
    "regressed": "This fix does not work: the patched arm fails, or is worse than stock.",
    "unconfirmed": f"{_NOT_KNOWN}: a run went badly, and a second did not confirm that.",
    "held": f"{_NOT_KNOWN}: the patch did no harm, but no failure was reproduced.",
}


@dataclass(frozen=True)
class Standing:
    finding: Finding
    reason: str
    when: datetime
    run: str | None
    image: str | None
    schedule: str | None = None

    @property
    def sentence(self) -> str:
        return _SENTENCES.get(self.finding, f"{_NOT_KNOWN}.")


@router.get("/fixes")
def fixes_page(request: Request, service: Service) -> Response:
    offers = list_fixes(service).fixes
    names = [offer.name for offer in offers]
    return page(
        request, "fixes.html", offers=offers, standings=_standings(service, names, _grids(service, names))
    )


@router.get("/fixes/{name}")
def fix_page(request: Request, service: Service, name: str, cursor: str | None = None) -> Response:
    history = history_of(service, RunFilter(fix=name), cursor, [])
    # A fix that was run from its folder has a history, though the service does not offer it.
    offer = get_fix(name, service) if name in fix_folders(service.settings) else None
    if not (offer or history.runs or cursor):
        raise NotFound(f"There is no fix {name}.")
    grids = _grids(service, [name])
    standing = _standings(service, [name], grids).get(name)
    return page(request, "fix.html", name=name, offer=offer, standing=standing, grids=grids, history=history)


def _grids(service: Queue, fixes: Sequence[str]) -> list[Grid]:
    schedules = (schedule for schedule in service.settings.schedules if set(schedule.fixes) & set(fixes))
    return [Grid.of(schedule, Nights(service.engine)) for schedule in schedules]


def _standings(service: Queue, fixes: Sequence[str], grids: list[Grid]) -> dict[str, Standing]:
    """From the last night that checked each, and otherwise from its last run."""
    standings = {}
    for name, run in Digests(service.engine).last_tests(fixes).items():
        image = next((target.arms.before.image for target in run.targets), None)
        standings[name] = Standing(
            finding_of("stock", run, None), reason_of(run), run.created_at, run.id, image
        )
    checked = [found for grid in grids for name in grid.schedule.fixes for found in grid.findings(name)[:1]]
    for night, check in sorted(checked, key=lambda found: found[0].tick):
        standings[check.subject] = Standing(
            check.finding or "unknown", check.reason or "", night.tick, check.run, night.image, night.schedule
        )
    return standings
