"""The record of what clients got and the cluster's revisions are stored, and a key can be limited to some models."""

from alembic import op
from sqlalchemy import JSON, Column, Integer, LargeBinary, String

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("credential", Column("models", String))
    op.create_table(
        "rollup",
        Column("id", Integer, primary_key=True),
        Column("span", Integer, nullable=False),
        Column("start", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("rollup_by_time", "rollup", ["span", "start"])
    op.create_table(
        "revision",
        Column("id", Integer, primary_key=True),
        Column("file_digest", String, nullable=False),
        Column("body", JSON, nullable=False),
    )
    for numbered in ("gap", "bookmark"):
        op.create_table(numbered, Column("id", Integer, primary_key=True), Column("body", JSON, nullable=False))
