"""What the bot keeps of each pull request. One workflow at a time has it, and so writes to the forge."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic import Field
from sqlalchemy import Engine, delete, select, update

from twinrun.records.values import Value
from twinrun_service.bot.events import Event
from twinrun_service.errors import Conflict
from twinrun_service.queue import PULLS, Queue
from twinrun_service.store import tables
from twinrun_service.store.rows import now, upsert

_pulls, _deliveries = tables.pulls, tables.deliveries


class Approval(Value):
    """Leave to run one target on one commit."""

    target: str
    commit: str
    by: str
    key: str
    """Its run's idempotency key."""
    run: str | None = None
    tries: int = 0
    problem: str = ""
    """Why it has no run."""
    given_up: bool = False


class Pull(Value):
    pushed: tuple[str, datetime] | None = None
    """The head by the forge's last delivery, and since when it is known to be."""
    head: str | None = None
    """By the forge's API, when it was last asked."""
    approvals: list[Approval] = Field(default_factory=list)
    earlier: list[Approval] = Field(default_factory=list)
    """The last that a push has voided."""
    notice: str = ""
    """Why the last request started nothing."""
    labelling: int | None = None
    """On Gitea, the last adding of the label that was acted on."""


def receive(queue: Queue, name: str, event: Event) -> bool:
    """False for one that is known. It is stored and its workflow is queued together, or neither."""
    new = {"active": False, "turns": 0, "version": 0, "body": {}, "posted": {}, "failures": 0}
    row = {"key": event.key, "pull": name, "handled": False, "body": event.model_dump(mode="json")}
    with queue.engine.begin() as connection:
        # This takes the row's lock, so the workflow cannot end between here and the commit.
        known = upsert(connection, _pulls).values(name=name, **new)
        connection.execute(known.on_conflict_do_update(index_elements=["name"], set_={"name": name}))
        adding = upsert(connection, _deliveries).values(row).on_conflict_do_nothing()
        if connection.scalar(adding.returning(_deliveries.c.id)) is None:
            return False
        waking = update(_pulls).filter_by(name=name, active=False)
        waking = waking.values(active=True, turns=_pulls.c.turns + 1, failures=0, due_at=None)
        if turn := connection.scalar(waking.returning(_pulls.c.turns)):
            queue.enqueue(connection, PULLS, f"{name} {turn}")
    return True


@dataclass
class Ledger:
    engine: Engine
    name: str

    def __post_init__(self) -> None:
        with self.engine.connect() as connection:
            row = connection.execute(select(_pulls).filter_by(name=self.name)).one()
            self.is_due: bool = row.due_at is None or row.due_at <= now(connection)
        self.pull = Pull.model_validate(row.body)
        self.posted: dict[str, str] = row.posted
        self.failures: int = row.failures
        self._version: int = row.version

    def waiting(self) -> list[Event]:
        query = select(_deliveries.c.body).filter_by(pull=self.name, handled=False).order_by(_deliveries.c.id)
        with self.engine.connect() as connection:
            return list(map(Event.model_validate, connection.scalars(query)))

    def change(self, handled: Event | None = None, **fields: Any) -> None:
        pull = self.pull.model_copy(update=fields)
        unchanged = update(_pulls).filter_by(name=self.name, version=self._version)
        with self.engine.begin() as connection:
            changing = unchanged.values(version=self._version + 1, body=pull.model_dump(mode="json"))
            # A worker that was paused may wake after another has taken over.
            if not connection.execute(changing).rowcount:
                raise Conflict("Another worker has moved it on.")
            if handled and handled.kind == "change":
                connection.execute(delete(_deliveries).filter_by(key=handled.key))
            elif handled:
                connection.execute(update(_deliveries).filter_by(key=handled.key).values(handled=True))
        self.pull, self._version = pull, self._version + 1

    def note_posted(self, posted: dict[str, str]) -> None:
        """Whoever wrote last, so that what a woken worker has overwritten is written again."""
        self.posted = posted
        self._set(posted=posted)

    def pause(self, seconds: float) -> None:
        with self.engine.connect() as connection:
            due_at = now(connection) + timedelta(seconds=seconds)
        self._set(failures=self.failures + 1, due_at=due_at)

    def note_success(self) -> None:
        if self.failures:
            self._set(failures=0, due_at=None)

    def rest(self, *, even_so: bool = False) -> bool:
        """Let the workflow end, unless an event has come meanwhile."""
        waiting = select(_deliveries.c.id).filter_by(pull=self.name, handled=False).limit(1)
        with self.engine.connect() as connection:
            connection.execute(update(_pulls).filter_by(name=self.name).values(active=False))
            if not even_so and connection.scalar(waiting) is not None:
                return False
            connection.commit()
        return True

    def _set(self, **columns: object) -> None:
        with self.engine.begin() as connection:
            connection.execute(update(_pulls).filter_by(name=self.name).values(columns))
