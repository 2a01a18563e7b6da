"""Simulated telephone calls for training: a room, a background, a microphone, a codec and a lossy network."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr
from scipy import fft, signal

from streamsv.audio import RATE
from streamsv.audio.stream import to_int16

_CODECS = {"ULAW": 0.55, "ALAW": 0.22, "GSM610": 0.2, "NMS_ADPCM_16": 0.01, "IMA_ADPCM": 0.02}
_PACKET = 160
_WHITE = [np.random.default_rng(0).standard_normal(60 * RATE, np.float32)]


def at_level(x: np.ndarray, decibels: float = 0) -> np.ndarray:
    """`x` scaled to an RMS of `decibels` relative to 1."""
    return x * np.float32(10 ** (decibels / 20) / (np.sqrt(x @ x / len(x)) + 1e-9))


def at_speed(x: np.ndarray, speed: float) -> np.ndarray:
    return x if speed == 1 else soxr.resample(x, RATE * speed, RATE)


def shaped(x: np.ndarray, hertz: np.ndarray, decibels: np.ndarray) -> np.ndarray:
    """`x` through a filter with the given gains."""
    size = -(-len(x) // 2048) * 2048  # few sizes, so that the FFT's plans are reused
    gains = np.interp(fft.rfftfreq(size, 1 / RATE), hertz, 10 ** (decibels / 20)).astype(np.float32)
    return fft.irfft(fft.rfft(x, size) * gains, size)[: len(x)]


def coloured_noise(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    hertz = 30 * 1.56 ** np.arange(12)
    decibels = rng.uniform(-7, 2) * np.log2(hertz / 1000) + rng.normal(0, rng.uniform(0, 5), len(hertz))
    return shaped(excerpt(_WHITE, n_samples, rng), hertz, decibels)


def excerpt(sounds: Sequence[np.ndarray], n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """A random stretch of one of `sounds`, looped if it is short."""
    sound = sounds[int(rng.integers(len(sounds)))]
    if len(sound) < n_samples:
        sound = np.tile(sound, n_samples // len(sound) + 2)
    start = rng.integers(len(sound) - n_samples + 1)
    return sound[start : start + n_samples].astype(np.float32)


def reverberate(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a decaying tail and a few early reflections, as of a desk and walls."""
    seconds = rng.uniform(0.05, 0.6)
    time = np.arange(int(seconds * RATE)) / RATE
    response = coloured_noise(len(time), rng) * 10 ** (-3 * time / seconds)
    response /= np.linalg.norm(response)
    response[rng.integers(8, 200, 4)] += rng.normal(0, 0.3, 4)
    response *= 10 ** (-rng.uniform(2, 18) / 20)
    response[0] += 1
    return signal.fftconvolve(x, response.astype(np.float32))[: len(x)]


def _microphone(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Resonances and a tilt, sometimes an overdriven capsule, then the line's band edges."""
    hertz = np.linspace(10, RATE / 2, 256)
    decibels = rng.normal(1, 2) * np.log2((hertz + 300) / 1300)
    for _ in range(rng.integers(2, 8)):
        centre = rng.uniform(150, 3800)
        decibels += rng.normal(0, 4) / (1 + ((hertz - centre) / (rng.uniform(80, 250) + centre / 8)) ** 2)
    edges = np.zeros_like(hertz)
    if rng.random() < 0.9:
        edges -= 10 * np.log10(1 + (rng.uniform(100, 450) / hertz) ** rng.uniform(3, 10))
        edges -= 10 * np.log10(1 + (hertz / rng.uniform(3100, 3900)) ** rng.uniform(20, 70))
    if rng.random() < 0.3:
        share, offset = rng.uniform(0.2, 1), rng.uniform(-0.6, 0.6)
        x = at_level(shaped(x, hertz, share * (decibels + edges)), rng.uniform(-14, 3)) + np.float32(offset)
        x = np.arctan(x) if rng.random() < 0.7 else np.clip(x, -2, 2)
        x -= x.mean()
        return shaped(x, hertz, (1 - share) * (decibels + edges) - 40 * (hertz < 50))
    return shaped(x, hertz, decibels + edges)


def _gain_control(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Compress the dynamics as an automatic gain does, or expand them as noise suppression does."""
    pole = np.exp(-1 / (RATE * rng.uniform(0.02, 0.3)))
    power = signal.lfilter([1 - pole], [1, -pole], at_level(x) ** 2, zi=[pole])[0].astype(np.float32)
    return x * (power + np.float32(0.01)) ** np.float32(rng.uniform(-0.25, 0.2))


def _coded(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    file = io.BytesIO()
    codec = rng.choice(list(_CODECS), p=list(_CODECS.values()))
    soundfile.write(file, to_int16(x * 32768).clip(-32700, 32700), RATE, format="WAV", subtype=codec)
    file.seek(0)
    return soundfile.read(file, dtype="int16")[0][: len(x)]


def _lose_packets(pcm: np.ndarray, rng: np.random.Generator) -> None:
    """Replace some packets by silence, or by a fading copy of the one before."""
    packets = pcm[: len(pcm) // _PACKET * _PACKET].reshape(-1, _PACKET)
    fade = rng.choice([0, 0.7])
    for lost in np.flatnonzero(rng.random(len(packets)) < rng.uniform(0.005, 0.06)):
        packets[lost] = fade * packets[lost - 1]


@dataclass(frozen=True)
class Telephones:
    """Draws a new call each time. `noises` are recorded backgrounds, and `voices` make babble."""

    noises: Sequence[np.ndarray] = ()
    voices: Sequence[np.ndarray] = ()

    def call(self, sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`sound`, at any level, as the int16 samples of a random call."""
        x = sound.astype(np.float32)
        if rng.random() < 0.35:
            x = reverberate(x, rng)
        if rng.random() < 0.65:
            x = at_level(x) + at_level(self._background(len(x), rng), -rng.uniform(8, 32))
        x = at_level(_microphone(x, rng))
        x += excerpt(_WHITE, len(x), rng) * np.float32(10 ** (-rng.uniform(26, 60) / 20))
        if rng.random() < 0.15:
            x = _gain_control(x, rng)
        pcm = _coded(at_level(x, rng.uniform(-36, -16)), rng)
        if rng.random() < 0.1:
            _lose_packets(pcm, rng)
        return pcm

    def _background(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        kind = rng.random()
        if kind < 0.5 and self.noises:
            return excerpt(self.noises, n_samples, rng)
        if kind > 0.8 and self.voices:
            return np.sum([at_level(excerpt(self.voices, n_samples, rng)) for _ in range(rng.integers(3, 7))], axis=0)
        return coloured_noise(n_samples, rng)
