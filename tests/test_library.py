import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soxr

from streamsv import InputError, Verifier, Voiceprint
from streamsv.verify.scorer import Scorer
from tests.support.speech import digits, path_of, saved, speech, verdicts


@pytest.fixture(scope="module")
def verifier(model):
    return Verifier()


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[1] / "docs/library.md").read_text()
    monkeypatch.chdir(saved(tmp_path / "first-call.wav", speech("linda", "enrol")).parent)
    samples = speech("linda").repeat(2)
    names = {"samples": samples, "chunks": np.array_split(samples, 999)}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["accept", "accept"]


def test_files_integers_floats_and_streams_agree(verifier):
    voiceprint = Voiceprint.from_bytes(verifier.enroll(speech("linda", "enrol"), 8000).to_bytes())
    expected, samples = verifier.verify(voiceprint, path_of("linda")), speech("linda")
    for same in (samples, samples / 32768, samples.astype(">i4") << 16, np.c_[samples, samples]):
        assert verifier.verify(voiceprint, same, 8000) == expected
    stream = verifier.stream(voiceprint, 8000)
    pieces = [samples[:0], samples[:1], samples[1:], speech("john")]
    first, second = [verdict for piece in pieces for verdict in stream.feed(piece)] + stream.close()
    assert (first, first.decision, second.decision) == (expected, "accept", "revoked")
    assert verifier.verify(voiceprint, soxr.resample(speech("john"), 8000, 44_100), 44_100).decision == "reject"


def test_a_voice_among_the_others_is_left_out_of_its_own_cohort(voiceprints, engine, model):
    verifier = Verifier(others=list(voiceprints.values()))
    site = Scorer(model, engine.policy, {"claimed" if name == "linda" else name: v for name, v in voiceprints.items()})
    (expected,) = verdicts(engine, site, voiceprints["linda"], speech("linda"))
    copy = Voiceprint.from_bytes(voiceprints["linda"].to_bytes())
    assert verifier.verify(copy, speech("linda"), 8000).score == pytest.approx(expected.score, abs=1e-4)
    assert verifier.verify(copy, digits("linda", "52610345"), 8000, text="1430 2651").reason == "wrong_digits"


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (speech("john"), None, "rate"),
        (speech("john"), 8, "rate"),
        (speech("john").astype(float), 8000, "from -1 to 1"),
        (speech("john").astype(np.int64), 8000, "int64"),
        (speech("john")[None], 8000, "shape"),
        (np.full(9, np.nan), 8000, "not numbers"),
        (np.zeros(0), 8000, "too little speech"),
        (speech("john"), 8000, "did not verify"),
    ],
)
def test_what_will_not_do_is_named(verifier, voiceprints, samples, rate, cause):
    with pytest.raises(InputError, match=cause):
        verifier.enroll(samples, rate, add_to=voiceprints["linda"])


def test_a_voiceprint_that_an_earlier_release_wrote_as_bytes_still_verifies_and_can_be_renewed(verifier, model):
    old = Voiceprint.from_bytes((Path(__file__).parent / "released/linda-0.2.0.voiceprint").read_bytes())
    assert verifier.verify(old, speech("linda"), 8000).decision == "accept"
    assert verifier.verify(old, digits("linda", "52610345"), 8000, text="52610345").decision == "accept"
    assert verifier.verify(old, speech("john"), 8000).decision in ("reject", "inconclusive")
    assert verifier.enroll(speech("linda"), 8000, add_to=old).extractor == model.extractor
    with pytest.raises(InputError, match="did not verify"):
        verifier.enroll(speech("john"), 8000, add_to=old)
    with pytest.raises(InputError, match="another model"):
        verifier.verify(replace(old, extractor="../shipped"), speech("linda"), 8000)
