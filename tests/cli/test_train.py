from itertools import product
from pathlib import Path

import numpy as np
import pytest

from streamsv.engine.engine import Engine
from streamsv.engine.offline import listen
from streamsv.training.signals import at_speed
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from tests.support.large import toy_network
from tests.support.speech import HANDSETS, as_pcm, crowd, digits, path_of, saved, speech, through


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """A folder for each of 21 speakers."""
    folder = tmp_path_factory.mktemp("people")
    for name, enrolment, call in crowd([0.76, 0.84, 0.92, 1, 1.08, 1.16, 1.24]):
        saved(folder / name / "1.wav", enrolment[:96_000])
        saved(folder / name / "2.wav", call[:64_000])
    return folder


def handset_list(labelled):
    rows = ["path\tspeaker\thandset"]
    for name, enrolment, _ in crowd([0.88, 0.96, 1.04, 1.12]):
        for handset, response in HANDSETS.items():
            path = saved(Path(f"{name}-{handset}.wav"), through(enrolment[:96_000], response))
            rows.append(f"{path}\t{name}\t{handset * labelled}")
    Path("list.tsv").write_text("\n".join(rows))
    return "list.tsv"


def handsets_heard(model, responses):
    engine = Engine(model, Policy())
    return [listen(engine, [through(speech("john", "enrol")[96_000:], r).tobytes()]).handset for r in responses]


@pytest.mark.parametrize("options", [[], ["--first-order"]])
def test_trained_handsets_are_named_and_a_strange_one_is_rejected(streamsv, model, options):
    streamsv("enroll", "linda", path_of("linda", "enrol"))
    outcome = streamsv("train", "handsets", handset_list(labelled=True), "--out", "new", *options)
    assert outcome.code == 0, outcome.err
    new = Model.load(Path("new"))
    *seen, strange = handsets_heard(new, [*HANDSETS.values(), np.array([10, -20, 20, -25, 20, -20, 10])])
    assert [new.handsets.names[handset.nearest] for handset in seen] == list(HANDSETS)
    assert not strange.seen
    assert (new.handsets.transforms[:, 0] == 1).all() == (not options)
    assert new.bundle.fingerprint("encoder") == model.bundle.fingerprint("encoder")
    assert streamsv("verify", "linda", path_of("linda"), "--model", "new").code == 0


def test_classes_are_found_in_unlabelled_calls(streamsv):
    assert streamsv("train", "handsets", handset_list(labelled=False), "--out", "new", "--classes", 4).code == 0
    assert len({handset.nearest for handset in handsets_heard(Model.load(Path("new")), HANDSETS.values())}) >= 3


def test_calibration_keeps_voiceprints_and_says_what_it_can_promise(streamsv, model, people):
    outcome = streamsv("calibrate", people, "--out", "new")
    assert "21 speakers can vouch for a false_accept_rate of 0.1 or more" in outcome.out
    new = Model.load(Path("new"))
    assert new.extractor == model.extractor
    assert not np.array_equal(new.calibration.thresholds, model.calibration.thresholds)


@pytest.mark.parametrize("options", [[], ["--lpcc", "--cepstra", 12, "--states", 2, "--flooring", 1]])
def test_digits_of_a_new_language_are_learnt_from_their_texts_alone(streamsv, options):
    """In this language, each digit is the English word for nine less it."""
    rng, rows = np.random.default_rng(0), ["path\tspeaker\ttext"]

    def recording(name, voice, speed, text):
        english = "".join(str(9 - int(digit)) for digit in text)
        return saved(Path(f"{name}.wav"), as_pcm(at_speed(digits(voice, english).astype(np.float32), speed)))

    for voice, speed, take in product(("linda", "john"), (0.8, 0.9, 1.1, 1.2), range(4)):
        text = "".join(rng.permutation(list("0123456789")))
        rows.append(f"{recording(f'{voice}{speed}-{take}', voice, speed, text)}\t{voice}{speed}\t{text}")
    Path("list.tsv").write_text("\n".join(rows))
    outcome = streamsv("train", "digits", "list.tsv", "--out", "new", *options)
    assert outcome.code == 0, outcome.err
    enrolment = [recording("enrol", "linda", 1, "01234567899876543210"), "--text", "01234567899876543210"]
    assert streamsv("enroll", "linda", *enrolment, "--model", "new").code == 0
    for voice, text, outcome in (
        ("linda", "47190263", "match"),
        ("linda", "52809736", "digits"),
        ("john", "47190263", ""),
    ):
        result = streamsv("verify", "linda", recording("call", voice, 1, "47190263"), "--text", text, "--model", "new")
        assert result.out.startswith("accept" if outcome == "match" else "reject")
        assert outcome in result.out


def test_a_second_opinion_is_added_without_retraining(streamsv, model, people):
    toy_network().tofile("toy.onnx")
    outcome = streamsv("train", "voices", people, "--network", "toy.onnx", "--out", "new")
    assert outcome.code == 0, outcome.err
    new = Model.load(Path("new"))
    assert new.extractor == model.extractor
    assert new.opinion.fusion.thresholds.max() < 1e3
    Path("toy.onnx").unlink()
    assert streamsv("enroll", "john", path_of("john", "enrol"), "--model", "new").code == 0
    assert streamsv("verify", "john", path_of("linda"), "--model", "new").code == 1


def test_voices_are_trained_into_a_whole_model(streamsv, model, people):
    pytest.importorskip("torch", reason="needs torch")
    outcome = streamsv("train", "voices", people, "--minutes", 0.05, "--out", "new")
    assert outcome.code == 0, outcome.err
    new = Model.load(Path("new"))
    assert new.bundle.fingerprint("encoder") != model.bundle.fingerprint("encoder")
    assert new.bundle.fingerprint("gate", "handsets") == model.bundle.fingerprint("gate", "handsets")
    assert not Path("new.checkpoint").exists()


@pytest.mark.parametrize("command", ["train handsets", "train voices --network toy.onnx", "calibrate"])
def test_too_few_speakers_are_told_how_many_it_takes(streamsv, command):
    toy_network().tofile("toy.onnx")
    saved(Path("few/john/1.wav"), speech("john"))
    outcome = streamsv(*command.split(), "few", "--out", "new")
    assert outcome.code == 2
    assert "speakers" in outcome.err
    assert not Path("new").exists()
