"""Recordings played through the engine as calls, so that a file is judged exactly as the live call would be."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from streamsv.audio.echo import EchoSuppressor
from streamsv.audio.samples import Audio
from streamsv.engine.call import Call
from streamsv.engine.engine import Engine
from streamsv.engine.extractor import OnlineExtractor
from streamsv.engine.messages import Decided, Ended, Event, OpinionWanted
from streamsv.errors import InputError
from streamsv.features.framing import BLOCK, STEP, Framer, stack
from streamsv.features.level import foreground
from streamsv.features.normalising import normalise_gain
from streamsv.features.spectrum import analyse
from streamsv.verify.digits.decoder import DigitDecoder
from streamsv.verify.enrolment import EnrolledVoice, Enrolment, add_to, enrol, voiceprint_of
from streamsv.verify.model import Model
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.scorer import Policy, Scorer
from streamsv.verify.statistics import CallStatistics, speech_of
from streamsv.verify.watchlist import Watchlist, WatchlistMatch, coarse, nearest


def settle(engine: Engine) -> list[Event]:
    """Tick until nothing waits, giving any second opinion on the spot."""
    events: list[Event] = []
    again = True
    while again:
        again = False
        for _, event in engine.tick():
            if isinstance(event, OpinionWanted):
                event.reply(event.work())
                again = True
            else:
                events.append(event)
    return events


class OfflineCall:
    """An engine's only call, heard as it is fed. Its audio is 16-bit samples at 8 kHz."""

    def __init__(self, engine: Engine, call: Call) -> None:
        self._engine, self._call = engine, call

    @classmethod
    def claiming(
        cls, known: EnrolledVoice, speaker: str, text: str | None, watchlists: Sequence[Watchlist] = ()
    ) -> Self:
        scorer = known.scorer
        if text:
            scorer.model.require_digits()
        engine = Engine(scorer.model, scorer.policy, watchlists)
        call = engine.open()
        call.claim([None], scorer, scorer.claimed({speaker: known.voiceprint}), text=text)
        return cls(engine, call)

    @property
    def hit(self) -> WatchlistMatch | None:
        return self._call.hit

    def feed(self, piece: bytes) -> list[Event]:
        self._call.feed(piece)
        return self._events()

    def finish(self, audio: Iterable[bytes]) -> list[Event]:
        """Feed the rest, and hang up."""
        events = [event for piece in audio for event in self.feed(piece)]
        self._call.hang_up()
        return events + self._events()

    def _events(self) -> list[Event]:
        events = settle(self._engine)
        if events and isinstance(end := events[-1], Ended) and end.fault:
            raise end.fault
        return events


def play(engine: Engine, call: Call, audio: Iterable[bytes]) -> list[Event]:
    return OfflineCall(engine, call).finish(audio)


def verdicts_of(events: Iterable[Event]) -> list[Verdict]:
    return [event.verdict for event in events if isinstance(event, Decided)]


def enrolment_of(
    scorer: Scorer,
    speaker: str,
    said: Iterable[tuple[Audio, str | None]],
    known: EnrolledVoice | None,
    watchlists: Sequence[Watchlist] = (),
    skip: Callable[[InputError], None] | None = None,
) -> Enrolment:
    """From recordings, each with any digits that it starts with. `skip` takes the error of one that is unreadable."""
    ours, judged = [], []
    for audio, text in said:
        try:
            heard, hit = _listen(Engine(scorer.model, scorer.policy, watchlists), audio.pieces(), text)
            if hit:
                return Enrolment(Verdict(Decision.REJECT, Reason.WATCHLIST, hit.detail))
            other = known.scorer if known and known.scorer.model is not scorer.model else None
            judged.append(listen(Engine(other.model, other.policy), audio.pieces()) if other else heard)
            ours.append(heard)
        except InputError as error:
            if not skip:
                raise
            skip(error)
    if not ours:
        return Enrolment(Verdict(Decision.NOT_ENOUGH_SPEECH, detail="no recording could be used"))
    enrolment = enrol(scorer, speaker, ours)
    return add_to(known, speaker, enrolment, judged) if known else enrolment


def listen(engine: Engine, audio: Iterable[bytes], text: str | None = None) -> CallStatistics:
    """The evidence in all of a recording, which starts with the digits of any `text`."""
    return _listen(engine, audio, text)[0]


def _listen(engine: Engine, audio: Iterable[bytes], text: str | None) -> tuple[CallStatistics, WatchlistMatch | None]:
    call = engine.open(thorough=True)
    if text:
        call.recite(text)
    play(engine, call, audio)
    return with_embedding(engine.model, call.stats), call.hit


def with_embedding(model: Model, stats: CallStatistics) -> CallStatistics:
    """Add the large network's view of the first 20 s, if the model has one."""
    if stats.first and not stats.embeddings:
        stats.embeddings[model.large_id] = model.large_network.embed(speech_of(stats.first))
    return stats


def warm_up(model: Model) -> None:
    """Load every kernel, compiling it the first time, so that no live call waits for that."""
    noise = np.random.default_rng(0).bytes(4 * BLOCK * STEP)
    echo = EchoSuppressor()
    echo.add_agent(noise)
    steps = stack(Framer().steps(echo.clean(noise))[:BLOCK])
    ear = OnlineExtractor(model, Policy())
    ear.gate.passes(level := normalise_gain(rows := analyse(steps.spans)))
    foreground(steps.spans)
    ear.take(steps, rows, level, attentive=True)
    ear.conclude()
    nearest(coarse(model.cohort), coarse(model.cohort[0]))
    if model.digits:
        recital = DigitDecoder(model.digits, "0")
        recital.hear(steps.samples, spoken=True)
        ear.stats.alignments.append(recital.alignment())
    if voiceprint := voiceprint_of(model, [with_embedding(model, ear.stats)]):
        scorer = Scorer(model, Policy(), dict.fromkeys("ab", voiceprint))
        scorer.network_llrs(scorer.claimed({"": voiceprint}), voiceprint.pooled)
