"""Baselines and bisections, and the index that pruning prompts needs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "baselines",
        sa.Column("run_id", sa.String),
        sa.Column("target", sa.String),
        sa.Column("role", sa.String),
        sa.Column("key", sa.String),
        sa.Column("asked_at", _MOMENT, nullable=False),
        sa.Column("stored_at", _MOMENT, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "target", "role", "key", name="pk_baselines"),
        sa.ForeignKeyConstraint(
            ["run_id", "target"],
            ["targets.run_id", "targets.name"],
            name="fk_baselines_run_id_target",
            ondelete="CASCADE",
        ),
    )
    op.create_index("ix_baselines_key", "baselines", ["key"])
    op.create_table(
        "bisections",
        sa.Column("id", sa.String),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.Column("order", sa.JSON, nullable=False),
        sa.Column("idempotency_key", sa.String),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_bisections"),
        sa.UniqueConstraint("idempotency_key", name="uq_bisections_idempotency_key"),
    )
    op.create_index("ix_samples_prompt", "samples", ["prompt"])
