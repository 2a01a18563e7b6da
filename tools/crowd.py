"""A site to put under load: `field`'s callers, in a store among many other voices, and what each call gets alone."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy import Benchmarks

from streamsv.audio import RATE
from streamsv.engine.engine import Engine
from streamsv.engine.offline import OfflineCall, listen, verdicts_of
from streamsv.evaluation.lists import by_speaker, read_list
from streamsv.settings import Settings
from streamsv.site.site import open_site
from streamsv.store.models import keep_model
from streamsv.store.speakers import Speaker, insert_speaker
from streamsv.store.store import Store
from streamsv.store.watchlist import Entry, insert_entry
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.outcomes import Verdict
from streamsv.verify.policy import Policy
from streamsv.verify.score_norm import SITE_VOICES
from streamsv.verify.voiceprint import FORMAT, Voiceprint
from tests.support.platforms import PACKET
from tests.support.servers import program


def usage(pid: int) -> tuple[float, int]:
    """A process's seconds of processor time, and its resident bytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * resource.getpagesize()


class Run(NamedTuple):
    seconds: float
    processor: float
    peak_bytes: int
    output: str


def timed(*arguments: object) -> Run:
    """Python with these arguments, on one thread. It may exit with 0 or 1."""
    with tempfile.NamedTemporaryFile("r") as report:
        # A child of this large process would start out with its peak, so a small one stands between.
        command = [program("time"), "-q", "-o", report.name, "-f", "%U %S %M", sys.executable, *map(str, arguments)]
        began = time.monotonic()
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        assert done.returncode in (0, 1), done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        user, system, kilobytes = map(float, report.read().split())
    return Run(time.monotonic() - began, user + system, round(1024 * kilobytes), done.stdout)


def pin(pid: int, core: int) -> None:
    """With all its threads, to the first or the last of the cores."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), [CORES[core]])


CORES = sorted(os.sched_getaffinity(0))


@dataclass
class Expected:
    verdicts: list[Verdict]
    packets: list[int]
    """The one that brings each."""


class Crowd:
    """Call n is recording n, round and round, and claims speaker `caller-n`, who has that recording's own voice."""

    def __init__(self, benchmarks: Benchmarks) -> None:
        self._benchmarks, self.model = benchmarks, benchmarks.model
        self._engine = Engine(self.model, Policy())
        enrolments, trials = benchmarks.lists("field", "trials-55s.tsv")
        self.clients = {entry.speaker: self._voiceprint(entry.recording.samples()) for entry in enrolments}
        genuine = [trial for trial in trials if trial.target]
        self.recordings = [trial.recording.samples() for trial in genuine]
        self.speakers = [trial.speaker for trial in genuine]
        self.voices = [self.clients[speaker] for speaker in self.speakers]

    def samples(self, seconds: float) -> list[np.ndarray]:
        return [np.resize(recording, round(seconds * RATE)) for recording in self.recordings]

    def strangers(self) -> Iterator[Voiceprint]:
        """Training speakers through simulated telephones, those with the most speech first."""
        speakers = by_speaker(read_list(self._benchmarks.shared / "data/train.tsv")).values()
        rng = np.random.default_rng(0)
        for own in sorted(speakers, key=lambda own: -sum(e.recording.end - e.recording.start for e in own)):
            first, last = own[0].recording, own[-1].recording
            speech = replace(first, end=min(last.end, first.start + 25)).samples()
            if voiceprint := self._voiceprint(self._benchmarks.simulator.call(speech / 32768, None, rng)):
                yield voiceprint

    @cached_property
    def cohort(self) -> list[Voiceprint]:
        return list(islice(self.strangers(), SITE_VOICES))

    def fill(self, settings: Settings, n_callers: int, n_watched: int = 0, cohort: bool = True) -> None:
        """The latest enrolled, and so the cohort, are strangers. The watchlist holds blends of them."""
        voices, rng = [voice.encode() for voice in self.voices], np.random.default_rng(0)
        named = [(f"caller-{n}", voices[n % len(voices)]) for n in range(n_callers)]
        named += [(f"stranger-{n}", voice.encode()) for n, voice in enumerate(self.cohort if cohort else [])]
        with closing(Store(settings)) as store, store.vault.change("watchlist") as change:
            model, now = keep_model(change.connection, self.model.bundle), store.clock()
            for n, (name, voice) in enumerate(named):
                then = now - len(named) + n
                insert_speaker(change, Speaker(name, model, name, 20, None, then, then, [], 0, then), FORMAT, voice)
            for n in range(n_watched):
                pooled = sum(self.cohort[k].pooled for k in rng.integers(0, SITE_VOICES, 2))
                insert_entry(change, Entry(f"watched-{n}", model, 20, now), pooled.astype("<f4").tobytes())

    def alone(self, settings: Settings, recordings: Sequence[np.ndarray]) -> list[Expected]:
        """What each gets before it hangs up, with no other call beside it."""
        found = []
        with open_site(settings) as site:
            for n, samples in enumerate(recordings):
                known, expected = site.look_up(name := f"caller-{n}").voice, Expected([], [])
                call = OfflineCall.claiming(known, name, None, site.scorers.watchlists)
                for packet, piece in enumerate(samples.reshape(-1, PACKET)):
                    for verdict in verdicts_of(call.feed(piece.tobytes())):
                        expected.verdicts.append(verdict)
                        expected.packets.append(packet)
                found.append(expected)
        return found

    def _voiceprint(self, samples: np.ndarray) -> Voiceprint | None:
        return voiceprint_of(self.model, [listen(self._engine, [samples.tobytes()])])
