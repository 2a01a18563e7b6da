"""Changing a voice for training: into another person's, or into the same person's on another day."""

from typing import NamedTuple

import numpy as np

from streamsv.training.signals import at_speed, cepstral_smoother, istft, stft

_FRAME = 256
_BINS = np.arange(_FRAME // 2 + 1, dtype=np.float32)
_ENVELOPE = cepstral_smoother(len(_BINS), 18)
_TILT = np.log((_BINS + 16) / 40)


class VoiceChange(NamedTuple):
    """Factors by which a voice is moved. The tempo follows the pitch."""

    pitch: float = 1
    formants: float = 1
    effort: float = 0
    """How much brighter the louder frames become, as in a raised voice: the tilt for each neper of level."""

    def applied(self, x: np.ndarray) -> np.ndarray:
        """Return the float32 samples `x` in the changed voice. They are shorter by the factor `pitch`."""
        x = at_speed(x, self.pitch)
        if self.formants == self.pitch and not self.effort:
            return x
        spectra = stft(x, _FRAME)
        magnitudes = np.abs(spectra)
        envelopes = np.log(magnitudes + np.float32(0.01) * magnitudes.mean() + np.float32(1e-9)) @ _ENVELOPE
        sources = np.minimum(_BINS * np.float32(self.pitch / self.formants), _BINS[-8])
        warp = np.maximum(1 - np.abs(_BINS[:, None] - sources), 0)
        gains = (envelopes @ warp - envelopes).clip(-4, 3)
        levels = envelopes[:, 8:40].mean(1, keepdims=True)
        gains += np.float32(self.effort) * (levels - levels.mean()).clip(-2, 2) * _TILT
        return istft(spectra * np.exp(gains), len(x))

    def on_another_day(self, rng: np.random.Generator) -> "VoiceChange":
        """Draw how the same person might sound at another time: pitch and tempo move, and the formants hardly do."""
        if rng.random() < 0.3:
            return self
        pitch = self.pitch * np.exp(rng.normal(0, 0.06))
        formants = self.formants * np.exp(rng.normal(0, 0.008))
        return VoiceChange(float(pitch), float(formants), rng.normal(0, 0.08))


PERSONS = (
    VoiceChange(),
    VoiceChange(0.9, 0.9),
    VoiceChange(1.1, 1.1),
    VoiceChange(0.82, 0.82),
    VoiceChange(1.2, 1.2),
    VoiceChange(0.92, 1.1),
    VoiceChange(1.1, 0.9),
    VoiceChange(1.5, 1.13),
    VoiceChange(0.72, 0.95),
)
"""A voice counts as another person under each of these."""
