"""Measure the error rates in docs/accuracy.md, on real speech through simulated telephones.

usage: python tools/accuracy.py [PART]... [--model DIR]      (about ten minutes for all parts)
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile
from simulated import Simulator, add_shared_option

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.cli.tables import print_table
from streamsv.engine.engine import Engine
from streamsv.engine.offline import listen
from streamsv.evaluation.lists import Entry, read_list
from streamsv.evaluation.metrics import conditions
from streamsv.evaluation.trials import Results, evaluate
from streamsv.handset.compensation import Approach
from streamsv.training.corpus import read_recordings, read_voices
from streamsv.training.recipes import with_handsets
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy


def caller(trial: Entry) -> str:
    return trial.recording.path.stem.split("-")[0]


def in_groups(
    model: Model, enrolments: Sequence[Entry], trials: Sequence[Entry], n_groups: int = 2, rate: float = 0.01
) -> tuple[list[Entry], Results]:
    """Enrol one group of clients at a time, and keep their own calls and those of callers who are not enrolled."""
    clients, kept, parts = list(dict.fromkeys(entry.speaker for entry in enrolments)), [], []
    for group in (set(clients[first::n_groups]) for first in range(n_groups)):
        own = [t for t in trials if t.speaker in group and (t.target or caller(t) not in group)]
        parts.append(evaluate(Engine(model, Policy(rate)), [e for e in enrolments if e.speaker in group], own))
        kept += own
    columns = ("scores", "decisions", "handsets", "speech_seconds")
    return kept, Results(*(np.concatenate([getattr(part, name) for part in parts]) for name in columns))


def summary(name: str, trials: Sequence[Entry], results: Results) -> list[str]:
    pooled = conditions(trials, results)[-1]
    revoked = np.mean(pooled.decisions[pooled.target] == "revoked")
    rejected = np.mean(pooled.decisions[pooled.target] == "reject")
    turned_away = np.mean(pooled.decisions[~pooled.target] == "reject")
    rates = pooled.eer, pooled.impostors_accepted, pooled.clients_accepted, rejected, revoked, turned_away
    wait = np.median(results.speech_seconds[pooled.target & (pooled.decisions == "accept")])
    return [name, *(f"{100 * rate:.2f}" for rate in rates), f"{wait:.1f}"]


HEADER = [
    "",
    "EER %",
    "impostors accepted %",
    "clients accepted %",
    "rejected %",
    "revoked %",
    "impostors rejected %",
    "median s to accept",
]


class Benchmarks:
    def __init__(self, args: argparse.Namespace) -> None:
        self.shared, self.folder, self.model = args.shared, args.bench, Model.load(args.model)
        self.simulator = Simulator(args.shared)
        if not (self.folder / "digits/trials.tsv").exists():
            subprocess.run([sys.executable, self.shared / "bench/render.py", self.folder], check=True)

    def lists(self, benchmark: str, trials: str, enroll: str = "enroll.tsv") -> tuple[list[Entry], list[Entry]]:
        folder = self.folder / benchmark
        return read_list(folder / enroll, digits=True), read_list(folder / trials, digits=True)

    @cached_property
    def retrained(self) -> Model:
        """The model with handsets trained on the `handsets` benchmark's own list."""
        return Model(with_handsets(self.model.bundle, read_recordings(read_list(self.folder / "handsets/train.tsv"))))

    def paper(self) -> None:
        """The paper's Table 2: mean per-speaker EER by handset."""
        enrolments, trials = self.lists("handsets", "trials-3s.tsv")
        rows = []
        for approach in list(Approach)[:5]:
            found = conditions(trials, evaluate(Engine(self.retrained, Policy(approach=approach)), enrolments, trials))
            rates = {c.name: 100 * c.speaker_eer for c in found[:-1]}
            reference = rates.pop("reference")
            rows.append([approach, *(f"{r:.2f}" for r in (*rates.values(), np.mean([*rates.values()]), reference))])
        print_table([["", *rates, "mean", "reference"], *rows])

    def handsets(self) -> None:
        """How calls are named, and the default system on the `handsets` benchmark."""
        enrolments, trials = self.lists("handsets", "trials-3s.tsv")
        rng = np.random.default_rng(0)
        calls = {trial.recording: trial.condition for trial in trials}
        heard = [(name, recording.samples()) for recording, name in calls.items()]
        clean = [samples for name, samples in heard if name == "reference"]
        heard += [("random", self.simulator.call(x, self.simulator.random_handset(rng), rng)) for x in clean]
        for title, model in (("handsets from its own list", self.retrained), ("the model as it is", self.model)):
            engine, names = Engine(model, Policy()), model.handsets.names
            found = [(name, handset) for name, x in heard if (handset := listen(engine, [x.tobytes()]).handset)]
            seen = [(name, handset) for name, handset in found if name in names]
            print(f"{title}: phi {model.handsets.phi:.3f}")
            print(f"  seen handsets named correctly by eq. 5: {np.mean([names[h.nearest] == n for n, h in seen]):.1%}")
            for kind in ("seen", "carbon4", "electret4", "random"):
                own = [h for name, h in found if name == kind or (kind == "seen" and name in names)]
                by_jensen = np.mean([h.jensen < model.handsets.phi for h in own])
                print(f"  {kind}: unknown {np.mean([not h.seen for h in own]):.1%}, by Jensen alone {by_jensen:.1%}")
            parts = [("fused", model), ("network alone", network_alone(model))]
            print_table([HEADER, *(summary(name, *in_groups(part, enrolments, trials)) for name, part in parts)])

    def field(self) -> None:
        """The default system in two folds, with what each part adds."""
        rows = [HEADER]
        for name in ("3s", "6s", "6s-both-sexes", "55s"):
            rows.append(summary(name, *in_groups(self.model, *self.lists("field", f"trials-{name}.tsv"))))
        enrolments, trials = self.lists("field", "trials-6s.tsv")
        rows.append(summary("6s, network alone", *in_groups(network_alone(self.model), enrolments, trials)))
        paper = evaluate(Engine(self.model, Policy(approach=Approach.III)), enrolments, trials)
        print_table(rows)
        print(f"6s, approach III alone: EER {conditions(trials, paper)[-1].eer:.2%}")
        self._by_sex(*in_groups(self.model, enrolments, trials))

    def six_seconds(self) -> None:
        """The 6 s list alone, as for a model with a second opinion."""
        print_table([HEADER, summary("6s", *in_groups(self.model, *self.lists("field", "trials-6s.tsv")))])

    def _by_sex(self, trials: list[Entry], results: Results) -> None:
        for c in conditions([replace(t, condition=t.sex) for t in trials], results)[:-1]:
            print(
                f"6s, {c.name}: EER {c.eer:.2%}, impostors {c.impostors_accepted:.2%}, clients {c.clients_accepted:.2%}"
            )

    def alone(self) -> None:
        """20 s calls, with each client the only voice in the store."""
        enrolments, trials = self.lists("field", "trials-55s.tsv")
        short = [replace(t, recording=replace(t.recording, end=20)) for t in trials]
        some = [t for t in short if t.target or t.recording.path.parent.name == "long0"]
        print_table([HEADER, summary("20s, alone", *in_groups(self.model, enrolments, some, len(enrolments)))])

    def own_telephone(self) -> None:
        """6 s calls from another recording, on the handset of the enrolment."""
        rng, enrolments, calls = np.random.default_rng(0), [], []
        for voice in read_voices(read_list(self.shared / "data/dev.tsv")):
            if voice.first_session < len(voice.samples):
                handset, first = self.simulator.random_handset(rng), voice.samples[: voice.first_session]
                enrolments.append(self._call(f"own/{voice.name}", first[: 30 * RATE], handset, rng))
                later = voice.samples[voice.first_session :]
                for n in range(min(10, len(later) // (6 * RATE))):
                    calls.append(self._call(f"own/{voice.name}-{n}", later[6 * n * RATE :][: 6 * RATE], handset, rng))
        print_table([HEADER, summary("own telephone", *in_groups(self.model, enrolments, everyone(enrolments, calls)))])

    def arabic(self) -> None:
        """Another population: rounds of Arabic digits as free speech, four to enrol and two for each call."""
        rng, enrolments, calls, rounds = np.random.default_rng(0), [], [], {}
        entries = read_list(self.shared / "data/digits-arabic.tsv")
        for entry, recording in zip(entries, read_recordings(entries), strict=True):
            rounds.setdefault(entry.speaker, {}).setdefault(int(entry.session), []).append(recording.samples)
        for speaker, takes in rounds.items():
            for n, chosen in enumerate([(1, 2, 3, 4), *[(5, 6), (7, 8), (9, 10)] * 2]):
                samples = np.concatenate([word for take in chosen for word in takes[take]])
                (calls if n else enrolments).append(self._call(f"arabic/{speaker}-{n}", samples, None, rng))
        trials = everyone(enrolments, calls)
        rows = [summary(f"{len(rounds) // n} enrolled", *in_groups(self.model, enrolments, trials, n)) for n in (2, 30)]
        print_table([HEADER, *rows])

    def _call(self, name: str, samples: np.ndarray, handset: dict | None, rng: np.random.Generator) -> Entry:
        path = self.folder / f"{name}.wav"
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, self.simulator.call(samples, handset, rng), RATE)
        return Entry(Recording(path), path.stem.split("-")[0])


def everyone(enrolments: Sequence[Entry], calls: Sequence[Entry]) -> list[Entry]:
    return [Entry(call.recording, e.speaker, target=e.speaker == call.speaker) for call in calls for e in enrolments]


def network_alone(model: Model) -> Model:
    """Its thresholds are not refitted, so only its EER means anything."""
    fusion = np.tile([1.0, 0, 0], (len(model.calibration.fusion), 1))
    return Model(model.bundle.replacing(calibration=replace(model.calibration, fusion=fusion)))


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--model", type=Path)
    options.add_argument("--bench", type=Path, default=Path("build/bench"), help="rendered here if it is missing")
    add_shared_option(options)
    return options


def run(kind: type[Benchmarks], description: str | None, parts: list[str]) -> None:
    options = parser(description)
    options.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    args = options.parse_args()
    benchmarks = kind(args)
    for part in (getattr(benchmarks, name) for name in args.parts):
        print(f"\n{part.__doc__}")
        part()


if __name__ == "__main__":
    run(Benchmarks, __doc__, ["paper", "handsets", "field", "alone", "own_telephone", "arabic"])
