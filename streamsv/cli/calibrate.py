"""`streamsv calibrate`"""

from typing import TYPE_CHECKING

from streamsv.cli.options import Channel, Config, List, ModelFolder, Out

if TYPE_CHECKING:
    pass


def calibrate(calls: List, out: Out, channel: Channel = None, model: ModelFolder = None, config: Config = None) -> None:
    """Refit scores and thresholds on a site's own calls: two or more for each speaker. Voiceprints stay valid."""
    from streamsv.cli.train import base_model
    from streamsv.evaluation.lists import read_list
    from streamsv.training.corpus import read_recordings
    from streamsv.training.recipes import recalibrated

    bundle, report = recalibrated(base_model(config, model, out), read_recordings(read_list(calls, channel)))
    bundle.save(out)
    print(f"wrote model {bundle.fingerprint()} to {out}")
    print_report(report)


def print_report(report: "CalibrationReport") -> None:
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
