import numpy as np
import pytest
import soundfile
import soxr

from streamsv.audio.files import Recording
from streamsv.errors import InputError
from tests.speech import speech


@pytest.mark.parametrize(
    ("name", "options", "rate"),
    [
        ("a.wav", {"subtype": "ALAW"}, 8000),
        ("a.wav", {"format": "WAVEX", "subtype": "PCM_24"}, 48000),
        ("A.WAV", {"subtype": "FLOAT"}, 44100),
        ("a.flac", {}, 16000),
    ],
)
def test_any_saving_of_a_recording_gives_its_samples(tmp_path, name, options, rate):
    original = speech("john")[:40_000]
    mono = soxr.resample(original / 32768, 8000, rate)
    soundfile.write(tmp_path / name, np.c_[mono, mono], rate, **options)
    error = Recording(tmp_path / name).samples().astype(float) - original
    assert error.std() < 0.03 * original.std()


@pytest.mark.parametrize("subtype", ["PCM_16", "GSM610"])
def test_a_stretch_is_cut_at_its_seconds_even_where_the_file_cannot_seek(tmp_path, subtype):
    soundfile.write(tmp_path / "a.wav", speech("john"), 8000, subtype)
    whole = Recording(tmp_path / "a.wav").samples()
    assert np.array_equal(Recording(tmp_path / "a.wav", 9.5, 11).samples(), whole[76_000:88_000])


def test_two_sides_of_a_call_are_never_mixed(tmp_path):
    sides = np.c_[speech("john")[:16_000], speech("linda")[:16_000]]
    soundfile.write(tmp_path / "both.wav", sides, 8000)
    with pytest.raises(InputError, match="--channel"):
        Recording(tmp_path / "both.wav").samples()
    assert np.array_equal(Recording(tmp_path / "both.wav", channel=2).samples(), sides[:, 1])


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"dear sir" * 50, "as audio"), (None, "No such file")])
def test_what_is_not_audio_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Recording(tmp_path / "a.wav").samples()


def test_samples_that_are_not_numbers_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(800, np.nan), 8000, "FLOAT")
    with pytest.raises(InputError, match="not numbers"):
        Recording(tmp_path / "a.wav").samples()
