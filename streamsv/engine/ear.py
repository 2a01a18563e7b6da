"""One model listening to one call: the speech gate, the handset decision, and the sums that scoring needs."""

from collections.abc import Sequence

import numpy as np

from streamsv.features.cepstra import Cepstra
from streamsv.features.framing import BLOCK, Steps
from streamsv.features.normalising import levelled, no_colour, uncoloured
from streamsv.features.quality import measure
from streamsv.handset.compensation import RunningCms, compensation_for, handset_name, transform
from streamsv.handset.selector import Handset, Selector
from streamsv.models.network import Network
from streamsv.verify.evidence import ATTENTION, PASSAGE, Block, Evidence
from streamsv.verify.model import Model
from streamsv.verify.scoring import Policy
from streamsv.verify.watchlist import Hit, Watchlist, next_screening

_DOUBT = 3  # log odds against speech: losing a block costs little, and music in a voiceprint much


class Gate:
    """webrtcvad passes any loud sound. A small network then judges each block, leaning on its view of the last few."""

    __slots__ = ("_belief", "_history", "_network", "open")

    def __init__(self, network: Network) -> None:
        self._network, self._history = network, network.no_history()
        self._belief, self.open = 0.0, False

    def passes(self, level: np.ndarray) -> bool:
        """For a block's levelled rows."""
        odds = float(self._network.project(self._network.pool(level, self._history)[None])[0, 0]) - _DOUBT
        self.open = odds + self._belief > 0
        self._belief = min(max(self._belief + odds / 2, -12), 5)
        return self.open


class Ear:
    def __init__(self, model: Model, policy: Policy) -> None:
        self.model, self._approach = model, policy.approach
        self.gate, self._history = Gate(model.gate), model.encoder.no_history()
        self._colour = no_colour()
        self._cepstra, self._cms = Cepstra(), RunningCms(model.backgrounds.cms)
        self.phi = float(model.handsets.phi) if policy.phi is None else policy.phi
        self._selector: Selector | None = Selector(model.handsets, self.phi)
        mixtures = np.stack([model.backgrounds.plain.no_statistics(), model.backgrounds.cms.no_statistics()])
        self.evidence = Evidence(np.zeros(len(model.encoder.out), np.float32), mixtures)
        self.position = 0
        """Blocks of speech so far."""
        self._n_attended = self._screened = 0
        self._screening_due = next_screening(0)

    def hear(self, steps: Steps, rows: np.ndarray, attentive: bool) -> Block | None:
        """Take a block if it is speech."""
        level = levelled(rows)
        return self.take(steps, rows, level, attentive) if self.gate.passes(level) else None

    def take(self, steps: Steps, rows: np.ndarray, level: np.ndarray, attentive: bool) -> Block:
        """Without attention only the encoder runs."""
        evidence = self.evidence
        self.position += 1
        pooled = self.model.encoder.pool(uncoloured(level, self._colour), self._history)
        block = Block(self.position, pooled, steps.samples if self.model.opinion else None)
        evidence.latest.append(block)
        evidence.steps += len(rows)
        if attentive:
            self._attend(block, steps, rows)
        return block

    def pass_over(self) -> None:
        """Let a block go unheard, taking it for speech if the last was."""
        if self.gate.open:
            self.position += 1
            self.evidence.steps += BLOCK

    def screen(self, watchlists: Sequence[Watchlist], now: bool) -> Hit | None:
        """After fixed amounts of speech, or `now` if there has been any since the last time."""
        if self.position == self._screened or not (now or self.position >= self._screening_due):
            return None
        self._screened, self._screening_due = self.position, next_screening(self.position)
        ours = (watchlist for watchlist in watchlists if watchlist.model.extractor == self.model.extractor)
        return next(filter(None, (watchlist.screen(self.evidence) for watchlist in ours)), None)

    def handset_so_far(self) -> Handset | None:
        """The decision, or what it would be now."""
        return self._selector.decide() if self._selector and len(self._selector.frames) else self.evidence.handset

    def conclude(self) -> None:
        """Decide the handset now, on whatever speech there has been."""
        if self._selector and len(self._selector.frames):
            self._adopt(self._selector, self._selector.decide())

    def _attend(self, block: Block, steps: Steps, rows: np.ndarray) -> None:
        evidence, frames = self.evidence, self._cepstra.advance(rows)
        evidence.pooled += block.pooled
        measure(steps.spans, rows, evidence.quality)
        self._n_attended += 1
        if self.model.opinion and self._n_attended <= ATTENTION:
            evidence.first.append(block)
        if self._n_attended % PASSAGE == 0:
            passage = np.add.reduce([evidence.latest[-n].pooled for n in range(1, PASSAGE + 1)])
            evidence.passages.append(self.model.embed(passage[None])[0])
        if evidence.handset:
            self._accumulate(frames, evidence.handset)
        elif self._selector and (handset := self._selector.hear(frames)):
            self._adopt(self._selector, handset)

    def _adopt(self, selector: Selector, handset: Handset) -> None:
        self.evidence.handset, self._selector = handset, None
        self.evidence.handset_name = handset_name(self._approach, self.model.handsets, handset)
        self._accumulate(selector.frames, handset)

    def _accumulate(self, frames: np.ndarray, handset: Handset) -> None:
        model, (plain, cms) = self.model, self.evidence.mixtures
        compensation = compensation_for(self._approach, handset)
        model.backgrounds.plain.accumulate(transform(frames, model.handsets, handset, compensation), plain)
        self._cms.accumulate(frames, cms)
