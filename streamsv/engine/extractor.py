"""One model listening to one call: the speech gate, the handset decision, and the sums that scoring needs."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from streamsv.features.cepstra import Cepstra
from streamsv.features.framing import BLOCK, Steps, stack
from streamsv.features.level import CallerLevel, Loudness, foreground
from streamsv.features.normalising import new_cmn_state, normalise_gain, sliding_cmn
from streamsv.features.quality import measure
from streamsv.features.spectrum import analyse
from streamsv.handset.compensation import RunningCms, compensation_for, handset_name, transform
from streamsv.handset.selector import Handset, Selector
from streamsv.models.tdnn import Tdnn
from streamsv.verify.model import Model
from streamsv.verify.scorer import Policy
from streamsv.verify.statistics import DECISION_BLOCKS, SEGMENT, SHORTEST_WINDOW, Block, CallStatistics, pooled_of
from streamsv.verify.watchlist import Watchlist, WatchlistMatch, next_screening

_DOUBT = 3  # log odds against speech: losing a block costs little, and music in a voiceprint much


class NeuralVad:
    """webrtcvad passes any loud sound. A small network then judges each block, leaning on its view of the last few."""

    __slots__ = ("_belief", "_history", "_network")

    def __init__(self, network: Tdnn) -> None:
        self._network, self._history = network, network.no_history()
        self._belief = 0.0

    def passes(self, level: np.ndarray) -> bool:
        """For a block's levelled rows."""
        odds = float(self._network.project(self._network.pool(level, self._history)[None])[0, 0]) - _DOUBT
        is_speech = odds + self._belief > 0
        self._belief = min(max(self._belief + odds / 2, -12), 5)
        return is_speech


