"""Every worker's calls: a worker asks the others over the bus, and only when someone wants to know."""

import asyncio
import uuid
from contextlib import suppress
from itertools import islice
from typing import Annotated

import msgspec

from streamsv.bus.messages import CallView, Status
from streamsv.bus.topics import Topics
from streamsv.service.calls import CallManager
from streamsv.service.mqtt import Message, MqttConnection
from streamsv.service.outbox import Outbox
from streamsv.validation import BAD_JSON

_ANSWER_SECONDS = 1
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


class CallDirectory:
    """Finds calls on this worker and on the others."""

    def __init__(self, calls: CallManager, mqtt: MqttConnection, outbox: Outbox, topics: Topics) -> None:
        self._calls = calls
        self._mqtt = mqtt
        self._outbox = outbox
        self._topics = topics
        self._others: set[str] = set()
        self._answers: dict[str, asyncio.Queue[Calls]] = {}
        mqtt.listen(topics.worker(None), self._on_status, retained=True)
        mqtt.listen(topics.roll(None, "question"), self._on_question)
        mqtt.listen(topics.roll(None, "answer"), self._on_answer)

    async def calls(self, limit: int, call: str | None = None) -> Calls:
        """Return the newest live calls, or the one with the id `call`. That may be one which has lately ended."""
        question = _Question(self._outbox.worker, limit, call)
        answers = [self._answer(question)]
        if call and any(not view.ended for view in answers[0].calls):
            return answers[0]
        n_others = len(self._others)
        if n_others and self._mqtt.is_connected:
            answers += await self._ask_others(question, n_others)
        views = [view for answer in answers for view in answer.calls]
        views.sort(key=lambda view: (view.ended is not None, view.seconds))
        return Calls(sum(answer.total for answer in answers), views[:limit], complete=len(answers) > n_others)

    async def _ask_others(self, question: _Question, n_others: int) -> list[Calls]:
        id = uuid.uuid4().hex
        queue = self._answers[id] = asyncio.Queue(n_others)
        answers: list[Calls] = []
        self._send(id, "question", question)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    while len(answers) < n_others:
                        answers.append(await queue.get())
        finally:
            del self._answers[id]
        return answers

    def _answer(self, question: _Question) -> Calls:
        lines = self._calls.lines
        if not question.call:
            return Calls(len(lines), [line.view() for line in islice(reversed(lines.values()), question.limit)])
        if line := lines.get(question.call):
            return Calls(len(lines), [line.view()])
        ended = self._calls.ended.get(question.call)
        return Calls(len(lines), [msgspec.json.decode(ended.view, type=CallView)] if ended and ended.view else [])

    def _send(self, id: str, kind: str, message: msgspec.Struct) -> None:
        self._outbox.put_transient(self._topics.roll(id, kind), msgspec.json.encode(message))

    def _on_status(self, message: Message) -> None:
        is_online = False
        with suppress(*BAD_JSON):
            is_online = msgspec.json.decode(message.payload, type=Status).status == "online"
        if not is_online:
            self._others.discard(message.name)
        elif message.name not in (*self._others, self._outbox.worker):
            self._others.add(message.name)
            self._mqtt.greet_new_worker()

    def _on_question(self, message: Message) -> None:
        with suppress(*BAD_JSON):
            question = msgspec.json.decode(message.payload, type=_Question)
            if question.worker != self._outbox.worker:
                self._send(message.name, "answer", self._answer(question))

    def _on_answer(self, message: Message) -> None:
        if queue := self._answers.get(message.name):
            with suppress(*BAD_JSON, asyncio.QueueFull):
                queue.put_nowait(msgspec.json.decode(message.payload, type=Calls))
