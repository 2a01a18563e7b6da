"""The latest training examples, made by worker processes and kept where the network is trained."""

import multiprocessing
import os
import tempfile
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from streamsv.errors import InputError
from streamsv.training.examples import GROUP, Pair, Recipe

_PAIRS_PER_JOB = 12 * GROUP
_MOST_DRAWS = 1000
_CPU_BYTES = 3e9
_SHARE_OF_GPU = 0.7

_recipe: Recipe


def _start_worker(recipe: Recipe) -> None:
    global _recipe
    _recipe = recipe
    if hasattr(os, "nice"):
        os.nice(10)  # The training loop comes first.


def _make_pairs(seed: np.random.SeedSequence, folder: str) -> tuple[Path, list[int]]:
    """Return a file of crops, and their labels. Through a pipe, the crops would hold up the training loop."""
    rng = np.random.default_rng(seed)
    pairs = list[Pair]()
    for _ in range(_MOST_DRAWS):
        if len(pairs := pairs + _recipe.pairs(rng)) >= _PAIRS_PER_JOB:
            break
    else:
        raise InputError("there is too little speech in the recordings")
    file = Path(folder, f"{seed.spawn_key[-1]}.npy")
    np.save(file, np.stack([pair.crops for pair in pairs[:_PAIRS_PER_JOB]]).astype(np.float16))
    return file, [pair.label for pair in pairs[:_PAIRS_PER_JOB]]


class ExamplePool:
    """A ring of pairs. Making one costs more than learning from it, so each is used `most_uses` times on average."""

    def __init__(self, recipe: Recipe, n_workers: int, seed: int, device: str, most_uses: int) -> None:
        self._device = device
        self._most_uses = most_uses
        self._folder = tempfile.TemporaryDirectory()
        self._workers = ProcessPoolExecutor(n_workers, multiprocessing.get_context("spawn"), _start_worker, (recipe,))
        self._seeds = np.random.SeedSequence(seed)
        self._rng = np.random.default_rng(seed)
        self._jobs = {self._new_job() for _ in range(2 * n_workers)}
        self._crops = torch.empty(0)
        self._labels = torch.empty(0)
        self._n_made = self._n_used = 0

    def batch(self, n_pairs: int) -> tuple[Tensor, Tensor]:
        """Draw float32 crops (2 * n_pairs, n_steps, ROW), each pair's side by side, and their labels (2 * n_pairs,).

        Pairs are drawn in whole groups.
        """
        self._n_used += n_pairs
        self._collect(timeout=0)
        while self._n_used > self._most_uses * self._n_made:
            self._collect(timeout=None)
        starts = GROUP * self._rng.integers(min(self._n_made, len(self._crops)) // GROUP, size=n_pairs // GROUP)
        rows = torch.from_numpy((starts[:, None] + np.arange(GROUP)).ravel()).to(self._device)
        return self._crops[rows].flatten(0, 1).float(), self._labels[rows].repeat_interleave(2)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)
        self._folder.cleanup()

    def _new_job(self) -> Future[tuple[Path, list[int]]]:
        return self._workers.submit(_make_pairs, self._seeds.spawn(1)[0], self._folder.name)

    def _collect(self, timeout: float | None) -> None:
        done, self._jobs = wait(self._jobs, timeout, FIRST_COMPLETED)
        for job in done:
            self._jobs.add(self._new_job())
            file, labels = job.result()
            crops = torch.from_numpy(np.load(file))
            file.unlink()
            if not self._n_made:
                self._allocate(crops)
            start = self._n_made % len(self._crops)
            self._crops[start : start + _PAIRS_PER_JOB] = crops
            self._labels[start : start + _PAIRS_PER_JOB] = torch.tensor(labels)
            self._n_made += _PAIRS_PER_JOB

    def _allocate(self, crops: Tensor) -> None:
        n_bytes = _SHARE_OF_GPU * torch.cuda.mem_get_info()[0] if self._device == "cuda" else _CPU_BYTES
        capacity = int(n_bytes // crops.nbytes) * _PAIRS_PER_JOB
        self._crops = torch.empty((capacity, *crops.shape[1:]), dtype=crops.dtype, device=self._device)
        self._labels = torch.empty(capacity, dtype=torch.int64, device=self._device)
