"""One call as its source sees it: audio gathered between ticks, and requests held while the call may be over."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from streamsv.audio.stream import Format
from streamsv.bus.messages import BadRequest, CallView, EnrollRequest, Request, claim_in
from streamsv.engine.audio_buffer import PCM
from streamsv.service.requests import MAX_REFUSALS, MAX_REQUESTS
from streamsv.service.session import Ending, Session, Submission
from streamsv.service.waiting import WRONG_CALL, Incoming, PreviousCall

log = logging.getLogger(__name__)


class CallLine:
    """The `plugin.Line` of a call. `previous` had the same id, and `on_end` tells the source that we have ended it."""

    def __init__(
        self, call_id: str, source: str, session: Session, previous: PreviousCall | None, on_end: Callable[[], None]
    ) -> None:
        self.id = call_id
        self.ended = session.ended
        self.session: Session | None = session
        """It is dropped at the call's end, as a source may keep its line for long after."""
        self.is_closed = False
        self.began = self.last_heard = time.monotonic()
        self.in_doubt: list[Incoming] | None = None
        """Requests that came since `doubt`. After a `new_stream`, they are the next call's to sort out."""
        self._source = source
        self._previous = previous
        self._on_end = on_end
        self._audio: bytearray | None = None
        self._agent_audio = bytearray()
        self._format = self._agent_format = PCM

    def feed(self, data: bytes, format: Format) -> None:
        if not self.is_closed:
            if format is not self._format:
                self.flush(time.monotonic())
                self._format = format
            if self._audio is None:
                self._audio = bytearray()
            self._audio += data

    def feed_agent(self, data: bytes, format: Format) -> None:
        if not self.is_closed:
            if format is not self._agent_format:
                self.flush(time.monotonic())
                self._agent_format = format
            if self._audio is None:
                self._audio = bytearray()
            self._agent_audio += data

    def claim(self, metadata: Mapping[str, Any]) -> None:
        if request := claim_in(metadata):
            self.request(request, self._source)

    def doubt(self) -> None:
        self.flush(time.monotonic())
        self.in_doubt = self.in_doubt or []

    def close(self, reason: str = "hangup", detail: str | None = None) -> None:
        self.flush(self.last_heard)
        if self.is_closed or not self.session:
            return
        self.is_closed = True
        if reason != "new_stream":
            self._release_held(call_goes_on=False)
        self.session.submit(Ending(reason, detail))

    def request(self, request: Request | BadRequest, actor: str) -> None:
        """Make a request now."""
        self.take(Incoming(request, actor, time.monotonic()))

    def take(self, incoming: Incoming) -> None:
        """Take a request, which may have been sent before the call began."""
        self.flush(time.monotonic())
        if self.is_closed or not self.session:
            return
        if self._previous and self._previous.may_be_meant_by(incoming, next_began=self.began):
            self.session.submit(Submission(incoming.request, incoming.actor, WRONG_CALL))
        elif self.in_doubt is None:
            self.session.submit(Submission(incoming.request, incoming.actor))
        elif len(self.in_doubt) < MAX_REQUESTS + MAX_REFUSALS:
            self.in_doubt.append(incoming)

    def flush(self, now: float) -> None:
        """Pass on the audio that has come, in one piece."""
        if self._audio is None or not self.session:
            return
        if self.in_doubt is not None:
            self._release_held(call_goes_on=True)
        audio = bytes(self._audio)
        self._audio = None
        self.last_heard = now
        agent_audio = b""
        if self._agent_audio:
            agent_audio = bytes(self._agent_audio)
            self._agent_audio.clear()
        if not self.session.feed(audio, agent_audio, self._format, self._agent_format):
            self.cut_off("overloaded")

    def cut_off(self, reason: str) -> None:
        """End the call from our side, and tell the source."""
        if not self.is_closed:
            self.close(reason)
            self.is_closed = True
            try:
                self._on_end()
            except Exception:
                log.exception("a source failed")

    def view(self) -> CallView:
        """Say how the call stands, or how it ended."""
        return self.session.view() if self.session and not self.ended.done() else self.ended.result()

    def _release_held(self, call_goes_on: bool) -> None:
        """Give this call the requests that were held. If it is over, an enrolment may have been meant for the next."""
        assert self.session
        for request, actor, _ in self.in_doubt or []:
            is_unsafe = isinstance(request, EnrollRequest) and not call_goes_on
            self.session.submit(Submission(request, actor, WRONG_CALL if is_unsafe else None))
        self.in_doubt = None
