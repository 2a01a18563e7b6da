"""From the trained encoder to a verifier: its back end, its cohort, and calls to calibrate it on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import linalg

from streamsv.audio import RATE
from streamsv.errors import InputError
from streamsv.models.bundle import Bundle
from streamsv.models.network import Network
from streamsv.training.augment import Telephones
from streamsv.training.calibration import MIN_SPEAKERS, Promise, Rehearsal, calibrate_default
from streamsv.training.corpus import Voice, keep_aside
from streamsv.training.examples import VoicePairs
from streamsv.training.progress import track
from streamsv.verify.model import Model

MIN_VOICES = 5 * MIN_SPEAKERS
_COHORT = 800
_CALLS = 6  # for each speaker kept aside
_BACK_END_BLOCKS = 6
_SHRINKAGE = 0.3


def with_back_end(encoder: Network, speech: VoicePairs) -> tuple[Network, np.ndarray]:
    """The encoder, centred and whitened against what differs between two calls of one voice; and a cohort."""
    rng = np.random.default_rng(0)
    longest = sorted(range(len(speech.voices)), key=lambda voice: -len(speech.voices[voice]))[:_COHORT]
    pairs = []
    for voice in track(longest * 3, "Back end"):
        crops = [speech.crop(voice, 1, _BACK_END_BLOCKS, rng) for _ in range(2)]
        if len(pooled := [encoder.pool(crop, encoder.no_history()) for crop in crops if crop is not None]) == 2:
            pairs.append(encoder.project(np.stack(pooled)))
    if len(pairs) < MIN_VOICES:
        raise InputError("there is too little speech in the recordings")
    voices = np.array(pairs, float)
    within = np.cov((voices[:, 0] - voices[:, 1]).T)
    variances, axes = linalg.eigh(within)
    whitener = axes / np.sqrt(variances / variances.mean() + _SHRINKAGE)
    out = encoder.out.astype(float)
    out[-1] -= voices.mean((0, 1))
    cohort = (voices[:_COHORT].mean(1) - voices.mean((0, 1))) @ whitener
    cohort /= np.linalg.norm(cohort, axis=1, keepdims=True)
    return replace(encoder, out=(out @ whitener).astype(np.float32)), cohort.astype(np.float16)


def simulated_calls(voices: Sequence[Voice], telephones: Telephones) -> Rehearsal:
    """Each voice enrols with its first session, or half of its only one, and calls with the rest."""
    rng, enrolments, calls = np.random.default_rng(0), {}, []
    for voice in track(voices, "Simulating calls"):
        cut = voice.first_session if voice.first_session < len(voice.samples) else len(voice.samples) // 2
        enrolments[voice.name] = telephones.call(voice.samples[: min(cut, 25 * RATE)], rng)
        for _ in range(_CALLS):
            rest = np.roll(voice.samples[cut:], rng.integers(len(voice.samples) - cut))
            calls.append((voice.name, telephones.call(rest[: 25 * RATE], rng)))
    return Rehearsal(enrolments, calls)


def split_voices(voices: Sequence[Voice], noises: Sequence[np.ndarray]) -> tuple[VoicePairs, list[Voice]]:
    """What to train on, and the voices kept aside."""
    if (n_usable := sum(voice.seconds >= 4 for voice in voices)) < MIN_VOICES:
        raise InputError(f"training needs {MIN_VOICES} speakers with 4 s or more each; the list has {n_usable}")
    taught, aside = keep_aside([voice for voice in voices if voice.seconds >= 0.1])
    samples = [voice.samples for voice in taught]
    return VoicePairs(samples, Telephones(noises, samples)), aside


def with_encoder(base: Bundle, speech: VoicePairs, minutes: float, checkpoint: Path) -> Bundle:
    """`base` with a new encoder, still to be calibrated. Training resumes from `checkpoint` if that exists."""
    from streamsv.training.networks import train_encoder  # needs torch

    encoder, cohort = with_back_end(train_encoder(speech, minutes, checkpoint), speech)
    return base.replacing(encoder=encoder, cohort=cohort)


def calibrated_on(bundle: Bundle, aside: Sequence[Voice], telephones: Telephones) -> tuple[Bundle, Promise]:
    calibration, promise = calibrate_default(Model(bundle), simulated_calls(aside, telephones))
    return bundle.replacing(calibration=calibration), promise
