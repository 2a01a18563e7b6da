"""Adaptive score normalisation (AS-norm): a score is set against the nearest other voices, the site's among them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numba import njit

from streamsv.verify.calibration import Calibration

SITE_VOICES = 256
"""The cohort takes in this many of a site's enrolled voices: the latest."""
MOST_IDS = 4
"""One person may be enrolled under so many ids, and is left out of their own cohort under all of them."""

NEAREST_BY_GMM = 4
"""One in this many of a site's voices counts as near, for a GMM's or an HMM's score."""

_NEAREST_GENERAL = 50  # The same for an embedding, in the model's own cohort.
_NEAREST_OF_SITE = 15  # The same among a site's voices.
_HALF_CAUTION = 2.5  # With so many other voices at a site, a quarter of the caution is left.
_HALF_TRUST = 6  # So many voices show half of how alike a site's callers are.
_HALF_WARNING = 0.5  # Fewer will do if they are more alike than the model's own, as that lets strangers in.
_HALF_DETAIL = 50  # So many show half of how near they lie to any one voice.
SPREAD = 0.075
"""The rough deviation of impostors' cosines. Scaling by each voice's own made populations differ more."""
_HALF_SECONDS = 1.7  # So much speech has half of the cosines that endless speech of the same call would have.
_ENROLLED_SECONDS = 25
_MOST_SHRINKING = 0.07  # The rest of a larger offset is kept, as impostors' scores at such a site spread more widely.
_WIDE_CIRCLE = 3  # One in this many of a site's voices.
_NEAREST_ABOVE_WIDE = 1.5 * SPREAD  # This held within 0.015 on five populations.

Aliases = Sequence[str]
"""The ids under which one person is enrolled."""


