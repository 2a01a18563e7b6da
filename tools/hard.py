"""Measure the `hard` benchmark in docs/accuracy.md: enrolments and calls that share a simulated fault of the line.

usage: python tools/hard.py [PART]... [--model DIR]      (needs ffmpeg, sox and Debian's asterisk-moh-opsound-wav)

Half of the clients enrol under a condition. The site's cohort is the other half's plain enrolments, and those people do
not call. Then the halves swap. A refused enrolment accepts nobody.
"""

import runpy
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from types import SimpleNamespace

import numpy as np
from accuracy import Benchmarks, caller, run
from guards import MUSIC
from scipy import signal

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.cli.tables import print_table
from streamsv.engine.engine import Engine
from streamsv.engine.messages import Decided, StartClaim
from streamsv.engine.offline import OfflineCall, enrolment_of
from streamsv.training.signals import at_level, excerpt, istft, mixed, stft
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from streamsv.verify.voiceprint import Voiceprint

HEADER = ["", "enrolments refused %", "impostors accepted %", "clients accepted %", "rejected", "poor_audio %"]


def piped(x: np.ndarray, *commands: str) -> np.ndarray:
    data = at_level(x, -24).astype("f4").tobytes()
    for command in commands:
        data = subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout
    return np.frombuffer(data, "f4").astype(float)


def by_sox(kind: str, x: np.ndarray, _: np.random.Generator) -> np.ndarray:
    raw = f"-t f32 -r {RATE} -c 1 -"
    return piped(x, f"sox {raw} -t {kind} -", f"sox -t {kind.split()[0]} - {raw}")


def codec2(x: np.ndarray, _: np.random.Generator) -> np.ndarray:
    ffmpeg, raw = "ffmpeg -v error", f"-f f32le -ar {RATE} -ac 1"
    return piped(x, f"{ffmpeg} {raw} -i - -mode 1300 -f codec2 -", f"{ffmpeg} -f codec2 -i - {raw} -")


def hold_music(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return mixed(x, excerpt([Recording(sorted(MUSIC.iterdir())[0], 30, 45).samples()], len(x), rng), -8)


def stutter(x: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """Play every other 10 ms twice, which buzzes at one pitch."""
    return x[: len(x) // 160 * 160].reshape(-1, 2, 80)[:, [0, 0]].ravel()


UNMET: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    # Nothing in the model was trained or fitted on these.
    "amr": partial(by_sox, "amr-nb -C 0"),
    "lpc10": partial(by_sox, "lpc10"),
    "cvsd": partial(by_sox, "cvsd"),
    "codec2": codec2,
    "hold-music": hold_music,
    "stutter": stutter,
    "robot": lambda x, _: istft(np.abs(stft(x, 128)) * (-1) ** np.arange(65), len(x)),
    "inverted": lambda x, _: x * (-1) ** np.arange(len(x)),
    "resonant": lambda x, _: signal.lfilter([1], np.r_[1, np.zeros(56), -0.93], x),
    "half-rate": lambda x, _: signal.resample_poly(x, 2, 1),
    "rate-11025": lambda x, _: signal.resample_poly(x, 320, 441),
}


class Hard(Benchmarks):
    @cached_property
    def script(self) -> dict:
        sys.path.append(str(self.shared / "bench"))
        return runpy.run_path(str(self.shared / "bench/hard_lines.py"))

    def condition(self, name: str) -> tuple[list, list]:
        """Return its enrolments and trials, rendering them if need be."""
        if not (self.folder / f"hard/{name}/trials.tsv").exists():
            paths = {"out": self.folder, "data": self.shared / "data", "handsets": self.shared / "bench/handsets.toml"}
            renderer = self.script["HardLines"](SimpleNamespace(**paths, seed=0))
            renderer.condition(name, (self.script["CONDITIONS"] | UNMET)[name])
        return self.lists(f"hard/{name}", "trials.tsv")

    def enrolled(self, scorer: Scorer, name: str, speakers: list[str]) -> dict[str, Voiceprint]:
        entries = [entry for entry in self.condition(name)[0] if entry.speaker in speakers]
        made = {e.speaker: enrolment_of(scorer, e.speaker, [(e.recording, None)], None).voiceprint for e in entries}
        return {speaker: voiceprint for speaker, voiceprint in made.items() if voiceprint}

    def sites(self, model: Model) -> list[tuple[list[str], list[str], Scorer]]:
        """For each fold, those who enrol under a condition, those in the cohort, and the site's scorer."""
        clients, empty = [entry.speaker for entry in self.condition("plain")[0]], Scorer(model, Policy(), {})
        halves = (clients[::2], clients[1::2]), (clients[1::2], clients[::2])
        return [(own, rest, Scorer(model, Policy(), self.enrolled(empty, "plain", rest))) for own, rest in halves]

    def measure(self, sites: list[tuple[list[str], list[str], Scorer]], name: str, enrol_on: str = "") -> np.ndarray:
        """Return the figures of HEADER. With `enrol_on`, the enrolments are from that other condition."""
        counts, (enrolments, trials) = Counter(), self.condition(name)
        for own, cohort, scorer in sites:
            voiceprints = self.enrolled(scorer, enrol_on or name, own)
            counts["refused"] += len(own) - len(voiceprints)
            kept = [trial for trial in trials if trial.speaker in own and caller(trial) not in cohort]
            counts.update(trial.target for trial in kept)
            for recording in dict.fromkeys(trial.recording for trial in kept):
                if claims := [t for t in kept if t.recording == recording and t.speaker in voiceprints]:
                    call = OfflineCall(Engine(scorer.model, scorer.policy))
                    call.queue(
                        StartClaim(0, scorer, scorer.prepare({t.speaker: voiceprints[t.speaker] for t in claims}))
                    )
                    for event in call.finish(recording.pieces()):
                        if isinstance(event, Decided):
                            counts[claims[event.request].target, event.verdict.decision] += 1
                            counts[claims[event.request].target, event.verdict.reason] += 1
        return np.array(
            [
                100 * counts["refused"] / len(enrolments),
                100 * counts[False, "accept"] / counts[False],
                100 * (counts[True, "accept"] - counts[True, "revoked"]) / counts[True],
                counts[True, "reject"],
                100 * counts[True, "poor_audio"] / counts[True],
            ]
        )

    def table(self, found: dict[str, np.ndarray]) -> None:
        found["mean of the faults"] = np.mean([row for name, row in found.items() if name != "plain"], 0)
        print_table([HEADER, *([name, *(f"{x:.1f}" for x in row)] for name, row in found.items())])

    def benchmark(self) -> None:
        """The benchmark's own conditions."""
        sites = self.sites(self.model)
        self.table({name: self.measure(sites, name) for name in self.script["CONDITIONS"]})

    def unmet(self) -> None:
        """Faults that the model has never met."""
        sites = self.sites(self.model)
        self.table({name: self.measure(sites, name) for name in UNMET})

    def calls_alone(self) -> None:
        """Every fault in the call alone, against plain enrolments."""
        sites = self.sites(self.model)
        self.table({name: self.measure(sites, name, "plain") for name in self.script["CONDITIONS"] | UNMET})


if __name__ == "__main__":
    run(Hard, __doc__, ["benchmark", "unmet", "calls_alone"])
