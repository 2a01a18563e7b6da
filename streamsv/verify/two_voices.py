"""Finding a second voice in an enrolment, as when both parties were recorded on one channel."""

from collections.abc import Sequence

import numpy as np

from streamsv.features.framing import BLOCK, STEP_SECONDS
from streamsv.verify.backend import Backend
from streamsv.verify.score_norm import unit
from streamsv.verify.statistics import SEGMENT, CallStatistics

_SMALLER_GROUP = 4  # Segments. A voice that says less is not looked for.
_FEWEST_OF_DIGITS = 14  # Fewer segments of digits divide by which digits they hold.
_NEIGHBOUR_WEIGHT = 0.4  # A turn lasts several segments, so each is judged with those on either side.
_REFINEMENTS = 3
_MANY_SEGMENTS = 12
_LEAST_LLR_OF_MANY, _LEAST_LLR_OF_FEW = -4.0, -5.6  # A few segments of one voice can be very unlike by chance.


def holds_two_voices(backend: Backend, speaker: str, recordings: Sequence[CallStatistics]) -> bool:
    """Divide the speech into the two groups that differ most, and say whether those are two people's."""
    segments = np.array([segment for stats in recordings for segment in _segments(backend, stats)])
    has_digits = any(stats.alignments for stats in recordings)
    if len(segments) < (_FEWEST_OF_DIGITS if has_digits else 2 * _SMALLER_GROUP):
        return False
    in_first = _refined(segments, _split(segments))
    first, second = unit(np.stack([segments[in_first].sum(0), segments[~in_first].sum(0)]))
    seconds = _size_of_smaller(in_first) * SEGMENT * BLOCK * STEP_SECONDS
    llr = backend.pair_llr(first, second, seconds, backend.cohort.index.places([[speaker]])) - backend.likely_excess
    return not llr >= (_LEAST_LLR_OF_MANY if len(segments) >= _MANY_SEGMENTS else _LEAST_LLR_OF_FEW)


def _segments(backend: Backend, stats: CallStatistics) -> list[np.ndarray]:
    """Return the segments' embeddings, with a call's latest ones if they came after its sums were closed."""
    if stats.steps <= stats.pooled[0]:
        return stats.segments
    blocks = np.stack([block.pooled for block in stats.latest])
    n_latest = min(len(blocks) // SEGMENT, _SMALLER_GROUP)
    latest = blocks[len(blocks) - n_latest * SEGMENT :].reshape(n_latest, SEGMENT, blocks.shape[1]).sum(1)
    return [*stats.segments, *backend.model.embed(latest)]


def _size_of_smaller(in_first: np.ndarray) -> int:
    return int(min(in_first.sum(), (~in_first).sum()))


def _with_neighbours(rows: np.ndarray) -> np.ndarray:
    smoothed = rows.copy()
    smoothed[1:] += _NEIGHBOUR_WEIGHT * rows[:-1]
    smoothed[:-1] += _NEIGHBOUR_WEIGHT * rows[1:]
    return smoothed


def _split(segments: np.ndarray) -> np.ndarray:
    """Cut the embeddings (n, 128) along their first principal axis, and say which lie on one side."""
    smoothed = unit(_with_neighbours(segments))
    centred = smoothed - smoothed.mean(0)
    along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
    order = along.argsort()
    sizes = np.arange(_SMALLER_GROUP, len(segments) - _SMALLER_GROUP + 1)
    between_groups = along[order].cumsum()[sizes - 1] ** 2 / (sizes * (len(segments) - sizes))
    return order.argsort() < sizes[between_groups.argmax()]


def _refined(segments: np.ndarray, in_first: np.ndarray) -> np.ndarray:
    """Move each segment to the group whose other members it is more like."""
    for _ in range(_REFINEMENTS):
        leaning = _mean_cosines(segments, in_first) - _mean_cosines(segments, ~in_first)
        moved = _with_neighbours(leaning) > 0
        if _size_of_smaller(moved) < _SMALLER_GROUP:
            break
        in_first = moved
    return in_first


def _mean_cosines(segments: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return each segment's mean cosine with a group's members, itself left out."""
    return (segments @ segments[members].sum(0) - members) / (members.sum() - members)
