"""Faults under which voices can hardly be told apart. The line model learns from them, and the voice network never."""

import numpy as np
from scipy import signal

from streamsv.audio import RATE
from streamsv.training.faults import Fault
from streamsv.training.signals import at_level, cepstral_smoother, istft, log_uniform, stft, white_noise


def _envelopes(x: np.ndarray, order: int) -> np.ndarray:
    logs = np.log(np.abs(stft(x, 256)) + np.float32(1e-3))
    return np.exp(logs @ cepstral_smoother(logs.shape[1], order))


def whisper(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace the voice's excitation by noise."""
    return istft(_envelopes(x, int(rng.integers(4, 19))) * stft(white_noise(len(x), rng), 256), len(x))


def monotone(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give every voice the same pitch, steady or wavering."""
    time = np.arange(len(x)) / RATE
    hertz = log_uniform(70, 300, rng) * (1 + rng.choice([0, 0.05]) * np.sin(rng.uniform(2, 20) * time))
    pulses = np.diff(np.floor(np.cumsum(hertz / RATE)), prepend=0).astype(np.float32)
    return istft(_envelopes(x, int(rng.integers(8, 19))) * stft(pulses, 256), len(x))


def mistuning(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move the whole spectrum by some hundreds of hertz, and perhaps keep the original beside it."""
    spectra = stft(x, 256)
    moved = np.roll(spectra, 2 * round(log_uniform(1, 14, rng)) * rng.choice([-1, 1]), axis=1)
    return istft(moved + rng.choice([0, 0, 1]) * spectra, len(x))


def warping(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bend the frequency axis at random."""
    spectra = stft(x, 256)
    knots = np.r_[0, rng.lognormal(0, rng.uniform(0.2, 0.8), 6).cumsum()]
    sources = np.interp(np.linspace(0, 6, 129), np.arange(7), 128 * knots / knots[-1])
    return istft(spectra[:, sources.round().astype(int)], len(x))


def scrambling(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Reverse short pieces of the waveform, or swap them about, as a wrong framing of the bytes does."""
    size = round(log_uniform(4, 200, rng))
    pieces = x[: len(x) // (4 * size) * 4 * size].reshape(-1, 4, size)
    return (pieces[..., ::-1] if rng.random() < 0.5 else pieces[:, rng.permutation(4)]).ravel()


def smearing(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hold each frequency's magnitude for a while."""
    spectra = stft(x, 256)
    pole = rng.uniform(0.6, 0.93)
    held = signal.lfilter([1 - pole], [1, -pole], np.abs(spectra), axis=0)
    return istft(held * stft(white_noise(len(x), rng), 256), len(x))


def modulation(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Multiply by a smooth or a square wave, which puts copies of each harmonic on both sides of it."""
    wave = np.sin(2 * np.pi * log_uniform(30, 900, rng) * np.arange(len(x)) / RATE)
    return x * (rng.choice([0, 0, 0.7]) + (wave if rng.random() < 0.6 else np.sign(wave)))


def random_device(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random filter, a random waveshaper and another random filter."""
    first, second = (rng.standard_normal(round(log_uniform(2, 80, rng))) for _ in range(2))
    shape = rng.standard_normal(rng.integers(4, 24)).cumsum()
    bent = np.interp(at_level(np.convolve(x, first, "same")), np.linspace(-2, 2, len(shape)), shape)
    return np.convolve(bent - bent.mean(), second, "same")


RUINS: dict[str, Fault] = {
    fault.__name__: fault
    for fault in (whisper, monotone, mistuning, warping, scrambling, smearing, modulation, random_device)
}
