"""The decision rule: looks at the score after fixed amounts of speech, then a watch for another voice."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from streamsv.verify.evidence import ATTENTION, PASSAGE, WINDOW, Block, Evidence, speech_of
from streamsv.verify.opinion import SHARE
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.scoring import Claimed, Scorer
from streamsv.verify.voiceprint import seconds_of

LOOKS = (3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 26, 31, ATTENTION)
"""Counts of blocks. A threshold is fitted to the highest score at any of them, so the promise covers them all."""
OPINION_LOOK = 8
"""A second opinion is asked here and at the last look, about claims that are still undecided."""
MIN_SECONDS = 1.5
REJECT_EARLY_BELOW = -6.0
REVOKE_BELOW = -2.0
WARY_BELOW = 1.5

Verdicts = Iterator[tuple[int, Verdict]]
"""Each with the row of the claim that it is about."""


class Trial:
    """Claims made at one moment of a call, through to their decisions and any revocation.

    Its speech starts at most a WINDOW before that moment. Every comparison is written so that NaN fails closed.
    """

    def __init__(self, scorer: Scorer, claimed: Claimed, evidence: Evidence, attempt: int = 0) -> None:
        self._scorer, self._claimed, self._evidence = scorer, claimed, evidence
        self._share = 0.25**attempt  # of the false-accept rate: trying again must not add much to it
        self._advised = np.array([embedding is not None for embedding in claimed.embeddings])
        self._thresholds = np.where(self._advised, *(scorer.threshold(self._share * s) for s in (1 - SHARE, 1)))
        self._embedding: np.ndarray | None = None
        self._asked = self._final = self._watching = False
        self._window = deque(evidence.latest)
        self._earlier = np.zeros_like(evidence.pooled)  # the first of what has left the window
        self._n_blocks, self._n_earlier = len(self._window), 0
        self._late = evidence.position > PASSAGE
        self._whole_call = evidence.position <= WINDOW
        self._next_watch = 0
        self._pending, self._accepted = np.ones(len(claimed), bool), np.zeros(len(claimed), bool)
        self.undecided = True
        self.wary = False
        """The watch is in doubt, and wants to hear every block."""
        self.ratios: np.ndarray | None = None
        """From the latest look."""
        self.question: np.ndarray | None = None
        """Speech to be embedded by the large network. `advise` must follow before anything else is heard."""

    @property
    def over(self) -> bool:
        return not (self.undecided or self._accepted.any())

    def standing(self) -> tuple[float | None, float]:
        """The first claim's latest score, and what it must reach."""
        return None if self.ratios is None else float(self.ratios[0]), float(self._thresholds[0])

    def start(self) -> Verdicts:
        """A claim that comes late is looked at at once."""
        if self._n_blocks >= LOOKS[0]:
            yield from self._look(final=False)

    def hear(self, block: Block) -> Verdicts:
        self._window.append(block)
        self._n_blocks += 1
        while self._window[0].position <= block.position - WINDOW:
            leaving = self._window.popleft()
            if self._n_earlier < ATTENTION:
                self._earlier += leaving.pooled
                self._n_earlier += 1
        if not (self.undecided or self._watching):
            self._scorer, self._claimed, self._watching = self._scorer.for_watching, self._claimed.for_watching(), True
        if self._n_earlier >= PASSAGE and block.position >= self._next_watch and block.position % 2 == 0:
            self._next_watch = block.position + PASSAGE
            yield from self._watch()
        if self.undecided and self._n_blocks in LOOKS:
            yield from self._look(final=self._n_blocks == LOOKS[-1])

    def finish(self) -> Verdicts:
        """The caller has hung up."""
        if self.undecided and self._seconds() >= MIN_SECONDS:
            yield from self._look(final=True)
        if self.question is None:
            detail = f"a decision needs at least {MIN_SECONDS} s of speech"
            yield from self._settle(self._pending, Decision.NOT_ENOUGH_SPEECH, None, None, detail)

    def advise(self, embedding: np.ndarray | None) -> Verdicts:
        """Take the answer to `question`, or None if there is none to be had, and finish the look that asked it."""
        assert self.ratios is not None
        self.question, ratios = None, self.ratios
        if embedding is not None:
            self._embedding = embedding if self._embedding is None else self._embedding + embedding
            fused = self._scorer.second_ratios(self._claimed, ratios, self._embedding, self._seconds())
            ratios = np.where(self._advised, fused, ratios)
            yield from self._accept(fused >= self._scorer.second_threshold(self._share * SHARE), ratios)
        yield from self._refuse(ratios)

    def abandon(self, decision: Decision, reason: Reason, detail: str | None = None) -> Verdicts:
        """Give every undecided claim this decision."""
        return self._settle(self._pending, decision, reason, self.ratios, detail)

    def revoke(self, reason: Reason, detail: str | None = None) -> Verdicts:
        return self._settle(self._accepted, Decision.REVOKED, reason, None, detail)

    def _speech(self) -> np.ndarray:
        return sum((block.pooled for block in self._window), self._earlier)

    def _seconds(self) -> float:
        return seconds_of(self._speech())

    def _recent(self, n_blocks: int) -> np.ndarray:
        return np.add.reduce([block.pooled for block in list(self._window)[-n_blocks:]])

    def _look(self, final: bool) -> Verdicts:
        scorer, claimed, evidence = self._scorer, self._claimed, self._evidence
        if evidence.handset is None:
            return
        if self._whole_call:
            ratios = scorer.ratios(scorer.scores(claimed, self._speech(), evidence.mixtures, evidence.handset))
        else:
            ratios = scorer.late_ratios(claimed, self._speech())
        self.ratios, self._final = ratios, final
        yield from self._accept(ratios >= self._thresholds, ratios)
        due = final or (self._n_blocks >= OPINION_LOOK and not self._asked)
        if due and (self._pending & self._advised).any():
            self.question, self._asked = speech_of(self._window), True
        else:
            yield from self._refuse(ratios)

    def _accept(self, passed: np.ndarray, ratios: np.ndarray) -> Verdicts:
        if self._late and passed.any():
            passed &= self._scorer.network_ratios(self._claimed, self._recent(PASSAGE)) >= 0
        return self._settle(self._pending & passed, Decision.ACCEPT, Reason.VOICE_MATCH, ratios)

    def _refuse(self, ratios: np.ndarray) -> Verdicts:
        failed = ratios < (0 if self._final else REJECT_EARLY_BELOW)
        yield from self._settle(self._pending & failed, Decision.REJECT, Reason.VOICE_MISMATCH, ratios)
        if self._final:
            yield from self._settle(self._pending, Decision.INCONCLUSIVE, Reason.UNCERTAIN, ratios)

    def _watch(self) -> Verdicts:
        """The latest speech must be like the voiceprint and like the call's earlier speech, on average."""
        if not self._accepted.any():
            return
        ratios = self._scorer.watch_ratios(self._claimed, self._earlier, self._recent(WINDOW))
        self.wary = bool((ratios[self._accepted] < WARY_BELOW).any())
        yield from self._settle(
            self._accepted & ~(ratios >= REVOKE_BELOW), Decision.REVOKED, Reason.VOICE_CHANGED, ratios
        )

    def _settle(
        self,
        which: np.ndarray,
        decision: Decision,
        reason: Reason | None,
        ratios: np.ndarray | None,
        detail: str | None = None,
    ) -> Verdicts:
        evidence, rows = self._evidence, which.nonzero()[0]
        if not len(rows):
            return
        self._pending[rows], self._accepted[rows] = False, decision is Decision.ACCEPT
        self.undecided = bool(self._pending.any())
        for row in rows.tolist():
            score = float(ratios[row]) if ratios is not None and math.isfinite(ratios[row]) else None
            same = self._claimed.same_handset(row, evidence.handset) if evidence.handset else None
            yield row, Verdict(decision, reason, detail, score, evidence.speech_seconds, evidence.handset_name, same)
