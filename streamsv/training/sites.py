"""Speakers kept aside, as two make-believe sites: each is its own cohort, and the other's impostors."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamsv.engine.engine import Engine
from streamsv.errors import InputError
from streamsv.training.corpus import MAX_KEPT_ASIDE, shuffled
from streamsv.training.thresholds import Looks
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.score_norm import SITE_VOICES
from streamsv.verify.scorer import Scorer
from streamsv.verify.statistics import CallStatistics

MIN_SPEAKERS = 4


def to_keep_aside(speakers: Sequence[str]) -> Sequence[str]:
    """Return the first fifth of the speakers, within the limits that calibration has."""
    return speakers[: min(max(len(speakers) // 5, MIN_SPEAKERS), MAX_KEPT_ASIDE)]


class Sites:
    """Two sites of enrolled voices, and the scores that are noted on them."""

    def __init__(self, engine: Engine, enrolments: Mapping[str, Sequence[CallStatistics]]) -> None:
        prints = {name: p for name, heard in enrolments.items() if (p := voiceprint_of(engine.model, heard))}
        names = sorted(prints, key=shuffled)[: 2 * SITE_VOICES]
        self._numbers = {name: number for number, name in enumerate(names)}
        self._sites: list[tuple[Scorer, ClaimedVoices]] = []
        self._rows: list[Sequence[np.ndarray]] = []
        for members in (names[::2], names[1::2]) if len(names) >= MIN_SPEAKERS else ():
            site = {name: prints[name] for name in members}
            scorer = Scorer(engine.model, engine.policy, site)
            self._sites.append((scorer, scorer.prepare(site)))

    def claims(self, caller: str) -> Iterator[tuple[Scorer, ClaimedVoices]]:
        """Give a caller's claims: to be themselves at their own site, and to be everyone at the other."""
        for scorer, claimed in self._sites if caller in self._numbers else ():
            own = np.flatnonzero(claimed.names == caller)
            yield scorer, claimed.take(own) if len(own) else claimed

    def note(self, call: int, caller: str, claimed: ClaimedVoices, *columns: np.ndarray | float) -> None:
        """Keep one look's values for each claim."""
        claims = [self._numbers[name] for name in claimed.names]
        self._rows.append(np.broadcast_arrays(call, self._numbers[caller], claims, *columns))

    def looks(self) -> tuple[Looks, list[np.ndarray]]:
        """Return all that was noted, as the looks and a column for each further value."""
        if (n_callers := len({int(row[1][0]) for row in self._rows})) < MIN_SPEAKERS:
            raise InputError(
                f"calibration needs {MIN_SPEAKERS} speakers with speech to enrol and to call; {n_callers} have it"
            )
        call, caller, claim, *columns = (np.concatenate(column) for column in zip(*self._rows, strict=True))
        return Looks(call, caller, claim), columns
