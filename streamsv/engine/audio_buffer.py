"""A call's audio on its way to blocks of speech, and to any recital of digits."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsv.audio import RATE
from streamsv.audio.echo import EchoSuppressor
from streamsv.audio.stream import Decoder, Format
from streamsv.engine.extractor import OnlineExtractor
from streamsv.features.framing import BLOCK, STEP, Framer
from streamsv.verify.digits.decoder import DigitDecoder
from streamsv.verify.digits.models import DigitAlignment

PCM = Format()
_SHORTEST_BLOCK = 5  # steps; fewer, left over at the end, are too few for the gate to judge
_PIECE = 2 * BLOCK * STEP  # bytes that a recital takes at a time


@dataclass(frozen=True, eq=False)
class _Reciting:
    owner: Any
    recital: DigitDecoder
    ear: OnlineExtractor
    n_heard: int
    then: Callable[[DigitAlignment | None], None]


class Feed:
    """During a recital, audio moves in fixed pieces, so that it ends at the same sample however the bytes came."""

    def __init__(self) -> None:
        self._decoder, self._framer = Decoder(PCM), Framer()
        self._agent_decoder = Decoder(PCM)
        self._echo: EchoSuppressor | None = None
        self._waiting = bytearray()
        self._steps: list[bytes] = []
        self._reciting: list[_Reciting] = []
        self._over: deque[_Reciting] = deque()
        self.closed = False

    def add(self, data: bytes, format: Format) -> None:
        if format is not self._decoder.format and format != self._decoder.format:
            self._take(self._decoder.decode(b"", last=True))
            self._decoder = Decoder(format)
        self._take(self._decoder.decode(data))

    def add_agent(self, data: bytes, format: Format) -> None:
        """Take the agent's side, which serves only to tell its echo in the caller's audio that comes next."""
        if format != self._agent_decoder.format:
            self._agent_decoder = Decoder(format)
        self._echo = self._echo or EchoSuppressor()
        self._echo.add_agent(self._agent_decoder.decode(data))

    def bytes_short(self, format: Format) -> int:
        """So many more of this format must come before there can be another block, or anything else can happen."""
        if self._reciting or format.rate != RATE or format != self._decoder.format:
            return 0
        n_held = self._framer.most_held + (self._echo.n_held if self._echo else 0)
        return format.width * (STEP * (BLOCK - len(self._steps)) - n_held) - 1  # Half a sample may be held.

    def close(self) -> None:
        self._take(self._decoder.decode(b"", last=True), last=True)
        self.closed = True

    def recite(
        self, owner: Any, recital: DigitDecoder, ear: OnlineExtractor, then: Callable[[DigitAlignment | None], None]
    ) -> None:
        """Speech that has yet to fill a block is dropped, so that none from before counts toward the recital."""
        self._steps.clear()
        self._reciting.append(_Reciting(owner, recital, ear, ear.n_heard, then))

    def stop_reciting(self, owner: Any) -> None:
        """End the owner's recital, if it has one, on what was said so far."""
        self._end([reciting for reciting in self._reciting if reciting.owner is owner])

    def block(self) -> list[bytes]:
        """Return the records of the next block's steps, if there is one."""
        last = self._over or (self.closed and not self._waiting)
        if len(self._steps) < (_SHORTEST_BLOCK if last else BLOCK):
            return []
        block, self._steps = self._steps[:BLOCK], self._steps[BLOCK:]
        return block

    def advance(self) -> bool:
        """Once `block` gives no more: do the next thing for the recitals, if there is any."""
        if self._over:
            over = self._over.popleft()
            over.then(over.recital.alignment())
        elif self._waiting and (len(self._waiting) >= _PIECE or self.closed or not self._reciting):
            size = _PIECE if self._reciting else len(self._waiting)
            piece = bytes(self._waiting[:size])
            del self._waiting[:size]
            self._steps += self._framer.steps(piece)
            samples = np.frombuffer(piece, np.int16)
            self._end([r for r in self._reciting if r.recital.hear(samples, r.ear.n_heard > r.n_heard)])
        elif self.closed and self._reciting:
            self._end(self._reciting)
        else:
            return False
        return True

    def _take(self, pcm: bytes, last: bool = False) -> None:
        if self._echo:
            pcm = self._echo.clean(pcm, last)
        if self._reciting:
            self._waiting += pcm
        else:
            self._steps += self._framer.steps(pcm)

    def _end(self, over: list[_Reciting]) -> None:
        self._over += over
        self._reciting = [reciting for reciting in self._reciting if reciting not in over]
