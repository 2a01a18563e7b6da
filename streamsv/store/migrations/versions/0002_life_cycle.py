"""Encryption, opt-outs, the watchlist and the audit trail. The vault seals the voiceprints with its first key."""

import time

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, String

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    counts = [Column(name, BigInteger, nullable=False) for name in ("enrolments", "erasures", "watchlist")]
    site = op.create_table("site", Column("id", Integer, primary_key=True), Column("key_id", String), *counts)
    op.bulk_insert(site, [{"id": 1, "enrolments": 0, "erasures": 0, "watchlist": 0}])
    op.create_table(
        "data_keys", Column("owner", String, primary_key=True), Column("wrapped", LargeBinary, nullable=False)
    )
    if op.get_context().dialect.name == "postgresql":  # or the planner's samples would keep erased keys
        op.execute("ALTER TABLE data_keys ALTER COLUMN wrapped SET STATISTICS 0")
    op.alter_column("voiceprints", "data", new_column_name="sealed")
    # Uses were not recorded before, so everyone's time without use starts now.
    op.add_column("speakers", Column("used_at", Double, nullable=False, server_default=str(int(time.time()))))
    op.create_index("ix_speakers_used_at", "speakers", ["used_at"])
    op.create_table("opt_outs", Column("speaker", String, primary_key=True), Column("time", Double, nullable=False))
    op.create_table(
        "watchlist",
        Column("id", String, primary_key=True),
        Column("model", String, ForeignKey("models.id"), nullable=False, index=True),
        Column("speech_seconds", Double, nullable=False),
        Column("added_at", Double, nullable=False),
        Column("sealed", LargeBinary, nullable=False),
    )
    op.create_table(
        "audit",
        Column("id", String, primary_key=True),
        Column("time", Double, nullable=False),
        Column("actor", String, nullable=False),
        Column("action", String, nullable=False),
        Column("subject", String, nullable=False),
        Column("outcome", String, nullable=False),
        Column("call", String, index=True),
    )
    op.create_index("ix_audit_subject", "audit", ["subject", "id"])
