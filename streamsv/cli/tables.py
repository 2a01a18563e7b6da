"""Plain tables and JSON for the terminal."""

import json
from typing import Any


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip())


def print_json(value: Any) -> None:
    """In ASCII, which any terminal's encoding leaves valid."""
    import msgspec

    print(json.dumps(msgspec.to_builtins(value), separators=(",", ":")), flush=True)
