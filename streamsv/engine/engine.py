"""The engine's turn: every call's new audio, a block at a time, with the spectra of several calls taken together."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from streamsv.engine.call import Call
from streamsv.engine.messages import Event
from streamsv.features.framing import stack
from streamsv.features.spectrum import analyse
from streamsv.verify.model import Model
from streamsv.verify.scorer import Policy
from streamsv.verify.watchlist import Watchlist

_GROUP = 32  # calls whose blocks are analysed in one go


class Engine:
    """A call's events depend on its own bytes and requests, and on their order, but on nothing else."""

    def __init__(self, model: Model, policy: Policy, watchlists: Sequence[Watchlist] = ()) -> None:
        self.model, self.policy, self.watchlists = model, policy, watchlists
        self._awake: dict[Call, None] = {}

    def open(self, owner: Any = None, thorough: bool = False) -> Call:
        """`owner` is kept on the call for whoever reads its events."""
        return Call(self.model, self.policy, self._watchlists, self._awake.setdefault, owner, thorough)

    @property
    def n_awake(self) -> int:
        """Calls with work queued."""
        return len(self._awake)

    def tick(self, most: int | None = None) -> list[tuple[Call, Event]]:
        """Do the queued work of all calls, or of the first `most`. A fault in one call ends that call alone."""
        calls, events = list(islice(self._awake, most)), []
        for call in calls:
            del self._awake[call]
        for start in range(0, len(calls), _GROUP):
            group = calls[start : start + _GROUP]
            while group:
                group = self._hear_one_block_each(group)
        for call in calls:
            if call.events:
                events += [(call, event) for event in call.events]
                call.events.clear()
        return events

    def _watchlists(self) -> Sequence[Watchlist]:
        """They may be replaced during a call."""
        return self.watchlists

    @staticmethod
    def _hear_one_block_each(calls: list[Call]) -> list[Call]:
        """Returns the calls that had one."""
        blocks: dict[Call, slice] = {}
        pieces: list[bytes] = []
        for call in calls:
            try:
                if block := call.next_block():
                    blocks[call] = slice(len(pieces), len(pieces) + len(block))
                    pieces += block
            except Exception as fault:
                call.abort(fault)
        if blocks:
            steps = stack(pieces)
            rows = analyse(steps.spans)
            for call, own in blocks.items():
                try:
                    call.hear(steps.take(own), rows[own])
                except Exception as fault:
                    call.abort(fault)
        return list(blocks)
