"""Runs, targets, arms, suites, deltas, prompts and samples."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.String),
        sa.Column("title", sa.String, nullable=False),
        sa.Column("fix", sa.String),
        sa.Column("schedule", sa.String),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("verdict", sa.String),
        sa.Column("null", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index("ix_runs_created_at_id", "runs", ["created_at", "id"])
    op.create_index("ix_runs_fix_created_at", "runs", ["fix", "created_at"])
    op.create_index("ix_runs_status_verdict", "runs", ["status", "verdict"])
    op.create_table(
        "targets",
        sa.Column("run_id", sa.String),
        sa.Column("name", sa.String),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("verdict", sa.String, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "name", name="pk_targets"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_targets_run_id", ondelete="CASCADE"),
    )
    op.create_index("ix_targets_name", "targets", ["name"])
    _of_a_target(
        "arms",
        sa.Column("role", sa.String),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("image_digest", sa.String),
    )
    _of_a_target(
        "suites",
        sa.Column("position", sa.Integer),
        sa.Column("fingerprint", sa.String, nullable=False),
        sa.Column("flip_rate", sa.Double),
    )
    op.create_index("ix_suites_fingerprint", "suites", ["fingerprint"])
    _of_a_target(
        "deltas",
        sa.Column("position", sa.Integer),
        sa.Column("suite", sa.String, nullable=False),
        sa.Column("metric", sa.String, nullable=False),
        sa.Column("primary", sa.Boolean, nullable=False),
        sa.Column("before", sa.Double, nullable=False),
        sa.Column("after", sa.Double, nullable=False),
        sa.Column("verdict", sa.String, nullable=False),
    )
    op.create_table(
        "prompts",
        sa.Column("sha256", sa.String),
        sa.Column("text", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="pk_prompts"),
    )
    op.create_table(
        "samples",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("run_id", sa.String, nullable=False),
        sa.Column("target", sa.String, nullable=False),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("suite", sa.String, nullable=False),
        sa.Column("question", sa.String, nullable=False),
        sa.Column("pass_number", sa.Integer, nullable=False),
        sa.Column("prompt", sa.String, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_samples"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_samples_run_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["prompt"], ["prompts.sha256"], name="fk_samples_prompt"),
    )
    op.create_index(
        "ix_samples_run_id_target_suite_question", "samples", ["run_id", "target", "suite", "question"]
    )
    op.create_index("ix_samples_run_id_id", "samples", ["run_id", "id"])


def _of_a_target(name: str, key: sa.Column[Any], *columns: sa.Column[Any]) -> None:
    op.create_table(
        name,
        sa.Column("run_id", sa.String),
        sa.Column("target", sa.String),
        key,
        *columns,
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "target", key.name, name=f"pk_{name}"),
        sa.ForeignKeyConstraint(
            ["run_id", "target"],
            ["targets.run_id", "targets.name"],
            name=f"fk_{name}_run_id_target",
            ondelete="CASCADE",
        ),
    )
