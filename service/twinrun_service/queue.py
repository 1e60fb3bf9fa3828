"""Accept runs, and put longer work into DBOS's queues in the transaction that stores them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

from dbos import DBOS, DBOSClient
from sqlalchemy import Connection, Engine, func, select
from sqlalchemy.exc import IntegrityError

from twinrun import server_args
from twinrun.errors import BadInput, NodeUnfit
from twinrun.records.gpus import Gpu
from twinrun.redaction import secret_names
from twinrun.runs.plan import Plan, make_plan, pinned
from twinrun.runs.preparation import place
from twinrun.runs.request import Request
from twinrun_service.catalog import located
from twinrun_service.errors import Conflict, QueueFull
from twinrun_service.jobs import describe, new_id, workplace_for
from twinrun_service.orders import Order
from twinrun_service.settings import Settings
from twinrun_service.store import open_database, tables
from twinrun_service.store.claims import OPEN, add_run
from twinrun_service.store.database import require_recent_sqlite
from twinrun_service.store.fleet import Fleet
from twinrun_service.store.rows import take_turns

APPLICATION = "twinrun"
# DBOS gives a workflow only to workers of its version. Each of ours is one step that takes an id and
# keeps its state in our tables, so this never has to change, and an upgrade strands nothing.
VERSION = "1"
# Each is the name of a queue and of its workflow. Workers take runs straight from our tables.
RUNS, NIGHTS, BISECTIONS, PULLS = "runs", "nights", "bisections", "pulls"
_FORGOTTEN_AT_ONCE = 500
# What counts against `max_queued`.
_WAITING = {RUNS: tables.runs.c.status == "queued", BISECTIONS: tables.bisections.c.status.in_(OPEN)}


@contextmanager
def open_queue(settings: Settings) -> Iterator["Queue"]:
    with open_database(settings) as engine:
        require_recent_sqlite(engine)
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
    caller: str | None = None
    """Whom its runs and bisections record as having asked."""

    def used_by(self, caller: str | None) -> "Queue":
        return replace(self, caller=caller)

    def submit(self, order: Order, *, key: str | None = None, schedule: str | None = None) -> str:
        """The run's id. The same order under the same key is the same run."""
        order = order.model_copy(update={"request": without_secrets(order.request)})
        digest = hashlib.sha256(order.model_dump_json(exclude_defaults=True).encode()).hexdigest()
        if known := self._known(key, digest):
            return known
        try:
            return self._accept(order, key, digest, schedule)
        except (IntegrityError, QueueFull):
            if known := self._known(key, digest):
                return known
            raise

    def _accept(self, order: Order, key: str | None, digest: str, schedule: str | None) -> str:
        if schedule is None:
            # Planning may take a call to GitHub, which a full queue is spared.
            with self.engine.connect() as connection:
                self._require_room(connection, RUNS, coming=1)
        settings = self.settings.with_options(**order.rule.model_dump())
        workplace, request = workplace_for(settings, new_id()), order.request
        request = request if request.pull else pinned(request, workplace)
        plan = make_plan(located(request, settings), workplace)
        self._require_nodes(plan)
        run = describe(workplace.run_id, request, plan, settings)
        stored = order.model_copy(update={"request": request}).model_dump(mode="json")
        with self.engine.begin() as connection:
            queued = run.model_copy(
                update={"status": "queued", "schedule": schedule, "asked_by": self.caller}
            )
            add_run(connection, queued, order=stored, idempotency_key=key, digest=digest)
            if schedule is None:
                take_turns(connection, RUNS)
                self._require_room(connection, RUNS)
        return run.id

    def order_of(self, run_id: str) -> Order:
        with self.engine.connect() as connection:
            order = connection.scalar(select(tables.jobs.c.order).where(tables.jobs.c.run_id == run_id))
        if order is None:
            raise Conflict(f"The run {run_id} was started from a command line. Its `command` repeats it.")
        return Order.model_validate(order)

    def enqueue(self, connection: Connection, queue: str, id: str) -> None:
        """In the transaction that has stored it, which fails if that was one too many."""
        if queue in _WAITING:
            take_turns(connection, queue)
            self._require_room(connection, queue)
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

    def _require_room(self, connection: Connection, queue: str, coming: int = 0) -> None:
        most = self.settings.max_queued
        if connection.execute(select(func.count()).where(_WAITING[queue])).scalar_one() + coming > most:
            raise QueueFull(
                f"The service's `max_queued` is {most}, and as many {queue} wait. Try again later."
            )

    def _require_nodes(self, plan: Plan) -> None:
        """A scheduler, and a node whose GPUs no worker has seen yet, get the benefit of the doubt."""
        nodes = self.settings.providers()
        states = Fleet(self.engine).states([node.name for node in nodes])
        known: dict[str, list[Gpu]] = {}
        for node, state in zip(nodes, states, strict=True):
            if (gpus := state.gpus if node.declared_gpus is None else node.declared_gpus) is None:
                return
            known[node.name] = gpus
        require_fitting_nodes(plan, known)


def require_fitting_nodes(plan: Plan, nodes: Mapping[str, Sequence[Gpu]]) -> None:
    for target in plan.targets:
        reasons = []
        for name, gpus in nodes.items():
            try:
                place(target, gpus)
            except NodeUnfit as error:
                reasons.append(f"{name}: {error}")
        if len(reasons) == len(nodes):
            raise BadInput("\n".join([f"No node can ever serve {target.target.name}.", *reasons]))


def without_secrets(request: Request) -> Request:
    _refuse_secrets({}, request.candidates)
    for part in (request, request.before, request.after):
        named = filter(
            None, [part.image, part.model, request.pr, *request.locations(), *request.option_flags()]
        )
        _refuse_secrets(part.env, [*named, *server_args.without_ours(part.args)[0]])
    arms = {
        side: arm.model_copy(update={"args": _without_keys(arm.args)})
        for side, arm in (("before", request.before), ("after", request.after))
    }
    return request.model_copy(update={"args": _without_keys(request.args), **arms})


def _without_keys(args: list[str]) -> list[str]:
    """The flags stay, so that the run can say that it replaced them."""
    kept, ours = server_args.without_ours(args)
    return [*kept, *(f"{flag}={server_args.HIDDEN}" for flag in ours)]


def _refuse_secrets(env: Mapping[str, str], words: Sequence[str]) -> None:
    if names := secret_names(env, words):
        raise BadInput(
            f"{names[0]} seems to hold a secret, and a queued run is stored whole. "
            "Put it into a variable of the workers', and name that in their `pass_env`."
        )
