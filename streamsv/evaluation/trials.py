"""Running a list of trials through the engine, each as the live call would have gone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamsv.audio.files import Recording
from streamsv.engine.engine import Engine
from streamsv.engine.messages import Decided, StartClaim
from streamsv.engine.offline import OfflineCall, add_large_embedding, listen
from streamsv.evaluation.lists import Entry, by_speaker
from streamsv.progress import track
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.digits.text import digits_of
from streamsv.verify.enrolment import enrol, voiceprint_of
from streamsv.verify.outcomes import Decision
from streamsv.verify.score_norm import SITE_VOICES
from streamsv.verify.scorer import Scorer
from streamsv.verify.statistics import CallStatistics
from streamsv.verify.voiceprint import Voiceprint


@dataclass
class Results:
    """Each field has a value for every trial, in order. A score is NaN where there was no speech or no voiceprint."""

    scores: np.ndarray
    decisions: list[Decision]
    handsets: list[str]
    speech_seconds: np.ndarray
    """How much speech the last decision had."""
    complaints: dict[str, str] = field(default_factory=dict)
    """For each speaker whose enrolment a live call would have refused, why."""


def evaluate(engine: Engine, enrolments: Sequence[Entry], trials: Sequence[Entry]) -> Results:
    """Run every trial. The enrolled voices are the site's, as in a store. A recording's claims are tried at once."""
    n_trials = len(trials)
    results = Results(
        scores=np.full(n_trials, np.nan),
        decisions=[Decision.NOT_ENROLLED] * n_trials,
        handsets=[""] * n_trials,
        speech_seconds=np.zeros(n_trials),
    )
    if any(entry.text for entry in (*enrolments, *trials)):
        engine.model.require_digits()
    voiceprints = _enrol_everyone(engine, enrolments, results.complaints)
    scorer = Scorer(engine.model, engine.policy, dict(list(voiceprints.items())[-SITE_VOICES:]))
    places = {name: place for place, name in enumerate(voiceprints)}
    everyone = scorer.prepare(voiceprints) if voiceprints else None
    rows_by_call: dict[tuple[Recording, str], list[int]] = defaultdict(list)
    for row, trial in enumerate(trials):
        rows_by_call[trial.recording, trial.text].append(row)

    for (recording, text), all_rows in track(rows_by_call.items(), "Scoring"):
        rows = [row for row in all_rows if trials[row].speaker in places]
        claimed = everyone and everyone.take([places[trials[row].speaker] for row in rows])
        call = OfflineCall(engine)
        if claimed:
            call.queue(StartClaim(0, scorer, claimed, text=digits_of(text) if text else None))
        digit_scores = {}
        for event in call.finish(recording.pieces()):
            if isinstance(event, Decided):
                row = rows[event.request]
                results.decisions[row] = event.verdict.decision
                results.speech_seconds[row] = event.verdict.speech_seconds
                if text and event.verdict.score is not None and event.verdict.decision is not Decision.REVOKED:
                    digit_scores[row] = event.verdict.score

        stats = call.stats
        if stats.steps > stats.pooled[0]:  # The live call was only sampled, but the score is of all of it.
            stats = listen(engine, recording.pieces())
        if claimed and stats.handset and len(digit_scores) < len(rows):
            results.scores[rows] = _whole_call_llrs(scorer, claimed, stats)
        results.scores[list(digit_scores)] = list(digit_scores.values())
        for row in all_rows:
            results.handsets[row] = stats.handset_name or ""
    return results


def _whole_call_llrs(scorer: Scorer, claimed: ClaimedVoices, stats: CallStatistics) -> np.ndarray:
    """Return each claim's LLR on all of a recording, with the second opinion wherever there can be one."""
    own = scorer.llrs(claimed, stats)
    if not scorer.rescorer:
        return own
    add_large_embedding(scorer.model, stats)
    fused = scorer.rescorer.llrs(claimed, own, stats.embeddings[scorer.model.large_id], stats.speech_seconds)
    return np.where(np.isnan(fused), own, fused)


def _enrol_everyone(engine: Engine, entries: Sequence[Entry], complaints: dict[str, str]) -> Mapping[str, Voiceprint]:
    """Make every voiceprint that has any speech, and note in `complaints` those that would have been refused."""
    scorer = Scorer(engine.model, engine.policy, {})
    voiceprints = {}
    for speaker, own in track(by_speaker(entries).items(), "Enrolling"):
        heard = [listen(engine, entry.recording.pieces(), entry.text and digits_of(entry.text)) for entry in own]
        if detail := enrol(scorer, speaker, heard).verdict.detail:
            complaints[speaker] = detail
        if voiceprint := voiceprint_of(engine.model, heard):
            voiceprints[speaker] = voiceprint
    return voiceprints
