"""Recordings played through the engine as calls, so that a file is judged exactly as the live call would be."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

from streamsv.audio.samples import Audio
from streamsv.engine.engine import Engine
from streamsv.engine.messages import (
    Command,
    Decided,
    EmbeddingReady,
    EmbeddingWanted,
    Ended,
    Event,
    ExpectDigits,
    HangUp,
    StartClaim,
    WatchlistHit,
)
from streamsv.errors import InputError
from streamsv.verify.enrolment import EnrolledVoice, Enrolment, add_to, enrol
from streamsv.verify.model import Model
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.scorer import Scorer
from streamsv.verify.statistics import CallStatistics, samples_of
from streamsv.verify.watchlist import Watchlist, WatchlistMatch

Recordings = Iterable[tuple[Audio, str | None]]
"""Recordings of one speaker, each with any digits that it starts with."""


class OfflineCall:
    """A call that is heard as it is fed, with any second opinion given on the spot. A fault in it is raised.

    Its audio is 16-bit samples at 8 kHz. Each method returns the events that it led to.
    """

    def __init__(self, engine: Engine, thorough: bool = False) -> None:
        self._engine = engine
        self._call = engine.open(thorough)
        self.watchlist_match: WatchlistMatch | None = None

    @classmethod
    def claiming(
        cls, stored: EnrolledVoice, speaker: str, text: str | None, watchlists: Sequence[Watchlist] = ()
    ) -> Self:
        """Start a call that is claimed from its start."""
        scorer = stored.scorer
        if text:
            scorer.model.require_digits()
        call = cls(Engine(scorer.model, scorer.policy, watchlists))
        call.queue(StartClaim(0, scorer, scorer.prepare({speaker: stored.voiceprint}), text=text))
        return call

    @property
    def stats(self) -> CallStatistics:
        return self._call.stats

    def queue(self, command: Command) -> None:
        """Queue a command. Its events come with those of the next `feed` or `finish`."""
        self._call.send(command)

    def feed(self, piece: bytes) -> list[Event]:
        """Hear some audio."""
        self._call.feed(piece)
        return self._run()

    def finish(self, audio: Iterable[bytes] = ()) -> list[Event]:
        """Hear the rest, and hang up."""
        events = [event for piece in audio for event in self.feed(piece)]
        self._call.send(HangUp())
        return events + self._run()

    def _run(self) -> list[Event]:
        events = self._engine.run(self._call)
        while events and isinstance(wanted := events[-1], EmbeddingWanted):
            self._call.send(EmbeddingReady(wanted.model.large_network.embed(wanted.samples)))
            events[-1:] = self._engine.run(self._call)
        for event in events:
            if isinstance(event, WatchlistHit):
                self.watchlist_match = event.match
            elif isinstance(event, Ended) and event.fault:
                raise event.fault
        return events


def verdicts_of(events: Iterable[Event]) -> list[Verdict]:
    """Pick the verdicts out of some events."""
    return [event.verdict for event in events if isinstance(event, Decided)]


def listen(engine: Engine, audio: Iterable[bytes], text: str | None = None) -> CallStatistics:
    """Return the statistics of all of a recording, which starts with the digits of any `text`."""
    return _hear_whole(engine, audio, text).stats


def _hear_whole(engine: Engine, audio: Iterable[bytes], text: str | None) -> OfflineCall:
    call = OfflineCall(engine, thorough=True)
    if text:
        call.queue(ExpectDigits(0, text))
    call.finish(audio)
    add_large_embedding(engine.model, call.stats)
    return call


def add_large_embedding(model: Model, stats: CallStatistics) -> None:
    """Give the statistics the large network's embedding of their first 20 s, if the model has such a network."""
    if stats.first and not stats.embeddings:
        stats.embeddings[model.large_id] = model.large_network.embed(samples_of(stats.first))


def enrolment_of(
    scorer: Scorer,
    speaker: str,
    recordings: Recordings,
    stored: EnrolledVoice | None,
    watchlists: Sequence[Watchlist] = (),
    skip: Callable[[InputError], None] | None = None,
) -> Enrolment:
    """Make a voiceprint from recordings, or add them to a stored one. No recording counts twice.

    `skip` takes the error of one that cannot be read.
    """
    engine = Engine(scorer.model, scorer.policy, watchlists)
    earlier = stored.scorer if stored and stored.scorer.model is not scorer.model else None
    enrolled = stored.voiceprint if stored and scorer.model.can_read(stored.voiceprint) else None
    heard: dict[bytes, CallStatistics] = {}
    heard_for_stored = []
    has_repeats = False
    for audio, text in recordings:
        digest = hashlib.blake2b((text or "").encode(), digest_size=8)
        try:
            call = _hear_whole(engine, _digested(audio.pieces(), digest), text)
            for_stored = listen(Engine(earlier.model, earlier.policy), audio.pieces()) if earlier else call.stats
        except InputError as error:
            if not skip:
                raise
            skip(error)
            continue
        if call.watchlist_match:
            return Enrolment(Verdict(Decision.REJECT, Reason.WATCHLIST, call.watchlist_match.detail))
        if digest.digest() in heard or (enrolled and digest.digest() in enrolled.recordings):
            has_repeats = True
        else:
            heard[digest.digest()] = call.stats
            heard_for_stored.append(for_stored)

    if not heard and has_repeats:
        return Enrolment(Verdict(Decision.ENROLLED, detail="the voiceprint holds this speech already"), enrolled)
    if not heard:
        return Enrolment(Verdict(Decision.NOT_ENOUGH_SPEECH, detail="no recording could be used"))
    enrolment = enrol(scorer, speaker, list(heard.values()))
    if enrolment.voiceprint:
        enrolment = replace(enrolment, voiceprint=replace(enrolment.voiceprint, recordings=tuple(heard)))
    return add_to(stored, speaker, enrolment, heard_for_stored) if stored else enrolment


def _digested(pieces: Iterable[bytes], digest: hashlib.blake2b) -> Iterator[bytes]:
    """Pass the pieces on, and add them to the digest."""
    for piece in pieces:
        digest.update(piece)
        yield piece
