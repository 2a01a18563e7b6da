"""The benchmark behind docs/performance.md. It needs Linux, two cores that are otherwise idle, Mosquitto and GNU time.

usage: python tools/speed.py --peer CAMPP.onnx [--second DIR] [--chart FILE] [PART]...      (half an hour)

`--second` is a model with a second opinion, from `streamsv train voices --network CAMPP.onnx`.
"""

import argparse
import os
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median

import floor
import live
import matplotlib.pyplot as plt
import soundfile
from accuracy import Benchmarks, parser
from crowd import CORES, Crowd, timed
from load import dial

from streamsv.audio import RATE
from streamsv.audio.stream import Format
from streamsv.cli.tables import print_table
from streamsv.engine.engine import Engine
from streamsv.engine.messages import StartClaim
from streamsv.engine.warm_up import warm_up
from streamsv.service.calls import TICK_SECONDS
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from tests.support.platforms import encoded
from tests.support.servers import eventually

LOADS = {"audiosocket": (1000, 1500, 2000), "rtp": (1000, 1500), "twilio": (600, 1200)}


class Speed:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self._args, self._folder, self._benchmarks = args, folder, Benchmarks(args)
        self._crowd = Crowd(self._benchmarks)

    @cached_property
    def _stage(self) -> live.Stage:
        return live.Stage(self._crowd, self._folder, self._args.model)

    def peer(self) -> None:
        """Against CAM++ on ONNX Runtime, in processor time, start-up included"""
        bench, scores = self._benchmarks.folder / "field", self._folder / "scores.tsv"
        enroll, trials, options = bench / "enroll.tsv", bench / "trials-6s.tsv", live.model_option(self._args.model)
        theirs = timed(self._benchmarks.shared / "bench/peer.py", self._args.peer, enroll, trials, scores)
        command = "-m", "streamsv", "evaluate", "--enroll", enroll, "--trials", trials, "--scores", scores, *options
        ours, engine, peer = median(timed(*command).processor for _ in range(3)), self._engine(), float(theirs.output)
        print(f"evaluate on field: {ours:.1f} s, CAM++ {theirs.processor:.1f} s: {theirs.processor / ours:.1f} x")
        print(f"the engine: {engine:.0f} x real time, CAM++ {peer:.0f} x: {engine / peer:.1f} x")

    def floor(self) -> None:
        """Each plugin beside the bare I/O floor"""
        floor.report()

    def calls(self) -> None:
        """Live calls on one core: one-minute calls coming and going"""
        loads = self._args.load or [f"{source}={n}" for source, counts in LOADS.items() for n in counts]
        figures = [self._stage.measure(source, int(n)) for source, _, n in (load.partition("=") for load in loads)]
        print_table([live.HEADER, *(found.row() for found in figures)])
        if self._args.chart:
            _chart(figures, self._args.chart)

    def together(self) -> None:
        """Live calls that all start in the same instant"""
        print_table([live.HEADER, *(self._stage.measure(source, n[0], True).row() for source, n in LOADS.items())])

    def second(self) -> None:
        """Live calls with the second opinion"""
        if self._args.second:
            crowd = Crowd(Benchmarks(argparse.Namespace(**vars(self._args) | {"model": self._args.second})))
            stage = live.Stage(crowd, self._folder / "second", self._args.second)
            runs = (300, False), (600, False), (300, True)
            print_table([live.HEADER, *(stage.measure("audiosocket", *run).row() for run in runs)])

    def workers(self) -> None:
        """Two workers against one, with 1,000 claimed one-minute calls fed as fast as they are taken"""
        audio = [b"".join(packets) for packets in self._stage.packets("audiosocket")]
        seconds = [median(self._fed_fast(n_workers, audio, 1000) for _ in range(3)) for n_workers in (1, 2)]
        print(f"one worker {seconds[0]:.1f} s, two {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f} x")

    def start(self) -> None:
        """Start-up, in seconds; the median of five"""

        def serving() -> float:
            with ExitStack() as stack:
                service, _ = self._stage.serve(stack)
                service.stop()
                began = time.monotonic()
                service.start()
                return time.monotonic() - began

        def command(*words: object) -> Callable[[], float]:
            return lambda: timed("-m", "streamsv", *words).seconds

        data, file = self._folder / "small", self._folder / "call.wav"
        soundfile.write(file, self._crowd.recordings[0], RATE)
        command("enroll", "ann", file, "--data", data)()
        soundfile.write(file, self._crowd.recordings[0][: 10 * RATE], RATE)
        tasks = {
            "--help": command("--help"),
            "verify, 10 s": command("verify", "ann", file, "--data", data),
            f"serve, with a watchlist of {live.WATCHED}": serving,
        }
        print_table([[name, f"{median(task() for _ in range(5)):.2f}"] for name, task in tasks.items()])

    def _engine(self, n_calls: int = 200, seconds: int = 60) -> float:
        """From G.711 bytes to events, a tick at a time, all calls claimed."""
        crowd, tick, mu_law = self._crowd, round(TICK_SECONDS * RATE), Format("ulaw")
        engine, scorer = Engine(crowd.model, Policy()), Scorer(crowd.model, Policy(), crowd.clients)
        audio = [encoded(samples) for samples in crowd.samples(seconds)]
        warm_up(crowd.model)
        began, calls = time.process_time(), [(engine.open(), n % len(audio)) for n in range(n_calls)]
        for call, n in calls:
            call.send(StartClaim(0, scorer, scorer.prepare({crowd.speakers[n]: crowd.voices[n]})))
        for start in range(0, seconds * RATE, tick):
            for call, n in calls:
                call.feed(audio[n][start : start + tick], mu_law)
            engine.tick()
        return n_calls * seconds / (time.process_time() - began)

    def _fed_fast(self, n_workers: int, audio: list[bytes], n_calls: int) -> float:
        def place(n: int) -> None:
            with (line := dial("audiosocket", service.port, [])).socket as connection:
                listener.request(line.id, f"caller-{n}")
                connection.sendall(audio[n % len(audio)])
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(4096):
                    pass

        os.sched_setaffinity(0, CORES)
        with ExitStack() as stack, ThreadPoolExecutor(n_calls) as threads:  # each call is held to 25 times real speed
            service, listener = self._stage.serve(stack, "--workers", n_workers)
            service.logged("connected to the broker", n_workers)
            began = time.monotonic()
            list(threads.map(place, range(n_calls)))
            eventually(lambda: sum(kind == "end" for _, kind in list(listener.events)) == n_calls)
            return time.monotonic() - began


