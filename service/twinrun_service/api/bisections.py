"""Start, follow and cancel bisections."""

from fastapi import APIRouter, Response

from twinrun.records.values import Value
from twinrun.runs.bisection import Bisection
from twinrun_service import bisecting
from twinrun_service.admission import admit, admit_image
from twinrun_service.api.shapes import NEEDS_TOKEN, NOT_ACCEPTED, Key, Limit, Service, refusals
from twinrun_service.orders import BisectOrder
from twinrun_service.store.bisections import Bisections

router = APIRouter(prefix="/bisections", tags=["bisections"])


class BisectionList(Value):
    bisections: list[Bisection]


@router.post("", status_code=202, dependencies=NEEDS_TOKEN, responses=NOT_ACCEPTED)
def start_bisection(order: BisectOrder, service: Service, response: Response, key: Key = None) -> Bisection:
    """Look for the first bad image or patch. Each step is a run."""
    admit(order.order().request, service.settings)
    for image in order.images:
        admit_image(image, service.settings)
    bisection = bisecting.submit(service, order, key)
    response.headers["Location"] = f"/api/v1/bisections/{bisection.id}"
    return bisection


@router.get("")
def list_bisections(service: Service, limit: Limit = 20) -> BisectionList:
    """The latest first."""
    return BisectionList(bisections=Bisections(service.engine).latest(limit))


@router.get("/{id}")
def get_bisection(id: str, service: Service) -> Bisection:
    """What `twinrun bisect --json` prints. Steps appear as they begin."""
    return Bisections(service.engine).get(id)


@router.post("/{id}/cancel", dependencies=NEEDS_TOKEN, responses=refusals(409))
def cancel_bisection(id: str, service: Service) -> Bisection:
    return bisecting.cancel_bisection(service, id)
