"""Adaptive score normalisation: a score is set against those of the nearest other voices, the site's among them."""

from collections.abc import Mapping, Sequence

import numpy as np
from numba import njit

SITE_VOICES = 256
"""The cohort takes in this many of a site's enrolled voices: the latest."""

_NEAREST = 4  # one in this many of a cohort counts as near: about half of those of one sex
_HALF_TRUST = 6  # site voices that weigh as much as the model's own cohort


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


def nearest_mean(scores: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each place, the mean of the highest of the site's scores, leaving out the one there (none at -1)."""
    count = -(-(len(scores) - 1) // _NEAREST)
    best = np.sort(scores)[-count - 1 :]
    own = np.where(places < 0, best[0], np.maximum(scores[places], best[0]))
    return (best.sum() - own) / count


def normalised(cosine: np.ndarray, levels: np.ndarray, other_levels: np.ndarray) -> np.ndarray:
    """With `Cohort.levels` of the two voices compared."""
    return ((cosine - levels[:, 0]) / levels[:, 1] + (cosine - other_levels[:, 0]) / other_levels[:, 1]) / 2


class Cohort:
    """Unit embeddings of training speakers, and of a site's by name. A claimed speaker is left out of their own."""

    def __init__(self, general: np.ndarray, site: Mapping[str, np.ndarray]) -> None:
        self._general, self._site = general, np.array(list(site.values()), np.float32)
        self._places = {name: place for place, name in enumerate(site)}
        n_others = max(len(site) - 1, 0)
        self.trust = n_others / (n_others + _HALF_TRUST)
        """How far the site's voices count, from 0 toward 1."""

    def places(self, names: Sequence[str] | np.ndarray) -> np.ndarray:
        """Where each stands among the site's voices, or -1."""
        return np.array([self._places.get(name, -1) for name in names])

    def levels(self, voice: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The mean and deviation of the nearest other voices' scores against this one, as (n_places, 2)."""
        scores = dots(self._general, voice)
        nearest = np.sort(scores)[-max(len(scores) // _NEAREST, 2) :]
        mean = nearest.sum() / len(nearest)
        levels = np.full((len(places), 2), [mean, np.sqrt(np.square(nearest - mean).sum() / len(nearest) + 1e-6)])
        if self.trust:
            levels[:, 0] += self.trust * (nearest_mean(dots(self._site, voice), places) - mean)
        return levels

    def own_levels(self, voices: np.ndarray, places: np.ndarray) -> np.ndarray:
        """`levels` of each claimed voice."""
        return np.vstack([self.levels(voice, places[row : row + 1]) for row, voice in enumerate(voices)])

    def scores(self, voices: np.ndarray, levels: np.ndarray, places: np.ndarray, caller: np.ndarray) -> np.ndarray:
        return normalised(dots(voices, caller), levels, self.levels(caller, places))
