"""Faults that add another sound to the speech."""

from collections.abc import Sequence

import numpy as np

from streamsv.audio import RATE
from streamsv.training import sounds
from streamsv.training.signals import (
    at_level,
    at_speed,
    babble,
    coloured_noise,
    excerpt,
    log_uniform,
    mixed,
    reverberate,
    shaped,
    white_noise,
)

_LOOP = 6 * RATE  # Sounds that are costly to make repeat after so many samples.


def hum(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a steady buzz."""
    return mixed(x, np.resize(sounds.hum(_LOOP, rng), len(x)), -rng.uniform(6, 26))


def tones(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add signalling tones."""
    return mixed(x, np.resize(sounds.tones(_LOOP, rng), len(x)), -rng.uniform(0, 25))


def music(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add synthetic music."""
    return mixed(x, np.resize(sounds.music(_LOOP, rng), len(x)), -rng.uniform(5, 22))


def keypad(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add keypad tones."""
    time = np.arange(int(rng.uniform(0.04, 0.25) * RATE)) / RATE
    period = len(time) + int(rng.uniform(0.2, 0.8) * RATE)
    size = 10 ** (rng.uniform(-14, 8) / 20)
    x = x.copy()
    for start in range(rng.integers(period), len(x) - len(time), period):
        for hertz in rng.choice([697, 770, 852, 941]), rng.choice([1209, 1336, 1477]):
            x[start : start + len(time)] += size * np.sin(2 * np.pi * hertz * time)
    return x


def crackle(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add clicks, at random times or at a steady rate, as from a loose contact or a mobile's radio."""
    spacing = RATE / log_uniform(3, 250, rng)
    gaps = np.full(int(len(x) / spacing) + 1, spacing)
    sizes = np.ones(len(gaps))
    if rng.random() < 0.6:
        gaps, sizes = rng.exponential(gaps), rng.standard_normal(len(gaps))
    clicks = np.zeros(len(x), np.float32)
    clicks[gaps.cumsum().astype(int) % len(x)] = sizes
    click = white_noise(int(log_uniform(1, 40, rng)), rng)
    return mixed(x, np.convolve(clicks, click, "same"), -rng.uniform(4, 24))


def noise(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add loud noise, which may swell and fade, or lie in one band."""
    sound = np.resize(coloured_noise(_LOOP, rng), len(x))
    if rng.random() < 0.3:
        centre = rng.uniform(200, 3400)
        width = log_uniform(30, 600, rng)
        sound = shaped(sound, np.array([centre - width, centre, centre + width]), np.array([-40, 0, -40]))
    if rng.random() < 0.5:
        knots = np.arange(0, len(x), RATE / log_uniform(1, 25, rng))
        sound = sound * np.interp(np.arange(len(x)), knots, rng.lognormal(0, rng.uniform(0.3, 1.2), len(knots)))
    return mixed(x, sound, -rng.uniform(2, 14))


def background(x: np.ndarray, rng: np.random.Generator, noises: Sequence[np.ndarray]) -> np.ndarray:
    """Add a loud recorded background, at another speed and perhaps backwards, so that few recordings make many."""
    speed = log_uniform(0.7, 1.4, rng)
    sound = at_speed(excerpt(noises, int(len(x) * speed) + 2, rng), speed)[: len(x)]
    return mixed(x, sound[:: rng.choice([1, -1])], -rng.uniform(2, 13))


def crowd(x: np.ndarray, rng: np.random.Generator, voices: Sequence[np.ndarray]) -> np.ndarray:
    """Add several voices behind the caller."""
    return mixed(x, babble(voices, len(x), rng), -rng.uniform(5, 16))


def other_voice(x: np.ndarray, rng: np.random.Generator, voices: Sequence[np.ndarray]) -> np.ndarray:
    """Add one other person, who talks all the time, as a television or the agent's echo does."""
    sound = at_level(excerpt(voices, len(x), rng))
    if rng.random() < 0.3:
        sound = reverberate(sound, rng, decibels=(-8, 4))
    return mixed(x, sound, -rng.uniform(7, 22))
