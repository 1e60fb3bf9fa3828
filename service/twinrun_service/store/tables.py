"""The schema. What is searched has a column; the rest of a value is its `body`."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    String,
    Table,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def _of_a_target(name: str, *columns: Column[str] | Column[int] | Column[float] | Column[bool]) -> Table:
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
    Column("status", String, nullable=False),
    Column("verdict", String),
    Column("null", Boolean, nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False, index=True),
    Column("finished_at", DateTime(timezone=True)),
    Column("body", JSON, nullable=False),
)

targets = Table(
    "targets",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("name", String, primary_key=True),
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
    Column("before", Double, nullable=False),
    Column("after", Double, nullable=False),
    Column("verdict", String, nullable=False),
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
    Column("suite", String, nullable=False),
    Column("question", String, nullable=False),
    Column("pass_number", Integer, nullable=False),
    Column("prompt", ForeignKey("prompts.sha256"), nullable=False),
    Column("body", JSON, nullable=False),
    Index(None, "run_id", "target", "suite", "question"),
)
