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
from streamsv.verify.policy import FURTHER_TRY
from streamsv.verify.scorer import Scorer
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
    """What came of an enrolment's speech."""

    verdict: Verdict
    voiceprint: Voiceprint | None = None
    """What to store. There is none unless the verdict is `enrolled`."""


def voiceprint_of(model: Model, recordings: Sequence[CallStatistics]) -> Voiceprint | None:
    """Sum the recordings' statistics into a voiceprint, with no checks. Returns None if they hold no speech."""
    voiceprints = [
        Voiceprint(
            extractor=model.extractor,
            seen=stats.handset.seen,
            pooled=stats.pooled.copy(),
            gmm_stats=stats.gmm_stats.copy(),
            signatures=stats.handset.signature[None],
            embeddings=dict(stats.embeddings),
            digits=stats.digits,
        )
        for stats in recordings
        if stats.handset
    ]
    return reduce(operator.add, voiceprints) if voiceprints else None


def enrol(scorer: Scorer, speaker: str, recordings: Sequence[CallStatistics]) -> Enrolment:
    """Make a first voiceprint from one or more recordings, if they pass every check."""
    voiceprint = voiceprint_of(scorer.model, recordings)
    seconds = voiceprint.speech_seconds if voiceprint else 0
    verdict = Verdict(Decision.ENROLLED, speech_seconds=seconds, handset=recordings[-1].handset_name)
    if voiceprint is None or seconds < MIN_SECONDS:
        detail = f"too little speech: {seconds:.1f} s, and enrolment needs {MIN_SECONDS:g} s (20 s is better)"
        return Enrolment(replace(verdict, decision=Decision.NOT_ENOUGH_SPEECH, detail=detail))
    if refusal := _refusal(scorer, speaker, voiceprint, recordings):
        reason, detail = refusal
        return Enrolment(replace(verdict, decision=Decision.ERROR, reason=reason, detail=detail))
    return Enrolment(verdict, voiceprint)


def _refusal(
    scorer: Scorer, speaker: str, voiceprint: Voiceprint, recordings: Sequence[CallStatistics]
) -> tuple[Reason, str] | None:
    """Return the reason and the detail of the first check that the speech fails."""
    quality = np.add.reduce([stats.quality for stats in recordings])
    if detail := clipping(quality):
        return Reason.CLIPPING, detail
    if detail := wrong_law(quality):
        return Reason.DISTORTED, detail
    fault = scorer.model.utterance(voiceprint.pooled).line_fault(quality)
    if detail := fault.detail if fault and fault.is_fatal else no_treble(quality):
        return Reason.POOR_AUDIO, detail
    if not all(fits_its_text(alignment) for stats in recordings for alignment in stats.alignments):
        return Reason.WRONG_DIGITS, "the speech does not seem to be the digits of its text, and those alone"
    if holds_two_voices(scorer.backend, speaker, recordings):
        return Reason.TWO_VOICES, "the speech seems to hold two voices; enrol from the caller's side alone"
    return None


def add_to(stored: EnrolledVoice, speaker: str, new: Enrolment, recordings: Sequence[CallStatistics]) -> Enrolment:
    """Add `new` to a stored voiceprint if each recording verifies against it, as heard by the model that can read it.

    A voiceprint from another model cannot be added to, so the new one takes its place.
    """
    if new.voiceprint is None:
        return new
    spoken = [stats for stats in recordings if stats.handset]
    if not spoken:
        detail = "no speech came after the request, and a voiceprint from an earlier model needs some"
        return Enrolment(replace(new.verdict, decision=Decision.NOT_ENOUGH_SPEECH, detail=detail))

    scorer = stored.scorer
    claimed = scorer.prepare({speaker: stored.voiceprint})
    lowest = float(np.min([scorer.llrs(claimed, stats) for stats in spoken]))
    verdict = replace(new.verdict, score=lowest)
    is_faint = any(stats.is_faint for stats in recordings)
    is_in_doubt = is_faint or any(loss(stats.quality, NOTABLE_LOSS) for stats in spoken)
    has_passed = lowest >= scorer.thresholds.accept(FURTHER_TRY if is_in_doubt else 1)
    if has_passed and not (is_faint and stored.voiceprint.may_hold_echo):
        is_same_model = stored.voiceprint.extractor == new.voiceprint.extractor
        return Enrolment(verdict, stored.voiceprint + new.voiceprint if is_same_model else new.voiceprint)

    verdict = replace(verdict, detail="the speech did not verify against the stored voiceprint, which is unchanged")
    if lowest < scorer.thresholds.reject and not is_in_doubt:
        return Enrolment(replace(verdict, decision=Decision.REJECT, reason=Reason.VOICE_MISMATCH))
    return Enrolment(replace(verdict, decision=Decision.INCONCLUSIVE, reason=Reason.UNCERTAIN))
