"""Recordings played through the engine as calls, so that a file is judged exactly as the live call would be."""

from collections.abc import Iterable

import numpy as np

from streamsv.engine.call import Call
from streamsv.engine.ear import Ear
from streamsv.engine.engine import Engine
from streamsv.engine.events import Ended, Event, OpinionWanted
from streamsv.engine.recital import Recital
from streamsv.features.framing import BLOCK, SPAN, stack
from streamsv.features.spectrum import analyse
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.evidence import Evidence, speech_of
from streamsv.verify.model import Model
from streamsv.verify.scoring import Policy, Scorer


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


def play(engine: Engine, call: Call, audio: Iterable[bytes]) -> list[Event]:
    """Feed pieces of 16-bit samples at 8 kHz to the engine's only call, hang up, and give its events."""
    events = []
    for piece in audio:
        call.feed(piece)
        events += settle(engine)
    call.hang_up()
    events += settle(engine)
    if isinstance(end := events[-1], Ended) and end.fault:
        raise end.fault
    return events


def listen(engine: Engine, audio: Iterable[bytes], text: str | None = None) -> Evidence:
    """The evidence in all of a recording, which starts with the digits of any `text`."""
    call = engine.open(thorough=True)
    if text:
        call.recite(text)
    play(engine, call, audio)
    return with_embedding(engine.model, call.evidence)


def with_embedding(model: Model, evidence: Evidence) -> Evidence:
    """Add the large network's view of the first 20 s, if the model has one."""
    if evidence.first and not evidence.embeddings:
        evidence.embeddings[model.large_id] = model.large_network.embed(speech_of(evidence.first))
    return evidence


def warm_up(model: Model) -> None:
    """Load every kernel, compiling it the first time, so that no live call waits for that."""
    spans = stack([np.random.default_rng(0).bytes(2 * BLOCK * SPAN)])
    ear = Ear(model, Policy())
    ear.gate.passes(analyse(spans))
    ear.take(spans, analyse(spans), attentive=True)
    ear.conclude()
    if model.digits:
        recital = Recital(model.digits, "0")
        recital.hear(spans.ravel(), spoken=True)
        ear.evidence.recitations.append(recital.recitation())
    if voiceprint := voiceprint_of(model, [with_embedding(model, ear.evidence)]):
        Scorer(model, Policy(), {}).claimed({"": voiceprint})
