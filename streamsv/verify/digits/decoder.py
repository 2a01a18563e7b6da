"""Listening for a string of digits, until it has been said or will not be."""

import numpy as np

from streamsv.audio import RATE
from streamsv.features.cave import REACH, speech_mean, with_deltas
from streamsv.features.framing import HOP
from streamsv.verify.digits.models import MARGIN, WORLD_MARGIN, DigitAlignment, Digits
from streamsv.verify.digits.text import seconds_allowed

_PAUSE = 60  # Frames of silence that end a text which has been said.
_LONG_PAUSE = 300  # Frames of silence that end one which has been begun.
_LOUDER = 2.3  # Nats, or 10 dB.
_WORD_OR_TWO = 70  # Loud frames. No more than these before a long pause, such as "okay", are no attempt at the text.
_LOUD = 3.0  # A frame is loud within so many nats of the speech's mean energy.


class DigitDecoder:
    """A streaming Viterbi search, with a running mean, finds the pauses. The alignment is made from all the frames."""

    def __init__(self, digits: Digits, text: str) -> None:
        self._digits = digits
        self._text = text
        self._search = digits.search(text)
        self._unframed = np.zeros(1, np.int16)
        self._statics = digits.front_end.statics(self._unframed)
        self._n_frames_left = seconds_allowed(text) * RATE / HOP
        self._n_searched = 0
        self._energy = -np.inf
        self._has_checked_pause = False
        self._said: DigitAlignment | None = None
        self._false_start_energy = -np.inf

    def hear(self, samples: np.ndarray, has_spoken: bool) -> bool:
        """Take int16 samples, and say whether the digits are over. `has_spoken` is the neural VAD's view so far."""
        samples = np.concatenate([self._unframed, samples])
        new = self._digits.front_end.statics(samples)
        self._unframed = samples[HOP * len(new) :]
        self._statics = np.concatenate([self._statics, new])
        self._n_frames_left -= len(new)
        if has_spoken and self._statics[:, 0].max(initial=-np.inf) > self._false_start_energy - _LOUD:
            self._advance()
            self._check_at_pause()
        if not self._said and self._search.quiet >= _LONG_PAUSE:
            self._drop_any_false_start()
        return bool(self._said) or self._search.quiet >= _LONG_PAUSE or self._n_frames_left < 0

    def alignment(self) -> DigitAlignment | None:
        """Align what has been heard to the text. Returns None if it is too short for that."""
        return self._said or self._digits.align(self._text, self._statics)

    def _advance(self) -> None:
        """Search the frames whose deltas are now known."""
        stop = len(self._statics) - REACH
        if stop <= self._n_searched:
            return
        mean = speech_mean(self._statics)
        if mean[0] > self._energy + _LOUDER:  # What seemed to be speech so far was background.
            self._search.restart()
            self._n_searched = 0
            self._energy = mean[0]
        first = max(self._n_searched - REACH, 0)
        frames = with_deltas(self._statics[first:], mean)
        self._search.advance(frames[self._n_searched - first : stop - first])
        self._n_searched = stop

    def _check_at_pause(self) -> None:
        """Once in each pause, see whether the whole text has been said."""
        if self._search.quiet < _PAUSE:
            self._has_checked_pause = False
        elif not self._has_checked_pause and self._search.shortfall < WORLD_MARGIN:
            self._has_checked_pause = True
            alignment = self.alignment()
            self._said = alignment if alignment and alignment.shortfall < MARGIN else None

    def _drop_any_false_start(self) -> None:
        """If only a word or two came before a long pause, forget them, and wait for speech as loud as they were."""
        energy = speech_mean(self._statics)[0]
        if np.count_nonzero(self._statics[:, 0] > energy - _LOUD) <= _WORD_OR_TWO:
            self._statics = self._statics[-_PAUSE:]
            self._search.restart()
            self._n_searched = 0
            self._energy = -np.inf
            self._false_start_energy = energy
