import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import correlate

from streamsv.audio.files import Recording
from streamsv.errors import InputError
from tests.support.servers import program
from tests.support.speech import saved, speech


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


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", "-c:a pcm_mulaw"),
        ("a.wav", "-c:a libgsm_ms"),
        ("a.wav", "-c:a pcm_s24le -ar 96000 -rf64 always"),
        ("a.wav", "-c:a adpcm_ima_wav -write_bext 1 -metadata title=x"),
        ("a.wav", "-c:a g722 -ar 16000"),
        ("a.wav", "-c:a pcm_u8 -ar 7000"),
        ("a.wav", "-f wav -"),
        ("a.wav", "-f mp3 -ar 22050 -q:a 4 -"),
        ("a.flac", "-f flac -"),
        ("a.mp3", "-ar 44100 -ac 2 -q:a 4 -write_xing 0"),
        ("a.opus", "-ac 2"),
        ("a.webm", "-f webm -"),
        ("a.m4a", "-ar 44100 -ac 2"),
        ("a.m4a", "-c:a alac"),
        ("a.ulaw", "-f mulaw"),
        ("A.ALAW", "-f alaw"),
        ("a.sln", "-f s16le"),
        ("a.sln16", "-f s16le -ar 16000"),
        ("a.gsm", "-c:a libgsm"),
    ],
)
def test_whatever_ffmpeg_saves_is_read_whole_from_disk_or_from_memory(tmp_path, name, options):
    """Through a pipe, it cannot go back to write the length."""
    original, path = speech("john")[:80_000], tmp_path / name
    command = [program("ffmpeg"), "-v", "error", "-i", saved(tmp_path / "in.wav", original), *options.split()]
    path.write_bytes(subprocess.check_output(command)) if options.endswith("-") else subprocess.check_call(
        [*command, path]
    )
    found = Recording(path).samples()
    assert 0 <= len(found) - len(original) < 2000  # codecs pad their last block
    assert correlate(found / found.std(), original / original.std()).max() > 0.8 * len(original)
    assert np.array_equal(Recording(Path(name), data=path.read_bytes()).samples(), found)
    assert len(Recording(path, 8.5, 9.5).samples()) == 8000


@pytest.mark.parametrize(("riff", "data"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (2**31 - 1, 2**31 - 37)])
def test_a_wav_whose_length_was_never_written_is_read_to_its_end(tmp_path, riff, data):
    whole = saved(path := tmp_path / "a.wav", speech("john")).read_bytes()
    path.write_bytes(whole[:4] + riff.to_bytes(4, "little") + whole[8:40] + data.to_bytes(4, "little") + whole[44:])
    assert np.array_equal(Recording(path).samples(), speech("john"))


def test_a_wav_of_no_samples_is_silence_and_no_error(tmp_path):
    assert len(Recording(saved(tmp_path / "a.wav", speech("john")[:0])).samples()) == 0


def test_a_playlist_cannot_have_another_file_read(tmp_path, monkeypatch):
    monkeypatch.chdir(saved(tmp_path / "secret.wav", speech("john")).parent)
    with pytest.raises(InputError, match="as audio"):
        Recording(Path("a.m4a"), data=b"ffconcat version 1.0\nfile secret.wav\n").samples()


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
