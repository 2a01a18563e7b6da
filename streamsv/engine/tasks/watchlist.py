"""Screening a call against the watchlist: after fixed amounts of speech, before any decision, and at its end."""

from collections.abc import Sequence

from streamsv.engine.context import CallContext, Task, Veto
from streamsv.engine.extractor import OnlineExtractor
from streamsv.engine.messages import CallSnapshot, WatchlistHit
from streamsv.verify.model import Model, Utterance
from streamsv.verify.outcomes import Reason
from streamsv.verify.sequential import MIN_SECONDS
from streamsv.verify.statistics import DECISION_BLOCKS, LATEST_BLOCKS, pooled_of
from streamsv.verify.voiceprint import seconds_of
from streamsv.verify.watchlist import WatchlistMatch

_SCREENINGS = (3, 8, 18, DECISION_BLOCKS)
"""Counts of blocks at which the whole call is screened. The first is a claim's first look."""
_INTERVAL = 2 * LATEST_BLOCKS
"""Blocks between later screenings, which are of the latest speech."""


def _next_screening(position: int) -> int:
    return next((count for count in _SCREENINGS if count > position), position + _INTERVAL)


class WatchlistTask(Task):
    """Reports one hit at most, and then forbids every request."""

    def __init__(self, context: CallContext) -> None:
        super().__init__(context)
        self._match: WatchlistMatch | None = None
        self._screened: dict[tuple[OnlineExtractor, int], int] = {}
        """The position of the latest screening, for each extractor and each new start that it has made."""

    def hear(self) -> None:
        if self._match or not self.context.config.watchlists:
            return
        for extractor in self.context.extractors.values():
            is_due = extractor.position >= _next_screening(self._screened.get((extractor, extractor.n_starts), 0))
            if extractor.new_block and is_due and not extractor.stats.may_be_echo:
                self._screen_call(extractor)

    def check(self, claimed: Sequence[tuple[Model, Utterance]]) -> None:
        """Screen the call's speech, and the voiceprints that it has matched.

        A match takes less speech than a hit does. The voiceprint has more, and is now known to be the caller's voice.
        """
        if not self.context.config.watchlists:
            return
        for extractor in self.context.extractors.values():
            self._screen_call(extractor)
        for model, utterance in claimed:
            self._screen(model, utterance)

    def finish(self) -> None:
        self.check(())

    def describe(self, snapshot: CallSnapshot) -> None:
        snapshot.watchlist = self._match.entry if self._match else None

    def _screen_call(self, extractor: OnlineExtractor) -> None:
        """Screen an extractor's speech, if it has had any since the last time."""
        key = extractor, extractor.n_starts
        if self._screened.get(key, 0) == extractor.position:
            return
        self._screened[key] = extractor.position
        stats = extractor.stats
        pooled = stats.pooled if stats.position <= DECISION_BLOCKS else pooled_of(stats.latest)
        if seconds_of(pooled) >= MIN_SECONDS:
            self._screen(extractor.model, extractor.model.utterance(pooled))

    def _screen(self, model: Model, utterance: Utterance) -> None:
        for watchlist in self.context.config.watchlists:
            if self._match or watchlist.model.extractor != model.extractor:
                continue
            if match := watchlist.screen(utterance):
                self._match = match
                self.context.emit(WatchlistHit(match, self.context.extractor.stats.speech_seconds))
                self.context.forbid(Veto(Reason.WATCHLIST, match.detail))
