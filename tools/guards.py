"""Measure the guards in docs/accuracy.md: the speech gate, the checks on enrolment, and faint speech.

usage: python tools/guards.py [PART]... [--model DIR]      (hold music comes from Debian's asterisk-moh-opsound-wav)
"""

from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
from accuracy import Benchmarks, run

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.audio.samples import Samples
from streamsv.audio.stream import to_int16
from streamsv.engine.engine import Engine
from streamsv.engine.offline import OfflineCall, enrolment_of, listen, verdicts_of
from streamsv.evaluation.lists import read_list
from streamsv.features.framing import STEP_SECONDS, Framer
from streamsv.handset.selector import same_handset
from streamsv.training.corpus import Voice, read_voices
from streamsv.training.signals import at_level
from streamsv.verify.enrolment import EnrolledVoice, voiceprint_of
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from streamsv.verify.statistics import CallStatistics
from streamsv.verify.voiceprint import Voiceprint

MUSIC = Path("/usr/share/asterisk/moh")


def shares(counts: Counter) -> str:
    return f"{', '.join(f'{kind} {n / counts.total():.1%}' for kind, n in counts.most_common())} of {counts.total()}"


def in_turns(first: np.ndarray, second: np.ndarray, ratio: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Return 24 s of turns. The second's are `ratio` times as long."""
    ends = (rng.uniform(2, 5, (12, 2)) * [RATE, ratio * RATE]).astype(int).cumsum(0)
    turns = zip(np.split(first, ends[:, 0]), np.split(second, ends[:, 1]), strict=True)
    return [np.concatenate([turn for both in turns for turn in both])[: 24 * RATE]]


class Guards(Benchmarks):
    @cached_property
    def voices(self) -> dict[str, Voice]:
        return {voice.name: voice for voice in read_voices(read_list(self.shared / "data/dev.tsv"))}

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.model, Policy())

    def hear(self, *pieces: np.ndarray) -> CallStatistics:
        return listen(self.engine, [piece.tobytes() for piece in pieces])

    @cached_property
    def voiceprints(self) -> dict[str, Voiceprint]:
        entries = read_list(self.folder / "field/enroll.tsv")
        return {e.speaker: voiceprint_of(self.model, [self.hear(e.recording.samples())]) for e in entries}

    @cached_property
    def long_calls(self) -> list[tuple[str, Recording, Recording, Recording]]:
        """A client, their call, the same speech on another telephone, and a stranger of their sex."""
        trials, rng = self.lists("field", "trials-55s.tsv")[1], np.random.default_rng(0)
        strangers = {name: [t for t in trials if t.speaker == name and not t.target] for name in self.voiceprints}
        calls = []
        for trial in (t for t in trials if t.target):
            path = trial.recording.path
            other = Recording(path.parents[1] / f"long{(int(path.parent.name[-1]) + 1) % 6}" / path.name)
            calls.append((trial.speaker, trial.recording, other, rng.choice(strangers[trial.speaker])))
        return calls

    def gate(self) -> None:
        """Seconds taken for speech."""
        groups = {"hold music": MUSIC, "noise": self.shared / "data/noise", "real calls": self.shared / "data/calls"}
        for name, folder in groups.items():
            for path in sorted(folder.iterdir()):
                samples = to_int16(at_level(Recording(path).samples().astype(np.float32), -22) * 32768)
                loud = len(Framer().steps(samples.tobytes())) * STEP_SECONDS
                passed = self.hear(samples).speech_seconds
                print(
                    f"  {name}, {path.stem}: {len(samples) / RATE:.0f} s; webrtcvad {loud:.0f} s; both {passed:.1f} s"
                )
        speech = [recording.samples() for _, recording, _, _ in self.long_calls[::4]]
        loud = sum(len(Framer().steps(samples.tobytes())) for samples in speech)
        kept = sum(self.hear(samples).steps for samples in speech)
        print(f"  field speech that webrtcvad passes and the gate keeps: {kept / loud:.1%}")

    def enrolment(self) -> None:
        """What becomes of enrolments of 24 s."""
        scorer, rng, cut = Scorer(self.model, Policy(), {}), np.random.default_rng(0), 12 * RATE
        outcomes: dict[str, Counter] = defaultdict(Counter)
        for speaker, call, other, stranger in self.long_calls:
            own, moved, strange = (r.samples() for r in (call, other, stranger.recording))
            strange = to_int16(strange * (own.std() / strange.std()))
            cases = {
                "one voice": [own[: 2 * cut]],
                "one voice, 55 s": [own],
                "one voice, two telephones": [own[:cut], moved[cut : 2 * cut]],
                "two voices of one sex, 12 s each": [own[:cut], strange[:cut]],
                "two voices of one sex, in turns of 2 to 5 s": in_turns(own, strange, 1, rng),
                "the same, the second talking a third as much": in_turns(own, strange, 1 / 3, rng),
                "clipped at -6 dB RMS": [to_int16(at_level(own[: 2 * cut].astype(np.float32), 6) * 32768)],
            }
            for name, pieces in cases.items():
                outcomes[name][self._outcome(scorer, speaker, np.concatenate(pieces))] += 1
        for name, counts in outcomes.items():
            print(f"  {name}: {shares(counts)}")

    def real_lines(self) -> None:
        """What becomes of enrolments of real recordings, with no simulated telephone."""
        scorer, data = Scorer(self.model, Policy(), {}), self.shared / "data"
        groups = {"bank calls": [Recording(path).samples() for path in sorted((data / "calls").iterdir())]}
        for name in "digits-arabic", "digits-fsdd", "studio":
            groups[name] = [voice.samples[: 25 * RATE] for voice in read_voices(read_list(data / f"{name}.tsv"))]
        for name, recordings in groups.items():
            print(f"  {name}: {shares(Counter(self._outcome(scorer, '', x) for x in recordings))}")

    def faint(self) -> None:
        """Claims on speech at -50 to -40 dBFS: a quiet client's, or only the agent's echo."""
        scorer, rng = Scorer(self.model, Policy(), self.voiceprints), np.random.default_rng(0)
        outcomes: dict[str, Counter] = defaultdict(Counter)
        for speaker, call, _, stranger in self.long_calls:
            own, strange = call.samples()[: 20 * RATE], stranger.recording.samples()[: 20 * RATE]
            quiet, echo = (
                to_int16(at_level(x.astype(np.float32), rng.uniform(-50, -40)) * 32768) for x in (own, strange)
            )
            loud = to_int16(at_level(own.astype(np.float32), -20) * 32768)
            cases = {"a quiet client": [quiet], "echo alone": [echo], "12 s of echo first": [echo[: 12 * RATE], loud]}
            for name, pieces in cases.items():
                call = OfflineCall.claiming(EnrolledVoice(scorer, self.voiceprints[speaker]), speaker, None)
                outcomes[name][verdicts_of(call.finish(x.tobytes() for x in pieces))[-1].decision] += 1
        for name, counts in outcomes.items():
            print(f"  {name}: {shares(counts)}")

    def _outcome(self, scorer: Scorer, speaker: str, samples: np.ndarray) -> str:
        verdict = enrolment_of(scorer, speaker, [(Samples(samples, RATE), None)], None).verdict
        return verdict.reason or verdict.decision

    def same_handset(self) -> None:
        """Pairs of one speaker's calls reported as on the same handset."""
        calls = {t.recording: (t.speaker, t.condition) for t in self.lists("handsets", "trials-3s.tsv")[1] if t.target}
        heard = [(*labels, r.path.stem, self.hear(r.samples()).handset) for r, labels in calls.items()]
        found: dict[bool, list[bool]] = {True: [], False: []}
        for speaker, handset, words, first in heard:
            for other in (o for o in heard if o[0] == speaker and o[2] != words and first and o[3]):
                found[handset == other[1]].append(same_handset(first.signature, other[3].signature))
        print(f"  the same handset: {np.mean(found[True]):.1%}; another: {np.mean(found[False]):.1%}")


if __name__ == "__main__":
    run(Guards, __doc__, ["gate", "enrolment", "real_lines", "faint", "same_handset"])
