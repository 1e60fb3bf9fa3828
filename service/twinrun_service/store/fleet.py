"""What is known of the nodes, and who holds their GPUs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Engine, delete, insert, select
from sqlalchemy.exc import IntegrityError

from twinrun.files.text import printable
from twinrun.records.gpus import Gpu
from twinrun.records.values import Value
from twinrun_service.store import tables
from twinrun_service.store.claims import Claim
from twinrun_service.store.rows import now, upsert

_ASIDE = timedelta(minutes=10)

_leases, _nodes, _jobs, _runs = tables.leases, tables.nodes, tables.jobs, tables.runs


class NodeState(Value):
    name: str
    gpus: list[Gpu] | None = None
    """None until a worker has seen them, and where a scheduler hands them out."""
    checked_at: datetime | None = None
    set_aside: bool = False
    """It failed lately, so it gets only the targets that no other node can serve."""
    problem: str | None = None
    leases: dict[str, str]
    """The run that holds each GPU, by its UUID. `cpu` is a target that needs no GPU."""


def device(node: str, uuid: str) -> str:
    """A real UUID names one GPU even where two nodes are the same machine."""
    return uuid if uuid.startswith("GPU-") else f"{node}/{uuid}"


@dataclass(frozen=True)
class Fleet:
    engine: Engine

    def states(self, names: Sequence[str]) -> list[NodeState]:
        with self.engine.connect() as connection:
            moment = now(connection)
            rows = {row.name: row for row in connection.execute(select(_nodes))}
            leases = connection.execute(select(_leases)).all()
        states = []
        for name in names:
            fields: dict[str, Any] = {"name": name}
            fields["leases"] = {x.device.removeprefix(f"{name}/"): x.run_id for x in leases if x.node == name}
            if row := rows.get(name):
                fields |= {"gpus": row.gpus, "checked_at": row.checked_at}
                if row.aside_until and row.aside_until > moment:
                    fields |= {"set_aside": True, "problem": row.problem}
            states.append(NodeState(**fields))
        return states

    def seen(self, node: str, gpus: Sequence[Gpu] | None) -> None:
        listed = None if gpus is None else [gpu.model_dump() for gpu in gpus]
        with self.engine.begin() as connection:
            found = {"gpus": listed, "checked_at": now(connection)}
            adding = upsert(connection, _nodes).values(name=node, **found)
            connection.execute(adding.on_conflict_do_update(index_elements=["name"], set_=found))

    def set_aside(self, node: str, problem: str) -> None:
        with self.engine.begin() as connection:
            found = {"problem": printable(problem), "aside_until": now(connection) + _ASIDE}
            adding = upsert(connection, _nodes).values(name=node, **found)
            connection.execute(adding.on_conflict_do_update(index_elements=["name"], set_=found))

    def leased(self) -> set[str]:
        with self.engine.connect() as connection:
            return set(connection.scalars(select(_leases.c.device)))

    def lease(
        self, claim: Claim, node: str, uuids: Collection[str], *, runtime: str = "docker", docker: bool = True
    ) -> bool:
        """All of them or none. The column `docker` tells a process of another runtime to sweep the engine."""
        docker = docker and runtime == "docker"
        holder = {"node": node, "run_id": claim.run_id, "owner": claim.owner, "docker": docker}
        try:
            with claim.writing(waiting_for=None, node=node) as connection:
                # Sorted, so that two runs that want the same GPUs cannot wait for each other.
                rows = [holder | {"device": device(node, uuid)} for uuid in sorted(uuids)]
                if rows:
                    connection.execute(insert(_leases), rows)
        except IntegrityError:
            return False
        return True

    def release(self, node: str, owners: Collection[str]) -> None:
        with self.engine.begin() as connection:
            connection.execute(delete(_leases).where(_leases.c.node == node, _leases.c.owner.in_(owners)))

    def is_next(self, claim: Claim, line: str) -> bool:
        """No older run waits in this line. Without that, small targets would starve a large one."""
        created_at = select(_runs.c.created_at).where(_runs.c.id == claim.run_id).correlate(None)
        older = _jobs.c.waiting_for == line, _runs.c.created_at < created_at.scalar_subquery()
        with self.engine.connect() as connection:
            return connection.scalar(select(_jobs.c.run_id).join(_runs).where(*older).limit(1)) is None

    def in_demand(self) -> bool:
        queued = select(_runs.c.id).where(_runs.c.status == "queued").exists()
        waiting = select(_jobs.c.run_id).where(_jobs.c.waiting_for.is_not(None)).exists()
        with self.engine.connect() as connection:
            return bool(connection.scalar(select(queued | waiting)))

    def former_holders(self, node: str, also: str | None = None) -> dict[str, bool]:
        """Owners that have lost their run and still have leases, each with whether it used containers."""
        current = select(_jobs.c.owner).where(_jobs.c.owner.is_not(None))
        former = _leases.c.owner.not_in(current) | (_leases.c.owner == also)
        with self.engine.connect() as connection:
            rows = connection.execute(select(_leases).where(_leases.c.node == node, former))
            return {row.owner: row.docker for row in rows}

    def owners(self, run_ids: Collection[str]) -> dict[str, str | None]:
        """Of those runs that are in this database."""
        query = select(_jobs.c.run_id, _jobs.c.owner).where(_jobs.c.run_id.in_(run_ids))
        with self.engine.connect() as connection:
            return {row.run_id: row.owner for row in connection.execute(query)}
