"""The large network, on a thread of its own, so that other calls never wait for a second opinion."""

import logging

from streamsv.engine.messages import OpinionWanted
from streamsv.service.threads import Helper

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30
"""With no answer by then, our own network decides alone, at its stricter threshold."""


class Consultant:
    """A call asks one question at a time, so no more wait than there are calls."""

    def __init__(self) -> None:
        self._thread = Helper("opinion", PATIENCE_SECONDS)

    async def answer(self, wanted: OpinionWanted) -> None:
        embedding = None
        try:
            embedding = await self._thread.do(wanted.work)
        except TimeoutError:
            log.warning("no second opinion: the large network is more than %d s behind", PATIENCE_SECONDS)
        except Exception:
            log.exception("no second opinion: the large network failed")
        wanted.reply(embedding)

    def close(self) -> None:
        self._thread.close()
