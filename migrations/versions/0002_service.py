"""Jobs, workers, leases, nodes and nights."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    _work()
    _fleet()
    _nights()


def _work() -> None:
    op.create_table(
        "journal",
        sa.Column("run_id", sa.String),
        sa.Column("target", sa.String),
        sa.Column("step", sa.Integer),
        sa.Column("setting", sa.String, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "target", "step", name="pk_journal"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_journal_run_id", ondelete="CASCADE"),
    )
    op.create_table(
        "jobs",
        sa.Column("run_id", sa.String),
        sa.Column("order", sa.JSON),
        sa.Column("idempotency_key", sa.String),
        sa.Column("digest", sa.String),
        sa.Column("worker", sa.String),
        sa.Column("owner", sa.String),
        sa.Column("claims", sa.Integer, nullable=False),
        sa.Column("node", sa.String),
        sa.Column("waiting_for", sa.String),
        sa.Column("progress", sa.JSON),
        sa.PrimaryKeyConstraint("run_id", name="pk_jobs"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_jobs_run_id", ondelete="CASCADE"),
    )
    for column in ("worker", "owner", "waiting_for"):
        op.create_index(f"ix_jobs_{column}", "jobs", [column])


def _fleet() -> None:
    op.create_table(
        "workers",
        sa.Column("id", sa.String),
        sa.Column("host", sa.String, nullable=False),
        sa.Column("takes_runs", sa.Boolean, nullable=False),
        sa.Column("expires_at", _MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "leases",
        sa.Column("device", sa.String),
        sa.Column("node", sa.String, nullable=False),
        sa.Column("run_id", sa.String, nullable=False),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("docker", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("device", name="pk_leases"),
    )
    op.create_table(
        "nodes",
        sa.Column("name", sa.String),
        sa.Column("gpus", sa.JSON),
        sa.Column("checked_at", _MOMENT),
        sa.Column("problem", sa.String),
        sa.Column("aside_until", _MOMENT),
        sa.PrimaryKeyConstraint("name", name="pk_nodes"),
    )


def _nights() -> None:
    op.create_table(
        "schedules",
        sa.Column("name", sa.String),
        sa.Column("last_tick", _MOMENT, nullable=False),
        sa.Column("night", sa.String),
        sa.PrimaryKeyConstraint("name", name="pk_schedules"),
    )
    op.create_table(
        "nights",
        sa.Column("id", sa.String),
        sa.Column("schedule", sa.String, nullable=False),
        sa.Column("tick", _MOMENT, nullable=False),
        sa.Column("image", sa.String),
        sa.Column("finished_at", _MOMENT),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_nights"),
    )
    op.create_index("ix_nights_schedule_tick", "nights", ["schedule", "tick"], unique=True)
    op.create_table(
        "subjects",
        sa.Column("schedule", sa.String),
        sa.Column("name", sa.String),
        sa.Column("alarm", sa.Boolean, nullable=False),
        sa.Column("last_good", sa.String),
        sa.PrimaryKeyConstraint("schedule", "name", name="pk_subjects"),
    )
    op.create_table(
        "shifts",
        sa.Column("schedule", sa.String),
        sa.Column("watch", sa.String),
        sa.Column("accepted_at", _MOMENT),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("schedule", "watch", "accepted_at", name="pk_shifts"),
    )
    op.create_table(
        "notices",
        sa.Column("night", sa.String),
        sa.Column("subject", sa.String),
        sa.Column("text", sa.JSON, nullable=False),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.Column("due_at", _MOMENT),
        sa.PrimaryKeyConstraint("night", "subject", name="pk_notices"),
        sa.ForeignKeyConstraint(["night"], ["nights.id"], name="fk_notices_night", ondelete="CASCADE"),
    )
    op.create_index("ix_notices_due_at", "notices", ["due_at"])
