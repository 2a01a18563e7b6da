"""Plain tables and JSON for the terminal."""

import json
from typing import Any


def printable(text: str) -> str:
    """Write control characters as escapes, so that text from elsewhere cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_table(rows: list[list[str]]) -> None:
    """Print rows in columns, the first to the left and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip())


def print_json(value: Any) -> None:
    """Print one line of JSON in ASCII, which any terminal's encoding leaves valid."""
    import msgspec

    print(json.dumps(msgspec.to_builtins(value), separators=(",", ":")), flush=True)
