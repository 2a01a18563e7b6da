"""The decision rule: looks at the score after fixed amounts of speech, then a watch for another voice."""

import math
from collections.abc import Iterator

import numpy as np

from streamsv.features.quality import no_quality
from streamsv.verify.line import LineFault
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.rescoring import MOST_PENALTY, SHARE
from streamsv.verify.scorer import ClaimedVoices, Scorer
from streamsv.verify.speaker_change import REVOKE_BELOW, SpeakerChange
from streamsv.verify.statistics import DECISION_BLOCKS, LATEST_BLOCKS, Block, CallStatistics, pooled_of, speech_of
from streamsv.verify.voiceprint import seconds_of

LOOKS = (3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 26, 31, DECISION_BLOCKS)
"""Counts of blocks. A threshold is fitted to the highest score at any of them, so the promise covers them all."""
LATE_LOOKS = (0, 1, 2, *LOOKS)
"""Counts of blocks since a late claim, which is one made when there was speech enough for a look already."""
RESCORING_LOOK = 8
"""A second opinion is asked here and at the last look, about claims that are still undecided."""
MIN_SECONDS = 1.5
FURTHER_TRY = 0.25
"""The share of the false-accept rate that a further try gets. Speech that may be echo counts as one."""

_FAULTY_LINE = 0.5  # Its share of the rate, as some of the tries on such a line escape the throttle.
_EARLY_MARGIN = 2.0  # Before the last look, a reject needs a ratio so much lower.
_FEW_WORDS_SECONDS, _FEW_WORDS_MARGIN = 3.0, 1.2  # A customer's first words are the likeliest to be unlike them.
_HANDOVER_BLOCKS = 8  # A claim made during speech is not rejected before so many more, as the telephone may be moving.
_LATEST_BLOCKS = 3  # An accept on twice so many or more needs these to be the same voice.
_LATEST_LEAST = 0.0
_SINCE_LEAST = 2.0  # The speech since a late claim must reach this by itself, or it could pass on another's before it.
_NOTABLE_DOUBT = 1.0  # A claim that would have passed but for so much taken off for its line is `poor_audio`.
_SHARED_LINE = "the enrolment was made on a faulty line, on which voices cannot be told apart"

Verdicts = Iterator[tuple[int, Verdict]]
"""Each with the row of the claim that it is about."""


