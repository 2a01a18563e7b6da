"""Error rates of scored trials."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from streamsv.evaluation.lists import Entry
from streamsv.evaluation.trials import Results
from streamsv.verify.outcomes import Decision

POOLED = "all trials"


def error_curve(
    scores: np.ndarray, target: np.ndarray, weights: np.ndarray | float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return false-accept and miss rates as the threshold rises through the distinct scores.

    NaN counts as the lowest.
    """
    levels = np.unique(np.nan_to_num(scores, nan=-np.inf), return_inverse=True)[1]
    impostors, clients = (np.bincount(levels + 1, weights * mask).cumsum() for mask in (~target, target))
    return 1 - impostors / impostors[-1], clients / clients[-1]


def equal_error_rate(scores: np.ndarray, target: np.ndarray, weights: np.ndarray | float = 1) -> float:
    """Return the EER as a share, or NaN without trials of both kinds."""
    if target.all() or not target.any():
        return np.nan
    false_accepts, misses = error_curve(scores, target, weights)
    crossing = np.abs(false_accepts - misses).argmin()
    return float(false_accepts[crossing] + misses[crossing]) / 2


def groups(keys: Sequence[str] | np.ndarray) -> dict[str, np.ndarray]:
    """Return the rows that have each key."""
    numbers = {name: number for number, name in enumerate(sorted(set(keys)))}
    which = np.fromiter(map(numbers.__getitem__, keys), np.int32, len(keys))
    return dict(zip(numbers, np.split(which.argsort(kind="stable"), np.bincount(which).cumsum()[:-1]), strict=True))


@dataclass(frozen=True, eq=False)
class Condition:
    """Some of the trials whose answer is known."""

    name: str
    scores: np.ndarray
    target: np.ndarray
    speakers: np.ndarray
    decisions: np.ndarray
    sexes: np.ndarray
    """(n, 2): of the claimed speaker and of the caller, or empty where the list does not say."""

    @property
    def eer(self) -> float:
        return equal_error_rate(self.scores, self.target)

    @property
    def speaker_eer(self) -> float:
        """The paper's measure: the mean over speakers, each with a threshold chosen afterwards."""
        rates = np.array([equal_error_rate(self.scores[r], self.target[r]) for r in groups(self.speakers).values()])
        return _mean(rates[~np.isnan(rates)])

    @property
    def balanced_eer(self) -> float:
        """The CAVE paper's GBSI-EER: `speaker_eer`, with the sexes counting equally among impostors and clients."""
        if not (self.sexes != "").all():
            return np.nan
        by_sex = defaultdict(list)
        for rows in groups(self.speakers).values():
            kinds = np.where(self.target[rows], "", self.sexes[rows, 1])
            _, kind, counts = np.unique(kinds, return_inverse=True, return_counts=True)
            if not np.isnan(rate := equal_error_rate(self.scores[rows], self.target[rows], 1 / counts[kind])):
                by_sex[self.sexes[rows[0], 0]].append(rate)
        return _mean(np.array([np.mean(rates) for rates in by_sex.values()]))

    @property
    def clients_accepted(self) -> float:
        return _mean(self.decisions[self.target] == Decision.ACCEPT)

    @property
    def impostors_accepted(self) -> float:
        """At any time in the call, even if later revoked."""
        return _mean(np.isin(self.decisions[~self.target], [Decision.ACCEPT, Decision.REVOKED]))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def conditions(trials: Sequence[Entry], results: Results) -> list[Condition]:
    """Return each condition, if there are several, and then all trials pooled. A list with no answers has none."""

    def column(name: str, kind: type | str) -> np.ndarray:
        return np.fromiter(map(attrgetter(name), trials), kind, len(trials))[known]

    if not (known := np.fromiter((trial.target is not None for trial in trials), bool, len(trials))).any():
        return []
    sexes = np.c_[column("sex", "U1"), column("caller_sex", "U1")]
    decisions = np.fromiter(results.decisions, object)
    columns = results.scores[known], column("target", bool), column("speaker", object), decisions[known], sexes
    named = groups(column("condition", object))
    each = [Condition(name, *(column[rows] for column in columns)) for name, rows in named.items() if len(named) > 1]
    return [*each, Condition(POOLED, *columns)]


def table(found: Sequence[Condition]) -> list[list[str]]:
    """Return the conditions' error rates as rows of text, under a header."""
    header = [
        "condition",
        "clients",
        "impostors",
        "EER %",
        "per-speaker EER %",
        "clients accepted %",
        "impostors accepted %",
    ]
    balanced = not np.isnan(found[-1].balanced_eer)
    rows = [header + ["GBSI-EER %"] * balanced]
    for c in found:
        rates = [
            c.eer,
            c.speaker_eer,
            c.clients_accepted,
            c.impostors_accepted,
            *([c.balanced_eer] if balanced else []),
        ]
        counts = c.target.sum(), (~c.target).sum()
        rows.append([c.name, *map(str, counts), *("" if np.isnan(rate) else f"{100 * rate:.2f}" for rate in rates)])
    return rows
