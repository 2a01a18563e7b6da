from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.errors import InputError
from streamsv.validation import checked_text
from streamsv.verify.voiceprint import FORMAT, Voiceprint

FORMAT_1 = bytes.fromhex(
    "87a9657874726163746f72a165a47365656ec3a6706f6f6c6564929102c4080000c8420000803fa86d69787475726573929101c40400000040"
    "aa7369676e61747572657392920101c40400004040aa656d62656464696e677381a16e929101c40400008040"
    "a6646967697473929101c4040000a040"
)


def test_format_1_stays_readable_and_is_written_the_same():
    voiceprint = Voiceprint.decode(1, FORMAT_1)
    assert (voiceprint.extractor, voiceprint.seen, voiceprint.speech_seconds) == ("e", True, 3)
    arrays = (
        voiceprint.pooled,
        voiceprint.gmm_stats,
        voiceprint.signatures,
        voiceprint.embeddings["n"],
        voiceprint.digits,
    )
    assert [array.tolist() for array in arrays] == [[100, 1], [2], [[3]], [4], [5]]
    assert voiceprint.encode() == FORMAT_1


@given(st.integers(0, len(FORMAT_1) - 1))
def test_a_truncated_voiceprint_is_called_damaged(length):
    with pytest.raises(InputError, match="damaged"):
        Voiceprint.decode(FORMAT, FORMAT_1[:length])


def test_a_later_format_is_refused():
    with pytest.raises(InputError, match="format 99"):
        Voiceprint.decode(99, FORMAT_1)


def test_nan_is_never_stored(voiceprints):
    with pytest.raises(InputError, match="not numbers"):
        replace(voiceprints["john"], embeddings={"n": np.array([np.nan])}).encode()


def test_added_speech_keeps_every_networks_embedding():
    old = Voiceprint.decode(1, FORMAT_1)
    both = old + replace(old, embeddings={"n": np.ones(1), "m": np.ones(1)}) + replace(old, embeddings={}, digits=None)
    assert (both.speech_seconds, both.digits.tolist()) == (9, [10])
    assert {name: embedding.tolist() for name, embedding in both.embeddings.items()} == {"n": [5], "m": [1]}


def test_an_id_has_one_spelling_and_limits():
    assert checked_text(" Zoe\u0308 ") == "Zo\u00eb"
    for bad in ("", " ", "a\nb", "a\x00", "x" * 257, "\ud800"):
        with pytest.raises(InputError):
            checked_text(bad)
