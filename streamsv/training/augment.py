"""Simulated telephone calls for training: a room, a background, a microphone, any faults of the line, and a codec."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamsv.audio import RATE
from streamsv.training.faults import Fault, distortion, interference, spectral, transport
from streamsv.training.signals import (
    at_level,
    babble,
    coloured_noise,
    excerpt,
    mixed,
    reverberate,
    shaped,
    smoothed_power,
    white_noise,
)

_CODECS = {"ULAW": 0.55, "ALAW": 0.22, "GSM610": 0.2, "NMS_ADPCM_16": 0.01, "IMA_ADPCM": 0.02}
_PACKET = 160

_FAULTS: dict[str, tuple[Fault, float]] = {
    # Each fault, and how often it is drawn.
    "hum": (interference.hum, 3),
    "tones": (interference.tones, 1.5),
    "music": (interference.music, 2),
    "keypad": (interference.keypad, 1),
    "crackle": (interference.crackle, 1.5),
    "noise": (interference.noise, 2.5),
    "hall": (distortion.hall, 3),
    "reflections": (distortion.reflections, 1.5),
    "narrow_band": (distortion.narrow_band, 2),
    "overload": (distortion.overload, 1.5),
    "quantisation": (distortion.quantisation, 1.5),
    "wrong_law": (distortion.wrong_law, 0.4),
    "aliasing": (distortion.aliasing, 0.7),
    "pumping": (distortion.pumping, 1.5),
    "tremolo": (distortion.tremolo, 0.8),
    "wow": (distortion.wow, 0.8),
    "frequency_shift": (distortion.frequency_shift, 0.5),
    "suppressor": (spectral.suppressor, 3),
    "transform_codec": (spectral.transform_codec, 1.5),
    "spectral_holes": (spectral.spectral_holes, 1.2),
    "contrast": (spectral.contrast, 1.2),
    "vocoder": (spectral.vocoder, 2),
    "lpc_vocoder": (spectral.lpc_vocoder, 3.5),
    "tandem": (transport.tandem, 1),
    "low_rate_codec": (transport.low_rate_codec, 7),
    "packet_loss": (transport.packet_loss, 3),
    "jitter": (transport.jitter, 0.8),
}


def _microphone(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply resonances and a tilt, sometimes an overdriven capsule, and then the line's band edges."""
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
        share = rng.uniform(0.2, 1)
        offset = rng.uniform(-0.6, 0.6)
        x = at_level(shaped(x, hertz, share * (decibels + edges)), rng.uniform(-14, 3)) + np.float32(offset)
        x = np.arctan(x) if rng.random() < 0.7 else np.clip(x, -2, 2)
        x -= x.mean()
        return shaped(x, hertz, (1 - share) * (decibels + edges) - 40 * (hertz < 50))
    return shaped(x, hertz, decibels + edges)


def _gain_control(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Compress the dynamics as an automatic gain does, or expand them as noise suppression does."""
    power = smoothed_power(x, rng.uniform(0.02, 0.3))
    return x * (power + np.float32(0.01)) ** np.float32(rng.uniform(-0.25, 0.2))


def _lose_packets(pcm: np.ndarray, rng: np.random.Generator) -> None:
    """Replace a few packets by silence, or by a fading copy of the one before."""
    packets = pcm[: len(pcm) // _PACKET * _PACKET].reshape(-1, _PACKET)
    fade = rng.choice([0, 0.7])
    for lost in np.flatnonzero(rng.random(len(packets)) < rng.uniform(0.005, 0.06)):
        packets[lost] = fade * packets[lost - 1]


@dataclass(frozen=True)
class ChannelSimulator:
    """Draws a new call each time. `noises` are recorded backgrounds, and `voices` talk behind the caller."""

    noises: Sequence[np.ndarray] = ()
    voices: Sequence[np.ndarray] = ()

    def call(self, sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return `sound`, at any level, as the int16 samples of a random call on a sound line."""
        return self.trunk(self.handset(sound, rng), rng)

    def handset(self, sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return what a random telephone in a random place makes of `sound`, at an RMS of 1."""
        x = sound.astype(np.float32)
        if rng.random() < 0.35:
            x = reverberate(x, rng)
        if rng.random() < 0.65:
            x = mixed(x, self._background(len(x), rng), -rng.uniform(8, 32))
        x = at_level(_microphone(x, rng))
        x += white_noise(len(x), rng) * np.float32(10 ** (-rng.uniform(26, 60) / 20))
        if rng.random() < 0.15:
            x = _gain_control(x, rng)
        return at_level(x)

    def spoil(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Apply one random fault or two. The result may be shorter, and lag by up to 0.15 s for each."""
        faults, weights = zip(*self.faults.values(), strict=True)
        n_faults = 1 if rng.random() < 0.75 else 2
        for index in rng.choice(len(faults), n_faults, replace=False, p=np.array(weights) / sum(weights)):
            x = at_level(faults[index](x, rng).astype(np.float32, copy=False))
        return x

    def trunk(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the int16 samples of `x` at a random level, through a codec and a network that may lose a little."""
        codec = rng.choice(list(_CODECS), p=list(_CODECS.values()))
        pcm = transport.through_libsndfile(at_level(x, rng.uniform(-36, -16)), codec)
        if rng.random() < 0.1:
            _lose_packets(pcm, rng)
        return pcm

    @cached_property
    def faults(self) -> dict[str, tuple[Fault, float]]:
        """Each fault by its name, with how often it is drawn."""
        table = dict(_FAULTS)
        if self.noises:
            table["background"] = partial(interference.background, noises=self.noises), 3
        if self.voices:
            table["crowd"] = partial(interference.crowd, voices=self.voices), 2
            table["other_voice"] = partial(interference.other_voice, voices=self.voices), 4
        return table

    def _background(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        kind = rng.random()
        if kind < 0.5 and self.noises:
            return excerpt(self.noises, n_samples, rng)
        if kind > 0.8 and self.voices:
            return babble(self.voices, n_samples, rng)
        return coloured_noise(n_samples, rng)
