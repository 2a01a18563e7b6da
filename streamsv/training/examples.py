"""Training examples for the networks: short crops of speech through simulated telephones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from streamsv.audio import RATE
from streamsv.features.framing import BLOCK, STEP, Framer, stack
from streamsv.features.level import foreground
from streamsv.features.normalising import new_cmn_state, normalise_gain, sliding_cmn
from streamsv.features.spectrum import ROW, analyse
from streamsv.training.augment import ChannelSimulator
from streamsv.training.signals import at_speed, excerpt, log_uniform
from streamsv.training.sounds import anything_but_speech
from streamsv.training.voice_changes import PERSONS, VoiceChange

GROUP = 8
"""Voices that share a line's faults. Telling them apart teaches the network that a fault is no part of a voice."""
CROP_BLOCKS = 5
SPILL = 2400
"""Samples of one voice that a line's faults may have delayed into the next."""

_FAULTY_SHARE = 0.42
_WRONG_RATE_SHARE = 0.02
_GATE_FAULTY_SHARE = 0.15
_GATE_WRONG_RATE_SHARE = 0.1


class Pair(NamedTuple):
    """Two crops that are learnt from together."""

    crops: np.ndarray
    """(2, n_steps, ROW)"""
    label: int
    """The voice's class. It is negative for one that belongs to no class, and then only tells the pairs apart."""


class Recipe(Protocol):
    """Anything that draws training examples."""

    def pairs(self, rng: np.random.Generator) -> list[Pair]:
        """Draw a few examples, which are best learnt from together."""


def _wrong_speed(rng: np.random.Generator) -> float:
    """Draw the factor by which a wrongly stated sample rate speeds a recording up."""
    return float(log_uniform(1.35, 2.2, rng) ** rng.choice([1, 1, -1]))


def encoder_rows(pcm: np.ndarray, n_steps: int) -> np.ndarray | None:
    """Return the rows (n_steps, ROW) that the encoder would read, repeated if need be. None if under half are there."""
    steps = stack(Framer().steps(pcm.tobytes())[: n_steps + BLOCK // 2])
    rows = analyse(steps.spans)
    cmn_state = new_cmn_state()
    blocks = [np.empty((0, ROW), np.float32)]
    for start in range(0, len(rows) - BLOCK // 3, BLOCK):
        _, kept = foreground(steps.spans[start : start + BLOCK])
        blocks.append(sliding_cmn(normalise_gain(rows[start + kept]), cmn_state))
    read = np.concatenate(blocks)
    return np.resize(read, (n_steps, ROW)) if 2 * len(read) >= n_steps else None


@dataclass(frozen=True)
class VoicePairs:
    """Draws each voice twice, as on two days and two telephones."""

    voices: Sequence[np.ndarray]
    simulator: ChannelSimulator

    @property
    def n_classes(self) -> int:
        return len(self.voices) * len(PERSONS)

    @cached_property
    def _shares(self) -> np.ndarray:
        """Long recordings are drawn more often, as the words of a short one are soon learnt by heart."""
        weights = np.cumsum([max(len(voice) / RATE - 2, 0.01) ** 0.7 for voice in self.voices])
        return weights / weights[-1]

    def draw_voice(self, rng: np.random.Generator) -> int:
        return int(np.searchsorted(self._shares, rng.random()))

    def speech(self, voice: int, person: VoiceChange, n_blocks: float, rng: np.random.Generator) -> np.ndarray:
        """Return enough of a voice to fill `n_blocks`, as that person on a random day, before any telephone."""
        n_samples = int(1.12 * n_blocks * BLOCK * STEP)
        change = person.on_another_day(rng)
        sound = excerpt([self.voices[voice]], int(n_samples * change.pitch) + 2, rng)
        return change.applied(sound)[:n_samples]

    def pairs(self, rng: np.random.Generator) -> list[Pair]:
        """Draw GROUP pairs or none. The first crops share one line, and the second crops another."""
        voices = [self.draw_voice(rng) for _ in range(GROUP)]
        person = int(rng.integers(len(PERSONS)))
        labels = [voice * len(PERSONS) + person for voice in voices]
        speed = 1.0
        if rng.random() < _WRONG_RATE_SHARE:
            labels = [-1 - voice for voice in voices]
            person = 0
            speed = _wrong_speed(rng)
        firsts, seconds = (self._crops(voices, PERSONS[person], speed, rng) for _ in range(2))
        drawn = zip(firsts, seconds, labels, strict=True)
        found = [Pair(np.stack([a, b]), label) for a, b, label in drawn if a is not None and b is not None]
        return (2 * found)[:GROUP] if 2 * len(found) >= GROUP else []

    def _crops(
        self, voices: list[int], person: VoiceChange, speed: float, rng: np.random.Generator
    ) -> list[np.ndarray | None]:
        """Put each voice through a handset of its own, and then all through one line, read at `speed`."""
        is_faulty = rng.random() < _FAULTY_SHARE
        n_blocks = (CROP_BLOCKS + is_faulty) * speed
        calls = [self.simulator.handset(self.speech(voice, person, n_blocks, rng), rng) for voice in voices]
        if is_faulty:
            spoilt = self.simulator.spoil(np.concatenate(calls), rng)
            calls = [call[SPILL:] for call in np.array_split(spoilt, len(calls))]
        return [encoder_rows(self.simulator.trunk(at_speed(call, speed), rng), CROP_BLOCKS * BLOCK) for call in calls]


@dataclass(frozen=True)
class GatePairs:
    """Draws speech, and then something else. Speech on a broken line is speech, so that its fault can be named."""

    speech: VoicePairs

    def pairs(self, rng: np.random.Generator) -> list[Pair]:
        simulator = self.speech.simulator
        person = PERSONS[rng.integers(len(PERSONS))]
        is_faulty = rng.random() < _GATE_FAULTY_SHARE
        speed = _wrong_speed(rng) if rng.random() < _GATE_WRONG_RATE_SHARE else 1
        spoken = self.speech.speech(self.speech.draw_voice(rng), person, (2.2 + is_faulty) * speed, rng)
        other = anything_but_speech(int((3 + is_faulty) * speed * BLOCK * STEP), simulator.noises, rng)
        crops = []
        for sound, line in (spoken, simulator), (other, ChannelSimulator(simulator.noises)):
            x = line.handset(sound, rng)
            pcm = line.trunk(at_speed(line.spoil(x, rng)[SPILL:] if is_faulty else x, speed), rng)
            if len(records := Framer().steps(pcm.tobytes())) < BLOCK:
                return []
            blocks = np.resize(analyse(stack(records[: 2 * BLOCK]).spans), (2, BLOCK, ROW))
            crops.append(np.concatenate([normalise_gain(block) for block in blocks]))
        return [Pair(np.stack(crops), 0)]
