"""Synthetic sounds that a telephone line carries and that are not speech, for training the gate."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from streamsv.audio import RATE
from streamsv.training.signals import at_level, at_speed, coloured_noise, excerpt, reverberate

_CYCLE = np.arange(2048) / 2048
_HARMONICS = np.sin(2 * np.pi * np.outer(np.arange(1, 41), _CYCLE)).astype(np.float32)
_CHORDS = [(0,), (0,), (0,), (0, 7), (0, 4, 7), (0, 3, 7), (0, 4, 7, 11), (0, 12), (0, 5, 9)]


def _oscillator(hertz: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Make a wave whose pitch follows `hertz`, with those of the harmonics that fit under half the sample rate."""
    n_harmonics = max(1, min(len(amplitudes), int(RATE / 2 / hertz.max())))
    table = amplitudes[:n_harmonics].astype(np.float32) @ _HARMONICS[:n_harmonics]
    return table[(np.cumsum(hertz) * (len(_CYCLE) / RATE)).astype(int) % len(_CYCLE)]


def _instrument(n_samples: int, beat: float, rng: np.random.Generator) -> np.ndarray:
    out = np.zeros(n_samples, np.float32)
    timbre = np.arange(1, 41) ** -rng.uniform(0.3, 2.5) * rng.lognormal(0, rng.uniform(0.2, 1.2), 40)
    root = rng.integers(36, 84)
    chord = _CHORDS[rng.integers(len(_CHORDS))]
    held = rng.uniform(0.5, 2.5)
    attack = rng.choice([0.003, 0.01, 0.08])
    decay = rng.choice([0.08, 0.2, 0.6, 5])
    vibrato = rng.choice([0, 0, 0.004, 0.015])
    bend = rng.choice([0, 0, 0, 0.06])
    start = 0
    while start < n_samples:
        length = int(beat * rng.choice([0.5, 1, 1, 2, 4]) * RATE)
        time = np.arange(min(int(length * held), n_samples - start), dtype=np.float32) / RATE
        envelope = np.minimum(time / attack, 1) * np.exp(-time / decay) * np.minimum((time[-1] - time) / 0.02, 1)
        wobble = 1 + vibrato * np.sin(2 * np.pi * 5.5 * time) - bend * np.exp(-time / 0.05)
        note = root + rng.integers(-6, 7)
        loudness = rng.lognormal(0, 0.4)
        for step in chord:
            hertz = 440 * 2 ** ((note + step - 69) / 12) * wobble
            out[start : start + len(time)] += loudness * envelope * _oscillator(hertz, timbre)
        start += length
    return out


def _drum(n_samples: int, beat: float, rng: np.random.Generator) -> np.ndarray:
    hits = np.zeros(n_samples)
    places = np.arange(rng.integers(400), n_samples, int(beat * rng.choice([0.5, 1, 2]) * RATE))
    hits[places] = rng.random(len(places)) ** 2
    envelope = signal.lfilter([1], [1, -np.exp(-1 / (RATE * rng.uniform(0.01, 0.15)))], hits)
    return envelope * coloured_noise(n_samples, rng)


def music(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a few synthetic instruments playing together."""
    beat = rng.uniform(0.1, 0.45)
    players = [_instrument] * rng.integers(1, 5) + [_drum] * rng.integers(3)
    band = np.sum([at_level(play(n_samples, beat, rng), rng.uniform(-12, 0)) for play in players], axis=0)
    band = np.tanh(at_level(band, 6)) if rng.random() < 0.15 else band
    return reverberate(band, rng) if rng.random() < 0.5 else band


def tones(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw ringing, busy and keypad tones, a siren, or a modem's frequency-shift keying."""
    length = int(RATE * np.exp(rng.uniform(np.log(0.003), np.log(2))))
    n_tones = n_samples // length + 1
    sounding = np.repeat(rng.random(n_tones) < rng.choice([0.6, 1]), length)[:n_samples]
    sweep = 1 + rng.choice([0, 0, 0, 0.2]) * np.sin(np.arange(n_samples) / RATE * rng.uniform(2, 30))
    out = np.zeros(n_samples, np.float32)
    for _ in range(rng.integers(1, 3)):
        hertz = rng.choice(np.exp(rng.uniform(np.log(300), np.log(2600), rng.integers(1, 5))), n_tones)
        out += _oscillator(np.repeat(hertz, length)[:n_samples] * sweep, np.ones(1))
    return out * np.where(sounding, 1, 1e-4)


def hum(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw mains hum or any other steady buzz, whole or chopped."""
    hertz = np.full(n_samples, rng.choice([50, 60, 100, 120, rng.uniform(70, 400)]))
    buzz = _oscillator(hertz, np.arange(1, 41) ** -rng.uniform(0, 2) * rng.lognormal(0, 0.7, 40))
    return buzz * _flutter(n_samples, rng)


def _flutter(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    knots = rng.normal(0, rng.choice([0, 0, 0.3, 1.5]), rng.integers(2, 20))
    return np.exp(np.interp(np.linspace(0, len(knots) - 1, n_samples), np.arange(len(knots)), knots))


def anything_but_speech(n_samples: int, noises: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Draw a sound that the neural VAD must not take for speech."""
    kind = rng.random()
    if kind < 0.5:
        return music(n_samples, rng)
    if kind < 0.65:
        return tones(n_samples, rng)
    if kind < 0.72:
        return hum(n_samples, rng)
    if kind < 0.88 and noises:
        return at_speed(excerpt(noises, 2 * n_samples, rng), rng.uniform(0.6, 1.6))[:n_samples]
    return coloured_noise(n_samples, rng) * _flutter(n_samples, rng)
