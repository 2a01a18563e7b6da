"""Reading recordings, a piece at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from streamsv.audio.stream import Decoder, Format, to_int16
from streamsv.errors import InputError

_PIECE_SECONDS = 8
_SAME_CHANNELS = 0.01  # channels that differ by less than this share of their energy are one recording, lossily coded


@dataclass(frozen=True)
class Recording:
    """A stretch of an audio file, in seconds. `channel` counts from 1."""

    path: Path
    start: float = 0
    end: float | None = None
    channel: int | None = None

    def pieces(self) -> Iterator[bytes]:
        """The audio as 16-bit samples at 8 kHz."""
        try:
            with self.path.open("rb") as raw:  # for the system's own word on a file that cannot be opened
                if not raw.read(1):
                    raise InputError("the file is empty")
            if self.path.suffix.lower() == ".raw":
                raise InputError("it has no header to give its encoding and rate")
            with soundfile.SoundFile(self.path) as file:
                yield from self._decode(file)
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        except soundfile.LibsndfileError as error:
            raise InputError(f"cannot read {self.path} as audio: {error.error_string}") from error
        except InputError as error:
            raise InputError(f"cannot use {self.path}: {error}") from error

    def samples(self) -> np.ndarray:
        return np.frombuffer(b"".join(self.pieces()), np.int16)

    def _decode(self, file: soundfile.SoundFile) -> Iterator[bytes]:
        decoder, rate = Decoder(Format("s16le", file.samplerate)), file.samplerate
        position, start = 0, min(round(self.start * rate), file.frames)
        end = file.frames if self.end is None else min(round(self.end * rate), file.frames)
        if start and file.seekable():
            position = file.seek(start)
        while position < end:
            piece = file.read(min(_PIECE_SECONDS * rate, end - position), "float32", always_2d=True)
            if not len(piece):
                break
            mono = self._one_channel(piece)[max(start - position, 0) :]
            position += len(piece)
            yield decoder.decode(to_int16(mono * 32768).astype("<i2").tobytes())
        yield decoder.decode(b"", last=True)

    def _one_channel(self, piece: np.ndarray) -> np.ndarray:
        n_channels = piece.shape[1]
        if not np.isfinite(piece).all():
            raise InputError("some samples are not numbers")
        if self.channel is not None and not 1 <= self.channel <= n_channels:
            raise InputError(f"there is no channel {self.channel}; the file has {n_channels}")
        if self.channel is None and n_channels > 1:
            difference = np.square(piece - piece[:, :1]).mean()
            if difference > _SAME_CHANNELS * np.square(piece).mean() + 1e-8:
                raise InputError(f"its {n_channels} channels differ; say which one is the caller with --channel")
        return piece[:, (self.channel or 1) - 1]