class OnlineExtractor:
    """It hears only the caller. If far louder speech shows that all before was echo, it starts again."""

    _screened: int
    _screening_due: int

    def __init__(self, model: Model, policy: Policy) -> None:
        self.model, self._approach = model, policy.approach
        self.gate, self._caller_level = NeuralVad(model.gate), CallerLevel()
        self.phi = float(model.handsets.phi) if policy.phi is None else policy.phi
        self.n_heard = 0
        """Blocks that were taken for the caller's, with those from before any new start."""
        self._is_speaking = False
        self._start()

    def hear(self, steps: Steps, rows: np.ndarray, attentive: bool) -> Block | None:
        """Take a block if it is the caller's speech. `stats` is a new object after a new start."""
        level, self._is_speaking = normalise_gain(rows), False
        if not self.gate.passes(level):
            return None
        decibels, kept = foreground(steps.spans)
        loudness = self._caller_level.judge(decibels)
        if loudness is Loudness.FAINTER:
            return None
        if loudness is Loudness.NEW_CALLER:
            alignments = self.stats.alignments
            self._start()
            self.stats.alignments = alignments
        self.stats.is_faint, self._is_speaking = self._caller_level.is_faint, True
        if len(kept) < len(rows):
            steps, rows = steps.take(kept), rows[kept]
            level = normalise_gain(rows)
        return self.take(steps, rows, level, attentive)

    def take(self, steps: Steps, rows: np.ndarray, level: np.ndarray, attentive: bool) -> Block:
        """Without attention only the encoder runs."""
        self.position += 1
        self.n_heard += 1
        block = self._encode(self.position, steps, rows, level)
        self.stats.latest.append(block)
        self.stats.steps += len(rows)
        if attentive or self.position == 1:
            self._attend(block, rows)
        return block

    def pass_over(self, records: list[bytes]) -> None:
        """Let a block go unheard for now, taking it for the caller's speech if the last was."""
        if self._is_speaking:
            self.position += 1
            self.stats.steps += BLOCK
            self._passed_over.append((self.position, records))

    def catch_up(self) -> None:
        """Hear those of the latest PASSAGE blocks that were passed over, so that the latest speech is whole."""
        blocks = list(self.stats.latest)
        for position, records in self._passed_over:
            if position > self.position - SHORTEST_WINDOW:
                steps = stack(records)
                rows, (decibels, kept) = analyse(steps.spans), foreground(steps.spans)
                if self.gate.passes(normalise_gain(rows)) and not self._caller_level.is_far_above(decibels):
                    blocks.append(self._encode(position, steps.take(kept), rows[kept], normalise_gain(rows[kept])))
        self._passed_over.clear()
        self.stats.latest.clear()
        self.stats.latest.extend(sorted(blocks, key=lambda block: block.position))

    def screen(self, watchlists: Sequence[Watchlist], now: bool) -> WatchlistMatch | None:
        """After fixed amounts of speech, or `now` if there has been any since the last time."""
        is_due = self.position >= self._screening_due and not self.stats.may_be_echo
        if self.position == self._screened or not (now or is_due):
            return None
        self._screened, self._screening_due = self.position, next_screening(self.position)
        ours = (watchlist for watchlist in watchlists if watchlist.model.extractor == self.model.extractor)
        return next(filter(None, (watchlist.screen(self.stats) for watchlist in ours)), None)

    def handset_so_far(self) -> Handset | None:
        """The decision, or what it would be now."""
        return self._selector.decide() if self._selector and len(self._selector.frames) else self.stats.handset

    def conclude(self) -> None:
        """Decide the handset now, on whatever speech there has been."""
        if self._selector and len(self._selector.frames):
            self._adopt(self._selector, self._selector.decide())

    def _start(self) -> None:
        model, backgrounds = self.model, self.model.backgrounds
        self._history, self._cmn_state = model.encoder.no_history(), new_cmn_state()
        self._cepstra, self._cms = Cepstra(), RunningCms(backgrounds.cms)
        self._selector: Selector | None = Selector(model.handsets, self.phi)
        gmm_stats = np.stack([backgrounds.plain.no_statistics(), backgrounds.cms.no_statistics()])
        self.stats = CallStatistics(np.zeros(len(model.encoder.out), np.float32), gmm_stats)
        self.position = 0
        """Blocks of the caller's speech so far."""
        self._passed_over: deque[tuple[int, list[bytes]]] = deque(maxlen=SHORTEST_WINDOW // 2)
        self._n_attended = self._screened = 0
        self._screening_due = next_screening(0)

    def _encode(self, position: int, steps: Steps, rows: np.ndarray, level: np.ndarray) -> Block:
        pooled = self.model.encoder.pool(sliding_cmn(level, self._cmn_state), self._history)
        quality = measure(steps.spans, steps.n_lost, rows)
        return Block(position, pooled, quality, steps.samples if self.model.opinion else None)

    def _attend(self, block: Block, rows: np.ndarray) -> None:
        stats, frames = self.stats, self._cepstra.advance(rows)
        stats.pooled += block.pooled
        stats.quality += block.quality
        self._n_attended += 1
        if self.model.opinion and self._n_attended <= DECISION_BLOCKS:
            stats.first.append(block)
        if self._n_attended % SEGMENT == 0:
            segment = pooled_of(stats.latest[-n] for n in range(1, SEGMENT + 1))
            stats.segments.append(self.model.embed(segment[None])[0])
        if stats.handset:
            self._accumulate(frames, stats.handset)
        elif self._selector and (handset := self._selector.hear(frames)):
            self._adopt(self._selector, handset)

    def _adopt(self, selector: Selector, handset: Handset) -> None:
        self.stats.handset, self._selector = handset, None
        self.stats.handset_name = handset_name(self._approach, self.model.handsets, handset)
        self._accumulate(selector.frames, handset)

    def _accumulate(self, frames: np.ndarray, handset: Handset) -> None:
        model, (plain, cms) = self.model, self.stats.gmm_stats
        compensation = compensation_for(self._approach, handset)
        model.backgrounds.plain.accumulate(transform(frames, model.handsets, handset, compensation), plain)
        self._cms.accumulate(frames, cms)
