"""Break a small cluster under 200 live calls, and print what held.

usage: python tools/faults.py [FAULT]...      (a quarter of an hour for all; `disk` must run as root, to mount a tmpfs)

Two workers, HAProxy with deploy/haproxy.cfg, PostgreSQL and Mosquitto all run here, on loopback.
"""

import itertools
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path

import numpy as np
from accuracy import Benchmarks, parser
from crowd import Crowd, usage
from load import PACKET_SECONDS, Line, Listener, dial, packets_of

from streamsv.settings import Settings
from streamsv.store.keys import Key
from streamsv.store.store import Store
from tests.support.platforms import WEBSOCKET_CLOSE, encoded, websocket_frame
from tests.support.servers import (
    ADMIN,
    LOOPBACK,
    Mosquitto,
    Postgres,
    Service,
    eventually,
    free_port,
    listening,
    program,
)

N_CALLS, CALL_SECONDS = 200, 10
ROOM = 125
"""Each worker's `max_calls`."""
SOURCE = "asterisk-ws"
"""Its metadata carries the claim, so calls are decided while the broker is away too."""


@dataclass(eq=False)
class Placed:
    line: Line
    deciding: int
    """The packet that brings its `accept`."""
    began: float = field(default_factory=time.monotonic)
    decidable: float | None = None
    n_sent: int = 0
    dropped: bool = False


class Cluster:
    def __init__(self, crowd: Crowd, folder: Path, stack: ExitStack) -> None:
        self.crowd, self.folder, self.postgres = crowd, folder, stack.enter_context(closing(Postgres()))
        self.mosquitto = Mosquitto(folder)
        self.mosquitto.start()
        stack.callback(self.mosquitto.stop)
        shared = {"database": self.postgres.new_database(), "key": Key().line.decode().strip()}
        self.settings = Settings(data=folder, database=shared["database"], key=(shared["key"],))
        recordings = crowd.samples(CALL_SECONDS)
        crowd.fill(self.settings, len(recordings))
        alone = zip(recordings, crowd.alone(self.settings, recordings), strict=True)
        self.scripts = [
            (f"caller-{n}", packets_of(SOURCE, samples), expected.packets[0])
            for n, (samples, expected) in enumerate(alone)
            if [verdict.decision for verdict in expected.verdicts] == ["accept"]
        ]
        self.workers = [self.worker(folder / name, stack, **shared) for name in ("first", "second")]
        self.port, variables = free_port(), {"PEERS": LOOPBACK}
        for name, worker in zip(("FIRST", "SECOND"), self.workers, strict=True):
            variables |= {name: f"{LOOPBACK}:{worker.ports[SOURCE]}", f"{name}_HTTP": str(worker.http_port)}
        command = [program("haproxy"), "-f", Path(__file__).parents[1] / "deploy/haproxy.cfg"]
        variables["LISTEN"] = f"{LOOPBACK}:{self.port}"
        stack.callback(subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL).kill)
        eventually(lambda: listening(self.port))
        self.listener = stack.enter_context(closing(Listener(self.mosquitto.port, ("decision", "end", "status"))))

    def worker(self, data: Path, stack: ExitStack, **settings: object) -> Service:
        options = "--mqtt", self.mosquitto.url, "--data", data, f"--source={SOURCE}={LOOPBACK}:{free_port()}"
        stack.callback(
            (service := Service(self.folder, *options, max_calls=ROOM, max_open_claims=ROOM, **settings)).stop
        )
        return service

    def events(self, call: Placed, kind: str = "decision") -> list[dict]:
        """Each once."""
        return list({event["id"]: event for event in self.listener.events[call.line.id, kind]}.values())

    def outcomes(self, calls: list[Placed]) -> Counter[str]:
        return Counter("+".join(event["decision"] for event in self.events(call)) or "none" for call in calls)

    def megabytes(self) -> str:
        return "+".join(f"{usage(worker.process.pid)[1] / 1e6:.0f}" for worker in self.workers)

    def p99(self, calls: list[Placed]) -> float:
        """Milliseconds from the deciding packet to the subscriber."""
        waits = [events[0]["came"] - c.decidable for c in calls if c.decidable and (events := self.events(c))]
        return 1000 * float(np.percentile(waits, 99))

    @contextmanager
    def traffic(self, n_calls: int = N_CALLS, port: int | None = None) -> Iterator[list[Placed]]:
        """Calls keep coming, so that so many would be live. On leaving, they finish."""

        def place(speaker: str, packets: list[bytes], deciding: int) -> None:
            began = time.monotonic()
            try:
                call = Placed(dial(SOURCE, port or self.port, packets, speaker), deciding)
            except OSError:
                self.refusals.append(time.monotonic() - began)
            else:
                calls.append(call)
                live.append(call)

        def talk() -> None:
            scripts, began = itertools.cycle(self.scripts), time.monotonic()
            with ThreadPoolExecutor(16) as diallers:
                for n in itertools.count():
                    time.sleep(max(began + n * PACKET_SECONDS - time.monotonic(), 0))
                    rate = n_calls * PACKET_SECONDS / CALL_SECONDS
                    for _ in range(0 if over.is_set() else int((n + 1) * rate) - int(n * rate)):
                        diallers.submit(place, *next(scripts))
                    for call in list(live):
                        if not _send(call):
                            live.remove(call)
                    if over.is_set() and not live:
                        return

        calls, live, over, self.refusals = [], [], threading.Event(), []
        (thread := threading.Thread(target=talk)).start()
        try:
            time.sleep(CALL_SECONDS)
            yield calls
        finally:
            over.set()
            thread.join()
            time.sleep(2)


