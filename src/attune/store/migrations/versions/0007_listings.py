"""Indexes by which a filtered listing finds its first page, however long the history."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_index("execution_by_environment", "execution", ["environment_id", "id"])
    for name in "action", "user", "invoked":
        op.create_index(f"execution_by_{name}", "execution", ["environment_id", name, "id"])
    for name, rows in ("worker", "worker IS NOT NULL"), ("status", "finished IS NOT NULL AND status <> 'succeeded'"):
        only = sa.text(rows)
        op.create_index(
            f"execution_by_{name}",
            "execution",
            ["environment_id", name, "id"],
            sqlite_where=only,
            postgresql_where=only,
        )
