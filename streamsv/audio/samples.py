"""Arrays of samples, at any rate and with any channels, on their way to one channel at 8 kHz."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamsv.audio.echo import EchoSuppressor
from streamsv.audio.stream import Decoder, Format, to_int16
from streamsv.errors import InputError

PIECE_SECONDS = 8
MAX_CHANNELS = 16
_SAME_CHANNELS = 0.01  # channels that differ by less than this share of their energy are one recording, lossily coded
_FULL_SCALE = {"i2": 2**15, "i4": 2**31}


class Audio(Protocol):
    """Anything that can be played as a call."""

    def pieces(self) -> Iterator[bytes]:
        """Give the audio in pieces, as 16-bit samples at 8 kHz."""


class Narrower:
    """Takes one stream's pieces. `channel` counts from 1; without it, the channels must be alike.

    Where `channel` names one of two, the other is taken for the agent's side, and its echo is silenced.
    """

    def __init__(self, rate: int, channel: int | None) -> None:
        self._decoder = Decoder(Format("s16le", rate))
        self._channel = channel
        self._agent_decoder = Decoder(self._decoder.format)
        self._echo: EchoSuppressor | None = None

    def narrow(self, piece: np.ndarray) -> bytes:
        """Turn floats from -1 to 1, as (n_samples, n_channels), into the caller's 16-bit samples at 8 kHz."""
        n_channels = piece.shape[1]
        channel = self._channel
        if not np.isfinite(piece).all():
            raise InputError("some samples are not numbers")
        if channel is not None and not 1 <= channel <= n_channels:
            raise InputError(f"there is no channel {channel}; the audio has {n_channels}")
        if channel is None and n_channels > 1 and len(piece):
            difference = np.square(piece - piece[:, :1]).mean()
            if difference > _SAME_CHANNELS * np.square(piece).mean() + 1e-8:
                raise InputError(f"its {n_channels} channels differ; say which one is the caller with --channel")
        if channel is not None and n_channels == 2:
            self._echo = self._echo or EchoSuppressor()
            self._echo.add_agent(self._agent_decoder.decode(_as_bytes(piece[:, 2 - channel])))
        pcm = self._decoder.decode(_as_bytes(piece[:, (channel or 1) - 1]))
        return self._echo.clean(pcm) if self._echo else pcm

    def rest(self) -> bytes:
        pcm = self._decoder.decode(b"", last=True)
        if not self._echo:
            return pcm
        self._echo.add_agent(self._agent_decoder.decode(b"", last=True))
        return self._echo.clean(pcm, last=True)


def _as_bytes(floats: np.ndarray) -> bytes:
    return to_int16(floats * 32768).astype("<i2").tobytes()


def as_floats(samples: np.ndarray) -> np.ndarray:
    """Convert floats or 16- or 32-bit integers, as (n_samples,) or (n_samples, n_channels), for `Narrower`."""
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and not 0 < samples.shape[1] <= MAX_CHANNELS):
        raise InputError(f"samples must have the shape (n_samples,) or (n_samples, n_channels), not {samples.shape}")
    if not (scale := 1 if samples.dtype.kind == "f" else _FULL_SCALE.get(samples.dtype.str[1:])):
        raise InputError(f"samples must be floats, int16 or int32, not {samples.dtype}")
    floats = (samples[:, None] if samples.ndim == 1 else samples).astype(np.float32) / np.float32(scale)
    if (np.abs(floats) > 8).any():
        raise InputError("floats must lie from -1 to 1; give samples on the 16-bit scale as int16")
    return floats


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Audio that is in an array."""

    array: np.ndarray
    rate: int
    channel: int | None = None

    def pieces(self) -> Iterator[bytes]:
        narrower = Narrower(self.rate, self.channel)
        size = PIECE_SECONDS * self.rate
        as_floats(self.array[:0] if self.array.ndim else self.array)
        for start in range(0, len(self.array), size):
            yield narrower.narrow(as_floats(self.array[start : start + size]))
        yield narrower.rest()
