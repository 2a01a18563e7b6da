import csv
import json
from pathlib import Path

import numpy as np

from tests.support.speech import VOICES, path_of, saved


def write(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(rows)


def scores(streamsv, trials, *options):
    write("enroll.tsv", [["speaker", "path"], *([voice, path_of(voice, "enrol")] for voice in VOICES)])
    write("trials.tsv", [["speaker", "path", "end", "target", "condition"], *trials])
    outcome = streamsv("evaluate", "--enroll", "enroll.tsv", "--trials", "trials.tsv", "--scores", "s.tsv", *options)
    assert outcome.code == 0, outcome.err
    return list(csv.DictReader(Path("s.tsv").read_text().splitlines(), delimiter="\t"))


ALL = [[claim, path_of(caller), "", int(claim == caller), "=1+1<b>"] for caller in VOICES for claim in VOICES]


def test_each_trial_has_its_row_and_the_report_keeps_text_as_text(streamsv):
    silent = ["linda", saved(Path("silent.wav"), np.zeros(8000)), "", 0, "silence"]
    *rows, silence, nobody = scores(streamsv, [*ALL, silent, ["nobody", path_of("john"), 3, 0, ""]], "--report", "r")
    assert [row["decision"] == "accept" for row in rows] == [trial[3] == 1 for trial in ALL]
    assert (silence["score"], silence["decision"]) == ("", "not_enough_speech")
    assert nobody["decision"] == "not_enrolled"
    assert "=1+1&lt;b&gt;" in Path("r/index.html").read_text()
    assert "'=1+1<b>\t3\t6\t0.00" in Path("r/conditions.tsv").read_text()
    assert {file.stem for file in Path("r").glob("*.png")} == {"det", "scores", "handsets"}
    assert not Path("data").exists()


def test_a_trial_depends_on_no_other_and_on_no_answer(streamsv):
    assert scores(streamsv, [[*ALL[5][:3], "", ""]]) == [scores(streamsv, ALL)[5]]


def test_end_cuts_the_recording(streamsv):
    whole, start = scores(streamsv, [ALL[0], [*ALL[0][:2], 1, 1, ""]])
    assert (whole["decision"], start["decision"]) == ("accept", "not_enough_speech")
    assert float(start["score"]) < float(whole["score"])


def test_a_text_column_has_the_digits_checked(streamsv):
    write(
        "enroll.tsv",
        [
            ["speaker", "path", "text"],
            ["linda", path_of("linda", "enrol-digits"), "0123456789"],
            ["linda", path_of("linda", "enrol"), ""],
        ],
    )
    claims = [("linda", "0123456789", 1, "f"), ("linda", "9876543210", 1, "f"), ("john", "0123456789", 0, "m")]
    header = ["speaker", "sex", "path", "text", "target", "caller_sex"]
    write("trials.tsv", [header, *(["linda", "F", path_of(voice, "call-digits"), *rest] for voice, *rest in claims)])
    assert (
        "GBSI-EER" in streamsv("evaluate", "--enroll", "enroll.tsv", "--trials", "trials.tsv", "--scores", "s.tsv").out
    )
    assert [line.split("\t")[1] for line in Path("s.tsv").read_text().splitlines()[1:]] == [
        "accept",
        "reject",
        "reject",
    ]


def test_approach_1_rejects_no_handset(streamsv):
    assert {row["handset"] for row in scores(streamsv, ALL, "--approach", "iii", "--phi", "1")} == {"unknown"}
    assert "unknown" not in {row["handset"] for row in scores(streamsv, ALL, "--approach", "I", "--phi", "1")}


def test_a_decision_is_the_one_that_verify_gives(streamsv):
    for voice in VOICES:
        streamsv("enroll", voice, path_of(voice, "enrol"))
    live = [json.loads(streamsv("verify", claim, path, "--json").out) for claim, path, *_ in ALL]
    assert [(r["decision"], r["handset"]) for r in scores(streamsv, ALL)] == [
        (e["decision"], e["handset"]) for e in live
    ]


def test_no_input_is_overwritten_and_no_escape_code_reaches_the_terminal(streamsv):
    write("enroll.tsv", [["speaker", "path"], ["linda", path_of("linda", "enrol")]])
    trials = [["linda", path_of("linda"), 1, condition] for condition in ("\x1b[2Jred", "plain")]
    write("conditions.tsv", [["speaker", "path", "target", "condition"], *trials])
    Path("link.tsv").symlink_to("enroll.tsv")
    before, command = Path("conditions.tsv").read_bytes(), ["evaluate", "--enroll", "enroll.tsv", "--trials"]
    for output in "--scores=conditions.tsv", "--scores=link.tsv", "--report=.":
        assert "would be overwritten" in streamsv(*command, "conditions.tsv", output).err
    assert Path("conditions.tsv").read_bytes() == before
    assert "\\x1b[2Jred" in streamsv(*command, "conditions.tsv").out
    assert "\\x1b[2J.tsv" in streamsv(*command, "\x1b[2J.tsv").err
