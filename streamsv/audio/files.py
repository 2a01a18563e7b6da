"""Reading recordings, a piece at a time: by libsndfile where it knows their length, and otherwise by FFmpeg."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from streamsv.audio.samples import PIECE_SECONDS, Narrower
from streamsv.errors import InputError

_HEADERLESS = {
    **dict.fromkeys([".ulaw", ".ul", ".mulaw", ".pcmu"], ("ULAW", 8000)),
    **dict.fromkeys([".alaw", ".al", ".pcma"], ("ALAW", 8000)),
    **dict.fromkeys([".sln", ".slin"], ("PCM_16", 8000)),
    **{f".sln{khz}": ("PCM_16", 1000 * khz) for khz in (12, 16, 24, 32, 48, 96, 192)},
    ".sln44": ("PCM_16", 44_100),
    ".gsm": ("GSM610", 8000),
}
SUFFIXES = {
    *_HEADERLESS,
    *(".wav", ".wave", ".wav49", ".rf64", ".w64", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac"),
    *(".webm", ".amr", ".3gp", ".wma", ".aif", ".aiff", ".au", ".caf", ".sph"),
}
_CONTAINERS = "mov,aac,mp3,matroska,ogg,flac,wav,w64,amr,asf"  # none that can name other files, as a playlist does
_PIECE_VALUES = 2**20


class _Opened(NamedTuple):
    rate: int
    position: int
    """Of the first piece."""
    pieces: Iterator[np.ndarray]


def _piece_length(rate: int, n_channels: int) -> int:
    return min(PIECE_SECONDS * rate, _PIECE_VALUES // n_channels)


@dataclass(frozen=True)
class Recording:
    """A stretch of an audio file, in seconds. `channel` counts from 1. With `data`, `path` only names the file."""

    path: Path
    start: float = 0
    end: float | None = None
    channel: int | None = None
    data: bytes | None = field(default=None, repr=False)

    def pieces(self) -> Iterator[bytes]:
        """Give the audio in pieces, as 16-bit samples at 8 kHz."""
        try:
            with ExitStack() as stack:
                raw = stack.enter_context(self.path.open("rb") if self.data is None else io.BytesIO(self.data))
                if not raw.read(1):
                    raise InputError("the file is empty")
                if self.path.suffix.lower() in (".raw", ".pcm"):
                    raise InputError("it has no header to give its encoding and rate; name it .ulaw, .alaw or .sln")
                yield from self._stretch(self._by_libsndfile(stack) or _by_ffmpeg(raw, stack))
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        except soundfile.LibsndfileError as error:
            raise InputError(f"cannot read {self.path} as audio: {error.error_string}") from error
        except InputError as error:
            raise InputError(f"cannot use {self.path}: {error}") from error

    def samples(self) -> np.ndarray:
        return np.frombuffer(b"".join(self.pieces()), np.int16)

    def _stretch(self, opened: _Opened) -> Iterator[bytes]:
        narrower = Narrower(opened.rate, self.channel)
        rate, position, pieces = opened
        start = round(self.start * rate)
        end = np.inf if self.end is None else round(self.end * rate)
        for piece in pieces:
            yield narrower.narrow(piece[max(start - position, 0) : int(min(end - position, len(piece)))])
            if (position := position + len(piece)) >= end:
                break
        yield narrower.rest()

    def _by_libsndfile(self, stack: ExitStack) -> _Opened | None:
        layout: dict[str, Any] = {}
        if headerless := _HEADERLESS.get(self.path.suffix.lower()):
            layout = {"format": "RAW", "subtype": headerless[0], "samplerate": headerless[1], "channels": 1}
            layout["endian"] = "LITTLE" if headerless[0] == "PCM_16" else "FILE"
        elif self.path.suffix.lower() == ".mp3":
            return None
        try:
            file = stack.enter_context(soundfile.SoundFile(io.BytesIO(self.data) if self.data else self.path, **layout))
        except soundfile.LibsndfileError:
            return None
        if not headerless and (file.format == "MP3" or not 0 < file.frames < 2**62):  # its length is then a guess
            return None
        rate = file.samplerate
        size = _piece_length(file.samplerate, file.channels)
        position = file.seek(min(round(self.start * rate), file.frames)) if self.start and file.seekable() else 0
        end = file.frames if self.end is None else min(round(self.end * rate), file.frames)
        pieces = (file.read(min(size, end - at), "float32", always_2d=True) for at in range(position, end, size))
        return _Opened(rate, position, takewhile(len, pieces))


def _by_ffmpeg(raw: Any, stack: ExitStack) -> _Opened:
    import av  # slow to import, and seldom needed

    def decoded() -> Iterator[np.ndarray]:
        resampler = av.AudioResampler("flt", frame_size=_piece_length(codec.sample_rate, codec.channels))
        try:
            for frame in chain(container.decode(stream), [None]):
                for piece in resampler.resample(frame):
                    yield piece.to_ndarray().reshape(piece.samples, -1)
        except (av.FFmpegError, ValueError) as error:
            raise InputError("the audio is damaged, or changes its format, part of the way through") from error

    raw.seek(0)
    try:
        options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
        container = stack.enter_context(av.open(raw, "r", container_options=options))
    except (av.FFmpegError, OSError) as error:
        raise InputError("it cannot be read as audio in any known format") from error
    streams = container.streams.audio
    if len(streams) != 1 or not ((codec := streams[0].codec_context) and codec.channels):
        raise InputError(f"to be read as audio it must have one sound track in a known codec; it has {len(streams)}")
    stream = streams[0]
    return _Opened(codec.sample_rate, 0, decoded())
