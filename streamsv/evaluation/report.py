"""What an evaluation writes: the score file, and a report with its plots."""

import csv
import html
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from streamsv.evaluation.lists import Entry
from streamsv.evaluation.metrics import POOLED, Condition, error_curve, table
from streamsv.evaluation.trials import Results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CURVES = 20
_TICKS = np.array([0.1, 0.5, 1, 2, 5, 10, 20, 40, 60])
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>streamsv evaluation</title>
<style>body {{ font-family: sans-serif; margin: 2em }} td, th {{ padding: .2em .8em; text-align: right }}
img {{ display: block; max-width: 100%; margin: 2em 0 }}</style>
<h1>streamsv evaluation</h1>
<p>{caption}</p>
<h2>Error rates</h2>
{errors}
<img src="det.png" alt="DET curves by condition">
<img src="scores.png" alt="Histograms of client and impostor scores">
<h2>Handset decisions</h2>
{handsets}
<img src="handsets.png" alt="Handset confusion matrix">
</html>
"""


def report_files(folder: Path) -> list[Path]:
    """List the files that `write_report` writes."""
    names = "conditions.tsv", "handsets.tsv", "det.png", "scores.png", "handsets.png", "index.html"
    return [folder / name for name in names]


def write_scores(path: Path, results: Results) -> None:
    """Write each trial's score, decision and handset as TSV, in the order of the trials."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["score", "decision", "handset"])
        scores = ("" if math.isnan(score) else f"{score:.5f}" for score in results.scores.tolist())
        writer.writerows(zip(scores, results.decisions, map(_as_text, results.handsets), strict=True))


def write_report(folder: Path, caption: str, found: list[Condition], trials: Sequence[Entry], results: Results) -> None:
    """Write the tables and plots of an evaluation, and a page that shows them."""
    import matplotlib  # slow to import
    from matplotlib.figure import Figure

    folder.mkdir(parents=True, exist_ok=True)
    errors = table(found)
    handsets = _confusion(trials, results)
    for name, rows in (("conditions", errors), ("handsets", handsets)):
        with (folder / f"{name}.tsv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    with matplotlib.rc_context({"text.parse_math": False}):
        figures = {name: Figure((7.5, 6), layout="constrained") for name in ("det", "scores", "handsets")}
        _plot_det(figures["det"].subplots(), found[-_MAX_CURVES:])
        _plot_scores(figures["scores"].subplots(), found[-1])
        _plot_confusion(figures["handsets"].subplots(), handsets[: 1 + _MAX_CURVES])
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.png", dpi=110)
    page = _PAGE.format(caption=html.escape(caption), errors=_html(errors), handsets=_html(handsets))
    (folder / "index.html").write_text(page, encoding="utf-8")


def _as_text(cell: str) -> str:
    """Quote a cell that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _html(rows: list[list[str]]) -> str:
    lines = ("".join(f"<t{'d' if n else 'h'}>{html.escape(cell)}" for cell in row) for n, row in enumerate(rows))
    return "<table>\n" + "".join(f"<tr>{line}\n" for line in lines) + "</table>"


def _confusion(trials: Sequence[Entry], results: Results) -> list[list[str]]:
    """Count the recordings by their `handset`, or else their `condition`, and by what the selector named."""
    pairs = {
        t.recording: (t.handset or t.condition or POOLED, named or "no speech")
        for t, named in zip(trials, results.handsets, strict=True)
    }
    counts = Counter(pairs.values())
    actual, named = (sorted(set(side)) for side in zip(*counts, strict=True))
    return [["actual \\ named", *named], *([row, *(str(counts[row, column]) for column in named)] for row in actual)]


def _plot_det(axes: "Axes", found: list[Condition]) -> None:
    for c in found:
        if not np.isnan(c.eer):
            style = ("k-", 2.5) if c is found[-1] else ("-", 1.2)
            rates = ndtri(np.clip(error_curve(c.scores, c.target), 1e-6, 1 - 1e-6))
            axes.plot(*rates, style[0], linewidth=style[1], label=f"{c.name}: {100 * c.eer:.1f} %")
    ticks = ndtri(_TICKS / 100)
    labels = [f"{tick:g}" for tick in _TICKS]
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlim=ticks[[0, -1]], ylim=ticks[[0, -1]], xlabel="Impostors accepted, %", ylabel="Clients refused, %")
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend(title="Equal error rate", loc="upper right", fontsize="small")


def _plot_scores(axes: "Axes", pooled: Condition) -> None:
    scored = ~np.isnan(pooled.scores)
    bins = np.histogram_bin_edges(pooled.scores[scored], 60).tolist()
    for name, rows, hatch in (("impostors", scored & ~pooled.target, None), ("clients", scored & pooled.target, "//")):
        if rows.any():
            axes.hist(pooled.scores[rows], bins, density=True, alpha=0.6, hatch=hatch, label=name)
            axes.legend()
    axes.set(xlabel="Log-likelihood ratio", ylabel="Density")


def _plot_confusion(axes: "Axes", rows: list[list[str]]) -> None:
    counts = np.array([row[1:] for row in rows[1:]], int)
    shares = counts / counts.sum(1, keepdims=True)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(counts.shape[1]), rows[0][1:], rotation=45, ha="right")
    axes.set_yticks(range(len(counts)), [row[0] for row in rows[1:]])
    axes.set(xlabel="Named", ylabel="Actual")
    for y, x in np.argwhere(counts):
        axes.text(x, y, str(counts[y, x]), ha="center", va="center", color="white" if shares[y, x] > 0.5 else "black")
