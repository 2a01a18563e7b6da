"""Silencing the agent's echo on the caller's side, where the agent's own side of the call is to hand.

The echo's loudness rises and falls with the agent's, a little later and weaker. That holds through any codec and
handset, so envelopes are compared and not waveforms. Two voices seldom agree by chance in both of two bands.
"""

import numpy as np
from numba import njit

_FRAME = 80  # Samples for each point of an envelope: 10 ms. The other lengths count such frames.
_SEGMENT = 16  # Frames that are silenced or kept together.
_LOOK_AHEAD = 8  # The agent's side may arrive so much later than its echo.
_DELAYS = 90 + _LOOK_AHEAD
_WINDOWS = ((128, 0.76), (56, 0.94))
"""Frames that are compared, up to a segment's end, and the correlation that shows echo over so many. Just after the
caller's turn, only the shorter window is free of the caller's own speech."""
_LONGEST = _WINDOWS[0][0]
_HYSTERESIS = 0.12  # So much less correlation will do if the segment before was echo.

_PATIENCE = 30 * _FRAME  # Samples of the caller with none of the agent, after which the agent's side counts as silent.
_MOST_AHEAD = 60_000  # Frames of the agent that are kept for the caller's next piece: ten minutes.
_MAX_GAIN = 0.6  # Of the echo's amplitude against the agent's.
_AUDIBLE = 100  # The RMS from which the agent's side can cause an echo.


@njit(cache=True, fastmath=True)
def _envelopes(samples: np.ndarray) -> np.ndarray:
    """Return the power (2, n_frames) of each whole frame of int16 `samples`: all of it but DC, and its treble."""
    powers = np.empty((2, len(samples) // _FRAME), np.float32)
    for n in range(powers.shape[1]):
        frame = samples[n * _FRAME :]
        total = squares = treble = np.float32(0)
        for i in range(_FRAME):
            total += np.float32(frame[i])
            squares += np.float32(frame[i]) ** 2
        for i in range(_FRAME - 2):
            treble += (np.float32(frame[i]) - 2 * np.float32(frame[i + 1]) + np.float32(frame[i + 2])) ** 2
        powers[0, n] = abs(squares / _FRAME - (total / _FRAME) ** 2)
        powers[1, n] = treble / _FRAME
    return powers


@njit(cache=True, fastmath=True)
def _correlations(caller: np.ndarray, agent: np.ndarray) -> np.ndarray:
    """Correlate the powers `caller`, as smoothed amplitudes, with each stretch of the longer `agent`."""
    heard = np.sqrt(caller[1:] + caller[:-1])
    sent = np.sqrt(agent[1:] + agent[:-1])
    heard -= heard.mean()
    heard_spread = (heard * heard).sum()
    found = np.empty(len(sent) - len(heard) + 1, np.float32)
    for start in range(len(found)):
        stretch = sent[start:]
        total = squares = products = np.float32(0)
        for i in range(len(heard)):
            total += stretch[i]
            squares += stretch[i] * stretch[i]
            products += stretch[i] * heard[i]
        found[start] = products / np.sqrt(max((squares - total * total / len(heard)) * heard_spread, 1))
    return found


@njit(cache=True)
def _is_echo(caller: np.ndarray, agent: np.ndarray, was_echo: bool) -> bool:
    """Judge a segment by the envelopes up to its end. The caller's are shorter at the start of the call."""
    if agent[0].max() < _AUDIBLE**2:
        return False
    for length, correlation in _WINDOWS:
        least = correlation - _HYSTERESIS * was_echo
        if length <= caller.shape[1]:
            heard = caller[:, -length:]
            sent = agent[:, -length - _DELAYS :]
            whole = _correlations(heard[0], sent[0])
            if whole.max() > least:
                both = (whole + _correlations(heard[1], sent[1])) / 2
                start = both.argmax()
                if both[start] > least and heard[0].sum() < _MAX_GAIN**2 * sent[0, start : start + length].sum():
                    return True
    return False


class EchoSuppressor:
    """Takes both sides of one call as 16-bit samples at 8 kHz, and holds back up to 0.24 s of the caller's.

    The sides need no common clock. Give the agent's samples first, and then the caller's up to the same moment.
    """

    def __init__(self) -> None:
        self._agent = self._caller = np.zeros((2, 0), np.float32)
        self._agent_rest = self._held = b""
        self._agent_came = self._was_echo = False
        self._n_alone = 0

    @property
    def n_held(self) -> int:
        """The caller's samples that are held back."""
        return len(self._held) // 2

    def add_agent(self, pcm: bytes) -> None:
        data = self._agent_rest + pcm
        powers = _envelopes(np.frombuffer(data, np.int16))
        self._agent_rest = data[2 * _FRAME * powers.shape[1] :]
        self._agent = np.concatenate([self._agent, powers], 1)[:, -_MOST_AHEAD:]
        self._agent_came |= bool(pcm)

    def clean(self, pcm: bytes, last: bool = False) -> bytes:
        """Take the caller's next samples, and return those that have been judged. `last` gives up the rest."""
        self._fill_agents_gap(len(pcm) // 2)
        data = bytearray(self._held + pcm)
        samples = np.frombuffer(data, np.int16)
        caller = np.concatenate([self._caller, _envelopes(samples)], 1)
        n_frames = len(samples) // _FRAME
        n_missing = max(n_frames + _LONGEST + _DELAYS - self._agent.shape[1], 0)
        agent = np.concatenate([np.zeros((2, n_missing), np.float32), self._agent], 1)

        n_judged = max(n_frames - _LOOK_AHEAD, 0) // _SEGMENT * _SEGMENT
        for end in range(_SEGMENT, n_judged + 1, _SEGMENT):
            heard = caller[:, : end - n_frames][:, -_LONGEST:]
            sent = agent[:, : agent.shape[1] + end + _LOOK_AHEAD - n_frames][:, -_LONGEST - _DELAYS :]
            self._was_echo = _is_echo(heard.copy(), sent.copy(), self._was_echo)
            if self._was_echo:
                samples[(end - _SEGMENT) * _FRAME : end * _FRAME] = 0

        self._caller = caller[:, : caller.shape[1] + n_judged - n_frames][:, -_LONGEST:].copy()
        self._agent = agent[:, -(n_frames - n_judged + _LONGEST + _DELAYS) :].copy()
        n_bytes = len(data) if last else 2 * _FRAME * n_judged
        self._held = bytes(data[n_bytes:])
        return bytes(data[:n_bytes])

    def _fill_agents_gap(self, n_samples: int) -> None:
        """Put back the agent's silence, during which many platforms send nothing."""
        self._n_alone = 0 if self._agent_came else self._n_alone + n_samples
        if self._n_alone > _PATIENCE:
            self.add_agent(bytes(2 * self._n_alone))
            self._n_alone = 0
        self._agent_came = False
