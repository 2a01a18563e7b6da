import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft

from streamsv.features.cepstra import N_CEPSTRA, Cepstra
from streamsv.features.framing import BLOCK, FRAME, HOP, SPAN, Framer, stack
from streamsv.features.normalising import MEMORY, new_cmn_state, normalise_gain, sliding_cmn
from streamsv.features.spectrum import N_BANDS, PITCH, analyse
from tests.support.speech import speech


@pytest.fixture(scope="module")
def spans():
    return stack(Framer().steps(speech("linda").tobytes())).spans[: 6 * BLOCK]


def test_bands_are_those_of_the_textbook(spans):
    frames = np.array([span[at : at + FRAME] for span in spans for at in (0, HOP, 2 * HOP)])
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME + 2)[1:-1])) ** 2
    mels = 2595 * np.log10(1 + np.arange(129) * 8000 / FRAME / 700)
    edges, width = np.linspace(*2595 * np.log10(1 + np.array([60, 3950]) / 700), N_BANDS + 2, retstep=True)
    triangles = np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / width, 0)
    expected = np.log(power @ triangles + 1000)
    np.testing.assert_allclose(analyse(spans)[:, :PITCH].reshape(-1, N_BANDS), expected, atol=2e-3)


@pytest.mark.parametrize("hertz", [90, 130, 210, 320])
def test_pitch_is_found_though_the_line_has_cut_the_fundamental(hertz):
    time = np.arange(SPAN) / 8000
    wave = sum(np.cos(2 * np.pi * hertz * n * time) / n for n in range(1, 30) if 330 < hertz * n < 3400)
    *_, weighted_octaves, voicing = analyse((3000 * wave[None]).astype(np.int16))[0]
    assert 160 * 2 ** (weighted_octaves / voicing) == pytest.approx(hertz, rel=0.03)


@given(st.lists(st.integers(0, 6 * BLOCK), max_size=8))
def test_cepstra_in_pieces_are_the_whole_recordings(spans, cuts):
    rows, cepstra = analyse(spans), Cepstra()
    found = np.concatenate([cepstra.advance(piece) for piece in np.split(rows, sorted(cuts))])
    static = fft.dct(rows[:, :PITCH].reshape(-1, N_BANDS), norm="ortho")[:, 1 : 1 + N_CEPSTRA] / 2**0.5
    deltas = (static[3:-1] - static[1:-3] + 2 * (static[4:] - static[:-4])) / 10
    np.testing.assert_allclose(found, np.c_[static[2:-2], deltas], atol=1e-3)


def test_the_encoder_reads_neither_loudness_nor_a_filter_and_soon_forgets_a_change(spans):
    blocks = np.split(analyse(spans), 6)
    curve = np.pad(np.tile(np.linspace(-1, 3, N_BANDS, dtype=np.float32), 3), (0, blocks[0].shape[1] - PITCH))

    def read(blocks):
        colour = new_cmn_state()
        return np.array([sliding_cmn(normalise_gain(block), colour) for block in blocks])

    np.testing.assert_allclose(read([block + curve for block in blocks]), read(blocks), atol=1e-3)
    changed = read([blocks[0] + curve, *blocks[1:]])
    np.testing.assert_allclose(changed[MEMORY:], read(blocks)[MEMORY:], atol=1e-3)
    assert not np.allclose(changed[MEMORY - 1], read(blocks)[MEMORY - 1], atol=0.1)
