"""Work for another thread, with a limit on how long it may queue."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

Answer = TypeVar("Answer")


async def in_time(thread: Executor, work: Callable[[], Answer], seconds: float) -> Answer:
    """Raises TimeoutError if `work` has not begun in time. Once begun it is waited for, so it is never in doubt."""
    job = thread.submit(work)
    answer = asyncio.wrap_future(job)
    await asyncio.wait([answer], timeout=seconds)
    if job.cancel():
        raise TimeoutError
    return await answer
