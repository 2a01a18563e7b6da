import sqlite3
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from streamsv.store.database import Database, StoreError
from streamsv.store.schema import metadata
from streamsv.store.speakers import ConflictError, Store
from streamsv.verify.outcomes import Decision


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def store(tmp_path, model, voiceprints):
    with closing(Store(tmp_path, Clock())) as store:
        store.save("linda", voiceprints["linda"], model.bundle, None, "form 7")
        yield store


def test_the_migrations_build_todays_schema(tmp_path):
    with closing(Database(tmp_path)) as database, database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_voiceprint_comes_back_whole_and_only_its_owner_can_read_the_file(store, tmp_path, model, voiceprints):
    with closing(Store(tmp_path)) as again:
        speaker, voiceprint = again.get("linda")
        assert (speaker.model, speaker.consent) == (model.id, "form 7")
        assert voiceprint.encode() == voiceprints["linda"].encode()
        assert again.get("Linda") is None
    assert (tmp_path / "streamsv.db").stat().st_mode & 0o077 == 0


def test_a_model_is_kept_exactly_as_long_as_a_voiceprint_needs_it(store, model, voiceprints):
    store.save("john'; --", voiceprints["john"], model.bundle, None)
    assert store.delete("linda")
    assert store.model(model.id).files == model.bundle.files
    assert store.delete("john'; --")
    with pytest.raises(StoreError):
        store.model(model.id)


def test_deleting_leaves_no_trace_on_disk(store, tmp_path, voiceprints):
    def traces():
        marks = voiceprints["linda"].pooled[100:116].tobytes(), b"linda"
        return [any(mark in file.read_bytes() for file in tmp_path.glob("streamsv.db*")) for mark in marks]

    assert traces() == [True, True]
    store.delete("linda")
    assert traces() == [False, False]


def test_an_enrolment_never_replaces_a_voiceprint_that_it_was_not_checked_against(store, model, voiceprints):
    for revision in (None, "stale"):
        with pytest.raises(ConflictError):
            store.save("linda", voiceprints["john"], model.bundle, revision)
    assert np.array_equal(store.get("linda")[1].pooled, voiceprints["linda"].pooled)
    store.save("linda", voiceprints["cori"], model.bundle, store.speaker("linda").revision)
    assert store.speaker("linda").consent == "form 7"


@pytest.mark.parametrize(
    ("outcomes", "gap", "throttled"),
    [
        ("reject inconclusive reject reject reject", 100, True),
        ("reject reject reject reject", 1, False),
        ("reject reject reject reject reject", 200, False),
        ("reject reject reject reject accept reject", 1, False),
        ("reject reject reject reject error not_enough_speech", 1, False),
    ],
)
def test_five_failures_in_a_row_within_ten_minutes_throttle_for_ten(store, outcomes, gap, throttled):
    for outcome in outcomes.split():
        store.clock.now += gap
        store.count_outcome("linda", Decision(outcome))
    assert store.speaker("linda").throttled_until == (store.clock.now + 600 if throttled else 0)


def test_a_store_from_a_later_release_is_left_alone(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "streamsv.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer streamsv"):
        Store(tmp_path)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "streamsv.db").write_text("minutes of the meeting" * 99)
    with pytest.raises(StoreError, match="not a database"):
        Store(tmp_path)
