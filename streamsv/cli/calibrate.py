"""`streamsv calibrate`"""

from streamsv.cli.model_files import base_model, print_report
from streamsv.cli.options import Channel, Config, List, ModelFolder, Out


def calibrate(calls: List, out: Out, channel: Channel = None, model: ModelFolder = None, config: Config = None) -> None:
    """Refit scores and thresholds on a site's own calls: two or more for each speaker. Voiceprints stay valid."""
    from streamsv.evaluation.lists import read_list
    from streamsv.training.corpus import read_recordings
    from streamsv.training.recipes import recalibrated

    bundle, report = recalibrated(base_model(config, model, out), read_recordings(read_list(calls, channel)))
    bundle.save(out)
    print(f"wrote model {bundle.fingerprint()} to {out}")
    print_report(report)
