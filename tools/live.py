"""Live calls through real sockets: one worker on one core, and the generator, Mosquitto and a subscriber on another."""

import os
import shutil
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from crowd import Crowd, Expected, pin, usage
from load import PACKET_SECONDS, Line, Listener, dial, packets_of, play
from servers import LOOPBACK, Mosquitto, Service, eventually

from streamsv.settings import Settings

MOST_CALLS = 3000
WATCHED = 10_000


def model_option(model: Path | None) -> list[object]:
    return ["--model", model] if model else []


@dataclass
class Figures:
    source: str
    n_calls: int
    busy: float
    """The worker's share of its core."""
    latencies: np.ndarray
    """In seconds, from each deciding packet to the subscriber."""
    n_different: int
    """Calls whose decisions or scores were not those that they get alone."""
    decisions: Counter[str]
    bytes_each: float
    behind: float

    def milliseconds(self, percentile: int) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))

    def row(self) -> list[str]:
        p50, p99 = self.milliseconds(50), self.milliseconds(99)
        numbers = self.n_calls, 100 * self.busy, p50, p99, self.n_different, self.decisions["accept"]
        return [self.source, *(f"{x:.0f}" for x in (*numbers, self.bytes_each / 1000, 1000 * self.behind))]


HEADER = ["", "calls", "core %", "median ms", "p99 ms", "unlike alone", "accepted", "kB a call", "generator behind, ms"]


def compare(lines: list[Line], expected: list[Expected], listener: Listener) -> tuple[list[float], int]:
    """The latencies, and how many calls differed. Each line's `expected` is at its place, round and round."""
    latencies, n_different = [], 0
    for n, line in enumerate(lines):
        alone, events = expected[n % len(expected)], listener.events[line.id, "decision"]
        wanted = [(v.decision, v.score and round(v.score, 3)) for v in alone.verdicts]
        n_different += [(event["decision"], event["score"]) for event in events] != wanted
        latencies += [e["came"] - line.sent[line.start + p] for e, p in zip(events, alone.packets, strict=False)]
    return latencies, n_different


class Stage:
    """Everything is on: the cohort, a watchlist, encryption, the audit trail, the outbox and HTTP."""

    def __init__(self, crowd: Crowd, folder: Path, model: Path | None, seconds: float) -> None:
        self._folder, self._options = folder, model_option(model)
        self.settings, self.recordings = Settings(data=folder / "pristine", model=model), crowd.samples(seconds)
        folder.mkdir(exist_ok=True)
        crowd.fill(self.settings, MOST_CALLS, WATCHED)
        self._expected = crowd.alone(self.settings, self.recordings)
        self.packets = cache(lambda source: [packets_of(source, samples) for samples in self.recordings])

    def serve(self, stack: ExitStack, *options: object) -> tuple[Service, Listener]:
        shutil.rmtree(data := self._folder / "data", ignore_errors=True)
        shutil.copytree(self.settings.data, data)
        os.sync()
        (mosquitto := Mosquitto(data)).start()
        stack.callback(mosquitto.stop)
        options = ("--mqtt", mosquitto.url, "--data", data, *self._options, *options)
        service = Service(data, *options, max_calls=MOST_CALLS, rtp_quiet_seconds=60)
        stack.callback(service.stop)
        return service, stack.enter_context(closing(Listener(mosquitto.port)))

    def measure(self, source: str, n_calls: int, ramp: float = 0) -> Figures:
        """All calls start in the same instant, or else evenly over `ramp` seconds."""
        packets = self.packets(source)
        with ExitStack() as stack:
            pin(os.getpid(), -1)
            service, listener = self.serve(stack, *[f"--source={source}={LOOPBACK}:0"] * (source != "audiosocket"))
            pin(pid := service.process.pid, 0)
            _, idle = usage(pid)
            lines = [dial(source, service.ports[source], packets[n % len(packets)]) for n in range(n_calls)]
            for n, line in enumerate(lines):
                stack.callback(line.socket.close)
                line.start = round(ramp * n / n_calls / PACKET_SECONDS)
                claim = listener.request(line.id, f"caller-{n}")
            eventually(claim.is_published)
            time.sleep(1)
            began, (before, _) = time.monotonic(), usage(pid)
            behind = play(lines)
            (after, loaded), seconds = usage(pid), time.monotonic() - began
            time.sleep(1)
            latencies, n_different = compare(lines, self._expected, listener)
            decisions = Counter(e["decision"] for line in lines for e in listener.events[line.id, "decision"])
        busy, each = (after - before) / (seconds - ramp), (loaded - idle) / n_calls
        return Figures(source, n_calls, busy, np.array(latencies), n_different, decisions, each, behind)
