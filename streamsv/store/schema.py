"""The tables as they are today. Every change here needs a migration, and a new REVISION."""

from sqlalchemy import JSON, Column, Double, ForeignKey, Integer, LargeBinary, MetaData, String, Table

REVISION = "0001"

metadata = MetaData()

models = Table("models", metadata, Column("id", String, primary_key=True))

model_files = Table(
    "model_files",
    metadata,
    Column("model", String, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
    Column("name", String, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

speakers = Table(
    "speakers",
    metadata,
    Column("id", String, primary_key=True),
    Column("model", String, ForeignKey("models.id"), nullable=False, index=True),
    Column("revision", String, nullable=False),  # new and random with each enrolment
    Column("speech_seconds", Double, nullable=False),
    Column("consent", String),
    Column("enrolled_at", Double, nullable=False),  # times are seconds since 1970
    Column("updated_at", Double, nullable=False, index=True),
    Column("failures", JSON, nullable=False),  # when the latest failures in a row came
    Column("throttled_until", Double, nullable=False),
)

voiceprints = Table(  # apart, so that listing speakers and counting failures leave the large rows alone
    "voiceprints",
    metadata,
    Column("speaker", String, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
    Column("format", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
