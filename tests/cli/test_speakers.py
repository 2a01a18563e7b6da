import io
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from streamsv.settings import load_settings
from streamsv.store.store import Store
from tests.support.speech import digits, path_of, saved, speech


def test_enrol_verify_show_and_delete(streamsv, monkeypatch):
    assert streamsv("enroll", "Zoë", path_of("linda", "enrol"), "--consent", "form 7").code == 0
    genuine, impostor = (streamsv("verify", "Zoë", path_of(voice), "--json") for voice in ("linda", "john"))
    assert (genuine.code, json.loads(genuine.out)["decision"]) == (0, "accept")
    assert (impostor.code, json.loads(impostor.out)["decision"]) == (1, "reject")
    short = streamsv("verify", "Zoë", saved(Path("short.wav"), speech("linda")[:100]))
    assert (short.code, short.out.split()[0]) == (1, "not_enough_speech")

    before = json.loads(streamsv("speakers", "show", "Zoë", "--json").out)
    assert (before["consent"], streamsv("speakers", "list", "--json").out.isascii()) == ("form 7", True)
    assert "did not verify" in streamsv("enroll", "Zoë", path_of("john")).err
    assert json.loads(streamsv("speakers", "list", "--json").out) == [before]
    assert "further speech" in streamsv("enroll", "Zoë", path_of("linda")).out

    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    assert streamsv("speakers", "delete", "Zoë").code != 0
    assert "Zoë" in streamsv("speakers", "list").out
    assert streamsv("speakers", "delete", "Zoë", "--yes").code == 0
    gone = streamsv("verify", "Zoë", path_of("linda"))
    assert (gone.code, gone.out.split()[0]) == (1, "not_enrolled")


def test_verify_gives_the_last_decision(streamsv):
    streamsv("enroll", "linda", path_of("linda", "enrol"))
    both = saved(Path("both.wav"), [*speech("linda") / 32768, *speech("john") / 32768])
    outcome = streamsv("verify", "linda", both)
    assert (outcome.code, outcome.out.split()[0]) == (1, "revoked")


def test_digits_are_enrolled_and_checked(streamsv):
    assert "one --text for each" in streamsv("enroll", "linda", "a.wav", "b.wav", "--text", "1").err
    files = [saved(Path(f"{text}.wav"), digits("linda", text, "enrol")) for text in ("0123456", "6543210")]
    assert "does not seem" in streamsv("enroll", "linda", *files[:2], "--text", "6543210", "--text", "0123456").err
    assert "3 of the ten" in streamsv("enroll", "linda", *files[:2], "--text", "012-3456", "--text", "6543210").out
    call = saved(Path("call.wav"), digits("linda", "52610345"))
    assert streamsv("verify", "linda", call, "--text", "5 2 6 1 0 3 4 5").code == 0
    assert "wrong_digits" in streamsv("verify", "linda", call, "--text", "14302651").out
    assert streamsv("verify", "linda", call, "--text", "").code == 2


def test_a_list_is_enrolled_past_its_bad_files(streamsv):
    saved(Path("ann 1.wav"), speech("linda", "enrol"))
    saved(Path("short.wav"), speech("john")[:8000])
    Path("bad.wav").write_text("dear sir")
    rows = "Ann;bad.wav;\nAnn;ann 1.wav;form 7\n;;\nBob;short.wav;\nCy;gone.wav;\n"
    Path("list.csv").write_text(f"Customers\n\nSpeaker;Path;Consent\n{rows}", encoding="utf-8-sig")
    outcome = streamsv("enroll", "--list", "list.csv")
    assert (outcome.code, outcome.out.splitlines()[-1]) == (1, "enrolled 1 of 3 speakers")
    assert all(cause in outcome.err for cause in ("bad.wav", "Bob was not enrolled: too little", "gone.wav"))
    assert json.loads(streamsv("speakers", "show", "Ann", "--json").out)["consent"] == "form 7"
    saved(Path("folder/cori/one.flac"), speech("cori", "enrol"))
    assert streamsv("enroll", "--list", "folder").code == 0
    assert streamsv("verify", "cori", path_of("cori")).code == 0


def test_opting_out_exporting_rotating_and_the_audit_trail(streamsv):
    for voice in ("linda", "cori"):
        streamsv("enroll", voice, path_of(voice, "enrol"))
    assert streamsv("speakers", "opt-out", "cori", "--yes").code == streamsv("key", "rotate").code == 0
    assert (
        streamsv("speakers", "export", "all").code == streamsv("speakers", "import", "all", "--data", "new").code == 0
    )
    assert streamsv("verify", "linda", path_of("linda"), "--data", "new").code == 0
    assert streamsv("verify", "cori", path_of("cori"), "--data", "new").out.startswith("opted_out")
    assert "opted out" in streamsv("enroll", "cori", path_of("cori")).err
    assert "opted_out_at" in streamsv("speakers", "show", "cori").out
    assert streamsv("speakers", "opt-in", "cori").code == streamsv("enroll", "cori", path_of("cori")).code == 0
    assert streamsv("speakers", "purge", "0.001", "--yes").out == "purged 0 voiceprints\n"
    trail = json.loads(streamsv("audit", "cori", "--json").out)
    assert [record["action"] for record in trail] == ["enroll", "opt_in", "enroll", "opt_out", "delete", "enroll"]
    assert all(record["actor"].startswith("cli") for record in trail)


