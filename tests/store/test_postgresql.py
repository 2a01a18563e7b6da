"""What is particular to PostgreSQL: its URLs, a pooler, closed connections, and erasure from its files."""

from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text

from streamsv.settings import Settings
from streamsv.store.database import StoreError
from streamsv.store.keys import Key
from streamsv.store.scrub import scrub_keys
from streamsv.store.store import Store
from tests.support.peers import save
from tests.support.servers import LOOPBACK, PgBouncer, free_port


def opened(tmp_path, url, **options):
    return closing(Store(Settings(data=tmp_path, database=url, key=(Key().line.decode(),)), **options))


def show(store, setting):
    with store.database.transaction() as connection:
        return connection.scalar(text(f"SHOW {setting}"))


def test_it_works_behind_pgbouncer(postgres, tmp_path, model, voiceprints):
    with closing(PgBouncer(postgres)) as pooler:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{pooler.port}/")
        with opened(tmp_path, url) as store, psycopg.connect(url) as other:
            other.execute("SELECT 1")  # It holds one connection, so that the pool has two to hand out.
            save(store, "linda", voiceprints["linda"], model)
            other.commit()
            assert all(store.speakers.get("linda") for _ in range(20))
            assert show(store, "lock_timeout") == "5s"
            assert store.speakers.delete("linda", "ada")


def test_a_url_may_have_two_hosts_and_options_of_its_own(postgres, tmp_path):
    url = postgres.new_database().replace("@", f"@{LOOPBACK}:{free_port()},") + "?options=-c%20work_mem%3D9MB"
    with opened(tmp_path, url) as store:
        assert (show(store, "work_mem"), show(store, "lock_timeout")) == ("9MB", "5s")


def test_a_connection_that_the_server_closed_fails_no_query(postgres, tmp_path):
    with opened(tmp_path, postgres.new_database()) as store:
        name = store.database.name
        assert postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")
        assert store.speakers.find("linda") is None


def test_an_empty_database_is_no_store(postgres, tmp_path):
    with pytest.raises(StoreError, match="there is no store"):
        opened(tmp_path, postgres.new_database(), create=False)


@pytest.mark.parametrize("reads", ["speakers", "data_keys"])
def test_an_erased_key_leaves_the_files_though_an_older_snapshot_is_open(postgres, tmp_path, model, voiceprints, reads):
    def is_in_the_files():
        assert postgres.sql("CHECKPOINT")
        return any(wrapped in file.read_bytes() for file in (postgres.folder / f"base/{oid}").iterdir())

    with opened(tmp_path, url := postgres.new_database()) as store, psycopg.connect(url) as backup:
        for name in "linda", "cori":
            save(store, name, voiceprints[name], model)
        backup.execute("GRANT SELECT ON data_keys TO pg_monitor")
        (wrapped,) = backup.execute("SELECT wrapped FROM data_keys WHERE owner LIKE '%linda'").fetchone()
        (oid,) = backup.execute("SELECT oid FROM pg_database WHERE datname = current_database()").fetchone()
        backup.commit()
        backup.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT * FROM {reads}")

        assert store.speakers.delete("linda", "ada")
        assert store.speakers.get("cori")
        assert is_in_the_files() == (reads == "data_keys")
        backup.commit()
        scrub_keys(store.database)  # A worker does this every few seconds.
        assert not is_in_the_files()
        assert store.speakers.get("cori")
        assert backup.execute("SELECT has_table_privilege('pg_monitor', 'data_keys', 'SELECT')").fetchone() == (True,)
