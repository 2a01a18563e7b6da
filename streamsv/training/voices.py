"""From a trained network to a verifier: its back end, its cohort, and calls to calibrate it on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import linalg

from streamsv.audio import RATE
from streamsv.errors import InputError
from streamsv.features.framing import BLOCK
from streamsv.models.bundle import Bundle
from streamsv.models.large import LargeNetwork
from streamsv.models.tdnn import Tdnn
from streamsv.progress import track
from streamsv.training.augment import ChannelSimulator
from streamsv.training.calibration import DevSet, calibrate_default
from streamsv.training.corpus import Voice, keep_aside
from streamsv.training.examples import VoicePairs, encoder_rows
from streamsv.training.lines import LineStatistics, fit_line_model, simulated_lines
from streamsv.training.signals import excerpt
from streamsv.training.sites import MIN_SPEAKERS
from streamsv.training.thresholds import CalibrationReport
from streamsv.training.voice_changes import VoiceChange
from streamsv.verify.calibration import Fusion
from streamsv.verify.opinion import Opinion
from streamsv.verify.score_norm import unit

MIN_VOICES = 5 * MIN_SPEAKERS
_COHORT = 1200
_CALLS = 6  # for each speaker kept aside
_BACK_END_BLOCKS = 6
_SHRINKAGE = 0.3


def _longest(speech: VoicePairs) -> list[int]:
    return sorted(range(len(speech.voices)), key=lambda voice: -len(speech.voices[voice]))[:_COHORT]


def _back_end(groups: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit a centre, a WCCN matrix to follow it, and a cohort, on embeddings of a few calls of each voice.

    The matrix whitens what differs between calls. It then evens out the voices' own spread a little, as the widest
    directions mostly tell corpora apart.
    """
    if len(groups) < MIN_VOICES - MIN_SPEAKERS:
        raise InputError("there is too little speech in the recordings")
    calls = np.array(groups, float)
    centre = calls.mean((0, 1))
    voices = calls.mean(1)
    variances, axes = linalg.eigh(np.cov(np.concatenate(calls - voices[:, None]).T))
    whitener = axes / np.sqrt(variances / variances.mean() + _SHRINKAGE)
    variances, axes = linalg.eigh(np.cov((voices @ whitener).T))
    whitener = whitener @ axes / (variances / variances.mean() + 0.3) ** 0.25
    return centre, whitener, unit((voices - centre) @ whitener)


def with_back_end(base: Bundle, encoder: Tdnn, speech: VoicePairs, lines: LineStatistics) -> Bundle:
    """Return `base` with the encoder, a back end folded into its last layer, its cohort and its line model."""
    rng = np.random.default_rng(0)
    groups = []
    for voice in track(_longest(speech), "Back end"):
        calls = (
            speech.simulator.call(speech.speech(voice, VoiceChange(), _BACK_END_BLOCKS, rng), rng) for _ in range(4)
        )
        crops = [encoder_rows(call, _BACK_END_BLOCKS * BLOCK) for call in calls]
        if len(pooled := [encoder.pool(crop, encoder.no_history()) for crop in crops if crop is not None]) == 4:
            groups.append(encoder.project(np.stack(pooled)))
    centre, whitener, cohort = _back_end(groups)
    out = encoder.out.astype(float)
    out[-1] -= centre
    encoder = replace(encoder, out=(out @ whitener).astype(np.float32))
    return base.replacing(
        encoder=encoder, cohort=cohort.astype(np.float16), line=fit_line_model(encoder, cohort, lines)
    )


def with_opinion(base: Bundle, onnx: np.ndarray, speech: VoicePairs) -> Bundle:
    """Return `base` with a large network and its back end, still to be calibrated."""
    network = LargeNetwork(onnx)
    rng = np.random.default_rng(0)
    groups = []
    for voice in track(_longest(speech), "Back end"):
        calls = (speech.simulator.call(excerpt([speech.voices[voice]], 4 * RATE, rng), rng) for _ in range(2))
        groups.append(unit(np.stack([network.embed(call) for call in calls])))
    centre, whitener, cohort = (array.astype(np.float32) for array in _back_end(groups))
    opinion = Opinion(centre, whitener, cohort, Fusion.unfitted(0.5, 0.5))
    return base.replacing(large_network=onnx, opinion=opinion)


def simulated_calls(voices: Sequence[Voice], simulator: ChannelSimulator) -> DevSet:
    """Enrol each voice with its first session, or half of its only one, and call with the rest as on other days."""
    rng = np.random.default_rng(0)
    enrolments = {}
    calls = []
    for voice in track(voices, "Simulating calls"):
        cut = voice.first_session if voice.first_session < len(voice.samples) else len(voice.samples) // 2
        enrolments[voice.name] = simulator.call(voice.samples[: min(cut, 25 * RATE)], rng)
        for _ in range(_CALLS):
            rest = np.roll(voice.samples[cut:], rng.integers(len(voice.samples) - cut))
            speech = VoiceChange().on_another_day(rng).applied(rest[: 25 * RATE].astype(np.float32))
            calls.append((voice.name, simulator.call(speech, rng)))
    return DevSet(enrolments, calls, simulated=True)


def split_voices(voices: Sequence[Voice], noises: Sequence[np.ndarray]) -> tuple[VoicePairs, list[Voice]]:
    """Return what to train on, and the voices that are kept aside."""
    if (n_usable := sum(voice.seconds >= 4 for voice in voices)) < MIN_VOICES:
        raise InputError(f"training needs {MIN_VOICES} speakers with 4 s or more each; the list has {n_usable}")
    taught, aside = keep_aside([voice for voice in voices if voice.seconds >= 0.1])
    samples = [voice.samples for voice in taught]
    return VoicePairs(samples, ChannelSimulator(noises, samples)), aside


def with_encoder(base: Bundle, speech: VoicePairs, minutes: float, checkpoint: Path) -> Bundle:
    """Return `base` with a new encoder, still to be calibrated. Training resumes from `checkpoint` if that exists."""
    from streamsv.training.networks import train_encoder  # needs torch

    encoder = train_encoder(speech, minutes, checkpoint)
    return with_back_end(base, encoder, speech, LineStatistics.of(encoder, simulated_lines(speech)))


def calibrated_on(
    bundle: Bundle, aside: Sequence[Voice], simulator: ChannelSimulator
) -> tuple[Bundle, CalibrationReport]:
    """Calibrate a model on simulated calls of voices that it was not trained on."""
    return calibrate_default(bundle, simulated_calls(aside, simulator))
