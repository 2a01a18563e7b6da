"""Measure the guards in docs/accuracy.md: the speech gate, the checks on enrolment, and the watch for another voice.

usage: python tools/guards.py [PART]... [--model DIR]      (hold music comes from Debian's asterisk-moh-opsound-wav)
"""

from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
from accuracy import Benchmarks, caller, run

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.audio.stream import to_int16
from streamsv.engine.engine import Engine
from streamsv.engine.events import Decided
from streamsv.engine.playback import listen, play
from streamsv.features.framing import STEP_SECONDS, Framer
from streamsv.handset.selector import same_handset
from streamsv.training.corpus import read_voices
from streamsv.training.lists import read_list
from streamsv.training.signals import at_level
from streamsv.verify.enrolment import enrol, voiceprint_of
from streamsv.verify.evidence import Evidence
from streamsv.verify.outcomes import Verdict
from streamsv.verify.scoring import Policy, Scorer
from streamsv.verify.voiceprint import Voiceprint

MUSIC = Path("/usr/share/asterisk/moh")


class Guards(Benchmarks):
    @cached_property
    def engine(self) -> Engine:
        return Engine(self.model, Policy())

    def hear(self, *pieces: np.ndarray) -> Evidence:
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
        """What becomes of 24 s enrolments."""
        scorer, outcomes, cut = Scorer(self.model, Policy(), {}), {}, 12 * RATE
        for speaker, call, other, stranger in self.long_calls:
            own, moved, strange = (r.samples()[: 2 * cut] for r in (call, other, stranger.recording))
            cases = {
                "one voice": [own],
                "one voice, two telephones": [own[:cut], moved[cut:]],
                "two voices of one sex": [own[:cut], strange[:cut]],
                "clipped at -6 dB RMS": [to_int16(at_level(own.astype(np.float32), 6) * 32768)],
            }
            for name, pieces in cases.items():
                verdict = enrol(scorer, speaker, [self.hear(*pieces)]).verdict
                outcomes.setdefault(name, Counter())[str(verdict.reason or verdict.decision)] += 1
        for name, counts in outcomes.items():
            print(f"  {name}: {', '.join(f'{kind} {n / counts.total():.1%}' for kind, n in counts.most_common())}")

    def watch(self) -> None:
        """Of calls accepted in their first 25 s, those revoked after something changes there."""
        cut, music = 25 * RATE, Recording(sorted(MUSIC.iterdir())[0], 30, 50).samples()
        revoked: dict[str, list[bool]] = {}
        for speaker, call, other, stranger in self.long_calls:
            own, strange = call.samples(), stranger.recording.samples()
            cases = {
                "nothing, for 30 s more": [own[cut:]],
                "a pause and hold music": [np.zeros(10 * RATE, np.int16), music, own[cut:]],
                "another telephone, for 30 s": [other.samples()[cut:]],
                "another voice and telephone, within 10 s of its speech": [strange[: 15 * RATE]],
            }
            for name, pieces in cases.items():
                self._note(revoked.setdefault(name, []), speaker, caller(stranger), own[:cut], pieces, "within" in name)
        rng, voices = (
            np.random.default_rng(0),
            {v.name: v for v in read_voices(read_list(self.shared / "data/dev.tsv"))},
        )
        same_line = revoked.setdefault("another voice on the same telephone, within 10 s of its speech", [])
        for speaker, _, _, stranger in self.long_calls:
            voice, strange = voices[speaker], voices[caller(stranger)].samples[: 15 * RATE]
            both = self.simulator.call(np.concatenate([voice.samples[voice.first_session :][:cut], strange]), None, rng)
            self._note(same_line, speaker, caller(stranger), both[:cut], [both[cut:]], True)
        for name, found in revoked.items():
            print(f"  {name}: {np.mean(found):.1%} of {len(found)}")

    def _note(
        self, revoked: list[bool], speaker: str, stranger: str, start: np.ndarray, rest: list[np.ndarray], timed: bool
    ) -> None:
        scorer = Scorer(self.model, Policy(), {name: p for name, p in self.voiceprints.items() if name != stranger})
        call = self.engine.open()
        call.claim([None], scorer, scorer.claimed({speaker: self.voiceprints[speaker]}))
        call.feed(start.tobytes())
        early: list[Verdict] = [event.verdict for _, event in self.engine.tick() if isinstance(event, Decided)]
        if [verdict.decision for verdict in early] == ["accept"]:
            deadline = call.evidence.speech_seconds + 10 if timed else np.inf
            later = [e.verdict for e in play(self.engine, call, [x.tobytes() for x in rest]) if isinstance(e, Decided)]
            revoked.append(any(verdict.speech_seconds <= deadline for verdict in later))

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
    run(Guards, __doc__, ["gate", "enrolment", "watch", "same_handset"])
