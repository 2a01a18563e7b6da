"""A live call, drawn in the terminal."""

import numpy as np
from rich.table import Table
from rich.text import Text

from streamsv.bus.messages import CallView

_WIDTH = 30
_QUIETEST = -70  # dB
_SCORE_RANGE = 12


def decibels(samples: np.ndarray) -> float:
    """Return the level of int16 samples in dBFS."""
    return max(10 * float(np.log10(np.square(samples / 32768).mean() + 1e-12)), _QUIETEST)


def _bar(share: float, mark: float | None = None) -> Text:
    """Draw a share from 0 to 1, with a `mark` at what it must reach."""
    cells = ["#" if n < share * _WIDTH - 0.5 else "." for n in range(_WIDTH)]
    if mark is not None:
        cells[min(max(int(mark * _WIDTH), 0), _WIDTH - 1)] = "|"
    return Text("".join(cells))


def meters(view: CallView, level: float) -> Table:
    """Draw a call's level, handset evidence and score. `level` is in dBFS."""
    table = Table.grid(padding=(0, 2))
    table.add_row("level", _bar(1 - level / _QUIETEST), f"{level:.0f} dB; {view.speech_seconds:.1f} s of speech")
    for name, share in sorted(view.handset_shares.items(), key=lambda item: -item[1])[:3]:
        table.add_row(Text(name), _bar(share), f"{share:.0%} of the handset evidence")
    if view.jensen is not None:
        verdict = f"handset: {view.handset}" if view.handset else "undecided"
        table.add_row(
            "Jensen", _bar(view.jensen / np.log(2), view.phi / np.log(2)), Text(f"{view.jensen:.2f}; {verdict}")
        )
    if view.percent is not None:
        table.add_row("enrolment", _bar(view.percent / 100), f"{view.percent} %")
    if view.score is not None:
        score, goal = (x and (1 + x / _SCORE_RANGE) / 2 for x in (view.score, view.threshold))
        table.add_row("score", _bar(score or 0.5, goal), f"{view.score:+.1f}")
    if view.digits:
        table.add_row("say", Text(" ".join(view.digits), "bold"))
    return table
