"""Faults that filter, modulate or bend the waveform."""

import numpy as np
from scipy import signal

from streamsv.audio import RATE, g711
from streamsv.training.signals import at_level, log_uniform, reverberate, shaped, smoothed_power, white_noise


def hall(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add the long reverberation of a large room."""
    return reverberate(x, rng, seconds=(0.3, 1.4), decibels=(-5, 8))


def reflections(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add delayed copies, from the comb filter of a desk to the caller's own echo."""
    out = x.copy()
    delay = int(log_uniform(0.001, 0.3, rng) * RATE)
    gain = rng.uniform(0.3, 0.9) * rng.choice([-1, 1])
    for n in range(1, rng.integers(2, 5)):
        out += np.float32(gain**n) * np.roll(x, n * delay)
    return out


def narrow_band(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cut the bass, the treble or bands in between, down to a floor of noise."""
    hertz = np.linspace(10, RATE / 2, 256)
    decibels = np.zeros_like(hertz)
    kind = rng.integers(4)
    if kind in (0, 2):
        decibels -= 10 * np.log10(1 + (hertz / rng.uniform(1600, 3000)) ** rng.uniform(8, 60))
    if kind in (1, 2):
        decibels -= 10 * np.log10(1 + (rng.uniform(450, 950) / hertz) ** rng.uniform(6, 30))
    for _ in range(rng.integers(1, 5) if kind == 3 else 0):
        decibels -= 60 * (np.abs(hertz - rng.uniform(300, 3300)) < rng.uniform(40, 250))
    return at_level(shaped(x, hertz, decibels)) + white_noise(len(x), rng) * np.float32(log_uniform(1e-3, 0.03, rng))


def overload(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Clip or bend the waveform, as an overdriven amplifier does."""
    limit = log_uniform(0.15, 2, rng)
    kind = rng.integers(3)
    if kind == 0:
        return x.clip(-limit * rng.choice([1, 1, 0.3, 5]), limit)
    if kind == 1:
        return np.tanh(x / limit + rng.uniform(-0.8, 0.8))
    return x + np.float32(rng.uniform(0.3, 1.2)) * np.abs(x)


def quantisation(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Use too few bits, cut out the small samples, or add the noise that follows the signal in ADPCM."""
    size = np.float32(log_uniform(0.15, 1.2, rng))
    kind = rng.integers(3)
    if kind == 0:
        return np.floor(x / size + np.float32(rng.random())) * size
    if kind == 1:
        return x - x.clip(-size / 2, size / 2)
    return x * (1 + size / 2 * white_noise(len(x), rng))


def wrong_law(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Encode by one law of G.711, and decode by the other."""
    written, read = rng.permutation([g711.MU_LAW, g711.A_LAW])
    order = written.argsort()
    codes = order[np.searchsorted(written[order], 32768 * at_level(x, rng.uniform(-34, -18))).clip(max=255)]
    return read[codes].astype(np.float32)


def aliasing(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Resample with no filter, by holding each sample."""
    ratio = rng.uniform(1.1, 2.2)
    return x[(np.floor(np.arange(len(x)) / ratio) * ratio).astype(int)]


def pumping(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a fierce automatic gain, or a gate that shuts on quiet speech."""
    power = smoothed_power(x, log_uniform(0.004, 0.1, rng))
    if rng.random() < 0.5:
        return x * (power + np.float32(1e-3)) ** np.float32(-rng.uniform(0.25, 0.5))
    return x * np.where(power > log_uniform(0.03, 0.6, rng), 1, np.float32(log_uniform(1e-3, 0.2, rng)))


def tremolo(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Modulate the amplitude."""
    wave = np.sin(np.arange(len(x), dtype=np.float32) * np.float32(2 * np.pi * log_uniform(2, 60, rng) / RATE))
    return x * (1 + np.float32(rng.uniform(0.4, 1)) * (np.sign(wave) if rng.random() < 0.4 else wave))


def wow(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Let the clock waver. Mixed with the original, that is a flanger."""
    at = np.arange(len(x))
    hertz = log_uniform(0.5, 30, rng)
    depth = rng.uniform(0.005, 0.05) * RATE / (2 * np.pi * hertz)
    wavering = np.interp(at + depth * np.sin(2 * np.pi * hertz / RATE * at), at, x)
    return wavering + rng.choice([0, 1]) * x


def frequency_shift(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move every frequency by the same few hertz, as a mistuned carrier does."""
    hertz = log_uniform(5, 70, rng) * rng.choice([-1, 1])
    size = -(-len(x) // 16384) * 16384
    return (signal.hilbert(x, size)[: len(x)] * np.exp(2j * np.pi * hertz / RATE * np.arange(len(x)))).real
