"""What is measured in each step: three frames of log-mel bands, and the pitch.

A step's row depends on its own samples alone, so steps from any number of calls go through as one batch.
"""

import numpy as np
from numba import njit
from scipy.fft import rfft

from streamsv.audio import RATE
from streamsv.features.framing import FRAME, FRAMES_PER_STEP, HOP, SPAN
from streamsv.matmul import affine, pack

N_BANDS = 48
N_PITCH_BINS = 14
PITCH = FRAMES_PER_STEP * N_BANDS
"""First column after the bands: N_PITCH_BINS of pitch salience, the pitch in octaves from 160 Hz, and the voicing."""
ROW = PITCH + N_PITCH_BINS + 2

_PITCH_FFT = 512
_PITCH_TOP_BIN = 128  # 2 kHz
_CANDIDATES = np.geomspace(65, 420, 96)
_OCTAVES = np.log2(_CANDIDATES / 160).astype(np.float32)
_POWER_FLOOR = 1e3  # about the rounding noise of G.711 at its quietest
_BATCH = 64  # steps whose spectra fit in the processor's cache


def _triangles(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return weights (n_points, n_edges - 2) of triangles that each peak at one edge and end at its neighbours."""
    return np.stack([np.interp(points, edges[i : i + 3], [0, 1, 0]) for i in range(len(edges) - 2)], axis=1)


def mel_filters(n_bands: int, lowest: float, highest: float) -> np.ndarray:
    """Return weights (FRAME // 2 + 1, n_bands), between two frequencies in hertz."""

    def mel(hertz: np.ndarray) -> np.ndarray:
        return np.log1p(hertz / 700)

    first, last = mel(np.array([lowest, highest]))
    return _triangles(mel(np.fft.rfftfreq(FRAME, 1 / RATE)), np.linspace(first, last, n_bands + 2))


def cosine_transform(n_bands: int, n_cepstra: int) -> np.ndarray:
    """Return the DCT from log bands to cepstra 1 to `n_cepstra`, packed for `affine`."""
    return pack(
        np.cos(np.pi * np.outer(np.arange(n_bands) + 0.5, np.arange(1, n_cepstra + 1)) / n_bands) / n_bands**0.5
    )


def _harmonic_combs() -> np.ndarray:
    """Return, for each candidate pitch, a cosine that peaks on its harmonics and fades with frequency, as in SWIPE."""
    hertz = np.arange(_PITCH_TOP_BIN)[:, None] * RATE / _PITCH_FFT
    harmonic = hertz / _CANDIDATES
    fade = np.clip(4 * harmonic - 1, 0, 1) * np.clip((2000 - hertz) / 600, 0, 1) / np.sqrt(hertz + 150)
    combs = np.cos(2 * np.pi * harmonic) * fade
    combs -= fade * combs.sum(0) / fade.sum(0)
    return combs / np.linalg.norm(combs, axis=0)


_MEL = pack(mel_filters(N_BANDS, 60, 3950), np.full(N_BANDS, _POWER_FLOOR))
_COMBS = pack(_harmonic_combs())
_PITCH_BINS = pack(_triangles(np.linspace(1, N_PITCH_BINS, len(_CANDIDATES)), np.arange(N_PITCH_BINS + 2)))
_FRAME_WINDOW = np.hanning(FRAME + 2)[1:-1].astype(np.float32)
_SPAN_WINDOW = np.hanning(SPAN + 2)[1:-1].astype(np.float32)


@njit(cache=True)
def _windowed(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    frames = np.empty((len(spans) * FRAMES_PER_STEP, FRAME), np.float32)
    wholes = np.zeros((len(spans), _PITCH_FFT), np.float32)
    for step, span in enumerate(spans):
        for i in range(SPAN):
            wholes[step, i] = np.float32(span[i]) * _SPAN_WINDOW[i]
        for f in range(FRAMES_PER_STEP):
            frame = frames[step * FRAMES_PER_STEP + f]
            samples = span[f * HOP :]
            for i in range(FRAME):
                frame[i] = np.float32(samples[i]) * _FRAME_WINDOW[i]
    return frames, wholes


@njit(cache=True)
def power_of(spectra: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the power in the first bins of complex spectra."""
    power = np.empty((len(spectra), n_bins), np.float32)
    for row in range(len(spectra)):
        for k in range(n_bins):
            power[row, k] = spectra[row, k].real ** 2 + spectra[row, k].imag ** 2
    return power


@njit(cache=True, fastmath=True)
def _pitch(power: np.ndarray, combs: np.ndarray, bins: np.ndarray) -> np.ndarray:
    loudness = np.sqrt(np.sqrt(power))
    salience = affine(loudness, combs)
    peaks = np.empty((len(power), 2), np.float32)
    for step in range(len(power)):
        energy = np.float32(1)
        row = salience[step]
        for k in range(_PITCH_TOP_BIN):
            energy += loudness[step, k] ** 2
        best = row.argmax()
        voicing = max(row[best], np.float32(0)) / np.sqrt(energy)
        scale = np.float32(1) / max(row[best], np.float32(1e-3))
        for k in range(len(row)):
            row[k] = max(row[k] * scale, np.float32(0)) ** 8 * voicing
        peaks[step, 0] = _OCTAVES[best] * voicing
        peaks[step, 1] = voicing
    pitch = affine(salience, bins)
    pitch[:, N_PITCH_BINS:] = peaks
    return pitch


def analyse(spans: np.ndarray) -> np.ndarray:
    """Return rows (n_steps, ROW) of float32 for spans (n_steps, SPAN) of int16."""
    rows = np.empty((len(spans), ROW), np.float32)
    for start in range(0, len(spans), _BATCH):
        batch = slice(start, start + _BATCH)
        frames, wholes = _windowed(spans[batch])
        rows[batch, :PITCH] = np.log(affine(power_of(rfft(frames), FRAME // 2 + 1), _MEL)).reshape(-1, PITCH)
        rows[batch, PITCH:] = _pitch(power_of(rfft(wholes), _PITCH_TOP_BIN), _COMBS, _PITCH_BINS)
    return rows
