import numpy as np
import pytest
from scipy import fft, linalg, signal

from streamsv.features.cave import LATEST_BLOCKS, FrontEnd, speech_mean, with_deltas
from streamsv.features.spectrum import mel_filters
from tests.support.speech import speech

SAMPLES = speech("john")[8000:16_000]


def slow_frames():
    emphasised = signal.lfilter([1, -0.97], 1, SAMPLES)[1:]
    return np.lib.stride_tricks.sliding_window_view(emphasised, LATEST_BLOCKS)[::80] * np.hamming(LATEST_BLOCKS)


@pytest.mark.parametrize("n_cepstra", [12, 16])
def test_lpcc_are_the_cepstrum_of_the_all_pole_fit(n_cepstra):
    statics = FrontEnd(np.array(True), np.array(n_cepstra)).statics(SAMPLES)
    for frame, found in zip(slow_frames(), statics, strict=True):
        r = np.correlate(frame, frame, "full")[LATEST_BLOCKS - 1 :][:17]
        predictor = linalg.solve_toeplitz(np.r_[r[0] * 1.0001 + 10, r[1:16]], r[1:])
        cepstrum = 2 * fft.irfft(-np.log(np.abs(fft.rfft(np.r_[1, -predictor], 8192))))
        np.testing.assert_allclose(found, [np.log(r[0] + 1000), *cepstrum[1 : 1 + n_cepstra]], atol=5e-3)


def test_mfcc_are_the_cosine_transform_of_20_bands():
    bands = np.log(np.abs(fft.rfft(slow_frames(), 256)) ** 2 @ mel_filters(20, 0, 4000) + 1000)
    found = FrontEnd(np.array(False), np.array(13)).statics(SAMPLES)
    np.testing.assert_allclose(found[:, 1:], fft.dct(bands, norm="ortho")[:, 1:14] / 2**0.5, atol=2e-3)


def test_deltas_are_slopes_and_pauses_leave_the_mean_alone():
    time = np.arange(20, dtype=np.float32)
    x = with_deltas(np.c_[time**2], np.zeros(1, np.float32))
    np.testing.assert_allclose(x[4:-4], np.c_[time**2, 2 * time, 2 + 0 * time][4:-4], atol=1e-4)
    front_end = FrontEnd(np.array(False), np.array(12))
    with_pause, without = (speech_mean(front_end.statics(np.pad(SAMPLES, (n, 800)))) for n in (24_000, 800))
    np.testing.assert_allclose(with_pause, without, atol=1e-4)
