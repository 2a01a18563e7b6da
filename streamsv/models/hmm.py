"""Left-to-right word HMMs, joined into a graph and searched by a Viterbi pass that can stop and go on at any frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from streamsv.models.gmm import Gmm

SILENCE = ""
N_SILENCES = 4
"""The first words have this name and one state. They may come, in any order, before, between and after the others."""

_WORD_COST = 30  # in nats; without it any click would be a word
_NEVER = -1e30


@njit(cache=True, fastmath=True)
def _advance(
    densities: np.ndarray, arcs: np.ndarray, states: np.ndarray, nodes: np.ndarray, junctions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move the scores on. Gives, for each frame, the nodes that were entered and the best arc into each junction.

    An arc is a row of `Search._arcs`. The node before its first holds the score of entering it, so that all nodes move
    in one loop. State 0 stands for whichever silence fits best.
    """
    entered = np.empty((len(densities), len(nodes) - 1), np.bool_)
    winners = np.zeros((len(densities), len(junctions)), np.int16)
    heard = np.empty(len(nodes) - 1, np.float32)
    earlier = np.empty(len(nodes), np.float32)
    later = nodes[1:]
    for t in range(len(densities)):
        row = densities[t]
        flags = entered[t]
        for n in range(len(heard)):
            heard[n] = row[states[n]]
        for n in range(len(nodes)):
            earlier[n] = nodes[n]
        for arc in range(len(arcs)):
            earlier[arcs[arc, 2]] = junctions[arcs[arc, 0]] - np.float32(arcs[arc, 4])
        for n in range(len(heard)):
            flags[n] = earlier[n] > later[n]
            later[n] = max(earlier[n], later[n]) + heard[n]
        junctions[:] = _NEVER
        for arc in range(len(arcs)):
            target = arcs[arc, 1]
            score = nodes[arcs[arc, 3]]
            if score > junctions[target]:
                junctions[target] = score
                winners[t, target] = arc
    return entered, winners


@njit(cache=True)
def _trace(arcs: np.ndarray, entered: np.ndarray, winners: np.ndarray, junction: int) -> np.ndarray:
    """Trace the best path back, and return each frame's node, less one."""
    path = np.empty(len(entered), np.int64)
    entry = 0
    node = 0
    for t in range(len(entered) - 1, -1, -1):
        if node == entry:
            junction, _, entry, node, _ = arcs[winners[t, junction]]
        path[t] = node - 1
        node -= entered[t, node - 1]
    return path


@njit(cache=True)
def _merge_silences(densities: np.ndarray) -> np.ndarray:
    """Put the best silence in state 0's place, and say which it was."""
    best = np.zeros(len(densities), np.int64)
    for t in range(len(densities)):
        best[t] = densities[t, :N_SILENCES].argmax()
        densities[t, 0] = densities[t, best[t]]
    return best


@njit(cache=True, fastmath=True)
def _moments(
    x: np.ndarray, states: np.ndarray, constants: np.ndarray, means: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    n_states, n_centres, width = means.shape
    sums = np.zeros((n_states, n_centres, 1 + 2 * width), np.float32)
    shares = np.empty(n_centres, np.float32)
    for t in range(len(x)):
        state = states[t]
        frame = x[t]
        for c in range(n_centres):
            distance = np.float32(0)
            for i in range(width):
                distance += (frame[i] - means[state, c, i]) ** 2 * precisions[state, c, i]
            shares[c] = constants[state, c] - distance / 2
        best = shares.max()
        total = np.float32(0)
        for c in range(n_centres):
            shares[c] = np.exp(max(shares[c] - best, np.float32(-20)))
            total += shares[c]
        for c in range(n_centres):
            share = shares[c] / total
            firsts = sums[state, c, 1:]
            seconds = sums[state, c, 1 + width :]
            sums[state, c, 0] += share
            for i in range(width):
                firsts[i] += share * frame[i]
                seconds[i] += share * frame[i] ** 2
    return sums


@dataclass(frozen=True, eq=False)
class Words:
    """A state may be stayed in or left at no cost, and none is skipped."""

    names: np.ndarray
    lengths: np.ndarray
    """Each word's number of states."""
    states: Gmm
    """A stack of float32 mixtures: every word's states, one word after another."""

    @cached_property
    def word_of_state(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.names)), self.lengths)

    @cached_property
    def spoken(self) -> np.ndarray:
        """For each state, whether it is no silence."""
        return self.names[self.word_of_state] != SILENCE

    def moments(self, x: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return counts, sums and sums of squares (n_states, n_centres, 1 + 2 * n_features) of aligned frames."""
        gmm = self.states
        constants = np.log(gmm.weights) - np.log(gmm.variances).sum(-1) / 2
        return _moments(x, states, constants, gmm.means, 1 / gmm.variances)


class Search:
    """Two searches in one: through a given text, and through any words at all.

    `text` has, for each place, the words that may stand there.
    """

    def __init__(self, words: Words, text: Sequence[Sequence[int]]) -> None:
        self._words = words
        self._free = len(text) + 1
        links = [(place, place + 1, word) for place, choice in enumerate(text) for word in choice]
        links += [(place, place, 0) for place in range(self._free + 1)]
        links += [(self._free, self._free, word) for word in range(N_SILENCES, len(words.names))]
        sources, targets, which = np.array(links).T
        lengths = words.lengths[which]
        ends = words.lengths.cumsum()[which]
        last_nodes = (lengths + 1).cumsum() - 1
        self._arcs = np.column_stack([sources, targets, last_nodes - lengths, last_nodes, _WORD_COST * (which > 0)])
        """From junction, to junction, entry node, last node, cost."""
        states = np.arange(last_nodes[-1] + 1) + (ends - 1 - last_nodes).repeat(lengths + 1)
        self._states = states[1:].clip(0).astype(np.uint32)
        self.restart()

    def restart(self) -> None:
        self._nodes, self._junctions = (np.full(n + 1, _NEVER, np.float32) for n in (len(self._states), self._free))
        self._junctions[[0, self._free]] = 0
        self.quiet = 0
        """For how many frames the likeliest words have been followed by silence."""

    @property
    def shortfall(self) -> float:
        """How much less likely the whole text is than the likeliest words, in nats."""
        return float(self._junctions[self._free] - self._junctions[self._free - 1])

    def advance(self, x: np.ndarray) -> None:
        """Take the next frames."""
        spoken = self._words.spoken[self._best_states(x, self._free)].nonzero()[0]
        self.quiet = len(x) - 1 - int(spoken[-1]) if len(spoken) else self.quiet + len(x)

    def align(self, x: np.ndarray) -> np.ndarray | None:
        """Start afresh, and give each frame's state on the best path through the text; None if they are too few."""
        self.restart()
        states = self._best_states(x, self._free - 1)
        return states if self.shortfall < -_NEVER / 2 else None

    def _best_states(self, x: np.ndarray, junction: int) -> np.ndarray:
        silences = _merge_silences(densities := self._words.states.best_densities(x))
        trail = _advance(densities, self._arcs, self._states, self._nodes, self._junctions)
        states = self._states[_trace(self._arcs, *trail, junction)]
        return np.where(states, states, silences)
