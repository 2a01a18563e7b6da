"""Each on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace
from sqlalchemy import text

from streamsv.errors import InputError
from streamsv.settings import Settings
from streamsv.store import archive
from streamsv.store.audit import AuditEntry
from streamsv.store.database import StoreError
from streamsv.store.keys import Key
from streamsv.store.outcomes import OpenClaim, Outcome
from streamsv.store.retention import DAY
from streamsv.store.schema import metadata
from streamsv.store.speakers import ConflictError, OptedOutError
from streamsv.store.store import Store
from streamsv.store.vault import MissingKeyError
from tests.support.peers import save


def sql(store, statement):
    with store.database.transaction(write=True) as connection:
        result = connection.execute(text(statement))
        return result.scalar() if result.returns_rows else None


def record(store, outcome, tested=None):
    tested = tested or store.speakers.find("linda").enrolled_at
    made = store.audit.stamp(AuditEntry("mqtt", "verify", "linda", outcome, "c1"))
    is_failure = outcome in ("reject", "inconclusive")
    return store.outcomes.record([Outcome(made, OpenClaim("claim", "linda", tested), is_failure)]) == [None]


def trail(store):
    return [(r.actor, r.action, r.subject, r.outcome) for r in reversed(store.audit.latest(99))]


def test_the_migrations_build_todays_schema(store):
    with store.database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_voiceprint_comes_back_whole_and_only_its_owner_can_read_the_files(store, settings, model, voiceprints):
    with closing(Store(settings)) as again:
        speaker, voiceprint = again.speakers.get("linda")
        assert (speaker.model, speaker.consent) == (model.id, "form 7")
        assert voiceprint.encode() == voiceprints["linda"].encode()
        assert again.speakers.get("Linda") is None
    assert not any(path.stat().st_mode & 0o077 for path in [settings.data, *settings.data.iterdir()])


def test_a_model_is_kept_exactly_as_long_as_a_voice_needs_it(store, model, voiceprints):
    store.watchlist.add("john'; --", voiceprints["john"], model.bundle, "ada")
    assert store.speakers.delete("linda", "ada")
    assert store.model(model.id).files == model.bundle.files
    assert store.watchlist.remove("john'; --", "ada")
    with pytest.raises(InputError, match="damaged"):
        store.model(model.id)


def test_the_files_never_hold_a_voice_in_the_clear_nor_its_key_once_it_is_erased(store, settings, voiceprints, request):
    def traces():
        files = list(settings.data.iterdir())
        if settings.database:
            server = request.getfixturevalue("postgres")
            assert server.sql("CHECKPOINT")
            oid = sql(store, "SELECT oid FROM pg_database WHERE datname = current_database()")
            files = (server.folder / f"base/{oid}").iterdir()
        contents = b"".join(file.read_bytes() for file in files)
        return [mark in contents for mark in marks]

    marks = voiceprints["linda"].pooled[100:116].tobytes(), bytes(sql(store, "SELECT wrapped FROM data_keys"))
    assert traces() == [False, True]
    store.speakers.delete("linda", "ada")
    assert traces() == [False, False]


def test_one_speakers_row_cannot_pass_for_anothers(store, model, voiceprints):
    save(store, "john", voiceprints["john"], model)
    sql(store, "UPDATE voiceprints SET sealed = (SELECT sealed FROM voiceprints WHERE speaker = 'john')")
    sql(store, "UPDATE data_keys SET wrapped = (SELECT wrapped FROM data_keys WHERE owner = 'voiceprint john')")
    with pytest.raises(InputError, match="damaged"):
        store.speakers.get("linda")


def test_a_rotation_moves_every_voice_while_others_work_and_the_old_key_is_then_refused(
    store, settings, model, voiceprints
):
    old = settings.key or tuple((settings.data / "streamsv.key").read_text().split())
    store.watchlist.add("john", voiceprints["john"], model.bundle, "ada")
    both = replace(settings, key=settings.key and (Key().line.decode(), *old))
    with closing(Store(both)) as rotating, closing(Store(both)) as working:
        rotating.rotate_key("ada")
        save(working, "cori", voiceprints["cori"], model)
    new = (both.key or (settings.data / "streamsv.key").read_text().split())[0]
    with closing(Store(replace(settings, key=(new,)))) as after:
        assert len(after.speakers.voiceprints(["linda", "cori"])) == 2
        assert [pooled.tobytes() for _, pooled in after.watchlist.voices(["john"])] == [
            voiceprints["john"].pooled.tobytes()
        ]
    with pytest.raises(StoreError, match="wrong key"):
        Store(replace(settings, key=old))


def test_a_lost_key_file_is_never_replaced(tmp_path):
    Store(Settings(data=tmp_path)).close()
    (tmp_path / "streamsv.key").unlink()
    with pytest.raises(StoreError, match="wrong key"):
        Store(Settings(data=tmp_path))
    assert not (tmp_path / "streamsv.key").exists()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"key": ("hunter2",)}, "32 bytes"),
        ({"database": "postgresql://me:hunter2@127.0.0.1/x"}, "needs the setting `key`"),
        ({"database": "mysql://me:hunter2@127.0.0.1/x", "key": (Key().line.decode(),)}, "postgresql://"),
    ],
)
def test_bad_settings_are_named_without_their_secret(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause) as error:
        Store(Settings(data=tmp_path, **given))
    assert "hunter2" not in str(error.value)


def test_workers_that_start_and_enrol_at_once_agree_on_one_key_and_one_voiceprint(settings, model, voiceprints):
    def enrol(voice):
        with closing(Store(settings)) as store, suppress(ConflictError):
            save(store, "ann", voiceprints[voice], model, voice)
            return voice

    with ThreadPoolExecutor(3) as threads:
        (winner,) = filter(None, threads.map(enrol, voiceprints))
    with closing(Store(settings)) as store:
        assert store.speakers.get("ann")[1].encode() == voiceprints[winner].encode()


def test_an_enrolment_never_replaces_a_voiceprint_that_it_was_not_checked_against(store, model, voiceprints):
    for revision in (None, "stale"):
        with pytest.raises(ConflictError):
            save(store, "linda", voiceprints["john"], model, replacing=revision)
    assert store.speakers.get("linda")[1].encode() == voiceprints["linda"].encode()
    save(store, "linda", voiceprints["cori"], model, replacing=store.speakers.find("linda").revision)
    speaker, voiceprint = store.speakers.get("linda")
    assert (speaker.consent, voiceprint.encode()) == ("form 7", voiceprints["cori"].encode())


def test_an_opt_out_erases_and_blocks_until_it_is_lifted(store, model, voiceprints):
    store.speakers.opt_out("linda", "bob")
    assert not store.speakers.delete("linda", "bob")
    with pytest.raises(OptedOutError):
        save(store, "linda", voiceprints["linda"], model)
    assert store.speakers.opt_in("linda", "cy")
    save(store, "linda", voiceprints["linda"], model)
    assert trail(store)[0] == ("ada", "enroll", "linda", "enrolled")
    assert [deed[:2] for deed in trail(store)] == [
        ("ada", "enroll"), ("bob", "delete"), ("bob", "opt_out"), ("bob", "delete"), ("cy", "opt_in"), ("ada", "enroll")
    ]  # fmt: skip


def test_an_accept_does_not_stand_on_a_voiceprint_that_was_erased_though_another_has_its_name(
    store, model, voiceprints
):
    tested = store.speakers.find("linda").enrolled_at
    assert record(store, "accept", tested)
    store.speakers.delete("linda", "ada")
    assert not record(store, "accept", tested)
    store.clock.now += 1
    save(store, "linda", voiceprints["cori"], model)
    assert not record(store, "accept", tested)
    assert [deed[3] for deed in trail(store) if deed[1] == "verify"] == ["accept", "not_enrolled", "not_enrolled"]


@pytest.mark.parametrize(("outcome", "kept"), [("accept", ["linda"]), ("reject", [])])
def test_only_an_accept_or_an_enrolment_puts_off_the_purge(store, outcome, kept):
    store.clock.now += 20 * DAY
    record(store, outcome)
    store.clock.now += 20 * DAY
    assert sum(store.purge(30, "retention")) == 1 - len(kept)
    assert [speaker.id for speaker in store.speakers.all()] == kept
    assert [deed[1] for deed in trail(store)] == ["verify"] + ["purge"] * (not kept)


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
        record(store, outcome)
    assert store.speakers.find("linda").throttled_until == (store.clock.now + 600 if throttled else 0)


def test_a_store_from_a_later_release_is_left_alone(store, settings):
    sql(store, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer streamsv"):
        Store(settings)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "streamsv.db").write_text("minutes of the meeting" * 99)
    with pytest.raises(StoreError, match="not a database"):
        Store(Settings(data=tmp_path))


def test_a_jump_of_the_clock_erases_nothing_and_lengthens_no_throttle(store):
    store.clock.now += 400 * DAY
    for _ in range(3):
        store.clock.now += 3600
        assert sum(store.purge(365, "retention", is_automatic=True)) == 0
    for _ in range(5):
        record(store, "reject")
    assert not record(store, "accept")
    store.clock.now -= 400 * DAY
    assert sum(store.purge(365, "retention", is_automatic=True)) == 0
    assert record(store, "accept")
    assert trail(store)[0] == ("ada", "enroll", "linda", "enrolled")


@pytest.mark.parametrize(("stopped", "purged_on_day"), [(0, 11), (4, 11), (20, 26)])
def test_retention_catches_up_after_a_stop(store, stopped, purged_on_day):
    store.clock.now += stopped * DAY
    for day in range(stopped + 1, 99):
        store.clock.now += DAY
        if sum(store.purge(10, "retention", is_automatic=True)):
            assert day == pytest.approx(purged_on_day, abs=1)
            break
    assert store.speakers.find("linda") is None


def test_open_claims_count_for_ten_minutes_with_the_failures(store):
    def opens(count):
        claims = [OpenClaim(next(ids), "linda", store.speakers.find("linda").enrolled_at) for _ in range(count)]
        return store.outcomes.record(claims).count(None)

    ids = map(str, range(99))
    assert opens(9) == 5
    store.clock.now += 601
    for _ in range(3):
        record(store, "reject")
    assert opens(9) == 2
    assert sql(store, "SELECT count(*) FROM open_claims") == 2


def test_an_outcome_that_is_recorded_twice_counts_once(store):
    claim = OpenClaim("claim", "linda", store.speakers.find("linda").enrolled_at)
    outcome = Outcome(store.audit.stamp(AuditEntry("mqtt", "verify", "linda", "reject")), claim, is_failure=True)
    for _ in range(2):
        store.outcomes.record([outcome])
    assert (len(store.speakers.find("linda").failures), len(trail(store))) == (1, 2)


def test_a_worker_that_has_not_got_the_new_key_stores_nothing_but_can_erase(store, settings, model, voiceprints):
    old = settings.key or tuple((settings.data / "streamsv.key").read_text().split())
    with closing(Store(replace(settings, key=old))) as behind:
        with closing(Store(replace(settings, key=(Key().line.decode(), *old)))) as rotating:
            rotating.rotate_key("ada")
        with pytest.raises(MissingKeyError):
            behind.vault.check_key()
        with pytest.raises(MissingKeyError):
            save(behind, "cori", voiceprints["cori"], model)
        assert behind.speakers.delete("linda", "ada")


def test_a_damaged_row_stops_neither_a_rotation_nor_an_export(store, tmp_path, model, voiceprints):
    save(store, "cori", voiceprints["cori"], model)
    sql(store, "UPDATE data_keys SET wrapped = substr(wrapped, 3) WHERE owner = 'voiceprint linda'")
    store.rotate_key("ada")
    skipped = []
    assert archive.export(store, tmp_path / "export", "ada", skipped.append)["speakers"] == 1
    assert [why.partition(":")[0] for why in skipped] == ["voiceprint linda is damaged"]