@njit(cache=True, fastmath=True)
def dots(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return `rows @ vector` in float32. Each row's bits are the same whatever the others, and no thread is used."""
    if rows.shape[1] != len(vector):
        raise ValueError("the voiceprint does not fit the model")
    out = np.empty(len(rows), np.float32)
    for n in range(len(rows)):
        total = np.float32(0)
        for i in range(len(vector)):
            total += rows[n, i] * vector[i]
        out[n] = total
    return out


def unit(embeddings: np.ndarray) -> np.ndarray:
    """Scale each vector along the last axis to a length of 1."""
    return embeddings / np.sqrt((embeddings * embeddings).sum(-1, keepdims=True))


@njit(cache=True)
def _highest(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest scores in falling order, and their indices. NaN counts as the highest of all."""
    best = np.full(count, -np.inf)
    indices = np.full(count, -1)
    for index, score in enumerate(scores):
        if not score <= best[-1]:
            n = count - 1
            while n and not score <= best[n - 1]:
                best[n] = best[n - 1]
                indices[n] = indices[n - 1]
                n -= 1
            best[n] = score
            indices[n] = index
    return best, indices


@njit(cache=True)
def nearest_mean(scores: np.ndarray, places: np.ndarray, one_in: int) -> np.ndarray:
    """Return the mean of the highest of the site's scores, once for each row of `places`, leaving out those in it."""
    count = -(-(len(scores) - 1) // one_in)
    best, indices = _highest(scores, min(count + places.shape[1], len(scores)))
    means = np.empty(len(places))
    for row in range(len(places)):
        total = 0.0
        n_taken = 0
        for n in range(len(best)):
            if n_taken < count and indices[n] not in places[row]:
                total += best[n]
                n_taken += 1
        means[row] = total / n_taken if n_taken else np.nan
    return means


@njit(cache=True)
def general_mean(general: np.ndarray, embedding: np.ndarray) -> float:
    """Return the mean cosine of an embedding with the nearest of the model's own cohort."""
    return _highest(dots(general, embedding), max(len(general) // _NEAREST_GENERAL, 1))[0].mean()


def normalised(cosine: np.ndarray, means: np.ndarray, other_means: np.ndarray) -> np.ndarray:
    """Return the AS-norm score of a cosine, given `Cohort.means` of the two embeddings."""
    return (cosine - (means + other_means) / 2) / SPREAD


class SiteIndex:
    """Where each of a site's voices stands in a scorer's arrays. `aliases` has those who are enrolled twice or more."""

    def __init__(self, names: Iterable[str], aliases: Mapping[str, Aliases]) -> None:
        self._places = {name: place for place, name in enumerate(names)}
        self.own_places = self.places([aliases.get(name, [name]) for name in self._places])
        self._n_people = float((1 / (self.own_places >= 0).sum(1)).sum())

    def trust(self, half: float = _HALF_TRUST) -> float:
        """Say how far the site's voices count, from 0 toward 1. It is a half for `half` people besides the claimed."""
        n_others = max(round(self._n_people) - 1, 0)
        return n_others / (n_others + half)

    def places(self, people: Sequence[Aliases] | np.ndarray) -> np.ndarray:
        """Return where each person stands, as (n_people, MOST_IDS) filled up with -1."""
        places = np.full((len(people), MOST_IDS), -1)
        for row, aliases in enumerate(people):
            places[row, : len(aliases)] = [self._places.get(name, -1) for name in aliases]
        return places


NOBODY = np.full((1, MOST_IDS), -1)
"""The places of one person who is not among the site's voices."""


class Cohort:
    """Unit embeddings of training speakers, and of a site's by name. A claimed speaker is left out of their own."""

    def __init__(self, general: np.ndarray, site: Mapping[str, np.ndarray], aliases: Mapping[str, Aliases]) -> None:
        self._general = general
        self._site = np.array(list(site.values()), np.float32)
        self.index = SiteIndex(site, aliases)
        self.trust, self._detail = self.index.trust(), self.index.trust(_HALF_DETAIL)
        self._offset = self._site_offset() if self.trust else 0.0

    def means(self, embedding: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return an embedding's mean cosine with the nearest other voices, with each row of `places` left out."""
        mean = general_mean(self._general, embedding)
        if not self.trust:
            return np.full(len(places), mean)
        return mean + self._offset + self._detail * (self._site_mean(embedding, places) - mean)

    def enrolled_means(self, embeddings: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return `means` of each of the embeddings (n, size), with its own row of `places` left out."""
        return np.concatenate(
            [self.means(embedding, places[row : row + 1]) for row, embedding in enumerate(embeddings)]
        )

    def scores(self, embeddings: np.ndarray, means: np.ndarray, places: np.ndarray, caller: np.ndarray) -> np.ndarray:
        """Return the normalised scores of a caller's embedding against enrolled ones, given their `means`."""
        return normalised(dots(embeddings, caller), means, self.means(caller, places))

    def caution(self, calibration: Calibration) -> float:
        """Return what is added to a threshold while the site has few voices to compare with."""
        return float(calibration.caution) * (1 - self.index.trust(_HALF_CAUTION)) ** 2

    def offset_unused(self, seconds: float) -> float:
        """Return how much of the site's offset, as a normalised score, does not hold for so little speech.

        The offset is measured between enrolments. A short stretch has a lower cosine with every one of them.
        """
        held = seconds / (seconds + _HALF_SECONDS) * (_ENROLLED_SECONDS + _HALF_SECONDS) / _ENROLLED_SECONDS
        return max(1 - held, 0) * min(self._offset, _MOST_SHRINKING) / SPREAD

    def _site_mean(self, embedding: np.ndarray, places: np.ndarray, one_in: int = _NEAREST_OF_SITE) -> np.ndarray:
        return nearest_mean(dots(self._site, embedding), places, one_in)

    def _site_offset(self) -> float:
        """Return what every cohort mean gains for the whole site's likeness, which shows sooner than any one voice's.

        Among few voices the very nearest are a matter of luck, so their mean is estimated from a wider circle.
        """
        gaps = []
        for embedding, places in zip(self._site, self.index.own_places[:, None], strict=True):
            site_means = self._site_mean(embedding, places), self._site_mean(embedding, places, _WIDE_CIRCLE)
            gaps.append(np.concatenate(site_means) - general_mean(self._general, embedding))
        nearest_gap, wide_gap = np.nanmean(gaps, 0)
        gap = self._detail * nearest_gap + (1 - self._detail) * (wide_gap + _NEAREST_ABOVE_WIDE)
        believed = self.index.trust(_HALF_WARNING) if gap > 0 else self.trust
        return float(believed * gap - self._detail * nearest_gap)


class Duplicates:
    """Finds the site's voiceprints that are plainly of one voice: those whose normalised score reaches `least`."""

    def __init__(self, general: np.ndarray, site: Mapping[str, np.ndarray], least: float) -> None:
        self._general = general
        self._least = least
        self._names = list(site)
        self._site = np.array(list(site.values()), np.float32).reshape(len(site), general.shape[1])
        self._means = np.array([general_mean(general, embedding) for embedding in self._site])

    def aliases(self, name: str, embedding: np.ndarray) -> Aliases:
        """Return `name`, and any other ids of this voice.

        A voice that is like more of them than one person would have is like their line, and must be set against them.
        """
        scores = normalised(dots(self._site, embedding), self._means, np.array(general_mean(self._general, embedding)))
        others = [place for place in np.argsort(-scores)[: MOST_IDS + 1].tolist() if self._names[place] != name]
        alike = [place for place in others if scores[place] >= self._least]
        return [name] if len(alike) >= MOST_IDS else [name, *(self._names[place] for place in alike)]
