"""Measure the engine on one core: seconds of audio for each second of processor time, from G.711 bytes to events.

usage: python tools/speed.py [--peer CAMPP.onnx] [--calls N] [--model DIR]

The calls are a minute of speech each, all claimed by their own speaker, and fed together a tick at a time as the
service feeds them. With --peer, CAM++ and `streamsv evaluate` each score the `field` benchmark in the same run.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from accuracy import Benchmarks, parser

from streamsv.audio import RATE, g711
from streamsv.audio.stream import Format
from streamsv.engine.engine import Engine
from streamsv.engine.events import Decided
from streamsv.engine.playback import listen, warm_up
from streamsv.service.switchboard import TICK_SECONDS
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.scoring import Policy, Scorer

SECONDS = 60


def as_mu_law(samples: np.ndarray) -> bytes:
    """For samples that came from mu-law."""
    codes = g711.MU_LAW.argsort().astype(np.uint8)
    return codes[np.searchsorted(g711.MU_LAW[codes], samples)].tobytes()


def engine_speed(benchmarks: Benchmarks, n_calls: int) -> float:
    model, (enrolments, trials) = benchmarks.model, benchmarks.lists("field", "trials-55s.tsv")
    engine, genuine = Engine(model, Policy()), [trial for trial in trials if trial.target]
    warm_up(model)
    prints = {e.speaker: voiceprint_of(model, [listen(engine, e.recording.pieces())]) for e in enrolments}
    scorer, tick, g711_format = Scorer(model, Policy(), prints), round(TICK_SECONDS * RATE), Format("ulaw")
    chosen = [genuine[n * 7 % len(genuine)] for n in range(n_calls)]
    audio = [as_mu_law(np.resize(trial.recording.samples(), SECONDS * RATE)) for trial in chosen]

    began, calls, events = time.process_time(), [engine.open() for _ in chosen], []
    for call, trial in zip(calls, chosen, strict=True):
        call.claim([None], scorer, scorer.claimed({trial.speaker: prints[trial.speaker]}))
    for start in range(0, SECONDS * RATE, tick):
        for call, data in zip(calls, audio, strict=True):
            call.feed(data[start : start + tick], g711_format)
        events += engine.tick()
    for call in calls:
        call.hang_up()
    events += engine.tick()
    speed = n_calls * SECONDS / (time.process_time() - began)
    decisions = Counter(str(event.verdict.decision) for _, event in events if isinstance(event, Decided))
    print(f"engine, {n_calls} calls at once: {speed:.0f} x real time; {dict(decisions)}")
    return speed


def processor_seconds(*command: object) -> tuple[float, str]:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, environment = used(), os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, *map(str, command)], text=True, env=environment)
    return used() - before, output


def against_peer(benchmarks: Benchmarks, peer: Path, speed: float, model: Path | None) -> None:
    enroll, trials = benchmarks.folder / "field/enroll.tsv", benchmarks.folder / "field/trials-6s.tsv"
    with tempfile.TemporaryDirectory() as folder:
        scores, options = Path(folder, "scores.tsv"), ["--model", model] if model else []
        theirs, throughput = processor_seconds(benchmarks.shared / "bench/peer.py", peer, enroll, trials, scores)
        ours, _ = processor_seconds(
            "-m", "streamsv", "evaluate", "--enroll", enroll, "--trials", trials, "--scores", scores, *options
        )
    print(f"CAM++: {float(throughput):.0f} x real time; the engine is {speed / float(throughput):.1f} times as fast")
    print(f"field, 6 s, start-up included: CAM++ {theirs:.1f} s, streamsv evaluate {ours:.1f} s: {theirs / ours:.1f} x")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--calls", type=int, default=200)
    options.add_argument("--peer", type=Path, help="CAM++ as ONNX, from bench/export_campp.py")
    args = options.parse_args()
    benchmarks = Benchmarks(args)
    speed = engine_speed(benchmarks, args.calls)
    if args.peer:
        against_peer(benchmarks, args.peer, speed, args.model)
