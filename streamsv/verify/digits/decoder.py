"""Listening for a string of digits, until it has been said or will not be."""

import numpy as np

from streamsv.features.cave import REACH, speech_mean, with_deltas
from streamsv.features.framing import HOP
from streamsv.verify.digits.models import MARGIN, WORLD_MARGIN, DigitAlignment, Digits

_PAUSE = 60  # frames of silence that end a text which has been said
_GIVE_UP = 300  # and one which has not
_LOUDER = 2.3  # nats, 10 dB


def seconds_allowed(text: str) -> float:
    return 10 + 1.5 * len(text)


class DigitDecoder:
    """A streaming search with a running mean finds the pauses. The verdict comes from all the frames, with theirs."""

    def __init__(self, digits: Digits, text: str) -> None:
        self.text, self._digits, self._search = text, digits, digits.search(text)
        self._rest = np.zeros(1, np.int16)
        self._statics = digits.front_end.statics(self._rest)
        self._n_searched, self._level = 0, -np.inf
        self._checked = False  # in this pause
        self._said: DigitAlignment | None = None

    def hear(self, samples: np.ndarray, spoken: bool) -> bool:
        """Whether it is over. `spoken` says that the gate has passed some speech since it began."""
        samples = np.concatenate([self._rest, samples])
        new = self._digits.front_end.statics(samples)
        self._rest, self._statics = samples[HOP * len(new) :], np.concatenate([self._statics, new])
        if spoken:
            self._advance()
            if self._search.quiet < _PAUSE:
                self._checked = False
            elif not self._checked and self._search.shortfall < WORLD_MARGIN:
                self._checked, alignment = True, self.alignment()
                self._said = alignment if alignment and alignment.shortfall < MARGIN else None
        return (
            bool(self._said) or self._search.quiet >= _GIVE_UP or len(self._statics) > 100 * seconds_allowed(self.text)
        )

    def alignment(self) -> DigitAlignment | None:
        return self._said or self._digits.align(self.text, self._statics)

    def _advance(self) -> None:
        statics, stop = self._statics, len(self._statics) - REACH
        if stop <= self._n_searched:
            return
        if (mean := speech_mean(statics))[0] > self._level + _LOUDER:  # what seemed speech so far was background
            self._search.restart()
            self._n_searched, self._level = 0, mean[0]
        first = max(self._n_searched - REACH, 0)
        self._search.advance(with_deltas(statics[first:], mean)[self._n_searched - first : stop - first])
        self._n_searched = stop
