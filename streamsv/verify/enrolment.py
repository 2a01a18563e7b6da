"""Turning speech into a voiceprint, or saying why it will not do."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from streamsv.features.quality import NOTABLE_LOSS, clipping, loss, no_treble, wrong_law
from streamsv.verify.digits.models import fits_its_text
from streamsv.verify.model import Model
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.scorer import Scorer
from streamsv.verify.sequential import FURTHER_TRY
from streamsv.verify.statistics import CallStatistics
from streamsv.verify.two_voices import holds_two_voices
from streamsv.verify.voiceprint import Voiceprint

MIN_SECONDS = 5.0


@dataclass(frozen=True, eq=False)
class EnrolledVoice:
    """A speaker's stored voiceprint, and a scorer whose model can read it."""

    scorer: Scorer
    voiceprint: Voiceprint


@dataclass(frozen=True, eq=False)
class Enrolment:
    verdict: Verdict
    voiceprint: Voiceprint | None = None
    """What to store, if the verdict is `enrolled`."""


def voiceprint_of(model: Model, heard: Sequence[CallStatistics]) -> Voiceprint | None:
    """With no checks. None if there was no speech at all."""
    prints = [
        Voiceprint(
            model.extractor,
            h.seen,
            e.pooled.copy(),
            e.gmm_stats.copy(),
            h.signature[None],
            dict(e.embeddings),
            e.digits,
        )
        for e in heard
        if (h := e.handset)
    ]
    return reduce(operator.add, prints) if prints else None


def enrol(scorer: Scorer, speaker: str, heard: Sequence[CallStatistics]) -> Enrolment:
    """A first voiceprint, from one or more recordings."""
    voiceprint = voiceprint_of(scorer.model, heard)
    seconds = voiceprint.speech_seconds if voiceprint else 0
    verdict = Verdict(Decision.ENROLLED, speech_seconds=seconds, handset=heard[-1].handset_name)
    if voiceprint is None or seconds < MIN_SECONDS:
        detail = f"too little speech: {seconds:.1f} s, and enrolment needs {MIN_SECONDS:g} s (20 s is better)"
        return Enrolment(replace(verdict, decision=Decision.NOT_ENOUGH_SPEECH, detail=detail))
    quality = np.add.reduce([stats.quality for stats in heard])
    fault = scorer.model.line_fault(voiceprint.pooled, quality)
    refusals = {
        Reason.CLIPPING: clipping(quality),
        Reason.DISTORTED: wrong_law(quality),
        Reason.POOR_AUDIO: fault.detail if fault and fault.is_fatal else no_treble(quality),
    }
    for reason, cause in refusals.items():
        if cause:
            return Enrolment(replace(verdict, decision=Decision.ERROR, reason=reason, detail=cause))
    if not all(fits_its_text(alignment) for stats in heard for alignment in stats.alignments):
        detail = "the speech does not seem to be the digits of its text, and those alone"
        return Enrolment(replace(verdict, decision=Decision.ERROR, reason=Reason.WRONG_DIGITS, detail=detail))
    if holds_two_voices(scorer, speaker, heard):
        detail = "the speech seems to hold two voices; enrol from the caller's side alone"
        return Enrolment(replace(verdict, decision=Decision.ERROR, reason=Reason.TWO_VOICES, detail=detail))
    return Enrolment(verdict, voiceprint)


def add_to(known: EnrolledVoice, speaker: str, new: Enrolment, heard: Sequence[CallStatistics]) -> Enrolment:
    """Add `new` to a stored voiceprint if each recording verifies against it, as heard by the model that can read it.

    A voiceprint from another model cannot be added to, so the new one takes its place.
    """
    if new.voiceprint is None:
        return new
    scorer, claimed = known.scorer, known.scorer.claimed({speaker: known.voiceprint})
    llrs = [scorer.llrs(scorer.scores(claimed, e.pooled, e.gmm_stats, e.handset))[0] for e in heard if e.handset]
    if not llrs:
        detail = "no speech came after the request, and a voiceprint from an earlier model needs some"
        return Enrolment(replace(new.verdict, decision=Decision.NOT_ENOUGH_SPEECH, detail=detail))
    verdict = replace(new.verdict, score=float(np.min(llrs)))
    is_faint = any(stats.is_faint for stats in heard)
    is_in_doubt = is_faint or any(loss(e.quality, NOTABLE_LOSS) for e in heard if e.handset)
    threshold = scorer.threshold(FURTHER_TRY if is_in_doubt else 1)
    if not np.min(llrs) >= threshold or (is_faint and known.voiceprint.may_hold_echo):
        decision, reason = (
            (Decision.REJECT, Reason.VOICE_MISMATCH)
            if np.min(llrs) < scorer.reject_threshold and not is_in_doubt
            else (Decision.INCONCLUSIVE, Reason.UNCERTAIN)
        )
        detail = "the speech did not verify against the stored voiceprint, which is unchanged"
        return Enrolment(replace(verdict, decision=decision, reason=reason, detail=detail))
    same_model = known.voiceprint.extractor == new.voiceprint.extractor
    return Enrolment(verdict, known.voiceprint + new.voiceprint if same_model else new.voiceprint)
