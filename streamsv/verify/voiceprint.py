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


def seconds_of(pooled: np.ndarray) -> float:
    """How much speech the encoder's pooled statistics hold."""
    return float(pooled[0]) * STEP_SECONDS


def total(statistics: Iterable[np.ndarray | None]) -> np.ndarray | None:
    """Of those that there are."""
    present = [array for array in statistics if array is not None]
    return np.add.reduce(present) if present else None


class _Stored(msgspec.Struct):
    """Format 1, as MessagePack. An array is its shape and its little-endian float32 bytes."""

    extractor: str
    seen: bool
    pooled: tuple[list[int], bytes]
    mixtures: tuple[list[int], bytes]
    signatures: tuple[list[int], bytes]
    embeddings: dict[str, tuple[list[int], bytes]] = {}
    digits: tuple[list[int], bytes] | None = None
    echo_left_out: bool | msgspec.UnsetType = msgspec.UNSET


def _packed(array: np.ndarray) -> tuple[list[int], bytes]:
    return list(array.shape), array.astype("<f4").tobytes()


def _unpacked(stored: tuple[list[int], bytes]) -> np.ndarray:
    return np.frombuffer(stored[1], "<f4").reshape(stored[0])


@dataclass(frozen=True, eq=False, repr=False)
class Voiceprint:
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

    @property
    def speech_seconds(self) -> float:
        return seconds_of(self.pooled)

    def __add__(self, other: Self) -> Self:
        signatures = np.vstack([self.signatures, other.signatures])[-_MAX_SIGNATURES:]
        pooled, gmm_stats = self.pooled + other.pooled, self.gmm_stats + other.gmm_stats
        embeddings = {**self.embeddings, **{id: e + self.embeddings.get(id, 0) for id, e in other.embeddings.items()}}
        seen, digits = self.seen and other.seen, total([self.digits, other.digits])
        may_hold_echo = self.may_hold_echo or other.may_hold_echo
        return type(self)(self.extractor, seen, pooled, gmm_stats, signatures, embeddings, digits, may_hold_echo)

    def encode(self) -> bytes:
        self._check()
        arrays = _packed(self.pooled), _packed(self.gmm_stats), _packed(self.signatures)
        embeddings = {id: _packed(embedding) for id, embedding in self.embeddings.items()}
        digits = None if self.digits is None else _packed(self.digits)
        echo_left_out = msgspec.UNSET if self.may_hold_echo else True
        return msgspec.msgpack.encode(_Stored(self.extractor, self.seen, *arrays, embeddings, digits, echo_left_out))

    @classmethod
    def decode(cls, version: int, data: bytes) -> Self:
        if version != FORMAT:
            raise InputError(f"the voiceprint has format {version}; this streamsv reads {FORMAT}")
        try:
            stored = msgspec.msgpack.decode(data, type=_Stored)
            arrays = _unpacked(stored.pooled), _unpacked(stored.mixtures), _unpacked(stored.signatures)
            embeddings = {id: _unpacked(embedding) for id, embedding in stored.embeddings.items()}
            digits = _unpacked(stored.digits) if stored.digits else None
            may_hold_echo = stored.echo_left_out is not True
            voiceprint = cls(stored.extractor, stored.seen, *arrays, embeddings, digits, may_hold_echo)
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(f"the voiceprint is damaged: {error}") from error
        voiceprint._check()
        return voiceprint

    def to_bytes(self) -> bytes:
        """A byte for the format, then `encode`. It is not encrypted."""
        return bytes([FORMAT]) + self.encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.decode(int.from_bytes(data[:1]), data[1:])

    def _check(self) -> None:
        arrays = [self.pooled, self.gmm_stats, self.signatures, *self.embeddings.values()]
        arrays += [] if self.digits is None else [self.digits]
        if not (all(array.size and np.isfinite(array).all() for array in arrays) and self.speech_seconds > 0):
            raise InputError("the voiceprint is damaged: it is empty, or holds values that are not numbers")
