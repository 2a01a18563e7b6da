"""Claims in progress, erased keys that are still in the database's files, and the time that retention goes by."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, String, true

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "open_claims",
        Column("id", String, primary_key=True),
        Column("speaker", String, ForeignKey("speakers.id", ondelete="CASCADE"), nullable=False, index=True),
        Column("time", Double, nullable=False),
    )
    # An earlier release may have left erased keys behind.
    op.add_column("site", Column("needs_scrub", Boolean, nullable=False, server_default=true()))
    op.add_column("site", Column("retention_time", Double))
    op.add_column("site", Column("retention_checked_at", Double))
