"""Measure what happens when the telephone changes hands, on `field`'s speakers through simulated telephones.

usage: python tools/takeovers.py [PART]... [--model DIR]      (hold music comes from Debian's asterisk-moh-opsound-wav)
"""

from collections import Counter, defaultdict
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from accuracy import caller, run
from guards import MUSIC, Guards

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.cli.tables import print_table
from streamsv.engine.messages import StartClaim
from streamsv.engine.offline import OfflineCall, verdicts_of
from streamsv.verify.outcomes import Verdict
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer

LINES = "another telephone", "the same telephone"


class Pair(NamedTuple):
    """A client and a stranger of their sex."""

    client: str
    stranger: str
    own: np.ndarray
    moved: np.ndarray
    """The same speech as `own`, on another telephone."""
    strange: dict[str, np.ndarray]
    """For each of LINES."""


def seconds(samples: np.ndarray, start: float, end: float) -> np.ndarray:
    return samples[round(start * RATE) : round(end * RATE)]


class Takeovers(Guards):
    @cached_property
    def pairs(self) -> list[Pair]:
        rng, pairs = np.random.default_rng(0), []
        for client, _, other, stranger in self.long_calls:
            voice, strange = self.voices[client], self.voices[caller(stranger)].samples[: 25 * RATE]
            own = voice.samples[voice.first_session :][: 55 * RATE]
            own, same_line = np.split(self.simulator.call(np.concatenate([own, strange]), None, rng), [len(own)])
            strangers = dict(zip(LINES, [stranger.recording.samples(), same_line], strict=True))
            pairs.append(Pair(client, caller(stranger), own, other.samples(), strangers))
        return pairs

    @cache  # noqa: B019
    def scorer_without(self, stranger: str) -> Scorer:
        return Scorer(self.model, Policy(), {name: p for name, p in self.voiceprints.items() if name != stranger})

    def claimed_between(self, pair: Pair, before: list[np.ndarray]) -> OfflineCall:
        """Open a call, play `before`, and claim the client."""
        scorer, call = self.scorer_without(pair.stranger), OfflineCall(self.engine)
        call.feed(b"".join(piece.tobytes() for piece in before))
        call.queue(StartClaim(0, scorer, scorer.prepare({pair.client: self.voiceprints[pair.client]})))
        return call

    def after_accept(self, pair: Pair, cut: float, rest: list[np.ndarray]) -> list[Verdict] | None:
        """Return the verdicts that follow the client's first `cut` seconds, or None if those were not accepted."""
        call = self.claimed_between(pair, [])
        if [v.decision for v in verdicts_of(call.feed(seconds(pair.own, 0, cut).tobytes()))] != ["accept"]:
            return None
        return verdicts_of(call.finish(piece.tobytes() for piece in rest))

    def revoked(self) -> None:
        """Percent of accepted calls revoked within 10 s of a stranger's speech, or when they hang up after 3 or 5 s."""
        rows = [["handover at", "on", "within 10 s", "at hang-up, 5 s", "3 s", "calls"]]
        for cut in 5, 10, 25:
            for line in LINES:
                found = defaultdict(list)
                for pair in self.pairs:
                    for length in 20, 5, 3:
                        verdicts = self.after_accept(pair, cut, [seconds(pair.strange[line], 0, length)])
                        if verdicts is None:
                            break
                        spoken = self.hear(seconds(pair.own, 0, cut)).speech_seconds if verdicts else 0
                        found[length].append(any(verdict.speech_seconds <= spoken + 10 for verdict in verdicts))
                rows.append(
                    [f"{cut} s", line, *(f"{100 * np.mean(x):.1f}" for x in found.values()), str(len(found[3]))]
                )
        print_table(rows)

    def honest(self) -> None:
        """Accepted calls that are revoked, though the client goes on talking."""
        music, pause = Recording(sorted(MUSIC.iterdir())[0], 30, 50).samples(), np.zeros(10 * RATE, np.int16)
        found = defaultdict(list)
        for pair in self.pairs:
            rest, echo = seconds(pair.own, 10, 55), pair.strange[LINES[0]][: 20 * RATE].astype(float)
            echo = (echo * pair.own.std() / echo.std() / 25).astype(np.int16)
            cases = {
                "to 55 s": [rest],
                "to 14 s": [seconds(pair.own, 10, 14)],
                "after a pause and hold music": [pause, music, rest],
                "after 20 s of the agent's echo": [echo, rest],
                "on another telephone": [seconds(pair.moved, 10, 55)],
            }
            for name, pieces in cases.items():
                if (verdicts := self.after_accept(pair, 10, pieces)) is not None:
                    found[name].append(bool(verdicts))
        for name, revoked in found.items():
            print(f"  {name}: {np.mean(revoked):.1%} of {len(revoked)}")

    def late(self) -> None:
        """Claims made during a call, in percent. Each call goes on for 12 s after its claim."""
        found: dict[str, Counter] = defaultdict(Counter)
        for pair in self.pairs:
            own, strange = pair.own, pair.strange[LINES[1]]
            cases = {f"the client, at {t} s": ([seconds(own, 0, t)], seconds(own, t, t + 12)) for t in (5, 40)}
            for t in 2, 3, 6:
                before = [seconds(own, 0, 40), seconds(strange, 0, t)]
                cases[f"a stranger, {t} s after the client"] = before, seconds(strange, t, t + 12)
            for t in 0, 2:
                before = [seconds(strange, 0, 12), seconds(own, 0, t)]
                cases[f"the client, {t} s after a stranger"] = before, seconds(own, t, t + 12)
            for name, (before, after) in cases.items():
                call = self.claimed_between(pair, before)
                at_once = [verdict.decision for verdict in verdicts_of(call.feed(b""))]
                decisions = at_once + [verdict.decision for verdict in verdicts_of(call.finish([after.tobytes()]))]
                found[name].update(["calls", *decisions, *(["at once"] if at_once == ["accept"] else [])])
        columns = "accept", "at once", "reject", "revoked"
        rows = [[name, *(f"{100 * n[column] / n['calls']:.1f}" for column in columns)] for name, n in found.items()]
        print_table([["", *columns], *rows])

    def late_impostors(self) -> None:
        """Impostors ever accepted on `field`'s 55 s calls, in two folds, by when they are claimed."""
        trials, clients = self.lists("field", "trials-55s.tsv")[1], list(self.voiceprints)
        found = defaultdict(list)
        for group in clients[::2], clients[1::2]:
            scorer = Scorer(self.model, Policy(), {name: self.voiceprints[name] for name in group})
            claims = defaultdict(list)
            for trial in (trial for trial in trials if trial.speaker in group and caller(trial) not in group):
                claims[trial.recording].append(trial.speaker)
            for recording, names in claims.items():
                samples, claimed = recording.samples(), scorer.prepare({name: self.voiceprints[name] for name in names})
                for at in 5, 12, 30:
                    call = OfflineCall(self.engine)
                    call.feed(samples[: at * RATE].tobytes())
                    call.queue(StartClaim(0, scorer, claimed))
                    decisions = [v.decision for v in verdicts_of(call.finish([samples[at * RATE :].tobytes()]))]
                    found[at].append((decisions.count("accept"), len(names)))
        for at, counts in found.items():
            print(f"  at {at} s: {np.divide(*np.sum(counts, 0)):.2%}")


if __name__ == "__main__":
    run(Takeovers, __doc__, ["revoked", "honest", "late", "late_impostors"])
