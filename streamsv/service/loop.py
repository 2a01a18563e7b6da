"""The event loop to serve on."""

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

if sys.platform == "win32":
    from asyncio import SelectorEventLoop as new_event_loop  # aiomqtt needs add_reader
else:
    from uvloop import new_event_loop


Result = TypeVar("Result")


def run(main: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine on the fastest event loop that the platform has."""
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main)
