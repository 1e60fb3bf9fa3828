"""The schema. What is searched has a column; the rest of a value is its `body`."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    TypeDecorator,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


class Moment(TypeDecorator[datetime]):
    """Always in UTC, since SQLite keeps no time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def _of_a_target(name: str, *columns: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        Column("run_id", String, primary_key=True),
        Column("target", String, primary_key=True),
        *columns,
        Column("body", JSON, nullable=False),
        ForeignKeyConstraint(["run_id", "target"], ["targets.run_id", "targets.name"], ondelete="CASCADE"),
    )


runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("title", String, nullable=False),
    Column("fix", String),
    Column("schedule", String),
    Column("asked_by", String),
    Column("status", String, nullable=False),
    Column("verdict", String),
    Column("null", Boolean, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("finished_at", Moment),
    Column("body", JSON, nullable=False),
    Index(None, "created_at", "id"),
    Index(None, "fix", "created_at"),
    Index(None, "status", "verdict"),
)

targets = Table(
    "targets",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("name", String, primary_key=True, index=True),
    Column("position", Integer, nullable=False),
    Column("verdict", String, nullable=False),
    Column("body", JSON, nullable=False),
)

arms = _of_a_target(
    "arms",
    Column("role", String, primary_key=True),
    Column("status", String, nullable=False),
    Column("image_digest", String),
)

suites = _of_a_target(
    "suites",
    Column("position", Integer, primary_key=True),
    Column("fingerprint", String, nullable=False, index=True),
    Column("flip_rate", Double),
)

deltas = _of_a_target(
    "deltas",
    Column("position", Integer, primary_key=True),
    Column("suite", String, nullable=False),
    Column("metric", String, nullable=False),
    Column("primary", Boolean, nullable=False),
    Column("before", Double, nullable=False),
    Column("after", Double, nullable=False),
    Column("verdict", String, nullable=False),
)

# One suite of an arm that may be reused. The body says which of the run's samples are its passes.
baselines = _of_a_target(
    "baselines",
    Column("role", String, primary_key=True),
    Column("key", String, primary_key=True, index=True),
    Column("asked_at", Moment, nullable=False),
    Column("stored_at", Moment, nullable=False),
)

# A prompt is several times as long as its answer, and the same in every pass, arm and run.
prompts = Table(
    "prompts",
    metadata,
    Column("sha256", String, primary_key=True),
    # As JSON, since PostgreSQL's text cannot hold a NUL.
    Column("text", JSON, nullable=False),
)

samples = Table(
    "samples",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
    Column("target", String, nullable=False),
    Column("role", String, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("step", Integer, nullable=False),
    Column("suite", String, nullable=False),
    Column("question", String, nullable=False),
    Column("pass_number", Integer, nullable=False),
    Column("prompt", ForeignKey("prompts.sha256"), nullable=False, index=True),
    Column("body", JSON, nullable=False),
    Index(None, "run_id", "target", "suite", "question"),
    Index(None, "run_id", "id"),
)

# The steps of the targets that have not ended.
journal = Table(
    "journal",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("target", String, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("setting", String, nullable=False),
    Column("body", JSON, nullable=False),
)

# How a run is being carried out. Only its `owner` may write to it.
jobs = Table(
    "jobs",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    # NULL for a run of the command line, which no worker takes.
    Column("order", JSON(none_as_null=True)),
    Column("idempotency_key", String, unique=True),
    Column("digest", String),
    Column("worker", String, index=True),
    Column("owner", String, index=True),
    Column("claims", Integer, nullable=False),
    Column("node", String),
    Column("waiting_for", String, index=True),
    Column("progress", JSON(none_as_null=True)),
)

workers = Table(
    "workers",
    metadata,
    Column("id", String, primary_key=True),
    Column("host", String, nullable=False),
    Column("takes_runs", Boolean, nullable=False),
    Column("expires_at", Moment, nullable=False),
)

# The primary key is what keeps a GPU from being leased twice.
leases = Table(
    "leases",
    metadata,
    Column("device", String, primary_key=True),
    Column("node", String, nullable=False),
    Column("run_id", String, nullable=False),
    Column("owner", String, nullable=False),
    Column("docker", Boolean, nullable=False),
)

nodes = Table(
    "nodes",
    metadata,
    Column("name", String, primary_key=True),
    Column("gpus", JSON(none_as_null=True)),
    Column("checked_at", Moment),
    Column("problem", String),
    Column("aside_until", Moment),
)

bisections = Table(
    "bisections",
    metadata,
    Column("id", String, primary_key=True),
    Column("status", String, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("order", JSON, nullable=False),
    Column("asked_by", String),
    Column("idempotency_key", String, unique=True),
    Column("body", JSON, nullable=False),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", String, primary_key=True),
    Column("last_tick", Moment, nullable=False),
    # The night under way.
    Column("night", String),
)

nights = Table(
    "nights",
    metadata,
    Column("id", String, primary_key=True),
    Column("schedule", String, nullable=False),
    Column("tick", Moment, nullable=False),
    Column("image", String),
    Column("finished_at", Moment),
    Column("body", JSON, nullable=False),
    Index(None, "schedule", "tick", unique=True),
)

# A fix or a watched target of a schedule, or one of its troubles.
subjects = Table(
    "subjects",
    metadata,
    Column("schedule", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("alarm", Boolean, nullable=False),
    Column("last_good", String),
)

shifts = Table(
    "shifts",
    metadata,
    Column("schedule", String, primary_key=True),
    Column("watch", String, primary_key=True),
    Column("accepted_at", Moment, primary_key=True),
    Column("body", JSON, nullable=False),
)

notices = Table(
    "notices",
    metadata,
    Column("night", ForeignKey("nights.id", ondelete="CASCADE"), primary_key=True),
    Column("subject", String, primary_key=True),
    # Once the webhook has refused it, {"text": ..., "refused": the reason}.
    Column("text", JSON, nullable=False),
    Column("created_at", Moment, nullable=False),
    # NULL once it is taken or refused.
    Column("due_at", Moment, index=True),
)

# What the bot knows of a pull request.
pulls = Table(
    "pulls",
    metadata,
    Column("name", String, primary_key=True),
    # Whether a workflow has it, and how many have had it.
    Column("active", Boolean, nullable=False),
    Column("turns", Integer, nullable=False),
    Column("version", Integer, nullable=False),
    Column("body", JSON, nullable=False),
    # A digest of what the forge last took, for the comment and each status.
    Column("posted", JSON, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("due_at", Moment),
)

# The forge's events. One that asks for a run stays after it is handled, so that it cannot ask twice.
deliveries = Table(
    "deliveries",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("key", String, nullable=False, unique=True),
    Column("pull", ForeignKey("pulls.name"), nullable=False),
    Column("handled", Boolean, nullable=False),
    Column("body", JSON, nullable=False),
    Index(None, "pull", "handled"),
)
