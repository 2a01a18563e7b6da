"""The engine's turn: every call's new audio, a block at a time, with the spectra of several calls taken together."""

from collections.abc import Sequence
from itertools import islice

from streamsv.engine.call import Call
from streamsv.engine.context import EngineConfig
from streamsv.engine.messages import Event
from streamsv.features.framing import stack
from streamsv.features.spectrum import analyse
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.watchlist import Watchlist

_GROUP = 32  # Calls whose blocks are analysed in one go.


class Engine:
    """Runs many calls. A call's events depend on its own bytes and commands, and on their order, but on nothing else.

    A fault in one call ends that call alone.
    """

    def __init__(self, model: Model, policy: Policy, watchlists: Sequence[Watchlist] = ()) -> None:
        self.model = model
        self.policy = policy
        self._config = EngineConfig(model, policy, watchlists)
        self._awake: dict[Call, None] = {}

    @property
    def n_awake(self) -> int:
        """How many calls have work queued."""
        return len(self._awake)

    def use_watchlists(self, watchlists: Sequence[Watchlist]) -> None:
        """Screen against these from now on, in calls in progress too."""
        self._config.watchlists = watchlists

    def open(self, thorough: bool = False) -> Call:
        """Start a call. A `thorough` one skips no block, however long it is."""
        return Call(self._config, self._awake, thorough)

    def tick(self, most: int | None = None) -> list[tuple[Call, list[Event]]]:
        """Do the queued work of all calls, or of the first `most`. Returns those that have events, with the events."""
        calls = list(islice(self._awake, most))
        for start in range(0, len(calls), _GROUP):
            self._work(calls[start : start + _GROUP])
        return [(call, events) for call in calls if (events := call.take_events())]

    def run(self, call: Call) -> list[Event]:
        """Do one call's queued work now, and return its events."""
        self._work([call])
        return call.take_events()

    def _work(self, calls: list[Call]) -> None:
        for call in calls:
            self._awake.pop(call, None)
        while calls:
            calls = _hear_one_block_each(calls)


def _hear_one_block_each(calls: list[Call]) -> list[Call]:
    """Take each call as far as its next block, and hear those blocks. Returns the calls that had one."""
    places: dict[Call, slice] = {}
    records: list[bytes] = []
    for call in calls:
        try:
            if block := call.next_block():
                places[call] = slice(len(records), len(records) + len(block))
                records += block
        except Exception as fault:
            call.end(fault)
    if places:
        steps = stack(records)
        rows = analyse(steps.spans)
        for call, place in places.items():
            try:
                call.hear(steps.take(place), rows[place])
            except Exception as fault:
                call.end(fault)
    return list(places)