def _chart(figures: list[live.Figures], path: Path) -> None:
    figure, (busy, wait) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for source, marker in zip(LOADS, "os^", strict=True):
        own = [found for found in figures if found.source == source]
        busy.plot([f.n_calls for f in own], [100 * f.busy for f in own], marker=marker, label=source)
        wait.plot([f.n_calls for f in own], [f.milliseconds(99) for f in own], marker=marker)
    wait.axhline(300, color="grey", linestyle=":")
    busy.set(xlabel="live calls", ylabel="% of one core", xlim=0, ylim=(0, 100))
    wait.set(xlabel="live calls", ylabel="ms to the decision, p99", xlim=0, ylim=0)
    busy.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parts, options = ["peer", "floor", "calls", "together", "second", "workers", "start"], parser(__doc__)
    options.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    options.add_argument("--peer", type=Path, help="CAM++ as ONNX, from bench/export_campp.py")
    options.add_argument("--second", type=Path)
    options.add_argument("--load", action="append", metavar="SOURCE=CALLS", help="in place of the usual loads")
    options.add_argument("--chart", type=Path)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        speed = Speed(args, Path(scratch))
        for part in (getattr(speed, name) for name in args.parts):
            print(f"\n{part.__doc__}", flush=True)
            part()
            os.sched_setaffinity(0, CORES)
