"""Faults of devices that work on short spectra: noise suppressors, transform codecs and vocoders."""

import numpy as np
from scipy import fft, ndimage

from streamsv.audio import RATE
from streamsv.training.signals import cepstral_smoother, coloured_noise, istft, log_uniform, mixed, stft, white_noise

_TINY = np.float32(1e-4)


def _spectra(x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return spectra of a random frame size, and their magnitudes."""
    spectra = stft(x, int(rng.choice([128, 160, 256, 256, 320, 512])))
    return spectra, np.abs(spectra) + _TINY


def suppressor(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Take a floor off each frequency, by subtraction or by a hard mask, which leaves musical noise."""
    if rng.random() < 0.4:
        x = mixed(x, coloured_noise(len(x), rng), -rng.uniform(4, 20))
    spectra, magnitudes = _spectra(x, rng)
    floor = np.quantile(magnitudes[::7], rng.uniform(0.3, 0.82), axis=0).astype(np.float32)
    gains = magnitudes > floor if rng.random() < 0.5 else 1 - (floor / magnitudes) ** int(rng.integers(1, 3))
    return istft(spectra * np.maximum(gains, np.float32(log_uniform(1e-3, 0.15, rng))), len(x))


def transform_codec(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep only each frame's strongest parts, coarsely quantised, as a transform codec does at too low a rate."""
    spectra, magnitudes = _spectra(x, rng)
    local = ndimage.uniform_filter1d(magnitudes, magnitudes.shape[1] // int(rng.integers(4, 20)), axis=1)
    share = np.float32(rng.uniform(0.2, 0.9))
    sizes = np.maximum(local, _TINY) ** share * magnitudes.mean(1, keepdims=True) ** (1 - share)
    sizes *= np.float32(rng.uniform(1, 3.5))
    return istft(np.round(spectra / sizes) * sizes, len(x))


def spectral_holes(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give patches of time and frequency random gains, as an echo canceller or a neural suppressor may."""
    spectra, _ = _spectra(x, rng)
    n_frames, n_bins = spectra.shape
    duration = rng.integers(1, 8)
    width = n_bins // rng.integers(3, 24)
    gains = rng.lognormal(0, rng.uniform(0.3, 0.8), (n_frames // duration + 1, n_bins // width + 1))
    gains *= rng.random(gains.shape) > rng.choice([0, 0.1, 0.3])
    return istft(spectra * gains.astype(np.float32).repeat(duration, 0).repeat(width, 1)[:n_frames, :n_bins], len(x))


def contrast(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sharpen or flatten the spectrum, as a postfilter or a multiband compressor does."""
    spectra, magnitudes = _spectra(x, rng)
    logs = np.log(magnitudes / magnitudes.mean(0))
    if rng.random() < 0.5:
        logs = logs @ cepstral_smoother(logs.shape[1], int(rng.integers(4, 20)))
    return istft(spectra * np.exp(logs * np.float32(rng.uniform(0.2, 0.6) * rng.choice([-1, 1]))), len(x))


def vocoder(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep a rough envelope, and replace the excitation by noise or pulses, in part or above some frequency."""
    spectra = stft(x, 256)
    magnitudes = np.abs(spectra) + _TINY
    logs = np.log(magnitudes)
    envelopes = logs @ cepstral_smoother(logs.shape[1], 18)
    excitation = spectra * np.exp(-envelopes)

    substitute = white_noise(len(x), rng)
    if rng.random() < 0.3:
        substitute *= np.abs(substitute) > rng.uniform(1.5, 2.6)
    other = stft(substitute, 256)
    other *= np.abs(excitation).mean() / np.abs(other).mean()
    shares = np.clip((np.arange(logs.shape[1]) - rng.uniform(-60, 70)) / rng.uniform(5, 90), 0, 1)
    shares = (shares * rng.uniform(0.4, 1)).astype(np.float32)
    excitation = np.sqrt(1 - shares) * excitation + np.sqrt(shares) * other

    errors = white_noise(logs.size, rng).reshape(logs.shape) * np.float32(rng.uniform(0, 0.8))
    envelopes = (logs + errors) @ cepstral_smoother(logs.shape[1], int(rng.integers(8, 19)))
    envelopes = ndimage.uniform_filter1d(envelopes, int(rng.integers(1, 4)), axis=0)
    return istft(excitation * np.exp(envelopes), len(x))


def lpc_vocoder(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Send only an all-pole envelope, a gain and a pitch, as the slowest speech codecs do."""
    spectra = stft(x, 320)
    power = np.square(np.abs(spectra)) + _TINY
    correlations = fft.irfft(power)
    order = rng.choice([8, 10, 10, 10, 12])
    lags = np.arange(order)
    matrices = correlations[:, np.abs(lags[:, None] - lags)].astype(float)
    matrices[:, lags, lags] *= 1 + log_uniform(1e-4, 3e-3, rng)
    predictors = np.linalg.solve(matrices, correlations[:, 1 : order + 1, None])[..., 0]
    inverse = np.c_[np.ones(len(power)), -predictors] * rng.uniform(0.96, 1) ** np.arange(order + 1)
    logs = -np.log(np.abs(fft.rfft(inverse.astype(np.float32), 320)) + _TINY)
    errors = white_noise(logs.size, rng).reshape(logs.shape) @ cepstral_smoother(logs.shape[1], order)
    envelopes = np.exp(logs + np.float32(rng.uniform(0, 0.9)) * errors)

    whitened = fft.irfft(power * np.exp(-logs))
    periods = 20 + (whitened[:, 20:140] * np.linspace(1, 0.7, 120, dtype=np.float32)).argmax(1)
    periods = ndimage.median_filter(periods, 3)
    is_voiced = whitened[np.arange(len(periods)), periods] > rng.uniform(0, 0.25) * whitened[:, 0]
    phases = np.cumsum(1 / periods.repeat(160) + 1e-9)[80:][: len(x)]
    pulses = np.diff(np.floor(phases), prepend=0).astype(np.float32) * np.float32(np.sqrt(RATE / 150))
    pulses -= pulses.mean()
    voicing = np.float32(1 - log_uniform(0.002, 0.4, rng)) * is_voiced.repeat(160)[80:][: len(x)]
    excitation = stft(voicing * pulses + np.sqrt(1 - voicing**2) * white_noise(len(x), rng), 320)

    out = excitation * envelopes
    gains = np.log(power.sum(1)) / 2
    size = np.float32(rng.uniform(0.05, 0.6))
    gains = np.exp(np.round(gains / size) * size) / (np.linalg.norm(out, axis=1) + _TINY)
    return istft(out * gains[:, None], len(x))
