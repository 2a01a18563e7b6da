"""Cutting a stream into steps of 30 ms, and webrtcvad's first say on which of them might be speech."""

import numpy as np
import webrtcvad

from streamsv.audio import RATE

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


class Framer:
    """One stream's unfinished step and voice detector."""

    __slots__ = ("_rest", "_vad")

    def __init__(self) -> None:
        self._rest = bytes(2 * (SPAN - STEP))
        self._vad = webrtcvad.Vad(_VAD_MODE)

    @property
    def n_held(self) -> int:
        """Samples of the unfinished step."""
        return len(self._rest) // 2 - (SPAN - STEP)

    def spans(self, pcm: bytes) -> list[bytes]:
        """Take 16-bit samples; give the SPAN samples of each newly complete step that webrtcvad passes."""
        data, is_speech = self._rest + pcm, self._vad.is_speech
        ends = range(2 * SPAN, len(data) + 1, 2 * STEP)
        self._rest = data[2 * STEP * len(ends) :]
        return [data[end - 2 * SPAN : end] for end in ends if is_speech(data[end - 2 * STEP : end], RATE)]


def stack(spans: list[bytes]) -> np.ndarray:
    """The spans as one int16 array, (n_steps, SPAN)."""
    return np.frombuffer(b"".join(spans), np.int16).reshape(-1, SPAN)
