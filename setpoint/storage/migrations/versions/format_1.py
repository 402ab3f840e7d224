"""The first schema. A database from before there were migrations has these tables already."""

from alembic import op
from sqlalchemy import JSON, Column, Integer, String

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "intent",
        Column("name", String, primary_key=True),
        Column("generation", Integer, nullable=False),
        Column("body", JSON, nullable=False),
        if_not_exists=True,
    )
    for numbered in ("plan", "planner", "audit"):
        op.create_table(
            numbered, Column("id", Integer, primary_key=True), Column("body", JSON, nullable=False), if_not_exists=True
        )
    op.create_table(
        "event",
        Column("id", Integer, primary_key=True),
        Column("at", String, nullable=False),
        Column("kind", String, nullable=False),
        Column("message", String, nullable=False),
        if_not_exists=True,
    )
    op.create_table(
        "correction",
        Column("id", Integer, primary_key=True),
        Column("at", String, nullable=False),
        Column("by", String, nullable=False),
        Column("text", String, nullable=False, unique=True),
        Column("body", JSON, nullable=False),
        sqlite_autoincrement=True,
        if_not_exists=True,
    )
    op.create_table(
        "reading", Column("written", String, primary_key=True), Column("body", JSON, nullable=False), if_not_exists=True
    )
    op.create_table(
        "credential",
        Column("kind", String, primary_key=True),
        Column("name", String, primary_key=True),
        Column("grant", String, nullable=False),
        Column("digest", String, nullable=False),
        Column("created_at", String, nullable=False),
        Column("revoked_at", String),
        if_not_exists=True,
    )