def _send(call: Placed) -> bool:
    """False once it is over."""
    try:
        call.line.socket.send(call.line.packets[call.n_sent], socket.MSG_DONTWAIT)
    except OSError:
        call.dropped = True
    if call.n_sent == call.deciding:
        call.decidable = time.monotonic()
    call.n_sent += 1
    if over := call.dropped or call.n_sent == len(call.line.packets):
        call.line.socket.close()
    return not over


def broker(cluster: Cluster) -> Iterator[str]:
    mosquitto = cluster.mosquitto
    for how, number in (("frozen", signal.SIGSTOP), ("killed", signal.SIGKILL)):
        with cluster.traffic() as calls:
            mosquitto.process.send_signal(signal.SIGUSR1)  # it saves the subscriber's session
            time.sleep(0.2)
            mosquitto.process.send_signal(number)
            time.sleep(60)
            mosquitto.process.send_signal(signal.SIGCONT) if how == "frozen" else mosquitto.start()
        time.sleep(10)
        events = [sorted(cluster.events(c) + cluster.events(c, "end"), key=lambda e: e["came"]) for c in calls]
        whole = sum([event.get("reason") for event in own] == ["voice_match", "hangup"] for own in events)
        repeats = sum(len(cluster.listener.events[c.line.id, "decision"]) - len(cluster.events(c)) for c in calls)
        yield f"{how} for 60 s: {whole} of {len(calls)} calls had accept, then end; {repeats} repeats, by id"


def database(cluster: Cluster) -> Iterator[str]:
    postgres = cluster.postgres
    for how in ("down", "frozen"):
        with cluster.traffic() as calls:
            postgres.stop() if how == "down" else postgres.signal_all(signal.SIGSTOP)
            lost = time.monotonic()
            time.sleep(20)
            back = time.monotonic()
            postgres.start() if how == "down" else postgres.signal_all(signal.SIGCONT)
            answering = time.monotonic()
            time.sleep(8)
        during = Counter(e["decision"] for c in calls for e in cluster.events(c) if lost + 0.2 < e["came"] < back)
        after, dropped = cluster.outcomes([c for c in calls if c.began > answering + 1]), sum(c.dropped for c in calls)
        once = sum(len(cluster.events(call)) == 1 for call in calls)
        yield (
            f"{how} for 20 s: {dropped} of {len(calls)} calls dropped, {once} had one decision; "
            f"meanwhile {dict(during)}; from 1 s after its return, with no restart, {dict(after)}"
        )


def kill(cluster: Cluster) -> Iterator[str]:
    def enrol() -> None:
        while not enough.is_set():
            with suppress(OSError, ValueError, HTTPException):
                name = f"new-{next(numbers)}"
                if (
                    victim.http("POST", f"/v1/speakers/{name}/enroll?suffix=ulaw", speech)[1].get("decision")
                    == "enrolled"
                ):
                    acknowledged.append(name)
            time.sleep(0.01)

    victim, numbers, enough, acknowledged = cluster.workers[0], itertools.count(), threading.Event(), []
    speech, wills = encoded(cluster.crowd.recordings[0][:120_000]), 0
    with cluster.traffic() as calls, ThreadPoolExecutor(3) as threads:
        for _ in range(3):
            threads.submit(enrol)
        for _ in range(5):
            time.sleep(2)
            name = _name_of(cluster, victim)
            victim.process.kill()
            wills += bool(
                eventually(lambda name=name: cluster.listener.events[name, "status"][-1]["status"] == "offline")
            )
            victim.start()
        enough.set()
    with closing(Store(cluster.settings)) as store:
        stored = [speaker.id for speaker in store.speakers.all() if speaker.id.startswith("new-")]
        n_whole = sum(bool(store.speakers.get(name)) for name in stored)
        for name in stored:  # or they would be the cohort
            store.speakers.delete(name, "faults")
    unended = sum(bool(cluster.events(call)) and not cluster.events(call, "end") for call in calls)
    yield (
        f"5 kills, {wills} last wills; {len(set(acknowledged) - set(stored))} of {len(acknowledged)} acknowledged "
        f"enrolments lost; {len(stored) - n_whole} half-written; {unended} decided calls left without an end"
    )


