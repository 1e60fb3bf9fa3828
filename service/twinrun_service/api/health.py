"""Whether the service works, for a load balancer and for Prometheus."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict
from twinrun_service.api.shapes import Service, not_json
from twinrun_service.nightly.notices import deliveries
from twinrun_service.queue import Queue
from twinrun_service.store.fleet import Fleet
from twinrun_service.store.nights import Nights
from twinrun_service.store.trends import run_counts
from twinrun_service.store.workers import Workers

router = APIRouter(tags=["health"])


class Health(Value):
    status: Literal["ok"] = "ok"
    workers: int


@router.get("/healthz")
def get_health(service: Service) -> Health:
    """503 when the database does not answer."""
    return Health(workers=Workers(service.engine).taking_runs())


@router.get("/metrics", **not_json("text/plain"))
def get_metrics(service: Service) -> PlainTextResponse:
    return PlainTextResponse(generate_latest(_Stored(service)))


@dataclass(frozen=True)
class _Stored(Collector):
    """All from the database, so that every API process gives the same."""

    service: Queue

    def collect(self) -> Iterator[GaugeMetricFamily]:
        engine, settings = self.service.engine, self.service.settings
        counts, nights = run_counts(engine), Nights(engine)
        kinds = [
            ("queued", None),
            ("running", None),
            ("cancelled", None),
            *(("finished", v.value) for v in Verdict),
        ]
        runs = {(status, verdict or ""): counts.get((status, verdict), 0) for status, verdict in kinds}
        yield _gauge("runs", "Stored runs.", ["status", "verdict"], runs)
        yield _gauge("workers", "Workers that take runs.", [], {(): Workers(engine).taking_runs()})
        nodes = Fleet(engine).states([node.name for node in settings.providers()])
        yield _gauge("node_gpus", "GPUs.", ["node"], {(n.name,): len(n.gpus or []) for n in nodes})
        leased = {(n.name,): sum(gpu.uuid in n.leases for gpu in n.gpus or []) for n in nodes}
        yield _gauge("node_gpus_leased", "GPUs that a run holds.", ["node"], leased)
        yield _gauge(
            "node_set_aside", "1 if it failed lately.", ["node"], {(n.name,): n.set_aside for n in nodes}
        )
        names = [schedule.name for schedule in settings.schedules]
        raised = {schedule.name: nights.alarms(schedule) for schedule in settings.schedules}
        alarms = {(s.name, name): name in raised[s.name] for s in settings.schedules for name in s.subjects}
        yield _gauge("alarm", "1 while a confirmed regression stands.", ["schedule", "subject"], alarms)
        ended = {
            (name,): night.finished_at.timestamp()
            for name in names
            for night in reversed(nights.latest(name, 30))
            if night.finished_at and not night.problem
        }
        yield _gauge("last_night_timestamp_seconds", "When a night last ran to its end.", ["schedule"], ended)
        notices = deliveries(engine)
        yield _gauge(
            "notices_waiting", "Notices that the webhook has yet to take.", [], {(): notices.waiting}
        )
        yield _gauge(
            "notices_refused", "Notices that the webhook refused for good.", [], {(): notices.refused}
        )


def _gauge(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"twinrun_{name}", text, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
