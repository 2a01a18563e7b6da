"""Live calls through real sockets: one worker on one core, and the generator, Mosquitto and a subscriber on another."""

import os
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from crowd import Crowd, Expected, pin, usage
from load import Line, Listener, dial, packets_of, play

from streamsv.settings import Settings
from tests.support.servers import LOOPBACK, Mosquitto, Service

CALL_SECONDS, MEASURED_SECONDS = 60, 30
MOST_CALLS = 4000
_DIALLING_SECONDS = 0.5  # before its first packet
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
        numbers = (
            self.n_calls,
            100 * self.busy,
            p50,
            p99,
            self.n_different,
            100 * self.decisions["accept"] / self.decisions.total(),
        )
        return [self.source, *(f"{x:.0f}" for x in (*numbers, self.bytes_each / 1000, 1000 * self.behind))]


HEADER = [
    "",
    "calls",
    "core %",
    "median ms",
    "p99 ms",
    "unlike alone",
    "accepted %",
    "kB a call",
    "generator behind, ms",
]


def _is_as_alone(line: Line, alone: Expected, events: list[dict[str, Any]]) -> bool:
    """Over the packets that it sent. A decision at hang-up is not compared."""
    due = [verdict for verdict, packet in zip(alone.verdicts, alone.packets, strict=True) if packet < len(line.sent)]
    wanted, found = (
        [(v.decision, v.score and round(v.score, 3)) for v in due],
        [(e["decision"], e["score"]) for e in events],
    )
    return wanted == (found[: len(wanted)] if len(line.sent) == len(line.packets) else found)


class Stage:
    """Everything is on: the cohort, a watchlist, encryption, the audit trail, the outbox and HTTP."""

    def __init__(self, crowd: Crowd, folder: Path, model: Path | None) -> None:
        self._folder, self._options = folder, model_option(model)
        self.settings, self.recordings = Settings(data=folder / "pristine", model=model), crowd.samples(CALL_SECONDS)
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

    def measure(self, source: str, n_calls: int, together: bool = False) -> Figures:
        """Calls keep coming and going, and are measured once so many are live. Or else they all start `together`."""

        def place(n: int) -> Line:
            time.sleep(max(began + starts[n] - _DIALLING_SECONDS - time.monotonic(), 0))
            line = dial(source, service.ports[source], packets[n % len(packets)])
            listener.request(line.id, f"caller-{n}")
            return line

        def note_usage() -> tuple[float, int]:
            time.sleep(max(began + filling - time.monotonic(), 0))
            return usage(pid)

        packets, filling = self.packets(source), 0 if together else CALL_SECONDS
        starts = np.zeros(n_calls) if together else np.arange(0, filling + MEASURED_SECONDS - 1, filling / n_calls)
        pin(os.getpid(), -1)
        with ExitStack() as stack, ThreadPoolExecutor(8) as diallers, ThreadPoolExecutor(1) as meter:
            service, listener = self.serve(stack, *[f"--source={source}={LOOPBACK}:0"] * (source != "audiosocket"))
            pin(pid := service.process.pid, 0)
            began, (_, idle) = time.monotonic() + _DIALLING_SECONDS, usage(pid)
            placed = [diallers.submit(place, n) for n in range(len(starts))]
            if together:
                wait(placed)
                began = time.monotonic() + 2  # for the claims to be looked up
            full = meter.submit(note_usage)
            time.sleep(max(began - time.monotonic(), 0))
            behind = play(
                [(start, call.result) for start, call in zip(starts, placed, strict=True)], filling + MEASURED_SECONDS
            )
            (after, loaded), (before, _) = usage(pid), full.result()
            time.sleep(1)
            while usage(pid)[0] + 0.1 < (time.sleep(0.5) or usage(pid)[0]):  # until it has caught up
                pass
            lines, waits, n_different, decisions = [call.result() for call in placed], [], 0, Counter[str]()
            for line, alone in zip(lines, cycle(self._expected)):
                events = listener.events[line.id, "decision"]
                n_different += not _is_as_alone(line, alone, events)
                decisions.update(event["decision"] for event in events[:1])
                sent = [line.sent[packet] for packet in alone.packets if packet < len(line.sent)]
                waits += [e["came"] - at for e, at in zip(events, sent, strict=False) if at >= began + filling]
                stack.callback(line.socket.close)
        busy, each = (after - before) / MEASURED_SECONDS, (loaded - idle) / n_calls
        return Figures(
            source + ", together" * together, n_calls, busy, np.array(waits), n_different, decisions, each, behind
        )
