"""Measure each `hard` condition with a line model that was fitted on no fault of its kind.

usage: python tools/left_out.py [--model DIR]      (needs the `train` extra, and takes about 15 minutes)

The voice network itself stays as it is, and was trained on faults of every kind. `hard.py unmet` has faults that
neither has met.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from accuracy import run
from build_model import backgrounds
from hard import Hard

from streamsv.evaluation.lists import read_list
from streamsv.training.augment import ChannelSimulator
from streamsv.training.corpus import read_voices
from streamsv.training.examples import VoicePairs
from streamsv.training.faults import Fault
from streamsv.training.lines import Line, LineStatistics, fit_line_model, simulated_lines
from streamsv.training.voices import split_voices
from streamsv.verify.model import Model

KINDS = {
    # Each condition, and the faults of training or kinds of line that resemble it. None resembles `offset`.
    "echo": {"other_voice"},
    "television": {"other_voice", "crowd"},
    "cafe": {"background", "crowd", "noise"},
    "hum": {"hum", "tones"},
    "hall": {"hall", "reflections"},
    "loss": {"packet_loss", "jitter"},
    "keypad": {"keypad", "tones"},
    "offset": set(),
    "suppressed": {"suppressor", "spectral_holes", "contrast"},
    "mp3": {"transform_codec", "spectral_holes", "low_rate_codec"},
    "speex": {"lpc_vocoder", "vocoder", "low_rate_codec", "tandem"},
    "wrong-rate": {"fast", "slow"},
}


@dataclass(frozen=True)
class NotingSimulator(ChannelSimulator):
    """Notes the name of each fault that it applies."""

    applied: set[str] = field(default_factory=set)

    @cached_property
    def faults(self) -> dict[str, tuple[Fault, float]]:
        plain = ChannelSimulator(self.noises, self.voices).faults
        return {name: (partial(self._apply, name, fault), weight) for name, (fault, weight) in plain.items()}

    def _apply(self, name: str, fault: Fault, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self.applied.add(name)
        return fault(x, rng)


def noted_lines(speech: VoicePairs, faults: list[set[str]]) -> Iterator[Line]:
    """Simulate the lines that the line model is fitted on, and append each one's kind and faults to `faults`."""
    simulator = NotingSimulator(speech.simulator.noises, speech.simulator.voices)
    for line in simulated_lines(VoicePairs(speech.voices, simulator)):
        faults.append({line.kind, *simulator.applied})
        simulator.applied.clear()
        yield line


class LeftOut(Hard):
    def heard_lines(self) -> tuple[LineStatistics, list[set[str]]]:
        speech, _ = split_voices(read_voices(read_list(self.shared / "data/train.tsv")), backgrounds(self.shared))
        faults: list[set[str]] = []
        return LineStatistics.of(self.model.encoder, noted_lines(speech, faults)), faults

    def left_out(self) -> None:
        """Each condition, with its kind of fault left out of the line model."""
        (heard, faults), found = self.heard_lines(), {}
        for name, kinds in KINDS.items():
            kept = np.array([kinds.isdisjoint(own) for own in faults])
            others = LineStatistics(heard.kinds[kept], heard.moments[kept])
            line = fit_line_model(self.model.encoder, self.model.cohort, others)
            found[name] = self.measure(self.sites(Model(self.model.bundle.replacing(line=line))), name)
        self.table(found)


if __name__ == "__main__":
    run(LeftOut, __doc__, ["left_out"])
