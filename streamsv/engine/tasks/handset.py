"""Publishing the call's handset decision, once."""

from collections.abc import Sequence

from streamsv.engine.context import Task
from streamsv.engine.messages import CallSnapshot, HandsetDecided
from streamsv.handset.compensation import compensation_for
from streamsv.verify.model import Model, Utterance


class HandsetTask(Task):
    """Waits while the speech may be echo, unless a decision or the call's end comes first."""

    _has_announced = False

    def hear(self) -> None:
        if not self._has_announced and not self.context.extractor.stats.may_be_echo:
            self._announce()

    def check(self, claimed: Sequence[tuple[Model, Utterance]]) -> None:
        self._announce()

    def finish(self) -> None:
        self._announce()

    def describe(self, snapshot: CallSnapshot) -> None:
        extractor = self.context.extractor
        snapshot.handset = extractor.stats.handset_name
        snapshot.phi = extractor.phi
        if handset := extractor.handset_so_far():
            names = extractor.model.handsets.names.tolist()
            snapshot.handset_shares = dict(zip(names, handset.shares.round(3).tolist(), strict=True))
            snapshot.jensen = handset.jensen

    def _announce(self) -> None:
        stats = self.context.extractor.stats
        if self._has_announced or not (stats.handset and stats.handset_name):
            return
        self._has_announced = True
        decided = HandsetDecided(
            handset=stats.handset_name,
            jensen=stats.handset.jensen,
            misfit=stats.handset.misfit,
            compensation=compensation_for(self.context.config.policy.approach, stats.handset),
            speech_seconds=stats.speech_seconds,
        )
        self.context.emit(decided)
