"""A call's audio on its way from bytes to blocks of speech, and to any decoder of digits."""

from collections import deque
from typing import NamedTuple

import numpy as np

from streamsv.audio import RATE
from streamsv.audio.echo import EchoSuppressor
from streamsv.audio.stream import Decoder, Format
from streamsv.engine.extractor import OnlineExtractor
from streamsv.features.framing import BLOCK, STEP, Framer
from streamsv.verify.digits.decoder import DigitDecoder

PCM = Format()
"""16-bit samples at 8 kHz."""

_SHORTEST_BLOCK = 5  # Fewer steps than this, left over at the end, are too few for the neural VAD to judge.
_PIECE = 2 * BLOCK * STEP  # Bytes that a decoder of digits takes at a time.


class ExpectedDigits(NamedTuple):
    """A request's decoder of digits, and the extractor that tells it when the caller has begun to speak."""

    request: int
    decoder: DigitDecoder
    extractor: OnlineExtractor
    n_blocks_before: int


class AudioBuffer:
    """Decodes a call's audio, takes out the agent's echo, and cuts it into steps.

    While digits are expected, audio moves in fixed pieces, so that they end at the same sample however the bytes came.
    """

    def __init__(self) -> None:
        self._decoder = Decoder(PCM)
        self._agent_decoder = Decoder(PCM)
        self._echo: EchoSuppressor | None = None
        self._framer = Framer()
        self._unframed = bytearray()
        self._steps: list[bytes] = []
        self._expected: list[ExpectedDigits] = []
        self.finished_digits: deque[ExpectedDigits] = deque()
        """Digits that are over. Take each once `next_block` has given the speech before its end."""
        self.is_closed = False

    def add(self, data: bytes, format: Format) -> None:
        """Take the next bytes of the caller's side."""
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

    def close(self) -> None:
        """Take note that no more audio will come."""
        self._take(self._decoder.decode(b"", last=True), last=True)
        self.is_closed = True

    def bytes_short(self, format: Format) -> int:
        """Say how many more bytes of this format must come before there can be another block."""
        if self._expected or format.rate != RATE or format != self._decoder.format:
            return 0
        n_held = self._framer.most_held + (self._echo.n_held if self._echo else 0)
        return format.width * (STEP * (BLOCK - len(self._steps)) - n_held) - 1  # Half a sample may be held.

    def expect_digits(self, request: int, text: str, extractor: OnlineExtractor) -> None:
        """Decode digits from now on. Speech that has yet to fill a block is dropped, so that none of it counts."""
        self._steps.clear()
        decoder = DigitDecoder(extractor.model.require_digits(), text)
        self._expected.append(ExpectedDigits(request, decoder, extractor, extractor.n_heard))

    def stop_digits(self, request: int) -> None:
        """End any digits that a request expects, on what was said so far."""
        self._finish([expected for expected in self._expected if expected.request == request])

    def next_block(self) -> list[bytes]:
        """Return the records of the next block's steps, or none if there are too few."""
        may_be_short = self.finished_digits or (self.is_closed and not self._unframed)
        if len(self._steps) < (_SHORTEST_BLOCK if may_be_short else BLOCK):
            return []
        block = self._steps[:BLOCK]
        del self._steps[:BLOCK]
        return block

    def advance(self) -> bool:
        """Move the next piece of audio through the decoders of digits. Returns False if there is nothing to do."""
        if self._unframed and (len(self._unframed) >= _PIECE or self.is_closed or not self._expected):
            size = _PIECE if self._expected else len(self._unframed)
            piece = bytes(self._unframed[:size])
            del self._unframed[:size]
            self._steps += self._framer.steps(piece)
            samples = np.frombuffer(piece, np.int16)
            for expected in self._expected:
                if expected.decoder.hear(samples, has_spoken=expected.extractor.n_heard > expected.n_blocks_before):
                    self._finish([expected])
        elif self.is_closed and self._expected:
            self._finish(self._expected)
        else:
            return False
        return True

    def _take(self, pcm: bytes, last: bool = False) -> None:
        if self._echo:
            pcm = self._echo.clean(pcm, last)
        if self._expected:
            self._unframed += pcm
        else:
            self._steps += self._framer.steps(pcm)

    def _finish(self, over: list[ExpectedDigits]) -> None:
        self.finished_digits += over
        self._expected = [expected for expected in self._expected if expected not in over]
