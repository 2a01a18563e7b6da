"""Stores that released versions wrote open whole, and go through export and import to either database.

released/0001.db.xz is a store of revision 0001. 0002.db.xz is the same one at revision 0002, with an opt-out and a
watchlist entry added; it leaves out the model's files, which 0001 has. 1.export is 0.2.0's export of that store.
"""

import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from streamsv.audio.files import Recording
from streamsv.errors import InputError
from streamsv.settings import Settings
from streamsv.site.site import open_site
from streamsv.store import archive
from streamsv.store.store import Store
from tests.support.speech import digits, path_of, saved

RELEASED = Path(__file__).parent / "released"
KEY = "A" * 43 + "="


def unpacked(folder, revision="0001"):
    folder.mkdir()
    (folder / "streamsv.db").write_bytes(lzma.decompress((RELEASED / f"{revision}.db.xz").read_bytes()))
    if revision == "0001":
        return Settings(data=folder)
    with closing(sqlite3.connect(folder / "streamsv.db")) as database, database:
        database.execute("ATTACH ? AS first", [str(unpacked(folder / "first").data / "streamsv.db")])
        database.execute("INSERT INTO model_files SELECT * FROM first.model_files")
    return Settings(data=folder, key=(KEY,))


def check(settings, tmp_path, revision):
    with open_site(settings) as site:
        linda, zoe = site.store.speakers.find("linda"), site.store.speakers.find("Zoë/+#")
        assert (linda.consent, round(linda.speech_seconds, 1), len(zoe.failures)) == ("form 7", 31.6, 1)
        said = saved(tmp_path / "digits.wav", digits("linda", "52610345"))
        trials = [("linda", path_of("linda"), None), ("Zoë/+#", path_of("cori"), None), ("linda", said, "52610345")]
        verdicts = [site.verify(name, Recording(path), text, "test")[0][-1] for name, path, text in trials]
        assert [verdict.decision for verdict in verdicts] == ["accept"] * 3
        for verdict, as_released in zip(verdicts, [7.138, 12.445], strict=False):
            assert as_released - 1 < verdict.score <= as_released  # The releases made less of a small site's cohort.
        if revision != "0001":
            assert site.look_up("ann").decision == "opted_out"
            assert "entry john" in site.verify("linda", Recording(path_of("john")), None, "test")[0][-1].detail
            assert [record.action for record in site.store.audit.latest(9, subject="john")] == [
                "screen",
                "watchlist_add",
            ]


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_it_opens_whole(tmp_path, revision):
    check(unpacked(tmp_path / "old", revision), tmp_path, revision)


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_it_opens_whole_through_export_and_import_though_that_is_run_twice(tmp_path, settings, revision):
    with closing(Store(unpacked(tmp_path / "old", revision))) as old, closing(Store(settings)) as new:
        exported, skipped = archive.export(old, file := tmp_path / "export", "ada", pytest.fail), []
        imported = [archive.import_(new, file, archive.key_beside(file), "ada", skipped.append) for _ in range(2)]
        assert (imported, skipped, list(new.speakers.all())) == ([exported, {}], [], list(old.speakers.all()))
    check(settings, tmp_path, revision)


def test_the_migration_leaves_no_voiceprint_in_the_clear(tmp_path):
    file = (settings := unpacked(tmp_path / "old")).data / "streamsv.db"
    with closing(sqlite3.connect(file)) as database:
        plain = database.execute("SELECT data FROM voiceprints WHERE speaker = 'linda'").fetchone()[0]
    marks = [plain[at : at + 64] for at in range(200, len(plain) - 64, 2000) if len(set(plain[at : at + 64])) > 20]
    assert any(mark in file.read_bytes() for mark in marks)
    with closing(Store(settings)) as store:
        assert store.speakers.get("linda")[1].encode() == plain
    assert not any(mark in file.read_bytes() for mark in marks)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda x: x[:-36], "cut short"), (lambda x: x[:-500] + b"??" + x[-498:], "damaged"), (lambda x: x[1:], "not an")],
)
def test_a_damaged_export_changes_nothing(store, tmp_path, damage, cause):
    archive.export(store, file := tmp_path / "export", "ada", pytest.fail)
    assert b"linda" not in file.read_bytes()
    file.write_bytes(damage(file.read_bytes()))
    with closing(Store(Settings(data=tmp_path / "new"))) as new:
        with pytest.raises(InputError, match=cause):
            archive.import_(new, file, archive.key_beside(file), "ada", print)
        assert (list(new.speakers.all()), new.audit.latest(9)) == ([], [])


def test_an_import_neither_overwrites_a_voiceprint_nor_undoes_an_opt_out(store, tmp_path, model, voiceprints):
    store.speakers.opt_out("Zoë/+#", "ada")
    with closing(Store(unpacked(tmp_path / "old"))) as old:
        archive.export(old, file := tmp_path / "export", "ada", pytest.fail)
        with pytest.raises(InputError, match="exists already"):
            archive.export(old, file, "ada", pytest.fail)
    skipped = []
    assert archive.import_(store, file, archive.key_beside(file), "ada", skipped.append)["speakers"] == 0
    assert sorted(skipped) == ["Zoë/+# has opted out here", "linda has another voiceprint here"]
    assert store.speakers.get("linda")[1].encode() == voiceprints["linda"].encode()


def test_an_import_brings_back_nothing_that_was_erased_after_the_export(store, tmp_path, model, voiceprints):
    store.watchlist.add("john", voiceprints["john"], model.bundle, "ada")
    archive.export(store, file := tmp_path / "export", "ada", pytest.fail)
    store.clock.now += 1
    assert store.speakers.delete("linda", "ada")
    assert store.watchlist.remove("john", "ada")
    skipped = []
    assert not archive.import_(store, file, archive.key_beside(file), "ada", skipped.append)
    assert (store.speakers.find("linda"), store.watchlist.entries(), len(skipped)) == (None, [], 2)


def test_an_export_of_format_1_opens_whole(tmp_path, settings):
    (key_file := tmp_path / "key").write_text(KEY)
    with closing(Store(settings)) as store:
        counts = archive.import_(store, RELEASED / "1.export", key_file, "ada", pytest.fail)
    assert (counts["speakers"], counts["opt_outs"], counts["watchlist"]) == (2, 1, 1)
    check(settings, tmp_path, "0002")
