"""Who asked for a run or a bisection, and the bot's pull requests and events."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table in ("runs", "bisections"):
        op.add_column(table, sa.Column("asked_by", sa.String))
    op.create_table(
        "pulls",
        sa.Column("name", sa.String),
        sa.Column("active", sa.Boolean, nullable=False),
        sa.Column("turns", sa.Integer, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("posted", sa.JSON, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("name", name="pk_pulls"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("pull", sa.String, nullable=False),
        sa.Column("handled", sa.Boolean, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
        sa.UniqueConstraint("key", name="uq_deliveries_key"),
        sa.ForeignKeyConstraint(["pull"], ["pulls.name"], name="fk_deliveries_pull"),
    )
    op.create_index("ix_deliveries_pull_handled", "deliveries", ["pull", "handled"])
