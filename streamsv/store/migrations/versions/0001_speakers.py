"""Speakers, their voiceprints, and the models that made them."""

from alembic import op
from sqlalchemy import JSON, Column, Double, ForeignKey, Integer, LargeBinary, String

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table("models", Column("id", String, primary_key=True))
    op.create_table(
        "model_files",
        Column("model", String, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
        Column("name", String, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "speakers",
        Column("id", String, primary_key=True),
        Column("model", String, ForeignKey("models.id"), nullable=False, index=True),
        Column("revision", String, nullable=False),
        Column("speech_seconds", Double, nullable=False),
        Column("consent", String),
        Column("enrolled_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False, index=True),
        Column("failures", JSON, nullable=False),
        Column("throttled_until", Double, nullable=False),
    )
    op.create_table(
        "voiceprints",
        Column("speaker", String, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
        Column("format", Integer, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
