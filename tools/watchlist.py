"""The watchlist's hits and false alarms on `field` (real speech, simulated telephones), and what it costs.

usage: python tools/watchlist.py [--model DIR]      (a few minutes)

Half of the clients are listed from their enrolment call, and then the other half. Training speakers fill the longer
lists. A hit is a listed caller's alarm, and a false alarm anyone else's.
"""

import time
from itertools import islice

import numpy as np
from accuracy import Benchmarks, caller, parser
from crowd import Crowd

from streamsv.cli.tables import print_table
from streamsv.engine.engine import Engine
from streamsv.engine.offline import OfflineCall
from streamsv.engine.warm_up import warm_up
from streamsv.settings import Settings
from streamsv.verify.enrolment import EnrolledVoice
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from streamsv.verify.watchlist import Watchlist

SIZES = 15, 100, 1000
RATE = Settings().watchlist_false_alarm_rate


def alarm(watchlists: list[Watchlist], crowd: Crowd, audio: bytes) -> bool:
    engine = Engine(crowd.model, Policy(), watchlists)
    (call := OfflineCall(engine)).finish([audio])
    return call.watchlist_match is not None


def accuracy(benchmarks: Benchmarks, crowd: Crowd) -> None:
    strangers = [*crowd.cohort, *islice(crowd.strangers(), len(crowd.cohort), len(crowd.cohort) + SIZES[-1])]
    filler = [voice.pooled for voice in strangers[len(crowd.cohort) :]]
    rows = [["calls", "list", "hits %", "false alarms %", "listed calls", "other calls"]]
    for name in ("6s", "55s"):
        trials = benchmarks.lists("field", f"trials-{name}.tsv")[1]
        calls = [
            (who, recording.samples().tobytes()) for recording, who in {t.recording: caller(t) for t in trials}.items()
        ]
        for size in SIZES:
            alarms: dict[bool, list[bool]] = {True: [], False: []}
            for half in range(2):
                listed = dict(list(crowd.clients.items())[half::2])
                site = {name: voice for name, voice in crowd.clients.items() if name not in listed}
                pooled = np.stack([*(voice.pooled for voice in listed.values()), *filler][:size])
                entries = crowd.model.embed(pooled), crowd.model.line_vectors(pooled)
                watchlist = Watchlist(Scorer(crowd.model, Policy(), site).backend, [""] * size, *entries, RATE / size)
                for who, audio in calls:
                    alarms[who in listed].append(alarm([watchlist], crowd, audio))
            shares = (f"{100 * np.mean(found):.1f}" for found in alarms.values())
            rows.append([name, str(size), *shares, *(str(len(found)) for found in alarms.values())])
    print_table(rows)


def cost(crowd: Crowd) -> None:
    """Of claimed calls that raise no alarm, and so are screened to their end."""
    scorer, voices = Scorer(crowd.model, Policy(), crowd.clients), np.resize(crowd.model.cohort, (10_000, 128))
    lines = crowd.model.line_vectors(crowd.voices[0].pooled[None]).repeat(len(voices), 0)
    watchlist = Watchlist(scorer.backend, [""] * len(voices), voices, lines, 1e-12)
    for seconds in (10, 60):
        spent = [0.0, 0.0]
        for samples, voice in zip(crowd.samples(seconds), crowd.voices, strict=True):
            for screened in (0, 1):
                began = time.process_time()
                OfflineCall.claiming(EnrolledVoice(scorer, voice), "", None, [watchlist] * screened).finish(
                    [samples.tobytes()]
                )
                spent[screened] += time.process_time() - began
        print(f"a watchlist of 10,000 adds {100 * (spent[1] / spent[0] - 1):.1f} % to a call of {seconds} s")


if __name__ == "__main__":
    benchmarks = Benchmarks(parser(__doc__).parse_args())
    warm_up(benchmarks.model)
    cost(crowd := Crowd(benchmarks))
    accuracy(benchmarks, crowd)