def test_a_voice_on_the_watchlist_is_neither_accepted_nor_enrolled(streamsv):
    for voice in ("linda", "cori"):
        streamsv("enroll", voice, path_of(voice, "enrol"))
    assert streamsv("watchlist", "add", "case 9", path_of("cori", "enrol")).code == 0
    assert "already" in streamsv("watchlist", "add", "case 9", path_of("john", "enrol")).err
    assert "case 9" in streamsv("watchlist", "list").out
    assert (streamsv("verify", "linda", path_of("linda")).code, streamsv("verify", "cori", path_of("cori")).code) == (
        0,
        1,
    )
    assert "entry case 9" in streamsv("enroll", "someone new", path_of("cori")).err
    assert (
        streamsv("watchlist", "remove", "case 9", "--yes").code == streamsv("verify", "cori", path_of("cori")).code == 0
    )


def test_consent_can_be_required(streamsv, monkeypatch):
    monkeypatch.setenv("STREAMSV_REQUIRE_CONSENT", "true")
    assert "consent" in streamsv("enroll", "linda", path_of("linda")).err
    assert streamsv("speakers", "list", "--json").out == "[]\n"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("verify ann empty.wav", "empty"),
        ("enroll ann text.wav", "as audio"),
        ("enroll ann .", "directory"),
        ("verify ann good.wav --model .", "cannot read the model"),
        ("enroll ann good.wav --data text.wav", "cannot keep a store"),
        ("verify ann good.wav --false-accept-rate 5", "0.01 is 1 %"),
        ("speakers show ann", "not enrolled"),
        ("serve --source skype=127.0.0.1:1", "audiosocket"),
        ("serve --source audiosocket=9092", "address such as"),
        ("serve --source audiosocket=0.0.0.0:0", "--allow"),
        ("serve --source twilio=0.0.0.0:0", "token"),
        ("serve --source rtp=0.0.0.0:0", "--allow"),
        ("serve --source siprec=0.0.0.0:0", "--allow"),
        ("enroll ann", "--list"),
        ("serve --mqtt http://127.0.0.1", "mqtt://"),
        ("evaluate --enroll text.wav --trials text.wav", "no header"),
        ("evaluate --enroll a --trials b --approach IV", "'IV'"),
        ("calibrate missing.tsv --out model", "missing.tsv"),
        ("train handsets missing.tsv --out .", "not an empty folder"),
        ("train voices missing.tsv --out model --network text.wav", "not an ONNX"),
    ],
)
def test_bad_input_is_one_clear_error(streamsv, command, cause):
    Store(load_settings()).close()
    Path("empty.wav").touch()
    Path("text.wav").write_text("dear sir\n" * 20)
    saved(Path("good.wav"), speech("john")[:800])
    outcome = streamsv(*command.split())
    assert (outcome.code, outcome.out, outcome.err[:7]) == (2, "", "error: ")
    assert cause in outcome.err


@pytest.mark.parametrize("listener", ["source", "http", "broker"])
def test_a_port_in_use_is_named(monkeypatch, listener):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            ports = {"source": 0, "http": 0, "broker": spare.getsockname()[1], listener: taken.getsockname()[1]}
        monkeypatch.setenv("STREAMSV_BROKER_PORT", str(ports["broker"]))
        options = ["--source", f"audiosocket=127.0.0.1:{ports['source']}", "--http", f"127.0.0.1:{ports['http']}"]
        done = subprocess.run([sys.executable, "-m", "streamsv", "serve", *options], capture_output=True, timeout=90)
    assert done.returncode == 2
    assert f"cannot listen on 127.0.0.1:{ports[listener]}".encode() in done.stderr
    assert b"Traceback" not in done.stderr


def test_the_demo_shows_an_impostor_and_a_replay_rejected():
    out = subprocess.check_output([sys.executable, "-m", "streamsv", "demo"], text=True, timeout=300)
    lines = [line.split() for line in out.splitlines() if line.startswith("  ")]
    decisions = [words[1] for words in lines if words[0] == "decision"]
    assert decisions[:3] + decisions[-2:] == ["enrolled", "accept", "reject", "accept", "reject"]
    assert sum(words[0] == "handset" for words in lines) == len(decisions)
    assert lines[-2][-1] == "(wrong_digits)"
    assert "synthetic" in out


@pytest.mark.parametrize(
    "command",
    ["speakers opt-out ann --yes", "speakers list", "speakers export all", "audit", "key rotate", "verify a b"],
)
def test_a_mistyped_data_folder_makes_no_new_store(streamsv, command):
    outcome = streamsv(*command.split(), "--data", "typo")
    assert (outcome.code, "there is no store" in outcome.err, Path("typo").exists()) == (2, True, False)


def test_a_list_that_is_enrolled_twice_counts_its_speech_once(streamsv):
    def seconds():
        assert streamsv("enroll", "--list", "folder").code == 0
        return json.loads(streamsv("speakers", "show", "ann", "--json").out)["speech_seconds"]

    saved(Path("folder/ann/1.wav"), speech("linda", "enrol"))
    once = seconds()
    saved(Path("folder/ann/copy.wav"), speech("linda", "enrol"))
    assert seconds() == once
    saved(Path("folder/ann/2.wav"), speech("linda"))
    assert once + 5 < seconds() == seconds()
