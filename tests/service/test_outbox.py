import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from streamsv.service.outbox import Outbox


@settings(max_examples=150)
@given(st.lists(st.sampled_from(["put", "put", "flush", "deliver", "restart", "overtake"]), max_size=30))
def test_the_outbox_is_a_queue_through_any_flush_or_restart(steps):
    with tempfile.TemporaryDirectory() as folder:
        outbox, waiting = Outbox(Path(folder)), {}
        for n, step in enumerate(steps):
            if step in ("put", "overtake"):
                earlier, waiting[outbox.put("topic", b"%d" % n)] = list(waiting)[-1:], b"%d" % n
                if step == "overtake" and earlier:
                    outbox.remove(earlier)
                    del waiting[earlier[0]]
            elif step == "flush":
                outbox.flush()
                assert len(outbox) == len(waiting)
            elif step == "restart":
                outbox.close()
                outbox = Outbox(Path(folder))
            else:
                outbox.remove(message.number for message in outbox.oldest(2))
                waiting = dict(list(waiting.items())[2:])
            assert [message.payload for message in outbox.oldest(99)] == list(waiting.values())
        outbox.close()


def test_an_erased_speakers_scores_leave_the_file(tmp_path):
    with closing(Outbox(tmp_path)) as outbox:
        for speaker, score in (("gone", 1.2345), ("gone", 2.3456), ("Zoë", 3.4567)):
            outbox.put("topic", json.dumps({"speaker": speaker, "score": score}).encode())
        outbox.flush()
        outbox.remove([1])
        assert list(outbox.speakers_by_page()) == [{2: "gone", 3: "Zoë"}]
        outbox.redact([2])
        assert outbox.scrub()
        assert [json.loads(message.payload)["score"] for message in outbox.oldest(9)] == [None, 3.4567]
        files = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert [score in files for score in (b"1.2345", b"2.3456", b"3.4567")] == [False, False, True]


def test_a_long_outbox_is_searched_in_short_steps(tmp_path):
    with closing(Outbox(tmp_path)) as outbox:
        for n in range(5000):
            outbox.put("topic", b'{"speaker": "%d"}' % n)
        pages = list(outbox.speakers_by_page())
    assert max(map(len, pages)) <= 500
    assert sum(map(len, pages)) == 5000


def test_when_the_disk_fails_the_outbox_goes_on_in_memory_and_catches_up(tmp_path):
    with closing(Outbox(tmp_path)) as outbox:
        outbox._database.execute("PRAGMA max_page_count = 1")
        for n in range(50):
            outbox.put("topic", b"%4000d" % n)
        outbox.farewells.put("end", b"lost")
        outbox.flush()
        assert (outbox.is_failing, outbox.is_full, len(outbox.oldest(99))) == (True, True, 50)
        outbox.remove([1, 2])
        outbox._database.execute("PRAGMA max_page_count = 100000")
        outbox.flush()
        assert not outbox.is_full
    with closing(Outbox(tmp_path)) as again:
        again.send_farewells()
        assert [message.payload.strip() for message in again.oldest(99)] == [
            *(b"%d" % n for n in range(2, 50)),
            b"lost",
        ]


def test_two_workers_on_one_folder_have_an_outbox_each_and_keep_their_names(tmp_path):
    with closing(Outbox(tmp_path)) as first, closing(Outbox(tmp_path)) as second:
        first.put("topic", b"ours")
        first.flush()
        assert second.oldest(1) == []
        assert first.worker != second.worker
    with closing(Outbox(tmp_path)) as again:
        assert (again.worker, len(again)) == (first.worker, 1)
    with closing(Outbox(shutil.copytree(tmp_path, tmp_path.with_suffix(".copy")))) as copy:
        assert copy.worker != first.worker


def test_what_release_0_2_0_left_in_its_outbox_is_delivered(tmp_path):
    with closing(sqlite3.connect(tmp_path / "outbox-1.db")) as database:
        database.executescript("""
            CREATE TABLE worker (name TEXT NOT NULL);
            CREATE TABLE events (number INTEGER PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL);
            CREATE TABLE farewells (topic TEXT PRIMARY KEY, payload BLOB NOT NULL);
            INSERT INTO events VALUES (7, 'decision', X'31');
            INSERT INTO farewells VALUES ('end', X'32');
        """)
    with closing(Outbox(tmp_path)) as outbox:
        outbox.send_farewells()
        assert outbox.oldest(9) == [(7, "decision", b"1"), (8, "end", b"2")]
