"""Training speech in memory, by speaker, and which speakers are kept aside for calibration."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamsv.audio import RATE
from streamsv.evaluation.lists import Entry
from streamsv.progress import track

MAX_KEPT_ASIDE = 100


@dataclass(frozen=True, eq=False)
class Voice:
    """All of one speaker's samples, one session after another."""

    name: str
    samples: np.ndarray
    first_session: int
    """How many of the samples are from the first session."""

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE


@dataclass(frozen=True, eq=False)
class LabelledRecording:
    """One recording."""

    speaker: str
    handset: str
    samples: np.ndarray


def read_recordings(entries: Sequence[Entry]) -> list[LabelledRecording]:
    """Read the entries' samples, in their order. A file is decoded once, however many entries lie in it."""
    rows_by_file = defaultdict(list)
    for row, entry in enumerate(entries):
        rows_by_file[replace(entry.recording, start=0, end=None)].append(row)
    found = {}
    for file, rows in track(rows_by_file.items(), "Reading"):
        whole = file.samples()
        for row in rows:
            start = entries[row].recording.start
            end = entries[row].recording.end
            found[row] = whole[round(start * RATE) : None if end is None else round(end * RATE)].copy()
    return [LabelledRecording(entry.speaker, entry.handset, found[row]) for row, entry in enumerate(entries)]


def read_voices(entries: Sequence[Entry]) -> list[Voice]:
    """Join each speaker's samples. Without a `session` column, each file is a session."""
    sessions: dict[str, dict[object, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for entry, recording in zip(entries, read_recordings(entries), strict=True):
        sessions[entry.speaker][entry.session or entry.recording.path].append(recording.samples)
    voices = []
    for name in sorted(sessions):
        joined = [np.concatenate(pieces) for pieces in sessions.pop(name).values()]
        voices.append(Voice(name, np.concatenate(joined), len(joined[0])))
    return voices


def shuffled(name: str) -> int:
    """Return a sort key that orders names at random, the same way every time."""
    return zlib.crc32(name.encode())


def keep_aside(voices: Sequence[Voice]) -> tuple[list[Voice], list[Voice]]:
    """Return the voices to train on, and a fifth at most to calibrate on.

    Calibration needs enough speech to enrol and to call, best from two sessions. Training needs the longest most.
    """

    def unsuitability(voice: Voice) -> tuple[bool, bool, bool, int]:
        return voice.seconds < 20, voice.seconds > 150, voice.first_session == len(voice.samples), shuffled(voice.name)

    aside = set(sorted(voices, key=unsuitability)[: min(len(voices) // 5, MAX_KEPT_ASIDE)])
    return [voice for voice in voices if voice not in aside], [voice for voice in voices if voice in aside]
