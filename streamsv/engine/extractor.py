"""One model listening to one call: the neural VAD, the handset decision, and the statistics that scoring needs."""

from collections import deque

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
from streamsv.verify.policy import Policy
from streamsv.verify.statistics import DECISION_BLOCKS, SEGMENT, SHORTEST_WINDOW, Block, CallStatistics, pooled_of

_PRIOR_AGAINST_SPEECH = 3  # Log odds. Losing a block costs little, and music in a voiceprint costs much.
_LEAST_BELIEF = -12
_MOST_BELIEF = 5


class NeuralVad:
    """A small network that judges each block, leaning on its view of the last few. webrtcvad passes any loud sound."""

    __slots__ = ("_belief", "_history", "_network")

    def __init__(self, network: Tdnn) -> None:
        self._network = network
        self._history = network.no_history()
        self._belief = 0.0

    def is_speech(self, normalised: np.ndarray) -> bool:
        """Judge a block from its rows (n_steps, ROW) after `normalise_gain`."""
        pooled = self._network.pool(normalised, self._history)
        log_odds = float(self._network.project(pooled[None])[0, 0]) - _PRIOR_AGAINST_SPEECH
        is_speech = log_odds + self._belief > 0
        self._belief = min(max(self._belief + log_odds / 2, _LEAST_BELIEF), _MOST_BELIEF)
        return is_speech


class OnlineExtractor:
    """Sums up the caller's speech in `stats`. If far louder speech shows that all before was echo, it starts again."""

    def __init__(self, model: Model, policy: Policy) -> None:
        self.model = model
        self.phi = float(model.handsets.phi) if policy.phi is None else policy.phi
        self.vad = NeuralVad(model.gate)
        self.new_block: Block | None = None
        """The block that `hear` was last given, if that was the caller's speech."""
        self.n_heard = 0
        """Blocks that were taken for the caller's, with those from before any new start."""
        self.n_starts = 0
        self._approach = policy.approach
        self._caller_level = CallerLevel()
        self._start()

    def hear(self, steps: Steps, rows: np.ndarray, is_sampled: bool) -> None:
        """Take a block with its rows (n_steps, ROW) of features. `stats` is a new object after a new start."""
        self.new_block = None
        normalised = normalise_gain(rows)
        if not self.vad.is_speech(normalised):
            return
        decibels, kept = foreground(steps.spans)
        loudness = self._caller_level.judge(decibels)
        if loudness is Loudness.FAINTER:
            return
        if loudness is Loudness.NEW_CALLER:
            alignments = self.stats.alignments
            self._start()
            self.stats.alignments = alignments
        self.stats.is_faint = self._caller_level.is_faint
        if len(kept) < len(rows):
            steps = steps.take(kept)
            rows = rows[kept]
            normalised = normalise_gain(rows)
        self.add_speech(steps, rows, normalised, is_sampled)

    def add_speech(self, steps: Steps, rows: np.ndarray, normalised: np.ndarray, is_sampled: bool) -> None:
        """Take a block that is the caller's speech. While the call is only sampled, the encoder alone runs."""
        self.position += 1
        self.n_heard += 1
        self.new_block = self._encode(self.position, steps, rows, normalised)
        self.stats.latest.append(self.new_block)
        self.stats.steps += len(rows)
        if not is_sampled or self.position == 1:
            self._accumulate(self.new_block, rows)

    def skip(self, records: list[bytes]) -> None:
        """Leave a block unheard for now, taking it for the caller's speech if the last one was."""
        if self.new_block:
            self.position += 1
            self.stats.steps += BLOCK
            self._skipped.append((self.position, records))

    def catch_up(self) -> None:
        """Hear those of the latest SHORTEST_WINDOW blocks that were skipped, so that the latest speech is whole."""
        blocks = list(self.stats.latest)
        for position, records in self._skipped:
            if position <= self.position - SHORTEST_WINDOW:
                continue
            steps = stack(records)
            rows = analyse(steps.spans)
            decibels, kept = foreground(steps.spans)
            if self.vad.is_speech(normalise_gain(rows)) and not self._caller_level.is_far_above(decibels):
                blocks.append(self._encode(position, steps.take(kept), rows[kept], normalise_gain(rows[kept])))
        self._skipped.clear()
        self.stats.latest.clear()
        self.stats.latest.extend(sorted(blocks, key=lambda block: block.position))

    def handset_so_far(self) -> Handset | None:
        """Return the handset decision, or what it would be now."""
        return self._selector.decide() if self._selector and len(self._selector.frames) else self.stats.handset

    def decide_handset(self) -> None:
        """Decide the handset now, on whatever speech there has been."""
        if self._selector and len(self._selector.frames):
            self._adopt(self._selector, self._selector.decide())

    def _start(self) -> None:
        model = self.model
        ubms = model.backgrounds
        self.n_starts += 1
        self.position = 0
        """Blocks of the caller's speech since the start."""
        self.stats = CallStatistics(
            pooled=np.zeros(len(model.encoder.out), np.float32),
            gmm_stats=np.stack([ubms.plain.no_statistics(), ubms.cms.no_statistics()]),
        )
        self._history = model.encoder.no_history()
        self._cmn_state = new_cmn_state()
        self._cepstra = Cepstra()
        self._cms = RunningCms(ubms.cms)
        self._selector: Selector | None = Selector(model.handsets, self.phi)
        self._skipped: deque[tuple[int, list[bytes]]] = deque(maxlen=SHORTEST_WINDOW // 2)
        self._n_accumulated = 0

    def _encode(self, position: int, steps: Steps, rows: np.ndarray, normalised: np.ndarray) -> Block:
        pooled = self.model.encoder.pool(sliding_cmn(normalised, self._cmn_state), self._history)
        quality = measure(steps.spans, steps.n_lost, rows)
        return Block(position, pooled, quality, steps.samples if self.model.opinion else None)

    def _accumulate(self, block: Block, rows: np.ndarray) -> None:
        """Add a block to the whole call's sums, and to the selector's until the handset is decided."""
        stats = self.stats
        stats.pooled += block.pooled
        stats.quality += block.quality
        self._n_accumulated += 1
        if self.model.opinion and self._n_accumulated <= DECISION_BLOCKS:
            stats.first.append(block)
        if self._n_accumulated % SEGMENT == 0:
            segment = pooled_of(stats.latest[-n] for n in range(1, SEGMENT + 1))
            stats.segments.append(self.model.embed(segment[None])[0])

        frames = self._cepstra.advance(rows)
        if stats.handset:
            self._accumulate_gmm_stats(frames, stats.handset)
        elif self._selector and (handset := self._selector.hear(frames)):
            self._adopt(self._selector, handset)

    def _adopt(self, selector: Selector, handset: Handset) -> None:
        """Take the handset decision, and compensate the frames that led to it."""
        self._selector = None
        self.stats.handset = handset
        self.stats.handset_name = handset_name(self._approach, self.model.handsets, handset)
        self._accumulate_gmm_stats(selector.frames, handset)

    def _accumulate_gmm_stats(self, frames: np.ndarray, handset: Handset) -> None:
        plain, cms = self.stats.gmm_stats
        compensated = transform(frames, self.model.handsets, handset, compensation_for(self._approach, handset))
        self.model.backgrounds.plain.accumulate(compensated, plain)
        self._cms.accumulate(frames, cms)
