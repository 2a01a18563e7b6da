"""Running a list of trials through the engine, each as the live call would have gone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamsv.audio.files import Recording
from streamsv.engine.engine import Engine
from streamsv.engine.messages import Decided
from streamsv.engine.offline import listen, play, with_embedding
from streamsv.evaluation.lists import Entry, by_speaker
from streamsv.progress import track
from streamsv.verify.digits.text import digits_of
from streamsv.verify.enrolment import enrol, voiceprint_of
from streamsv.verify.outcomes import Decision
from streamsv.verify.score_norm import SITE_VOICES
from streamsv.verify.scorer import Scorer
from streamsv.verify.voiceprint import Voiceprint


@dataclass
class Results:
    """One of each for every trial, in order. A score is NaN where there was no speech or no voiceprint."""

    scores: np.ndarray
    decisions: list[Decision]
    handsets: list[str]
    speech_seconds: np.ndarray
    """How much speech the last decision had."""
    complaints: dict[str, str] = field(default_factory=dict)
    """For each speaker whose enrolment a live call would have refused, why."""


def evaluate(engine: Engine, enrolments: Sequence[Entry], trials: Sequence[Entry]) -> Results:
    """The enrolled voices are the site's, as they would be in a store. A recording's claims are tried at once."""
    n, model = len(trials), engine.model
    results = Results(np.full(n, np.nan), [Decision.NOT_ENROLLED] * n, [""] * n, np.zeros(n))
    if any(entry.text for entry in (*enrolments, *trials)):
        model.require_digits()
    voiceprints = _enrol_everyone(engine, enrolments, results.complaints)
    scorer = Scorer(model, engine.policy, dict(list(voiceprints.items())[-SITE_VOICES:]))
    places = {name: place for place, name in enumerate(voiceprints)}
    everyone = scorer.claimed(voiceprints) if voiceprints else None
    rows_by_call: dict[tuple[Recording, str], list[int]] = defaultdict(list)
    for row, trial in enumerate(trials):
        rows_by_call[trial.recording, trial.text].append(row)

    for (recording, text), all_rows in track(rows_by_call.items(), "Scoring"):
        call, rows = engine.open(), [row for row in all_rows if trials[row].speaker in places]
        claimed, recited = everyone and everyone.take([places[trials[row].speaker] for row in rows]), {}
        if claimed:
            call.claim(rows, scorer, claimed, text=digits_of(text) if text else None)
        for event in play(engine, call, recording.pieces()):
            if isinstance(event, Decided):
                results.decisions[event.ticket] = event.verdict.decision
                results.speech_seconds[event.ticket] = event.verdict.speech_seconds
                if text and event.verdict.score is not None and event.verdict.decision is not Decision.REVOKED:
                    recited[event.ticket] = event.verdict.score
        stats = call.stats
        if stats.steps > stats.pooled[0]:  # the live call was only sampled, but the score is of all of it
            stats = listen(engine, recording.pieces())
        if claimed and stats.handset and len(recited) < len(rows):  # digits give their own score
            scores = scorer.scores(claimed, stats.pooled, stats.gmm_stats, stats.handset)
            own, heard = scorer.llrs(scores), with_embedding(model, stats).embeddings.get(model.large_id)
            fused = scorer.rescored_llrs(claimed, own, heard, stats.speech_seconds)
            results.scores[rows] = np.where(np.isnan(fused), own, fused)
        results.scores[list(recited)] = list(recited.values())
        for row in all_rows:
            results.handsets[row] = stats.handset_name or ""
    return results


def _enrol_everyone(engine: Engine, entries: Sequence[Entry], complaints: dict[str, str]) -> Mapping[str, Voiceprint]:
    scorer, voiceprints = Scorer(engine.model, engine.policy, {}), {}
    for speaker, own in track(by_speaker(entries).items(), "Enrolling"):
        heard = [listen(engine, entry.recording.pieces(), entry.text and digits_of(entry.text)) for entry in own]
        if detail := enrol(scorer, speaker, heard).verdict.detail:
            complaints[speaker] = detail
        if voiceprint := voiceprint_of(engine.model, heard):
            voiceprints[speaker] = voiceprint
    return voiceprints
