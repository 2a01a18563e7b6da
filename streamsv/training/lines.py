"""Fitting a voice network's line model, on groups of voices that share a simulated line."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from streamsv.features.framing import BLOCK
from streamsv.models.tdnn import Tdnn, moments_of
from streamsv.progress import track
from streamsv.training.examples import SPILL, VoicePairs, encoder_rows
from streamsv.training.faults.ruin import RUINS
from streamsv.training.signals import at_level, at_speed, log_uniform
from streamsv.training.voice_changes import PERSONS, VoiceChange
from streamsv.verify.line import N_AXES, LineModel
from streamsv.verify.score_norm import general_mean, unit

_BLOCKS = (4, 6, 9, 12, 12)  # Of each voice on a line. They differ, so that no amount of speech is taken for a line.
_VOICES = len(_BLOCKS)
_FEWEST_LINES = 150
_MOST_LINES = 6000
_KINDS = {"as recorded": 0.08, "sound": 0.17, "faulty": 0.45, "ruined": 0.2, "fast": 0.06, "slow": 0.04}
_RIDGE = 0.03
_HIDDEN = 48


class Line(NamedTuple):
    """Several voices on one simulated line."""

    kind: str
    """A key of _KINDS."""
    rows: np.ndarray
    """(_VOICES, n_steps, ROW): what the encoder would read of each."""


def simulated_lines(speech: VoicePairs) -> Iterator[Line]:
    """Draw two lines for each voice, within limits."""
    rng = np.random.default_rng(0)
    n_lines = min(max(2 * len(speech.voices), _FEWEST_LINES), _MOST_LINES)
    for _ in track(range(n_lines), "Simulating lines"):
        kind = str(rng.choice(list(_KINDS), p=list(_KINDS.values())))
        crops = [encoder_rows(call, max(_BLOCKS) * BLOCK) for call in _calls(speech, kind, rng)]
        if len(heard := [crop for crop in crops if crop is not None]) == _VOICES:
            yield Line(kind, np.array(heard, np.float16))


def _calls(speech: VoicePairs, kind: str, rng: np.random.Generator) -> list[np.ndarray]:
    simulator = speech.simulator
    speed = {"fast": log_uniform(1.35, 2.2, rng), "slow": log_uniform(0.45, 0.74, rng)}.get(kind, 1)
    people = [PERSONS[rng.integers(len(PERSONS))] if rng.random() < 0.3 else VoiceChange() for _ in range(_VOICES)]
    calls = [speech.speech(speech.draw_voice(rng), person, (max(_BLOCKS) + 1) * speed, rng) for person in people]
    if kind != "as recorded":
        calls = [simulator.handset(call, rng) for call in calls]
    x = at_level(np.concatenate([at_level(call) for call in calls]))
    if kind == "faulty" or (kind == "ruined" and rng.random() < 0.4):
        x = simulator.spoil(x, rng)
    if kind == "ruined":
        x = at_level(RUINS[rng.choice(list(RUINS))](x, rng).astype(np.float32))
    return [simulator.trunk(call[SPILL:], rng) for call in np.array_split(at_speed(x, speed), _VOICES)]


@dataclass(frozen=True)
class LineStatistics:
    """Simulated lines as one encoder heard them."""

    kinds: np.ndarray
    """(n_lines,)"""
    moments: np.ndarray
    """(n_lines, _VOICES, 2 * width): the means and deviations of its wide layer."""

    @classmethod
    def of(cls, encoder: Tdnn, lines: Iterable[Line]) -> "LineStatistics":
        kinds = []
        moments = []
        for kind, rows in lines:
            crops = (crop[: n * BLOCK].astype(np.float32) for crop, n in zip(rows, _BLOCKS, strict=True))
            pooled = np.stack([encoder.pool(crop, encoder.no_history()) for crop in crops])
            kinds.append(kind)
            moments.append(moments_of(pooled))
        return cls(np.array(kinds), np.array(moments, float))


def _line_axes(kinds: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the linear discriminants (2 * width, N_AXES) of standardised moments: where faults move them most.

    Their unit is how much voices differ. A good microphone differs from a telephone too, but that is no fault.
    """
    offsets = moments.mean(1)
    within = np.cov(np.concatenate(moments - offsets[:, None]).T) * _VOICES / (_VOICES - 1)
    between = np.zeros_like(within)
    for kind, weight in ("faulty", 1), ("ruined", 0.3):
        own = offsets[kinds == kind]
        between += weight * (own.T @ own / max(len(own), 1) - within / _VOICES)
    microphones = offsets[kinds == "as recorded"].sum(0) / max((kinds == "as recorded").sum(), 1)
    within += _RIDGE * np.eye(len(within)) + 10 * np.outer(microphones, microphones)
    return linalg.eigh(between, within)[1][:, -N_AXES:]


def _excesses(encoder: Tdnn, cohort: np.ndarray, heard: LineStatistics) -> np.ndarray:
    """Return how much higher the strangers on each line score against each other than they do on a sound one."""
    voices = unit(heard.moments @ encoder.out[:-1] + encoder.out[-1]).astype(np.float32)
    levels = np.array([[general_mean(cohort, voice) for voice in line] for line in voices])
    cosines = (np.square(voices.sum(1)).sum(1) - _VOICES) / (_VOICES * (_VOICES - 1))
    scores = cosines - levels.mean(1)
    return scores - scores[heard.kinds == "sound"].mean()


def fit_line_model(encoder: Tdnn, cohort: np.ndarray, heard: LineStatistics) -> LineModel:
    """Fit it for an encoder that has its back end. It needs torch."""
    import torch
    from torch.nn import functional

    centre = heard.moments[heard.kinds == "sound"].mean((0, 1))
    scales = np.concatenate(heard.moments).std(0) + 1e-3
    standardised = (heard.moments - centre) / scales
    inputs = torch.tensor(np.concatenate(standardised), dtype=torch.float32)
    columns = _excesses(encoder, cohort.astype(np.float32), heard), heard.kinds == "fast", heard.kinds == "slow"
    targets = torch.tensor(np.column_stack(columns).repeat(_VOICES, 0), dtype=torch.float32)

    torch.manual_seed(0)
    hidden = torch.nn.Linear(inputs.shape[1], _HIDDEN)
    out = torch.nn.Linear(_HIDDEN, 3)
    optimiser = torch.optim.AdamW([*hidden.parameters(), *out.parameters()], weight_decay=0.3)
    n_steps = 2 * len(heard.kinds)
    for step in range(n_steps):
        optimiser.param_groups[0]["lr"] = 2e-3 * (1 - step / n_steps)
        rows = torch.randint(len(inputs), (256,))
        outputs = out(hidden(functional.dropout(inputs[rows], 0.3)).relu())
        loss = functional.mse_loss(outputs[:, 0], 10 * targets[rows, 0])
        loss += 3 * functional.binary_cross_entropy_with_logits(outputs[:, 1:], targets[rows, 1:])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    weights = np.hstack([_line_axes(heard.kinds, standardised), hidden.weight.detach().numpy().T]) / scales[:, None]
    first = np.vstack([weights, -centre @ weights])
    first[-1, N_AXES:] += hidden.bias.detach().numpy()
    last = torch.vstack([out.weight.T, out.bias]).detach().numpy() * [0.1, 1, 1]
    return LineModel(first.astype(np.float32), last.astype(np.float32))
