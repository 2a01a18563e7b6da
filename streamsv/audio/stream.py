"""Decoding and resampling a stream that arrives in chunks of any size."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import soxr

from streamsv.audio import RATE, g711
from streamsv.errors import InputError

Encoding = Literal["s16le", "s16be", "ulaw", "alaw"]
MIN_RATE = 4000
MAX_RATE = 384_000

_TABLES = {"ulaw": g711.MU_LAW, "alaw": g711.A_LAW}
_LINEAR = {"s16le": "<i2", "s16be": ">i2"}


@dataclass(frozen=True)
class Format:
    """How one channel of audio is written as bytes."""

    encoding: Encoding = "s16le"
    rate: int = RATE

    def __post_init__(self) -> None:
        if self.encoding not in get_args(Encoding):
            raise InputError(f"the encoding must be one of {', '.join(get_args(Encoding))}, not {self.encoding!r}")
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise InputError(f"the sample rate must be from {MIN_RATE} to {MAX_RATE} Hz, not {self.rate}")

    @property
    def width(self) -> int:
        """Bytes in a sample."""
        return 1 if self.encoding in _TABLES else 2

    def silence(self, n_samples: int) -> bytes:
        return {"ulaw": b"\xff", "alaw": b"\xd5"}.get(self.encoding, bytes(2)) * n_samples


def to_int16(samples: np.ndarray) -> np.ndarray:
    """Round samples on the 16-bit scale, clipping what lies beyond it."""
    return np.rint(samples).clip(-32768, 32767).astype(np.int16)


class Decoder:
    """Turns one stream's bytes into 16-bit samples at 8 kHz, in the machine's byte order."""

    __slots__ = ("_half_sample", "_resampler", "format")

    def __init__(self, format: Format) -> None:
        self.format = format
        self._half_sample = b""
        # float32, because soxr dithers integers at random
        self._resampler = None if format.rate == RATE else soxr.ResampleStream(format.rate, RATE, 1, "float32", "MQ")

    def decode(self, data: bytes, last: bool = False) -> bytes:
        """Return 16-bit samples at 8 kHz. `last` ends the stream, and gives up what the resampler still holds."""
        if (table := _TABLES.get(self.format.encoding)) is not None:
            samples = table.take(np.frombuffer(data, np.uint8))
        else:
            data = self._half_sample + data
            self._half_sample = data[len(data) & ~1 :]
            samples = np.frombuffer(data, _LINEAR[self.format.encoding], len(data) // 2).astype(np.int16, copy=False)
        if self._resampler:
            samples = to_int16(self._resampler.resample_chunk(samples.astype(np.float32), last))
        return samples.tobytes()