def _name_of(cluster: Cluster, worker: Service) -> str:
    statuses = (
        events[-1] for (_, kind), events in list(cluster.listener.events.items()) if kind == "status" and events
    )
    return next(status["worker"] for status in statuses if status["http"].endswith(f":{worker.http_port}"))


def disk(cluster: Cluster) -> Iterator[str]:
    """On a third worker, whose outbox and SQLite store share a small disk."""
    (small := cluster.folder / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", small], check=True)
    with ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", small])
        cluster.crowd.fill(Settings(data=small), len(cluster.crowd.recordings))
        worker, speech = cluster.worker(small, stack), encoded(cluster.crowd.recordings[0])
        with cluster.traffic(N_CALLS // 2, worker.ports[SOURCE]) as calls:
            with suppress(OSError):
                (small / "filler").write_bytes(bytes(64 * 2**20))
            full = time.monotonic()
            status, _ = worker.http("POST", "/v1/speakers/new/enroll?suffix=ulaw", speech)
            time.sleep(8)
            (small / "filler").unlink()
            freed = time.monotonic()
            time.sleep(5)
        during = Counter(e["reason"] for c in calls for e in cluster.events(c) if full + 0.2 < e["came"] < freed)
        said, after = (
            "disk is full" in worker.log.read_text(),
            cluster.outcomes([c for c in calls if c.began > freed + 1]),
        )
        with closing(Store(Settings(data=small))) as store:
            n_whole = sum(bool(store.speakers.get(speaker.id)) for speaker in store.speakers.all())
    yield (
        f"an enrolment got {status}, claims {dict(during)}, and the cause is {'' if said else 'not '}logged; "
        f"afterwards {dict(after)}, and {n_whole} voiceprints open"
    )


def overload(cluster: Cluster) -> Iterator[str]:
    def flood() -> None:
        for n in range(20_000):
            cluster.listener.request(f"nobody-{n}", "caller-0", qos=0)
            time.sleep(0.01 * (n % 10 == 0))

    with cluster.traffic() as calls:
        time.sleep(10)
    usual = cluster.p99(calls)
    polling = f"GET /v1/calls?limit=500 HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN}\r\n\r\n"
    with ExitStack() as stack, cluster.traffic(4 * ROOM) as calls:
        for worker in cluster.workers * 10:
            console = stack.enter_context(socket.create_connection((LOOPBACK, worker.http_port)))
            console.sendall(polling.encode() * 200)  # and it never reads
        flood()
    turned_away = [call for call in calls if cluster.events(call, "end")[0]["reason"] == "overloaded"]
    waits = cluster.refusals + [cluster.events(call, "end")[0]["came"] - call.began for call in turned_away]
    admitted = [call for call in calls if call not in turned_away]
    yield (
        f"{len(waits)} calls refused, in {1000 * np.percentile(waits, 99):.0f} ms at p99; the rest "
        f"{dict(cluster.outcomes(admitted))}, in {cluster.p99(admitted):.0f} ms at p99 against {usual:.0f} ms"
    )


def short_calls(cluster: Cluster) -> Iterator[str]:
    def short_call(n: int) -> bool:
        """The worker closes the connection when it has the call's last audio."""
        speaker, packets, _ = cluster.scripts[n % len(cluster.scripts)]
        with suppress(OSError), dial(SOURCE, cluster.port, packets, speaker).socket as connection:
            connection.sendall(b"".join(packets[:50]) + WEBSOCKET_CLOSE)
            connection.recv(99)
            return True
        return False

    cluster.listener.close()  # it would keep every event
    sizes, n_placed = [], 0
    with ThreadPoolExecutor(16) as threads:
        for share in (10_000, 40_000, 50_000):
            goal = n_placed + share
            while n_placed < goal:
                n_placed += sum(threads.map(short_call, range(min(goal - n_placed, 2000))))
            sizes.append(f"{cluster.megabytes()} MB after {n_placed}")
    yield ", ".join(sizes)


def long_call(cluster: Cluster) -> Iterator[str]:
    (speaker, _, _), sizes = cluster.scripts[0], []
    samples = cluster.crowd.recordings[int(speaker.removeprefix("caller-"))]
    minute = websocket_frame(encoded(np.resize(samples, 480_000)))
    with dial(SOURCE, cluster.port, [], speaker).socket as connection:
        for n in range(1, 241):
            connection.sendall(minute)
            if n in (30, 120, 240):
                sizes.append(f"{cluster.megabytes()} MB after {n} minutes")
    yield ", ".join(sizes)


FAULTS: dict[str, Callable[[Cluster], Iterator[str]]] = {
    fault.__name__: fault for fault in (broker, database, kill, disk, overload, short_calls, long_call)
}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("faults", nargs="*", metavar="FAULT", help=", ".join(FAULTS))
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        cluster = Cluster(Crowd(Benchmarks(args)), Path(scratch), cleanup)
        print("| Fault | What happened |\n|---|---|")
        for name in args.faults or FAULTS:
            for finding in FAULTS[name](cluster):
                print(f"| {name} | {finding} |", flush=True)
