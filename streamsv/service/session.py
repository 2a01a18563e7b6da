"""One live call, as its source and the switchboard see it."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from streamsv.audio.stream import Format
from streamsv.bus.messages import BadRequest, CallView, Request, claim_in, rounded
from streamsv.engine.audio_buffer import PCM
from streamsv.engine.engine import Engine
from streamsv.engine.messages import Ended, Event
from streamsv.service.casework import MAX_REFUSALS, MAX_REQUESTS, Casework
from streamsv.service.clerk import Clerk
from streamsv.service.herald import Herald
from streamsv.service.lane import Lane

log = logging.getLogger(__name__)

MAX_HELD_BYTES = 8_000_000
"""Audio that may wait for the store's answer to a request, or for a second opinion."""


@dataclass(frozen=True)
class Office:
    """What a worker's sessions share."""

    engine: Engine
    clerk: Clerk
    tasks: asyncio.TaskGroup
    hurry: Callable[[], None]
    """Have the engine take a turn now."""
    forget: Callable[["Session"], None]


class Session:
    """The `plugin.Line` of a call. `earlier` had the same id, and is still ending."""

    def __init__(
        self, office: Office, herald: Herald, source: str, on_end: Callable[[], None], earlier: "Session | None"
    ) -> None:
        self._forget, self._herald, self._source = office.forget, herald, source
        self.id, self._on_end = herald.call, on_end
        self._call = office.engine.open(owner=self)
        self._inbound, self._outbound = Lane(office.tasks), Lane(office.tasks)
        self.casework = Casework(self._call, self._inbound, office.clerk, herald, office.hurry)
        self._heard: bytearray | None = None
        self._agent = bytearray()
        self._format = self._agent_format = PCM
        self._held_bytes = 0
        self._in_doubt: list[tuple[Request | BadRequest, str]] | None = None
        self._gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.ending: tuple[str, str | None] | None = None
        self._began = self.last_heard = time.monotonic()
        if earlier:
            self._outbound.then(lambda: earlier._gone)
            for waiting in earlier._in_doubt or []:
                self.request(*waiting)

    def feed(self, data: bytes, format: Format) -> None:
        if not self.ending:
            if format is not self._format:
                self.flush(time.monotonic())
                self._format = format
            if self._heard is None:
                self._heard = bytearray()
            self._heard += data

    def feed_agent(self, data: bytes, format: Format) -> None:
        if not self.ending:
            if format is not self._agent_format:
                self.flush(time.monotonic())
                self._agent_format = format
            if self._heard is None:
                self._heard = bytearray()
            self._agent += data

    def flush(self, now: float) -> None:
        """Pass on the audio that has come, in one piece."""
        if self._heard is None:
            return
        if self._in_doubt is not None:
            self._settle_doubt()
        data, self._heard, self.last_heard = bytes(self._heard), None, now
        if self._agent:
            agent, self._agent = bytes(self._agent), bytearray()
            self._pass_on(self._call.feed_agent, agent, self._agent_format)
        self._pass_on(self._call.feed, data, self._format)

    def claim(self, metadata: Mapping[str, Any]) -> None:
        if request := claim_in(metadata):
            self.request(request, self._source)

    def doubt(self) -> None:
        self.flush(time.monotonic())
        self._in_doubt = self._in_doubt or []

    def close(self, reason: str = "hangup", detail: str | None = None) -> None:
        self.flush(self.last_heard)
        if not self.ending:
            if reason != "new_stream":
                self._settle_doubt()
            self.ending = reason, detail
            self._inbound.then(self._call.hang_up if reason in ("hangup", "new_stream") else self._call.interrupt)

    def cut_off(self, reason: str) -> None:
        """End the call from our side."""
        if not self.ending:
            self.close(reason)
            try:
                self._on_end()
            except Exception:
                log.exception("a source failed")

    def request(self, request: Request | BadRequest, actor: str) -> None:
        self.flush(time.monotonic())
        if self.ending:
            return
        if self._in_doubt is None:
            self.casework.take(request, actor)
        elif len(self._in_doubt) < MAX_REQUESTS + MAX_REFUSALS:
            self._in_doubt.append((request, actor))

    def handle(self, event: Event) -> None:
        self._outbound.then(
            partial(self._end, event) if isinstance(event, Ended) else partial(self.casework.publish, event)
        )

    def view(self) -> CallView:
        view = CallView(
            **rounded(self._call.glance()),
            call=self.id,
            worker=self._herald.worker,
            source=self._source,
            seconds=round(time.monotonic() - self._began, 1),
        )
        if request := self.casework.unanswered:  # an earlier `accept` must not pass for its answer
            view.speaker, view.claim_id, view.digits = request.speaker, request.claim_id, self.casework.digits
        elif last := self._herald.last:
            for name in ("speaker", "claim_id", "score", "decision", "reason", "detail", "challenge"):
                setattr(view, name, getattr(last, name))
        return view

    def _pass_on(self, feed: Callable[[bytes, Format], None], data: bytes, format: Format) -> None:
        if not (self._inbound.busy or self._call.waiting):
            self._held_bytes = 0
            feed(data, format)
        elif self._held_bytes + len(data) > MAX_HELD_BYTES:
            self.cut_off("overloaded")
        else:
            self._held_bytes += len(data)
            self._inbound.then(partial(feed, data, format))

    def _settle_doubt(self) -> None:
        waiting, self._in_doubt = self._in_doubt or [], None
        for request, actor in waiting:
            self.casework.take(request, actor)

    def _end(self, ended: Ended) -> None:
        if ended.fault:
            log.error("a call failed in the engine", exc_info=ended.fault)
            self.cut_off("internal_error")
            self.ending = "internal_error", None
        assert self.ending
        self.casework.close()
        self._herald.end(*self.ending)
        self._gone.set_result(None)
        self._forget(self)
        self._call.owner = None
        del self._call, self.casework  # a source may keep its line for long after, but not the caller's voice
