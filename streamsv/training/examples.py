"""Training examples for the networks: short crops through simulated telephones, made by worker processes."""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from streamsv.audio import RATE
from streamsv.features.framing import BLOCK, STEP, Framer, stack
from streamsv.features.normalising import levelled, no_colour, uncoloured
from streamsv.features.spectrum import ROW, analyse
from streamsv.training.augment import Telephones, at_speed, excerpt
from streamsv.training.sounds import anything_but_speech

SPEEDS = (1, 0.9, 1.1, 0.82, 1.2)
"""A voice at another speed counts as another person."""

_PAIRS_PER_JOB = 100
_KEPT_PAIRS = 60_000
_MOST_USES = 6  # of an example, on average


def _blocks(sound: np.ndarray, telephones: Telephones, n_blocks: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Levelled rows, or none if webrtcvad passed too little."""
    spans = Framer().steps(telephones.call(sound, rng).tobytes())[: n_blocks * BLOCK]
    if 2 * len(spans) < n_blocks * BLOCK:
        return []
    return [levelled(block) for block in np.resize(analyse(stack(spans).spans), (n_blocks, BLOCK, ROW))]


def _joined(blocks: list[np.ndarray]) -> np.ndarray | None:
    return np.concatenate(blocks) if blocks else None


class Recipe(Protocol):
    def pair(self, rng: np.random.Generator) -> tuple[np.ndarray | None, np.ndarray | None, int]:
        """Two crops and their label. A crop is None if webrtcvad passed too little of it."""


@dataclass(frozen=True)
class VoicePairs:
    """One voice on two telephones."""

    voices: Sequence[np.ndarray]
    telephones: Telephones

    @cached_property
    def _shares(self) -> np.ndarray:
        """Long recordings are drawn more often, as the words of a short one are soon learnt by heart."""
        weights = np.cumsum([max(len(voice) / RATE - 2, 0.01) ** 0.7 for voice in self.voices])
        return weights / weights[-1]

    def blocks(self, voice: int, speed: float, n_blocks: int, rng: np.random.Generator) -> list[np.ndarray]:
        sound = excerpt([self.voices[voice]], int(1.2 * n_blocks * BLOCK * STEP * speed), rng)
        return _blocks(at_speed(sound.astype(np.float32), speed), self.telephones, n_blocks, rng)

    def crop(self, voice: int, speed: float, n_blocks: int, rng: np.random.Generator) -> np.ndarray | None:
        """What the encoder would read."""
        colour = no_colour()
        return _joined([uncoloured(block, colour) for block in self.blocks(voice, speed, n_blocks, rng)])

    def draw(self, rng: np.random.Generator) -> tuple[int, int]:
        return int(np.searchsorted(self._shares, rng.random())), int(rng.integers(len(SPEEDS)))

    def pair(self, rng: np.random.Generator) -> tuple[np.ndarray | None, np.ndarray | None, int]:
        voice, speed = self.draw(rng)
        first, second = (self.crop(voice, SPEEDS[speed], 3, rng) for _ in range(2))
        return first, second, voice * len(SPEEDS) + speed


@dataclass(frozen=True)
class GatePairs:
    """Speech, then something else."""

    speech: VoicePairs

    def pair(self, rng: np.random.Generator) -> tuple[np.ndarray | None, np.ndarray | None, int]:
        voice, speed = self.speech.draw(rng)
        noises = self.speech.telephones.noises
        other = anything_but_speech(3 * BLOCK * STEP, noises, rng)
        spoken = self.speech.blocks(voice, SPEEDS[speed], 2, rng)
        return _joined(spoken), _joined(_blocks(other, Telephones(noises), 2, rng)), 0


_recipe: Recipe


def _start_worker(recipe: Recipe) -> None:
    global _recipe
    _recipe = recipe
    if hasattr(os, "nice"):
        os.nice(10)  # the training loop comes first


def _make_pairs(seed: np.random.SeedSequence) -> list[tuple[np.ndarray, int]]:
    rng = np.random.default_rng(seed)
    drawn = (_recipe.pair(rng) for _ in range(_PAIRS_PER_JOB))
    return [(np.stack([a, b]).astype(np.float16), label) for a, b, label in drawn if a is not None and b is not None]


class Examples:
    """The workers' latest pairs. Making one costs as much as learning from it, so each is reused."""

    def __init__(self, recipe: Recipe, n_workers: int, seed: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._workers = ProcessPoolExecutor(n_workers, context, _start_worker, (recipe,))
        self._seeds, self._rng = np.random.SeedSequence(seed), np.random.default_rng(seed)
        self._jobs = {self._workers.submit(_make_pairs, job) for job in self._seeds.spawn(2 * n_workers)}
        self._pairs: list[tuple[np.ndarray, int]] = []
        self.made = self.used = 0

    def batch(self, n_pairs: int) -> tuple[np.ndarray, np.ndarray]:
        """Crops (n_pairs, 2, n_steps, ROW) and labels (n_pairs,)."""
        self.used += n_pairs
        self._collect(timeout=0)
        while self.used > _MOST_USES * self.made:
            self._collect(timeout=None)
        crops, labels = zip(*(self._pairs[i] for i in self._rng.integers(len(self._pairs), size=n_pairs)), strict=True)
        return np.stack(crops), np.array(labels)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def _collect(self, timeout: float | None) -> None:
        done, self._jobs = wait(self._jobs, timeout, FIRST_COMPLETED)
        for job in done:
            self._jobs.add(self._workers.submit(_make_pairs, self._seeds.spawn(1)[0]))
            self._pairs += job.result()
            self.made += len(job.result())
        del self._pairs[:-_KEPT_PAIRS]
