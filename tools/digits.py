"""Measure the figures in docs/digits.md: error rates, wrong texts, English digits, and the cost of a challenge.

usage: python tools/digits.py [PART]... [--model DIR]      (about three minutes for all parts)
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from accuracy import HEADER, Benchmarks, in_groups, run, summary

from streamsv.cli.tables import print_table
from streamsv.engine.engine import Engine
from streamsv.engine.messages import HangUp, StartClaim
from streamsv.engine.offline import listen
from streamsv.engine.warm_up import warm_up
from streamsv.evaluation.lists import Entry, by_speaker, read_list
from streamsv.evaluation.trials import evaluate
from streamsv.training.augment import ChannelSimulator
from streamsv.training.corpus import read_recordings
from streamsv.training.digits import Design, read_strings, with_digits
from streamsv.verify.digits.text import DIGITS, PROMPT_DIGITS, digits_of
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer

Change = Callable[[list[str], int, np.random.Generator], list[str]]
CHANGES: dict[str, Change] = {
    "other digits": lambda words, _, rng: list(rng.choice(list(DIGITS), len(words))),
    "one digit wrong": lambda words, n, rng: [
        *words[:n],
        str((int(words[n]) + rng.integers(1, 10)) % 10),
        *words[n + 1 :],
    ],
    "one left out": lambda words, n, rng: [*words[:n], str(rng.integers(10)), *words[n:]],
    "one added": lambda words, n, _: words[:n] + words[n + 1 :],
}


def wrong_texts(model: Model, enrolments: Sequence[Entry], trials: Sequence[Entry]) -> None:
    rng = np.random.default_rng(0)
    for name, change in CHANGES.items():
        said = [(trial, trial.text.split()) for trial in trials if trial.target]
        claims = [replace(t, text=" ".join(change(words, rng.integers(len(words)), rng))) for t, words in said]
        decisions = evaluate(Engine(model, Policy()), enrolments, claims).decisions
        print(f"  the right voice, {name}: {np.mean([d != 'accept' for d in decisions]):.1%} of {len(claims)} refused")


class Digits(Benchmarks):
    @cached_property
    def arabic_model(self) -> Model:
        strings = read_strings(read_list(self.folder / "digits/train.tsv", digits=True))
        return Model(with_digits(self.model.bundle, strings, Design(), ChannelSimulator()))

    def benchmark(self) -> None:
        """The `digits` benchmark in two folds, with digits trained on its own list."""
        rows = [HEADER]
        for n_calls in (4, 1):
            lists = self.lists("digits", "trials.tsv", f"enroll-{n_calls}.tsv")
            rows.append(summary(f"{n_calls} calls", *in_groups(self.arabic_model, *lists)))
            as_speech = ([replace(entry, text="") for entry in entries] for entries in lists)
            rows.append(summary(f"{n_calls} calls, as free speech", *in_groups(self.arabic_model, *as_speech)))
        print_table(rows)
        wrong_texts(self.arabic_model, *self.lists("digits", "trials.tsv", "enroll-4.tsv"))

    def english(self) -> None:
        """Six speakers of the Free Spoken Digit Dataset: two calls of ten digits enrol, and each test is a prompt."""
        rng, enrolments, calls, takes = np.random.default_rng(0), [], [], {}
        entries = read_list(self.shared / "data/digits-fsdd.tsv", digits=True)
        for entry, recording in zip(entries, read_recordings(entries), strict=True):
            takes.setdefault((entry.speaker, int(entry.session)), {})[entry.text] = recording.samples
        for (speaker, take), words in takes.items():
            for draw in range(1 if take < 2 else 2):
                text = rng.permutation(list(words))[: 10 if take < 2 else PROMPT_DIGITS]
                samples = np.concatenate([np.pad(words[digit], (400, rng.integers(1600))) for digit in text])
                call = self._call(f"english/{speaker}-{take}-{draw}", samples, None, rng)
                (enrolments if take < 2 else calls).append(replace(call, text=" ".join(text)))
        trials = [replace(c, speaker=s, target=s == c.speaker) for c in calls for s in by_speaker(enrolments)]
        rows = [summary(f"{6 // n} enrolled", *in_groups(self.model, enrolments, trials, n)) for n in (2, 6)]
        print_table([HEADER, *rows])
        wrong_texts(self.model, enrolments, trials)

    def cost(self) -> None:
        """Processor time for the same calls, claimed with their digits and without."""
        model, (enrolments, trials) = self.arabic_model, self.lists("digits", "trials.tsv", "enroll-1.tsv")
        engine, genuine, seconds = Engine(model, Policy()), [trial for trial in trials if trial.target][::3], []
        warm_up(model)
        prints = {
            e.speaker: voiceprint_of(model, [listen(engine, e.recording.pieces(), digits_of(e.text))])
            for e in enrolments
        }
        scorer, audio = Scorer(model, Policy(), prints), [trial.recording.samples().tobytes() for trial in genuine]
        for with_text in (False, True) * 3:
            began, calls = time.process_time(), [engine.open() for _ in genuine]
            for call, trial in zip(calls, genuine, strict=True):
                claimed = scorer.prepare({trial.speaker: prints[trial.speaker]})
                call.send(StartClaim(0, scorer, claimed, text=digits_of(trial.text) if with_text else None))
            for start in range(0, max(map(len, audio)) + 1280, 1280):
                for call, data in zip(calls, audio, strict=True):
                    call.feed(data[start : start + 1280]) if start < len(data) else call.send(HangUp())
                engine.tick()
            seconds.append(time.process_time() - began)
        print(f"  a call that is all digits costs {min(seconds[1::2]) / min(seconds[::2]):.2f} times as much")


if __name__ == "__main__":
    run(Digits, __doc__, ["benchmark", "english", "cost"])
