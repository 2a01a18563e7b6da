"""`streamsv audit`"""

from typing import Annotated

from typer import Argument, Option

from streamsv.cli.options import Config, Data, Json
from streamsv.cli.stored import open_store, print_views


def audit(
    subject: Annotated[str | None, Argument(help="Only this speaker or watchlist entry.")] = None,
    limit: Annotated[int, Option(min=1, max=10**9)] = 100,
    json: Json = False,
    data: Data = None,
    config: Config = None,
) -> None:
    """Show who enrolled, verified or erased whom, newest first."""
    from streamsv.store.views import RecordView
    from streamsv.validation import checked_text

    with open_store(config, data) as store:
        records = store.audit.latest(limit, subject=checked_text(subject) if subject else "")
    print_views(map(RecordView.of, records), ["time", "actor", "action", "subject", "outcome", "call"], json)
