"""What the commands that write a model share."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamsv.models.bundle import Bundle
    from streamsv.training.thresholds import CalibrationReport


def base_model(config: Path | None, model: Path | None, out: Path) -> "Bundle":
    """Return the model to start from, once it is sure that the result can be written."""
    from streamsv.models.bundle import require_vacant
    from streamsv.settings import load_settings
    from streamsv.verify.model import Model

    require_vacant(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    return Model.load(load_settings(config, model=model).model).bundle


def print_report(report: "CalibrationReport") -> None:
    """Say what a calibration's speakers can vouch for."""
    if report.lowest_rate:
        print(f"{report.n_speakers} speakers can vouch for a false_accept_rate of {report.lowest_rate:g} or more.")
        print(
            "For lower rates the thresholds are extrapolated; a tenth of the rate needs about three times the speakers."
        )
    else:
        print(
            f"{report.n_speakers} speakers are too few to vouch for any false_accept_rate, so thresholds are cautious."
        )
    print(f"At the default rate, {report.clients_accepted:.0%} of these speakers' own calls are accepted.")