class Trial:
    """Claims made at one moment of a call, through to their decisions and any revocation.

    A claim is judged on the latest WINDOW of speech before it, and on all since. A late claim is also judged on the
    speech since it alone, in case the telephone changed hands. Every comparison is written so that NaN fails closed.
    """

    _embedding: np.ndarray | None

    def __init__(self, scorer: Scorer, claimed: ClaimedVoices, stats: CallStatistics, attempt: int = 0) -> None:
        self._scorer, self._claimed = scorer, claimed
        self._share = FURTHER_TRY**attempt
        self._has_embedding = np.array([embedding is not None for embedding in claimed.embeddings])
        self._advised = self._has_embedding
        self._pending, self._accepted = np.ones(len(claimed), bool), np.zeros(len(claimed), bool)
        self.undecided = True
        self.wary = False
        """The watch is in doubt, and wants to hear every block."""
        self.question: np.ndarray | None = None
        """Speech to be embedded by the large network. `advise` must follow before anything else is heard."""
        self._begin(stats, list(stats.latest))

    @property
    def over(self) -> bool:
        return not (self.undecided or self._accepted.any())

    def standing(self) -> tuple[float | None, float]:
        """The first claim's latest score, and what it must reach."""
        return None if self.llrs is None else float(self.llrs[0]), float(self._thresholds()[0])

    def start(self) -> Verdicts:
        """A claim that comes late is looked at at once."""
        if self._is_late:
            yield from self._look(final=False)

    def hear(self, stats: CallStatistics, block: Block) -> Verdicts:
        """Take the caller's next block. `stats` is a new object if all earlier speech has proved to be another's."""
        if stats is not self._evidence:
            yield from self.revoke(Reason.VOICE_CHANGED, "the speech that was accepted was far fainter or louder")
            self._begin(stats, [])
        if self._watch:
            yield from self._revoke_on(self._watch.hear(self._scorer, self._claimed))
        if self.undecided:
            self._since += block.pooled
            self._quality += block.quality
            self._n_since += 1
            count = self._n_since if self._is_late else self._n_before + self._n_since
            if count in (LATE_LOOKS if self._is_late else LOOKS):
                yield from self._look(final=count == DECISION_BLOCKS)

    def finish(self) -> Verdicts:
        """The caller has hung up."""
        if self._watch:
            yield from self._revoke_on(self._watch.finish(self._scorer, self._claimed))
        if self.undecided and self._seconds() >= MIN_SECONDS:
            yield from self._look(final=True)
        if self.question is None:
            detail = f"a decision needs at least {MIN_SECONDS} s of speech"
            yield from self._settle(self._pending, Decision.NOT_ENOUGH_SPEECH, None, None, detail)

    def advise(self, embedding: np.ndarray | None) -> Verdicts:
        """Take the answer to `question`, or None if there is none to be had, and finish the look that asked it."""
        assert self.llrs is not None
        self.question, llrs = None, self.llrs
        if embedding is not None:
            self._embedding = embedding if self._embedding is None else self._embedding + embedding
            fused = self._scorer.rescored_llrs(self._claimed, llrs, self._embedding, self._seconds())
            llrs = np.where(self._advised, fused, llrs)
            threshold = self._scorer.second_threshold(self._share_of_rate() * SHARE / (1 + self._is_late))
            yield from self._accept(self._advised & (fused >= threshold), llrs, self._speech())
        yield from self._refuse(llrs)

    def abandon(self, decision: Decision, reason: Reason, detail: str | None = None) -> Verdicts:
        """Give every undecided claim this decision."""
        return self._settle(self._pending, decision, reason, self.llrs, detail)

    def revoke(self, reason: Reason, detail: str | None = None) -> Verdicts:
        return self._settle(self._accepted, Decision.REVOKED, reason, None, detail)

    def _begin(self, stats: CallStatistics, before: list[Block]) -> None:
        """Judge the claims on these blocks, and on all that follow."""
        self._evidence = stats
        self._since = np.zeros_like(stats.pooled)
        self._before = sum((block.pooled for block in before), self._since.copy())
        self._quality = sum((block.quality for block in before), no_quality())
        self._n_before, self._n_since = len(before), 0
        self._is_late = len(before) >= LOOKS[0]
        self._is_whole_call = stats.position <= LATEST_BLOCKS
        self._fault: LineFault | None = None
        self._watch: SpeakerChange | None = None
        self._embedding = None
        self._asked = self._final = False
        self.llrs: np.ndarray | None = None
        """From the latest look."""

    def _speech(self) -> np.ndarray:
        return self._before + self._since

    def _seconds(self) -> float:
        return seconds_of(self._speech())

    def _share_of_rate(self) -> float:
        return self._share * (FURTHER_TRY if self._evidence.is_faint else 1) * (_FAULTY_LINE if self._fault else 1)

    def _thresholds(self) -> np.ndarray:
        threshold = self._scorer.late_threshold if self._is_late else self._scorer.threshold
        share = self._share_of_rate()
        if not self._advised.any():
            return np.full(len(self._claimed), threshold(share))
        return np.where(self._advised, threshold(share * (1 - SHARE)), threshold(share))

    def _look(self, final: bool) -> Verdicts:
        scorer, claimed, stats, speech = self._scorer, self._claimed, self._evidence, self._speech()
        if stats.handset is None or (stats.may_be_echo and not final):
            return
        if self._is_whole_call:
            llrs = scorer.llrs(scorer.scores(claimed, speech, stats.gmm_stats, stats.handset))
        else:
            llrs = scorer.late_llrs(claimed, speech)
        self.llrs, self._final = llrs, final
        self._fault = scorer.model.line_fault(speech, self._quality)
        if self._has_embedding.any():  # Nobody has measured what a large network makes of a faulty line.
            _, penalties = scorer.shared_line(claimed.lines, speech)
            self._advised = self._has_embedding & (penalties < MOST_PENALTY) & (self._fault is None)
        thresholds = self._thresholds()
        if self._is_late and seconds_of(self._since) >= MIN_SECONDS:
            alone = scorer.late_llrs(claimed, self._since)
            yield from self._accept((llrs >= thresholds) & (alone >= _SINCE_LEAST), llrs, speech)
            yield from self._accept(alone >= thresholds, alone, self._since)
        else:
            yield from self._accept(llrs >= thresholds, llrs, speech)
        is_due = final or (self._n_before + self._n_since >= RESCORING_LOOK and not self._asked)
        if is_due and (self._pending & self._advised).any():
            self.question, self._asked = speech_of(stats.latest), True
        elif self.undecided:
            yield from self._refuse(llrs)

    def _accept(self, passed: np.ndarray, llrs: np.ndarray, speech: np.ndarray) -> Verdicts:
        """Accept the claims that `passed` on `speech`, unless its end is another voice or the line is broken."""
        passed = passed & self._pending
        if not passed.any() or (self._fault and self._fault.is_fatal):
            return
        passed &= self._ends_alike(speech) & ~(self._claimed.may_hold_echo & self._evidence.is_faint)
        if passed.any():
            self._watch = self._watch or SpeakerChange(self._evidence, speech)
            yield from self._settle(passed, Decision.ACCEPT, Reason.VOICE_MATCH, llrs)

    def _ends_alike(self, speech: np.ndarray) -> np.ndarray:
        """Say for each claim whether the latest blocks are the voice of the voiceprint and of the rest of `speech`."""
        latest = self._latest()
        if seconds_of(speech) < 2 * seconds_of(latest):
            return np.ones_like(self._pending)
        return self._scorer.watch_ratios(self._claimed, speech - latest, latest) >= _LATEST_LEAST

    def _latest(self) -> np.ndarray:
        return pooled_of(list(self._evidence.latest)[-_LATEST_BLOCKS:])

    def _refuse(self, llrs: np.ndarray) -> Verdicts:
        """Settle the claims that have failed, and at the last look all that are left."""
        if self._fault:
            yield from self._refuse_on_faulty_line(self._fault, llrs)
            return
        if not (self._final or (llrs < self._scorer.reject_threshold - _EARLY_MARGIN).any()):
            return
        doubts = self._scorer.line_doubts(self._claimed, self._speech())
        yield from self._settle(self._failed(llrs + doubts), Decision.REJECT, Reason.VOICE_MISMATCH, llrs)
        if self._final:
            held_back = self._pending & (doubts > _NOTABLE_DOUBT) & (llrs + doubts >= self._thresholds())
            yield from self._settle(held_back, Decision.INCONCLUSIVE, Reason.POOR_AUDIO, None, _SHARED_LINE)
            detail = "the speech is so faint that it may be echo" if self._evidence.is_faint else None
            yield from self._settle(self._pending, Decision.INCONCLUSIVE, Reason.UNCERTAIN, llrs, detail)

    def _refuse_on_faulty_line(self, fault: LineFault, llrs: np.ndarray) -> Verdicts:
        """Reject nobody. Where a voice could have been accepted, one that is plainly another's is `uncertain`.

        `poor_audio` does not count toward the throttle, so it would give an impostor any number of tries.
        """
        if not (self._final or (fault.is_fatal and self._n_before + self._n_since >= RESCORING_LOOK)):
            return
        if not fault.is_fatal:
            unlike = self._pending & (llrs < self._scorer.reject_threshold)
            yield from self._settle(unlike, Decision.INCONCLUSIVE, Reason.UNCERTAIN, llrs, fault.detail)
        yield from self._settle(self._pending, Decision.INCONCLUSIVE, Reason.POOR_AUDIO, None, fault.detail)

    def _failed(self, llrs: np.ndarray) -> np.ndarray:
        """Say which of the open claims are plainly another voice's."""
        may_be_moving = self._n_before and self._n_since < _HANDOVER_BLOCKS and not self._final
        if self._evidence.is_faint or may_be_moving:
            return np.zeros_like(self._pending)
        threshold = self._scorer.reject_threshold - (0 if self._final else _EARLY_MARGIN)
        if self._final and self._seconds() < _FEW_WORDS_SECONDS:
            threshold -= _FEW_WORDS_MARGIN
        failed = self._pending & (llrs < threshold)
        if self._n_before and failed.any():
            latest = self._since if self._n_since else self._latest()
            failed &= self._scorer.late_llrs(self._claimed, latest) < (threshold if self._n_since else 0)
        return failed

    def _revoke_on(self, llrs: np.ndarray | None) -> Verdicts:
        if llrs is not None and self._watch:
            self.wary = bool(self._watch.in_doubt[self._accepted].any())
            changed = self._accepted & ~(llrs >= REVOKE_BELOW)
            yield from self._settle(changed, Decision.REVOKED, Reason.VOICE_CHANGED, llrs)

    def _settle(
        self,
        which: np.ndarray,
        decision: Decision,
        reason: Reason | None,
        llrs: np.ndarray | None,
        detail: str | None = None,
    ) -> Verdicts:
        stats, rows = self._evidence, which.nonzero()[0]
        if not len(rows):
            return
        self._pending[rows], self._accepted[rows] = False, decision is Decision.ACCEPT
        if self.undecided and not self._pending.any():
            self.undecided = False
            self._scorer, self._claimed = self._scorer.for_watching, self._claimed.for_watching()
        for row in rows.tolist():
            score = float(llrs[row]) if llrs is not None and math.isfinite(llrs[row]) else None
            same = self._claimed.same_handset(row, stats.handset) if stats.handset else None
            yield row, Verdict(decision, reason, detail, score, stats.speech_seconds, stats.handset_name, same)
