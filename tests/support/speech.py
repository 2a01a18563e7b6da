"""Synthetic speech (Piper voices, made by tools/make_voices.py), and calls of it."""

from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.audio.stream import to_int16
from streamsv.cli.showcase import VOICES as DEMO_VOICES
from streamsv.cli.showcase import recited
from streamsv.engine.messages import Decided, StartClaim
from streamsv.engine.offline import OfflineCall
from streamsv.training.signals import at_level, at_speed, shaped

VOICES = ("linda", "cori", "john")
HERTZ = np.array([0, 300, 800, 1500, 2500, 3400, 4000])
HANDSETS = {
    "reference": np.zeros(7),
    "bright": np.array([-30, -18, -8, 0, 8, 12, 0]),
    "dull": np.array([0, 8, 6, -2, -12, -20, -30]),
    "nasal": np.array([-25, -14, 2, 14, -6, -14, -25]),
}


def path_of(voice, kind="call"):
    ours = Path(__file__).parents[1] / "voices" / f"{voice}-{kind}.wav"
    return ours if ours.exists() else DEMO_VOICES / ours.name


@cache
def speech(voice, kind="call"):
    return Recording(path_of(voice, kind)).samples()


def digits(voice, text, kind="call"):
    """Said one by one, with a second's pause after."""
    return recited(speech(voice, f"{kind}-digits"), text)


def as_pcm(x, decibels=-26):
    return to_int16(at_level(x.astype(np.float32), decibels) * 32768)


def through(samples, decibels):
    return as_pcm(shaped(samples.astype(np.float32), HERTZ, decibels))


def crowd(speeds):
    """More people, as each voice at several speeds: a name, an enrolment and a call."""
    for voice in VOICES:
        for speed in speeds:
            recordings = (as_pcm(at_speed(speech(voice, kind).astype(np.float32), speed)) for kind in ("enrol", "call"))
            yield f"{voice}{round(100 * speed)}", *recordings


def saved(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE)
    return path


def verdicts(engine, scorer, voiceprint, *pieces, text=None):
    """Of a call that is claimed from its start."""
    call = OfflineCall(engine)
    call.queue(StartClaim(0, scorer, scorer.prepare({"claimed": voiceprint}), text=text))
    return [event.verdict for event in call.finish([x.tobytes() for x in pieces]) if isinstance(event, Decided)]


def decisions(*args):
    return [verdict.decision for verdict in verdicts(*args)]


def with_loss(samples, share, filler=0):
    """So many of the packets of 20 ms are filled with one value."""
    packets = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    return np.where(np.random.default_rng(0).random((len(packets), 1)) < share, filler, packets).ravel()


def keyed(n_samples, detuned=1):
    """A random key, 150 ms long, twice a second."""
    rng, time = np.random.default_rng(0), np.arange(n_samples)
    hertz = (rng.choice(group, n_samples)[time // 4000] for group in ([697, 770, 852, 941], [1209, 1336, 1477]))
    tones = sum(np.sin(2 * np.pi * detuned * f * time / RATE) for f in hertz)
    return to_int16(3000 * tones * (time % 4000 < 1200))
