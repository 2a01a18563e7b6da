"""The tables as they are today. Every change here needs a migration, and a new REVISION."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
)

REVISION = "0003"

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
    Column("used_at", Double, nullable=False, index=True),  # the latest enrolment or accept
)

voiceprints = Table(  # apart, so that listing speakers and counting failures leave the large rows alone
    "voiceprints",
    metadata,
    Column("speaker", String, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
    Column("format", Integer, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)

site = Table(  # one row. Every change to a voice locks it, and workers learn of changes from its counts
    "site",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key_id", String),
    Column("enrolments", BigInteger, nullable=False),
    Column("erasures", BigInteger, nullable=False),
    Column("watchlist", BigInteger, nullable=False),
    Column("needs_scrub", Boolean, nullable=False),  # erased keys may still be in PostgreSQL's files
    Column("retention_time", Double),
    Column("retention_checked_at", Double),
)

open_claims = Table(
    "open_claims",
    metadata,
    Column("id", String, primary_key=True),
    Column("speaker", String, ForeignKey("speakers.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("time", Double, nullable=False),
)

data_keys = Table(
    "data_keys", metadata, Column("owner", String, primary_key=True), Column("wrapped", LargeBinary, nullable=False)
)

opt_outs = Table(
    "opt_outs", metadata, Column("speaker", String, primary_key=True), Column("time", Double, nullable=False)
)

watchlist = Table(
    "watchlist",
    metadata,
    Column("id", String, primary_key=True),
    Column("model", String, ForeignKey("models.id"), nullable=False, index=True),
    Column("speech_seconds", Double, nullable=False),
    Column("added_at", Double, nullable=False),
    Column("sealed", LargeBinary, nullable=False),  # the encoder's pooled statistics, as little-endian float32
)

audit = Table(
    "audit",
    metadata,
    Column("id", String, primary_key=True),  # sorts by time, and is the same in an export
    Column("time", Double, nullable=False),
    Column("actor", String, nullable=False),
    Column("action", String, nullable=False),
    Column("subject", String, nullable=False),
    Column("outcome", String, nullable=False),
    Column("call", String, index=True),
    Index("ix_audit_subject", "subject", "id"),
)
