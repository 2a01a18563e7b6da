"""What is kept of a voice: sums over its speech, from which no audio can be rebuilt."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import msgspec
import numpy as np

from streamsv.errors import InputError
from streamsv.features.framing import STEP_SECONDS

FORMAT = 1
_MAX_SIGNATURES = 8
_MAX_RECORDINGS = 4096


def seconds_of(pooled: np.ndarray) -> float:
    """Say how much speech the encoder's pooled statistics hold."""
    return float(pooled[0]) * STEP_SECONDS


def sum_present(statistics: Iterable[np.ndarray | None]) -> np.ndarray | None:
    """Sum the arrays, skipping None. Returns None if there are no others."""
    present = [array for array in statistics if array is not None]
    return np.add.reduce(present) if present else None


class _Stored(msgspec.Struct):
    """Format 1, as MessagePack with these keys. An array is its shape and its little-endian float32 bytes."""

    extractor: str
    seen: bool
    pooled: tuple[list[int], bytes]
    mixtures: tuple[list[int], bytes]
    signatures: tuple[list[int], bytes]
    embeddings: dict[str, tuple[list[int], bytes]] = {}
    digits: tuple[list[int], bytes] | None = None
    echo_left_out: bool | msgspec.UnsetType = msgspec.UNSET
    recordings: tuple[bytes, ...] | msgspec.UnsetType = msgspec.UNSET


def _packed(array: np.ndarray) -> tuple[list[int], bytes]:
    return list(array.shape), array.astype("<f4").tobytes()


def _unpacked(stored: tuple[list[int], bytes]) -> np.ndarray:
    return np.frombuffer(stored[1], "<f4").reshape(stored[0])


@dataclass(frozen=True, eq=False, repr=False)
class Voiceprint:
    """A speaker's statistics. Two of one extractor can be added."""

    extractor: str
    """`Model.extractor` of the model that made it."""
    seen: bool
    """Whether all of it came from seen handsets, so that the statistics without CMS had their right bias."""
    pooled: np.ndarray
    """The encoder's pooled statistics."""
    gmm_stats: np.ndarray
    """(2, n_centres, 1 + n_features): statistics under the background models without CMS and with it."""
    signatures: np.ndarray
    """`Handset.signature` of each of the latest recordings in it."""
    embeddings: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For a second opinion: each large network's, by `Model.large_id`, if one was there at enrolment."""
    digits: np.ndarray | None = None
    """The sum of `DigitAlignment.statistics`, if any digits were enrolled."""
    may_hold_echo: bool = False
    """Some of it was made by release 0.2.0 or earlier, which took the agent's faint echo for the caller's speech."""
    recordings: tuple[bytes, ...] = ()
    """A short digest of each of the latest files in it, so that none is added twice."""

    @property
    def speech_seconds(self) -> float:
        return seconds_of(self.pooled)

    def __add__(self, other: Self) -> Self:
        embeddings = dict(self.embeddings)
        for network, embedding in other.embeddings.items():
            embeddings[network] = embedding + self.embeddings.get(network, 0)
        return type(self)(
            extractor=self.extractor,
            seen=self.seen and other.seen,
            pooled=self.pooled + other.pooled,
            gmm_stats=self.gmm_stats + other.gmm_stats,
            signatures=np.vstack([self.signatures, other.signatures])[-_MAX_SIGNATURES:],
            embeddings=embeddings,
            digits=sum_present([self.digits, other.digits]),
            may_hold_echo=self.may_hold_echo or other.may_hold_echo,
            recordings=(self.recordings + other.recordings)[-_MAX_RECORDINGS:],
        )

    def encode(self) -> bytes:
        """Return the voiceprint in today's FORMAT."""
        self._check()
        stored = _Stored(
            extractor=self.extractor,
            seen=self.seen,
            pooled=_packed(self.pooled),
            mixtures=_packed(self.gmm_stats),
            signatures=_packed(self.signatures),
            embeddings={network: _packed(embedding) for network, embedding in self.embeddings.items()},
            digits=None if self.digits is None else _packed(self.digits),
            echo_left_out=msgspec.UNSET if self.may_hold_echo else True,
            recordings=self.recordings or msgspec.UNSET,
        )
        return msgspec.msgpack.encode(stored)

    @classmethod
    def decode(cls, version: int, data: bytes) -> Self:
        """Read what `encode` gave in that format, or raise InputError."""
        if version != FORMAT:
            raise InputError(f"the voiceprint has format {version}; this streamsv reads {FORMAT}")
        try:
            stored = msgspec.msgpack.decode(data, type=_Stored)
            voiceprint = cls(
                extractor=stored.extractor,
                seen=stored.seen,
                pooled=_unpacked(stored.pooled),
                gmm_stats=_unpacked(stored.mixtures),
                signatures=_unpacked(stored.signatures),
                embeddings={network: _unpacked(embedding) for network, embedding in stored.embeddings.items()},
                digits=_unpacked(stored.digits) if stored.digits else None,
                may_hold_echo=stored.echo_left_out is not True,
                recordings=stored.recordings or (),
            )
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(f"the voiceprint is damaged: {error}") from error
        voiceprint._check()
        return voiceprint

    def to_bytes(self) -> bytes:
        """Return a byte for the format, and then `encode`. It is not encrypted."""
        return bytes([FORMAT]) + self.encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` gave, in this release or an earlier one."""
        return cls.decode(int.from_bytes(data[:1]), data[1:])

    def _check(self) -> None:
        arrays = [self.pooled, self.gmm_stats, self.signatures, *self.embeddings.values()]
        arrays += [] if self.digits is None else [self.digits]
        if not (all(array.size and np.isfinite(array).all() for array in arrays) and self.pooled.flat[0] > 0):
            raise InputError("the voiceprint is damaged: it is empty, or holds values that are not numbers")
