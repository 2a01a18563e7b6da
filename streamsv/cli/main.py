"""The `streamsv` command."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from streamsv.cli import (
    audit,
    calibrate,
    demo,
    enroll,
    evaluate,
    key,
    mic,
    serve,
    speakers,
    train,
    verify,
    watch,
    watchlist,
)
from streamsv.cli.tables import printable
from streamsv.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    serve.serve,
    enroll.enroll,
    verify.verify,
    evaluate.evaluate,
    calibrate.calibrate,
    watch.watch,
    audit.audit,
):
    app.command()(command)
app.add_typer(mic.app, name="mic")
app.add_typer(train.app, name="train")
app.add_typer(speakers.app, name="speakers")
app.add_typer(watchlist.app, name="watchlist")
app.add_typer(key.app, name="key")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("streamsv"))
        raise typer.Exit


@app.callback()
def streamsv(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Tell a call centre who is calling, while they talk."""


def main() -> None:
    """Run the command line. Bad input is one line on standard error, and exit code 2."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our products are small, and idle BLAS threads spin
    gc.set_threshold(50_000)  # searching numba's objects for cycles, as they come and at exit, takes a third of a start
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an id may hold what the terminal cannot show
    try:
        app(prog_name="streamsv")
    except (InputError, OSError) as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
