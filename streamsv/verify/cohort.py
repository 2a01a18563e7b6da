"""Adaptive score normalisation: a score is set against those of the nearest other voices, the site's among them."""

from collections.abc import Mapping, Sequence

import numpy as np
from numba import njit

SITE_VOICES = 256
"""The cohort takes in this many of a site's enrolled voices: the latest."""

_NEAREST_GENERAL, _NEAREST_OF_SITE, NEAREST_BY_GMM = 50, 15, 4  # one in this many counts as near
_HALF_TRUST = 6  # site voices that show half of how alike its callers are
_HALF_DETAIL = 20  # and half of how near they lie to any one voice
_SPREAD = 0.075  # of impostors' cosines, roughly; scaling by each voice's own made populations differ more


@njit(cache=True, fastmath=True)
def dots(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`rows @ vector`, each row's the same whatever the others, and with no threads."""
    if rows.shape[1] != len(vector):
        raise ValueError("the voiceprint does not fit the model")
    out = np.empty(len(rows), np.float32)
    for n in range(len(rows)):
        total = np.float32(0)
        for i in range(len(vector)):
            total += rows[n, i] * vector[i]
        out[n] = total
    return out


def unit(voices: np.ndarray) -> np.ndarray:
    return voices / np.sqrt((voices * voices).sum(-1, keepdims=True))


def site_trust(n_voices: int, half: int = _HALF_TRUST) -> float:
    """How far a site's voices count, from 0 toward 1."""
    n_others = max(n_voices - 1, 0)
    return n_others / (n_others + half)


@njit(cache=True)
def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """In rising order."""
    best = np.full(count, -np.inf)
    for score in scores:
        if not score <= best[0]:
            n = 0
            while n + 1 < count and not score <= best[n + 1]:
                best[n] = best[n + 1]
                n += 1
            best[n] = score
    return best


@njit(cache=True)
def nearest_mean(scores: np.ndarray, places: np.ndarray, one_in: int) -> np.ndarray:
    """For each place, the mean of the highest of the site's scores, leaving out the one there (none at -1)."""
    count = -(-(len(scores) - 1) // one_in)
    best = _highest(scores, count + 1)
    total, means = best.sum(), np.empty(len(places))
    for n, place in enumerate(places):
        means[n] = (total - (best[0] if place < 0 else max(scores[place], best[0]))) / count
    return means


@njit(cache=True)
def _mean_of_nearest(general: np.ndarray, voice: np.ndarray) -> float:
    return _highest(dots(general, voice), max(len(general) // _NEAREST_GENERAL, 1)).mean()


def normalised(cosine: np.ndarray, levels: np.ndarray, other_levels: np.ndarray) -> np.ndarray:
    """With `Cohort.levels` of the two voices compared."""
    return (cosine - (levels + other_levels) / 2) / _SPREAD


class Cohort:
    """Unit embeddings of training speakers, and of a site's by name. A claimed speaker is left out of their own."""

    def __init__(self, general: np.ndarray, site: Mapping[str, np.ndarray]) -> None:
        self._general, self._site = general, np.array(list(site.values()), np.float32)
        self._places = {name: place for place, name in enumerate(site)}
        self.trust, self._detail, self._offset = site_trust(len(site)), site_trust(len(site), _HALF_DETAIL), 0.0
        if self.trust:  # what holds for the whole site shows sooner than what holds for one voice
            gaps = [self._site_level(v, np.array([n]))[0] - self._general_level(v) for n, v in enumerate(self._site)]
            self._offset = (self.trust - self._detail) * float(np.mean(gaps))

    def places(self, names: Sequence[str] | np.ndarray) -> np.ndarray:
        """Where each stands among the site's voices, or -1."""
        return np.array([self._places.get(name, -1) for name in names])

    def levels(self, voice: np.ndarray, places: np.ndarray) -> np.ndarray:
        """How the nearest other voices score against this one, with each of `places` left out."""
        level = self._general_level(voice)
        if not self.trust:
            return np.full(len(places), level)
        return level + self._offset + self._detail * (self._site_level(voice, places) - level)

    def own_levels(self, voices: np.ndarray, places: np.ndarray) -> np.ndarray:
        """`levels` of each claimed voice."""
        return np.concatenate([self.levels(voice, places[row : row + 1]) for row, voice in enumerate(voices)])

    def scores(self, voices: np.ndarray, levels: np.ndarray, places: np.ndarray, caller: np.ndarray) -> np.ndarray:
        return normalised(dots(voices, caller), levels, self.levels(caller, places))

    def _general_level(self, voice: np.ndarray) -> float:
        return _mean_of_nearest(self._general, voice)

    def _site_level(self, voice: np.ndarray, places: np.ndarray) -> np.ndarray:
        return nearest_mean(dots(self._site, voice), places, _NEAREST_OF_SITE)
