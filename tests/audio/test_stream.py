import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from streamsv.audio.stream import Decoder, Format
from streamsv.errors import InputError


def decoded(format, chunks):
    decoder = Decoder(format)
    return np.frombuffer(b"".join(map(decoder.decode, chunks)) + decoder.decode(b"", last=True), np.int16)


@pytest.mark.parametrize("law", ["ulaw", "alaw"])
def test_every_g711_code_decodes_as_libsndfile_has_it(law):
    codes = bytes(range(256))
    raw = {"format": "RAW", "subtype": law.upper(), "samplerate": 8000, "channels": 1}
    assert np.array_equal(decoded(Format(law), [codes]), soundfile.read(io.BytesIO(codes), dtype="int16", **raw)[0])


@given(
    st.sampled_from(["s16le", "s16be", "ulaw"]),
    st.sampled_from([8000, 16000, 44100]),
    st.lists(st.integers(0, 20_000), max_size=30),
)
def test_chunking_changes_no_sample(encoding, rate, cuts):
    data, cuts = np.random.default_rng(0).bytes(20_000), [0, *sorted(cuts), None]
    chunks = [data[cuts[n] : cuts[n + 1]] for n in range(len(cuts) - 1)]
    assert np.array_equal(decoded(Format(encoding, rate), chunks), decoded(Format(encoding, rate), [data]))


def test_resampling_keeps_the_telephone_band_and_drops_what_would_alias():
    def tones(rate, *hertz):
        return sum(8000 * np.sin(2 * np.pi * f * np.arange(rate) / rate) for f in hertz)

    out = decoded(Format("s16be", 48000), [tones(48000, 1000, 7000).astype(">i2").tobytes()])
    np.testing.assert_allclose(out[200:-200], tones(8000, 1000)[200:-200], atol=20)


@pytest.mark.parametrize(("options", "cause"), [({"rate": 2000}, "rate"), ({"encoding": "mp3"}, "mp3")])
def test_a_bad_format_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        Format(**options)
