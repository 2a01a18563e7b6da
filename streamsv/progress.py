"""Progress bars, shown only on a terminal."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")


def progress_bar() -> Progress:
    """Make a bar on standard error, which vanishes when it is done."""
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4)


def track(items: Collection[Item], description: str) -> Iterator[Item]:
    """Give the items, and show how many have been taken."""
    with progress_bar() as bar:
        yield from bar.track(items, description=description)
