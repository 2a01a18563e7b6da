import json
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
                    outbox.withdraw(*earlier)
                    del waiting[earlier[0]]
            elif step == "flush":
                outbox.flush()
            elif step == "restart":
                outbox.close()
                outbox = Outbox(Path(folder))
            elif letters := outbox.oldest(2):
                outbox.acknowledge(letters[-1].number)
                waiting = dict(list(waiting.items())[2:])
            assert [letter.payload for letter in outbox.oldest(99)] == list(waiting.values())
            assert bool(outbox) == bool(waiting)
        outbox.close()


def test_an_erased_speakers_scores_leave_the_file(tmp_path):
    with closing(Outbox(tmp_path)) as outbox:
        for speaker, score in (("gone", 1.2345), ("gone", 2.3456), ("Zoë", 3.4567)):
            outbox.put("topic", json.dumps({"speaker": speaker, "score": score}).encode())
        outbox.flush()
        outbox.acknowledge(1)
        assert outbox.speakers() == {"gone", "Zoë"}
        assert outbox.redact({"gone"})
        assert [json.loads(letter.payload)["score"] for letter in outbox.oldest(9)] == [None, 3.4567]
        files = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert [score in files for score in (b"1.2345", b"2.3456", b"3.4567")] == [False, False, True]


def test_two_workers_on_one_folder_have_an_outbox_each_and_keep_their_names(tmp_path):
    with closing(Outbox(tmp_path)) as first, closing(Outbox(tmp_path)) as second:
        first.put("topic", b"ours")
        first.flush()
        assert second.oldest(1) == []
        assert first.worker != second.worker
    with closing(Outbox(tmp_path)) as again:
        assert (again.worker, len(again)) == (first.worker, 1)
