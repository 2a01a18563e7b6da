"""Rerun the CAVE paper's four studies on the `digits` benchmark, with its HMM system alone, and plot them.

usage: python tools/cave.py [--plot docs/cave.png]      (about a minute)

Figures are the paper's measure, the mean per-speaker EER in percent.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from accuracy import Benchmarks, parser
from matplotlib.figure import Figure

from streamsv.audio import RATE
from streamsv.cli.tables import print_table
from streamsv.evaluation.lists import by_speaker, read_list
from streamsv.evaluation.metrics import equal_error_rate
from streamsv.training.augment import ChannelSimulator
from streamsv.training.digits import Design, overall_variance, read_strings, train_digits, utterances
from streamsv.verify.digits.text import digits_of

TOPOLOGIES = [(1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 2), (3, 4)]
FIXED_FLOOR = 0.005
PAPERS_SESSIONS = [1.45, 0.61, 0.50, 0.30]


class System:
    """One front end and topology, with every recording of the benchmark aligned."""

    def __init__(self, benchmarks: Benchmarks, design: Design) -> None:
        by_name = read_strings(read_list(benchmarks.folder / "digits/train.tsv", digits=True))
        strings = [string for own in by_name.values() for string in own]
        taught = utterances(strings, design.front_end, ChannelSimulator(), sum(len(s.samples) for s in strings) / RATE)
        self.digits, self.variance = train_digits(taught, design), overall_variance(taught)

        def heard(entry):
            statics = design.front_end.statics(entry.recording.samples())
            return self.digits.align(digits_of(entry.text), statics).statistics

        enrolments, trials = benchmarks.lists("digits", "trials.tsv", "enroll-4.tsv")
        self.enrolled = {name: [heard(entry) for entry in own] for name, own in by_speaker(enrolments).items()}
        genuine = [trial for trial in trials if trial.target]
        self.calls = np.array([heard(trial) for trial in genuine])
        self.target = np.array([[trial.speaker == name for trial in genuine] for name in self.enrolled])

    def eer(self, n_calls: int = 4, enrolment: str = "adaptive", per_frame: bool = False) -> float:
        floors = {"adaptive": self.variance, "fixed": np.full_like(self.variance, FIXED_FLOOR), "MAP": np.zeros(0)}
        digits = replace(self.digits, floor=floors[enrolment])
        calls = self.calls[:, :, : 1 + len(self.variance) + len(digits.floor)]
        speakers = np.array([digits.speaker(sum(own[:n_calls])) for own in self.enrolled.values()])
        scores = speakers @ calls.reshape(len(calls), -1).T / (calls[:, :, 0].sum(1) if per_frame else 1)
        return 100 * np.mean([equal_error_rate(*pair) for pair in zip(scores, self.target, strict=True)])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--plot", type=Path, default=Path("build/cave.png"))
    args = options.parse_args()
    benchmarks = Benchmarks(args)

    @cache
    def system(p: int, q: int, lpcc: bool, n_cepstra: int) -> System:
        return System(benchmarks, Design(lpcc, n_cepstra, p, q, flooring=1))

    topologies, calls = [f"{p}x{q}" for p, q in TOPOLOGIES], [1, 2, 3, 4]
    studies = {
        "Topology and front end, 4 calls": (
            topologies,
            {name: [system(*t, name == "LPCC", 12).eer() for t in TOPOLOGIES] for name in ("LPCC", "MFCC")},
        ),
        "Flooring, 2 calls": (
            topologies,
            {name: [system(*t, True, 12).eer(2, name) for t in TOPOLOGIES] for name in ("adaptive", "fixed")},
        ),
        "Cepstra by enrolment calls, 2x3": (
            calls,
            {f"{m} LPCC": [system(2, 3, True, m).eer(n) for n in calls] for m in (12, 16)},
        ),
        "Enrolment calls, 2x3": (
            calls,
            {
                "as in the paper": [system(2, 3, True, 12).eer(n) for n in calls],
                "time-normalised": [system(2, 3, True, 12).eer(n, per_frame=True) for n in calls],
                "MAP": [system(2, 3, True, 12).eer(n, "MAP") for n in calls],
                "the paper, on its own corpus": PAPERS_SESSIONS,
            },
        ),
    }
    figure = Figure((10, 7), layout="constrained")
    for axes, (title, (steps, lines)) in zip(figure.subplots(2, 2).flat, studies.items(), strict=True):
        print_table([[title, *map(str, steps)], *([name, *(f"{r:.2f}" for r in lines[name])] for name in lines)])
        for (name, rates), marker in zip(lines.items(), "os^x", strict=False):
            axes.plot([str(step) for step in steps], rates, marker=marker, label=name)
        axes.set(title=title, ylabel="Mean per-speaker EER, %", ylim=(0, None))
        axes.legend()
    args.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.plot, dpi=80)


if __name__ == "__main__":
    main()
