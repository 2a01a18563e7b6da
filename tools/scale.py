"""Time every feature through each interface, on a small input and on large ones.

usage: python tools/scale.py [PART]...      (a quarter of an hour, and 10 GB of disk)

A command's cell is its seconds and its peak memory, start-up included.
"""

import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
from accuracy import Benchmarks, parser
from crowd import Crowd, timed, usage
from load import Listener, dial, packets_of
from playwright.sync_api import expect, sync_playwright

from streamsv import Verifier
from streamsv.audio import RATE
from streamsv.cli.tables import print_table
from streamsv.evaluation.lists import Entry, by_speaker, read_list
from streamsv.settings import Settings
from streamsv.verify.score_norm import SITE_VOICES
from tests.support.platforms import encoded
from tests.support.servers import ADMIN, LOOPBACK, Mosquitto, Service, chromium_options, program


def command(*words: object) -> str:
    run = timed("-m", "streamsv", *words)
    return f"{run.seconds:.1f} s, {run.peak_bytes / 1e6:.0f} MB"


def milliseconds(work: Callable[[], object], times: int = 3) -> str:
    def once() -> float:
        began = time.monotonic()
        work()
        return time.monotonic() - began

    return f"{1000 * median(once() for _ in range(times)):.0f} ms"


class Scale:
    def __init__(self, benchmarks: Benchmarks, folder: Path) -> None:
        self._benchmarks, self._crowd, self._folder = benchmarks, Crowd(benchmarks), folder

    def audio(self) -> None:
        """By the length of the recording"""
        sizes, rows = {"1 s": 1, "6 min": 360, "1 h": 3600}, defaultdict(list)
        data, verifier, voice = self._folder / "audio", Verifier(), self._crowd.voices[0]
        self._crowd.fill(Settings(data=data), 1)
        with ExitStack() as stack:
            service, _ = self._serve(stack, data)
            for seconds in sizes.values():
                samples = np.resize(self._crowd.recordings[0], seconds * RATE)
                soundfile.write(wav := self._folder / "call.wav", samples, RATE)
                m4a, body = wav.with_suffix(".m4a"), encoded(samples)
                subprocess.run(
                    [program("ffmpeg"), "-v", "error", "-y", "-i", wav, "-aac_coder", "fast", m4a], check=True
                )
                rows["verify, WAV"].append(command("verify", "caller-0", wav, "--data", data))
                rows["verify, M4A"].append(command("verify", "caller-0", m4a, "--data", data))
                rows["enroll"].append(command("enroll", f"new-{seconds}", wav, "--data", data) if seconds > 1 else "")
                rows["library: verify"].append(milliseconds(partial(verifier.verify, voice, samples, RATE)))
                stream, chunks = verifier.stream(voice, RATE), samples.reshape(-1, 160)
                rows["library: 20 ms chunks"].append(milliseconds(partial(list, map(stream.feed, chunks)), 1))
                upload = partial(service.http, "POST", "/v1/speakers/caller-0/verify?suffix=ulaw", body)
                rows["HTTP: verify"].append(milliseconds(upload))
        print_table([["", *sizes], *([name, *cells] for name, cells in rows.items())])

    def speakers(self) -> None:
        """By the number of speakers"""
        sizes, rows = (10, 10_000, 100_000), defaultdict(list)
        soundfile.write(wav := self._folder / "call.wav", self._crowd.recordings[0][: 10 * RATE], RATE)
        for size in sizes:
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                data, export = Path(scratch, "data"), Path(scratch, "export")
                self._crowd.fill(
                    Settings(data=data), size if size < SITE_VOICES else size - SITE_VOICES, cohort=size > 10
                )
                os.sync()
                for name, cell in self._served(data).items():
                    rows[name].append(cell)
                for name, words in {
                    "verify": ["verify", "caller-0", wav],
                    "speakers list": ["speakers", "list"],
                    "speakers delete": ["speakers", "delete", "caller-1", "--yes"],
                    "key rotate": ["key", "rotate"],
                    "speakers export": ["speakers", "export", export],
                    "speakers purge, of all": ["speakers", "purge", 0, "--yes"],
                    "speakers import": ["speakers", "import", export],
                }.items():
                    store = Path(scratch, "new") if name == "speakers import" else data
                    rows[name].append(command(*words, "--data", store))
        print_table([["", *map(str, sizes)], *([name, *cells] for name, cells in rows.items())])

    def lists(self) -> None:
        """By the length of a list: the second is ten times the first"""
        field, shared = self._benchmarks.folder.absolute() / "field", self._benchmarks.shared
        header, *trials = (field / "trials-6s.tsv").read_text().splitlines()
        trials = [row.replace("\t", f"\t{field}/", 1) for row in trials]
        enrolments, rows = read_list(field / "enroll.tsv"), defaultdict(list)
        talkers = [own for own in by_speaker(read_list(shared / "data/train.tsv")).values() if len(own) >= 4]
        talkers.sort(key=lambda own: -sum(entry.recording.end - entry.recording.start for entry in own))
        sayers = list(by_speaker(read_list(self._benchmarks.folder / "digits/train.tsv", digits=True)).values())
        for times in (1, 10):
            (file := self._folder / "list.tsv").write_text("\n".join([header, *islice(cycle(trials), 100_000 * times)]))
            scores = ["--scores", self._folder / "scores.tsv"]
            rows["evaluate: 100,000 trials"].append(
                command("evaluate", "--enroll", field / "enroll.tsv", "--trials", file, *scores)
            )
            people = self._list([[entry] for entry in islice(cycle(enrolments), 100 * times)])
            rows["enroll --list: 100 speakers"].append(command("enroll", "--list", people, "--data", self._new()))
            people = self._list(talkers[: 24 * times])
            rows["calibrate: 24 speakers"].append(command("calibrate", people, "--out", self._new()))
            rows["train handsets: 24 speakers"].append(command("train", "handsets", people, "--out", self._new()))
            voices = "train", "voices", people, "--minutes", 0.1, "--out", self._new()
            rows["train voices, 6 s of training: 24 speakers"].append(command(*voices))
            people = self._list([own[: 4 * times] for own in sayers])
            rows["train digits: 4 strings a speaker"].append(command("train", "digits", people, "--out", self._new()))
        print_table([["", "once", "ten times"], *([name, *cells] for name, cells in rows.items())])

    def _new(self) -> str:
        return tempfile.mkdtemp(dir=self._folder)

    def _list(self, speakers: Sequence[Sequence[Entry]]) -> Path:
        lines = [
            f"{n}\t{e.recording.path.absolute()}\t{e.recording.start}\t{e.recording.end or ''}\t{e.text}"
            for n, own in enumerate(speakers)
            for e in own
        ]
        (file := self._folder / "list.tsv").write_text("\n".join(["speaker\tpath\tstart\tend\ttext", *lines]))
        return file

    def _serve(self, stack: ExitStack, data: Path) -> tuple[Service, Listener]:
        (mosquitto := Mosquitto(data)).start()
        stack.callback(mosquitto.stop)
        stack.callback((service := Service(data, "--mqtt", mosquitto.url, "--data", data)).stop)
        return service, stack.enter_context(closing(Listener(mosquitto.port, ("handset", "decision"))))

    def _served(self, data: Path) -> dict[str, str]:
        def late_claim(n: int) -> float:
            """On a call that has had its speech, so that nothing but the answer is waited for."""
            with (line := dial("audiosocket", service.port, [])).socket as connection:
                connection.sendall(b"".join(packets_of("audiosocket", self._crowd.recordings[n][: 8 * RATE])))
                time.sleep(0.5 + n / 77)
                began = time.monotonic()
                listener.request(line.id, f"caller-{n}")
                time.sleep(0.2)
                return (
                    listener.events[line.id, "decision"][0]["came"] - began
                    if listener.events[line.id, "decision"]
                    else np.nan
                )

        def speakers_page() -> None:
            page.reload()
            expect(page.get_by_role("button", name="Erase caller-0", exact=True)).to_be_visible()

        with ExitStack() as stack, sync_playwright() as playwright:
            service, listener = self._serve(stack, data)
            ready = milliseconds(lambda: (service.process.kill(), service.process.wait(), service.start()))
            waits = 1000 * np.array([late_claim(n % 10) for n in range(30)])
            page = stack.enter_context(playwright.chromium.launch(**chromium_options())).new_page()
            page.goto(f"http://{LOOPBACK}:{service.http_port}/#speakers")
            page.keyboard.type(f"{ADMIN}\n")
            found = {
                "serve: ready": f"{ready}, {usage(service.process.pid)[1] / 1e6:.0f} MB",
                "MQTT: a claim, median and worst": f"{np.nanmedian(waits):.0f}, {np.nanmax(waits):.0f} ms",
                "HTTP: 100 speakers": milliseconds(partial(service.http, "GET", "/v1/speakers?after=caller-1")),
                "console: speakers": milliseconds(speakers_page),
            }
            stack.close()
        return found


if __name__ == "__main__":
    parts, options = ["audio", "speakers", "lists"], parser(__doc__)
    options.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        scale = Scale(Benchmarks(args), Path(scratch))
        for part in (getattr(scale, name) for name in args.parts):
            print(f"\n{part.__doc__}", flush=True)
            part()
