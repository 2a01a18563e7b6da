"""Cutting a stream into steps of 30 ms, and keeping those that may be speech.

Holes from lost packets are closed up, DC is taken out, and keypad tones are left out.
webrtcvad then drops what is quiet.
"""

from typing import NamedTuple

import numpy as np
import webrtcvad
from numba import njit

from streamsv.audio import RATE
from streamsv.features.dtmf import hold_tones
from streamsv.features.packet_loss import SHORTEST_HOLE, close_holes, new_run

HOP = 80
"""Samples from one frame to the next: 10 ms."""
FRAME = 256
FRAMES_PER_STEP = 3
STEP = FRAMES_PER_STEP * HOP
"""Samples in a step, the unit that webrtcvad passes or drops."""
STEP_SECONDS = STEP / RATE
SPAN = STEP + FRAME - HOP
"""Samples that a step's three frames cover: the step and what came just before it."""
BLOCK = 18
"""Steps that go through the models together: 0.54 s. Everything is decided at the end of a block."""

_VAD_MODE = 2
_DC_STEPS = 32  # DC is the mean of about so many of the latest steps.
_RECORD_BYTES = 2 * (SPAN + 1)  # A step travels as its span and then its count of lost samples, all int16.


@njit(cache=True)
def _remove_dc(steps: np.ndarray, dc: np.ndarray) -> None:
    """Take the running mean out of the int16 `steps` (n_steps, STEP). `dc` holds that mean and its count of steps."""
    for step in steps:
        total = 0
        for i in range(STEP):
            total += step[i]
        dc[1] = min(dc[1] + 1, _DC_STEPS)
        dc[0] += (total / STEP - dc[0]) / dc[1]
        offset = np.int32(np.rint(dc[0]))
        for i in range(STEP):
            step[i] = min(max(np.int32(step[i]) - offset, -32768), 32767)


@njit(cache=True)
def _cut(
    pcm: np.ndarray, held: np.ndarray, run: np.ndarray, dc: np.ndarray, tones: np.ndarray, n_lost: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a record (n_steps, SPAN + 1) of each new step with no keypad tone in or beside it, and the new `held`.

    The other arguments are the state that `Framer` describes, and are moved on.
    """
    kept, n_lost_before = close_holes(pcm, run)
    samples = np.concatenate((held, kept))
    n_steps = (len(samples) - SPAN) // STEP
    steps = samples[SPAN : SPAN + n_steps * STEP].reshape(n_steps, STEP)
    first = 0 if dc[1] else 1  # At the start of a stream, no step is waiting.
    _remove_dc(steps, dc)
    all_tones = np.concatenate((tones, hold_tones(steps)))

    all_lost = np.zeros(n_steps + 2, np.int64)
    all_lost[:2] = n_lost
    if n_lost_before.sum():
        for at in np.flatnonzero(n_lost_before):
            all_lost[1 + (len(held) - SPAN + at) // STEP] += n_lost_before[at]

    records = np.empty((n_steps, SPAN + 1), np.int16)
    n_records = 0
    for n in range(first, n_steps):
        if not (all_tones[n] or all_tones[n + 1] or all_tones[n + 2]):
            record = records[n_records]
            span = samples[n * STEP :]
            for i in range(SPAN):
                record[i] = span[i]
            record[SPAN] = min(all_lost[n], 32767)
            n_records += 1

    tones[:] = all_tones[-2:]
    n_lost[:] = all_lost[-2:]
    return records[:n_records], samples[n_steps * STEP :].copy()


class Framer:
    """One stream's way from samples to steps. A step waits until the next is complete, as a tone may begin there."""

    __slots__ = ("_dc", "_held", "_n_lost", "_run", "_tones", "_vad")

    def __init__(self) -> None:
        self._held = np.zeros(SPAN, np.int16)  # The waiting step's span, then the unfinished step.
        self._run = new_run()
        self._dc = np.zeros(2)
        self._tones = np.zeros(2, bool)  # In the step before the waiting one, and in the waiting one.
        self._n_lost = np.zeros(2, np.int64)  # In the waiting step, and in the unfinished one.
        self._vad = webrtcvad.Vad(_VAD_MODE)

    @property
    def most_held(self) -> int:
        """The most samples toward the next step that may have been taken already."""
        return len(self._held) - SPAN + SHORTEST_HOLE

    def steps(self, pcm: bytes) -> list[bytes]:
        """Take 16-bit samples, and return a record for `stack` of each new step that may be speech."""
        samples = np.frombuffer(pcm, np.int16)
        table, self._held = _cut(samples, self._held, self._run, self._dc, self._tones, self._n_lost)
        data = table.tobytes()
        is_speech = self._vad.is_speech
        ends = range(_RECORD_BYTES, len(data) + 1, _RECORD_BYTES)
        return [data[end - _RECORD_BYTES : end] for end in ends if is_speech(data[end - 2 * STEP - 2 : end - 2], RATE)]


class Steps(NamedTuple):
    """Steps of one or more streams."""

    spans: np.ndarray
    """(n_steps, SPAN) int16 samples."""
    n_lost: np.ndarray
    """(n_steps,) counts of the samples that were lost within each."""

    def take(self, which: slice | np.ndarray) -> "Steps":
        return Steps(self.spans[which], self.n_lost[which])

    @property
    def samples(self) -> np.ndarray:
        """The steps' own samples, joined."""
        return self.spans[:, -STEP:].flatten()


def stack(records: list[bytes]) -> Steps:
    """Turn records from `Framer.steps` into arrays."""
    table = np.frombuffer(b"".join(records), np.int16).reshape(-1, SPAN + 1)
    return Steps(table[:, :SPAN].copy(), table[:, SPAN].copy())
