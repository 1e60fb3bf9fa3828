"""Accept runs into DBOS's queue, in the transaction that stores them."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from dbos import DBOS, DBOSClient
from sqlalchemy import Connection, Engine, func, select
from sqlalchemy.exc import IntegrityError

from twinrun import server_args
from twinrun.errors import BadInput, NodeUnfit
from twinrun.gpus import Gpu
from twinrun.runs.plan import Plan, make_plan, pinned
from twinrun.runs.preparation import place
from twinrun.runs.request import Request
from twinrun_service.catalog import located
from twinrun_service.errors import Conflict, QueueFull
from twinrun_service.jobs import describe, new_id, workplace_for
from twinrun_service.orders import Order
from twinrun_service.settings import Settings
from twinrun_service.store import open_database, tables
from twinrun_service.store.claims import add_run
from twinrun_service.store.fleet import Fleet

APPLICATION = "twinrun"
# DBOS gives a workflow only to workers of its version. Each of ours is one step that takes an id and
# keeps its state in our tables, so this never has to change, and an upgrade strands nothing.
VERSION = "1"
# Each is the name of a queue and of its workflow.
RUNS, NIGHTS, BISECTIONS = "runs", "nights", "bisections"
_FORGOTTEN_AT_ONCE = 500


@contextmanager
def open_queue(settings: Settings) -> Iterator["Queue"]:
    with open_database(settings) as engine:
        DBOS.migrate(engine.url.render_as_string(hide_password=False))
        client = DBOSClient(
            system_database_engine=engine, application_name=APPLICATION, retry_connection_errors=False
        )
        try:
            yield Queue(engine, client, settings)
        finally:
            client.destroy()


@dataclass(frozen=True)
class Queue:
    engine: Engine
    client: DBOSClient
    settings: Settings

    def submit(self, order: Order, *, key: str | None = None, schedule: str | None = None) -> str:
        """The run's id. The same order under the same key is the same run."""
        order = order.model_copy(update={"request": without_secrets(order.request)})
        digest = hashlib.sha256(order.model_dump_json(exclude_defaults=True).encode()).hexdigest()
        if known := self._known(key, digest):
            return known
        if schedule is None:
            self._require_room()
        settings = self.settings.with_options(**order.rule.model_dump())
        workplace, request = workplace_for(settings, new_id()), order.request
        request = request if request.pull else pinned(request, workplace)
        plan = make_plan(located(request, settings), workplace)
        self._require_nodes(plan)
        run = describe(workplace.run_id, request, plan, settings)
        stored = order.model_copy(update={"request": request}).model_dump(mode="json")
        try:
            with self.engine.begin() as connection:
                queued = run.model_copy(update={"status": "queued", "schedule": schedule})
                add_run(connection, queued, order=stored, idempotency_key=key, digest=digest)
                self.enqueue(connection, RUNS, run.id)
        except IntegrityError:
            if known := self._known(key, digest):
                return known
            raise
        return run.id

    def order_of(self, run_id: str) -> Order:
        with self.engine.connect() as connection:
            order = connection.scalar(select(tables.jobs.c.order).where(tables.jobs.c.run_id == run_id))
        if order is None:
            raise Conflict(f"The run {run_id} was started from a command line. Its `command` repeats it.")
        return Order.model_validate(order)

    def enqueue(self, connection: Connection, queue: str, id: str) -> None:
        self.client.enqueue_in_transaction(
            connection,
            {
                "queue_name": queue,
                "workflow_name": queue,
                "workflow_id": f"{queue}-{id}",
                "app_version": VERSION,
            },
            id,
        )

    def forget_ended(self, before: datetime) -> None:
        """DBOS never deletes a workflow by itself, and what one came to is in our own tables."""
        while ended := self.client.list_workflows(
            status=["SUCCESS", "ERROR", "CANCELLED"],
            completed_before=before.isoformat(),
            limit=_FORGOTTEN_AT_ONCE,
            load_input=False,
            load_output=False,
        ):
            self.client.delete_workflows([workflow.workflow_id for workflow in ended])

    def _known(self, key: str | None, digest: str) -> str | None:
        if key is None:
            return None
        jobs = tables.jobs
        with self.engine.connect() as connection:
            job = connection.execute(
                select(jobs.c.run_id, jobs.c.digest).filter_by(idempotency_key=key)
            ).first()
        if job and job.digest != digest:
            raise Conflict(f"This Idempotency-Key was used for another request, the run {job.run_id}.")
        return job.run_id if job else None

    def _require_room(self) -> None:
        with self.engine.connect() as connection:
            queued = connection.execute(
                select(func.count()).where(tables.runs.c.status == "queued")
            ).scalar_one()
        if queued >= self.settings.max_queued:
            raise QueueFull(
                f"{queued} runs are queued, which is the service's `max_queued`. Try again later."
            )

    def _require_nodes(self, plan: Plan) -> None:
        """A node whose GPUs no worker has seen yet gets the benefit of the doubt."""
        nodes = self.settings.usable_nodes
        states = Fleet(self.engine).states([node.name for node in nodes])
        known: dict[str, list[Gpu]] = {}
        for node, state in zip(nodes, states, strict=True):
            if (gpus := state.gpus if node.gpus is None else node.declared_gpus) is None:
                return
            known[node.name] = gpus
        for target in plan.targets:
            reasons = []
            for name, gpus in known.items():
                try:
                    place(target, gpus)
                except NodeUnfit as error:
                    reasons.append(f"{name}: {error}")
            if len(reasons) == len(known):
                raise BadInput("\n".join([f"No node can ever serve {target.target.name}.", *reasons]))


def without_secrets(request: Request) -> Request:
    for env in (request.env, request.before.env, request.after.env):
        _refuse_secrets(env)
    arms = {
        side: arm.model_copy(update={"args": _without_keys(arm.args)})
        for side, arm in (("before", request.before), ("after", request.after))
    }
    return request.model_copy(update={"args": _without_keys(request.args), **arms})


def _without_keys(args: list[str]) -> list[str]:
    """The flags stay, so that the run can say that it replaced them."""
    kept, ours = server_args.without_ours(args)
    return [*kept, *(f"{flag}={server_args.HIDDEN}" for flag in ours)]


def _refuse_secrets(env: Mapping[str, str]) -> None:
    for name, shown in server_args.without_secrets(env).items():
        if shown != env[name]:
            raise BadInput(
                f"The variable {name} looks like a secret, and a queued run is stored whole. "
                "Arms get HF_TOKEN from the worker's own environment."
            )
