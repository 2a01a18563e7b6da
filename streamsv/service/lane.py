"""Keeping a call's steps in order when a few of them have to wait."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

Step = Callable[[], Awaitable[None] | None]


class Lane:
    """Runs steps in the order given. A step that returns an awaitable holds up the later ones; others run at once."""

    __slots__ = ("_tasks", "_waiting", "busy")

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._waiting: deque[Step] = deque()
        self.busy = False

    def then(self, step: Step) -> None:
        if self.busy:
            self._waiting.append(step)
        elif (pending := step()) is not None:
            self.busy = True
            self._tasks.create_task(self._catch_up(pending))

    async def _catch_up(self, pending: Awaitable[None]) -> None:
        await pending
        while self._waiting:
            if (next_pending := self._waiting.popleft()()) is not None:
                await next_pending
        self.busy = False
