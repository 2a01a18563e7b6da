"""One task for each thing that listens to a call. A new detector is one more file, and one entry in DETECTORS."""

from streamsv.engine.context import Task
from streamsv.engine.tasks.handset import HandsetTask
from streamsv.engine.tasks.watchlist import WatchlistTask

DETECTORS: tuple[type[Task], ...] = (HandsetTask, WatchlistTask)
"""Every call has these, and they hear each block before its requests do."""
