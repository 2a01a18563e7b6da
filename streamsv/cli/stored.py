"""What the commands on the store share."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamsv.cli.tables import print_json, print_table

if TYPE_CHECKING:
    from streamsv.store import store


def open_store(config: Path | None, data: Path | None, create: bool = False) -> "closing[store.Store]":
    """Open the store that the options name. Without `create`, one that does not exist is an error."""
    from streamsv.settings import load_settings
    from streamsv.store.store import Store

    return closing(Store(load_settings(config, data=data), create=create))


def print_views(views: Iterable[Any], columns: list[str], json: bool) -> None:
    """Print these columns as a table, or every field as JSON."""
    if json:
        print_json(list(views))
    else:
        print_table([columns, *([str(getattr(view, column) or "") for column in columns] for view in views)])
