"""Every worker's live calls: a worker asks the others over the bus, and only when someone wants to know."""

import asyncio
import uuid
from contextlib import suppress
from itertools import islice
from typing import Annotated

import msgspec

from streamsv.bus.messages import CallView, Status
from streamsv.bus.topics import Topics
from streamsv.service.bus import Bus
from streamsv.service.switchboard import Switchboard
from streamsv.validation import BAD_JSON

_PATIENCE_SECONDS = 1
Limit = Annotated[int, msgspec.Meta(ge=1, le=500)]


class _Question(msgspec.Struct):
    worker: str
    limit: Limit
    call: str | None


class Calls(msgspec.Struct):
    """The newest live calls."""

    total: int
    calls: list[CallView]
    complete: bool = True
    """False if some worker could not be asked, or did not answer."""


class Roll:
    def __init__(self, switchboard: Switchboard, bus: Bus, topics: Topics, worker: str) -> None:
        self._switchboard, self._bus, self._topics, self._worker = switchboard, bus, topics, worker
        self._others: set[str] = set()
        self._asking: dict[str, asyncio.Queue[Calls]] = {}
        bus.listen(topics.worker(None), self._on_status, retained=True)
        bus.listen(topics.roll(None, "question"), self._on_question)
        bus.listen(topics.roll(None, "answer"), self._on_answer)

    async def calls(self, limit: int, call: str | None = None) -> Calls:
        question = _Question(self._worker, limit, call)
        answers, n_others = [self._own(question)], len(self._others)
        if call and answers[0].calls:
            return answers[0]
        if n_others and self._bus.connected:
            self._asking[id := uuid.uuid4().hex] = queue = asyncio.Queue[Calls](n_others)
            self._send(id, "question", question)
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PATIENCE_SECONDS):
                        while len(answers) <= n_others:
                            answers.append(await queue.get())
            finally:
                del self._asking[id]
        newest = sorted((view for answer in answers for view in answer.calls), key=lambda view: view.seconds)
        return Calls(sum(answer.total for answer in answers), newest[:limit], len(answers) > n_others)

    def _own(self, question: _Question) -> Calls:
        sessions = self._switchboard.sessions
        chosen = [sessions.get(question.call)] if question.call else islice(reversed(sessions.values()), question.limit)
        return Calls(len(sessions), [session.view() for session in chosen if session])

    def _send(self, id: str, kind: str, message: msgspec.Struct) -> None:
        self._bus.send_if_connected(self._topics.roll(id, kind), msgspec.json.encode(message))
        self._bus.wake()

    def _on_status(self, worker: str, _: str, payload: bytes) -> None:
        self._others.discard(worker)
        with suppress(*BAD_JSON):
            if worker != self._worker and msgspec.json.decode(payload, type=Status).status == "online":
                self._others.add(worker)

    def _on_question(self, id: str, _: str, payload: bytes) -> None:
        with suppress(*BAD_JSON):
            if (question := msgspec.json.decode(payload, type=_Question)).worker != self._worker:
                self._send(id, "answer", self._own(question))

    def _on_answer(self, id: str, _: str, payload: bytes) -> None:
        if queue := self._asking.get(id):
            with suppress(*BAD_JSON, asyncio.QueueFull):
                queue.put_nowait(msgspec.json.decode(payload, type=Calls))
