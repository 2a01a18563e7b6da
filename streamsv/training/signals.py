"""Small operations on float32 sound at 8 kHz, from which the simulated calls are built."""

from collections.abc import Sequence

import numpy as np
import soxr
from scipy import fft, signal

from streamsv.audio import RATE

_WHITE = [np.random.default_rng(0).standard_normal(60 * RATE, np.float32)]


def at_level(x: np.ndarray, decibels: float = 0) -> np.ndarray:
    """Scale `x` to an RMS of `decibels` relative to 1."""
    return x * np.float32(10 ** (decibels / 20) / (np.sqrt(x @ x / len(x)) + 1e-9))


def at_speed(x: np.ndarray, speed: float) -> np.ndarray:
    """Play `x` faster or slower, which moves its pitch, its formants and its tempo together."""
    return x if speed == 1 else soxr.resample(x, RATE * speed, RATE)


def mixed(x: np.ndarray, other: np.ndarray, decibels: float) -> np.ndarray:
    """Add `other`, of the same length, at `decibels` relative to `x`."""
    return at_level(x) + at_level(other.astype(np.float32, copy=False), decibels)


def log_uniform(lowest: float, highest: float, rng: np.random.Generator) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(lowest), np.log(highest))))


def shaped(x: np.ndarray, hertz: np.ndarray, decibels: np.ndarray) -> np.ndarray:
    """Put `x` through a filter with the given gains."""
    size = fft.next_fast_len(-(-len(x) // 2048), real=True) * 2048  # Few sizes, so that the FFT's plans are reused.
    gains = np.interp(fft.rfftfreq(size, 1 / RATE), hertz, 10 ** (decibels / 20)).astype(np.float32)
    return fft.irfft(fft.rfft(x, size) * gains, size)[: len(x)]


def excerpt(sounds: Sequence[np.ndarray], n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random stretch of one of `sounds`, looped if it is short."""
    sound = sounds[int(rng.integers(len(sounds)))]
    if len(sound) < n_samples:
        sound = np.tile(sound, n_samples // len(sound) + 2)
    start = rng.integers(len(sound) - n_samples + 1)
    return sound[start : start + n_samples].astype(np.float32)


def white_noise(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw white noise at an RMS of about 1."""
    return excerpt(_WHITE, n_samples, rng)


def coloured_noise(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw noise with a random spectrum."""
    hertz = 30 * 1.56 ** np.arange(12)
    decibels = rng.uniform(-7, 2) * np.log2(hertz / 1000) + rng.normal(0, rng.uniform(0, 5), len(hertz))
    return shaped(white_noise(n_samples, rng), hertz, decibels)


def babble(voices: Sequence[np.ndarray], n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Mix three to six of the voices at one level."""
    return np.sum([at_level(excerpt(voices, n_samples, rng)) for _ in range(rng.integers(3, 7))], axis=0)


def reverberate(
    x: np.ndarray,
    rng: np.random.Generator,
    seconds: tuple[float, float] = (0.05, 0.6),
    decibels: tuple[float, float] = (-18, -2),
) -> np.ndarray:
    """Add a decaying tail and a few early reflections. The ranges are of its RT60, and of its level against `x`."""
    rt60 = rng.uniform(*seconds)
    time = np.arange(int(rt60 * RATE)) / RATE
    tail = coloured_noise if rng.random() < 0.7 else white_noise
    response = tail(len(time), rng) * 10 ** (-3 * time / rt60)
    response /= np.linalg.norm(response)
    response[rng.integers(8, 200, 4)] += rng.normal(0, 0.3, 4)
    response *= 10 ** (rng.uniform(*decibels) / 20)
    response[0] += 1
    return signal.oaconvolve(x, response.astype(np.float32))[: len(x)]


def smoothed_power(x: np.ndarray, seconds: float) -> np.ndarray:
    """Return the power of `x` at each sample, relative to its mean, smoothed with this time constant."""
    pole = np.exp(-1 / (RATE * seconds))
    return signal.lfilter([1 - pole], [1, -pole], at_level(x) ** 2, zi=[pole])[0].astype(np.float32)


def _window(size: int) -> np.ndarray:
    return np.sin(np.pi * (np.arange(size, dtype=np.float32) + 0.5) / size)


def stft(x: np.ndarray, size: int) -> np.ndarray:
    """Return the spectra (n_frames, size // 2 + 1) of half-overlapping frames. It is several times SciPy's speed."""
    halves = np.pad(x, (size // 2, size // 2 + -len(x) % (size // 2))).reshape(-1, size // 2)
    return fft.rfft(np.hstack([halves[:-1], halves[1:]]) * _window(size))


def istft(spectra: np.ndarray, n_samples: int) -> np.ndarray:
    """Invert `stft`."""
    frames = fft.irfft(spectra.astype(np.complex64, copy=False))
    first, second = np.hsplit(frames * _window(frames.shape[1]), 2)
    return (second[:-1] + first[1:]).ravel()[:n_samples]


def cepstral_smoother(n_bins: int, order: int) -> np.ndarray:
    """Return the matrix (n_bins, n_bins) that takes rows of log magnitudes to their envelope of this cepstral order."""
    cepstra = fft.irfft(np.eye(n_bins, dtype=np.float32))
    cepstra[:, order + 1 : -order] = 0
    return fft.rfft(cepstra).real
