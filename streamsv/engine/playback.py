"""Recordings played through the engine as calls, so that a file is judged exactly as the live call would be."""

from collections.abc import Iterable

import numpy as np

from streamsv.engine.call import Call
from streamsv.engine.ear import Ear
from streamsv.engine.engine import Engine
from streamsv.engine.events import Ended, Event
from streamsv.features.framing import BLOCK, SPAN, stack
from streamsv.features.spectrum import analyse
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.evidence import Evidence
from streamsv.verify.model import Model
from streamsv.verify.scoring import Policy, Scorer


def play(engine: Engine, call: Call, audio: Iterable[bytes]) -> list[Event]:
    """Feed pieces of 16-bit samples at 8 kHz to the engine's only call, hang up, and give its events."""
    events = []
    for piece in audio:
        call.feed(piece)
        events += [event for _, event in engine.tick()]
    call.hang_up()
    events += [event for _, event in engine.tick()]
    if isinstance(end := events[-1], Ended) and end.fault:
        raise end.fault
    return events


def listen(engine: Engine, audio: Iterable[bytes]) -> Evidence:
    """The evidence in all of a recording."""
    call = engine.open(thorough=True)
    play(engine, call, audio)
    return call.evidence


def warm_up(model: Model) -> None:
    """Load every kernel, compiling it the first time, so that no live call waits for that."""
    spans = stack([np.random.default_rng(0).bytes(2 * BLOCK * SPAN)])
    ear = Ear(model, Policy())
    ear.gate.passes(analyse(spans))
    ear.take(spans, analyse(spans), attentive=True)
    ear.conclude()
    if voiceprint := voiceprint_of(model, [ear.evidence]):
        Scorer(model, Policy(), {}).claimed({"": voiceprint})
