"""`streamsv train`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from streamsv.cli.model_files import base_model, print_report
from streamsv.cli.options import Channel, Config, List, ModelFolder, Out, Phi
from streamsv.errors import InputError

if TYPE_CHECKING:
    import numpy as np


Noise = Annotated[Path | None, Option(metavar="DIR", help="Recorded backgrounds to mix into training.")]

app = Typer(no_args_is_help=True, help="Train one part of a model, and write the whole model anew.")


def _backgrounds(folder: Path | None) -> "list[np.ndarray]":
    from streamsv.audio.files import Recording
    from streamsv.evaluation.lists import audio_files

    sounds = [x for file in (audio_files(folder) if folder else []) if len(x := Recording(file, channel=1).samples())]
    if folder and not sounds:
        raise InputError(f"there are no recordings in {folder}")
    return sounds


@app.command()
def handsets(
    recordings: List,
    out: Out,
    reference: Annotated[str, Option(metavar="NAME", help="The handset whose speech counts as clean.")] = "reference",
    first_order: Annotated[bool, Option("--first-order", help="Fit a scale as well as a bias.")] = False,
    classes: Annotated[int, Option(min=2, max=64, help="The most to find, if the list has no handset column.")] = 8,
    phi: Phi = None,
    channel: Channel = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Train the handset selector, the biases and the background models. Columns: path, speaker, handset."""
    from streamsv.evaluation.lists import read_list
    from streamsv.training.corpus import read_recordings
    from streamsv.training.recipes import with_handsets
    from streamsv.verify.model import Model
    from streamsv.verify.policy import Policy

    base = base_model(config, model, out)
    phi = Policy(phi=phi).phi
    bundle = with_handsets(base, read_recordings(read_list(recordings, channel)), reference, first_order, classes, phi)
    bundle.save(out)
    trained = Model(bundle)
    print(f"wrote model {trained.id} to {out}")
    print(f"handsets: {', '.join(trained.handsets.names)}; phi {trained.handsets.phi:.3f}")


@app.command()
def digits(
    recordings: List,
    out: Out,
    lpcc: Annotated[bool, Option("--lpcc/--mfcc", help="The front end.")] = False,
    cepstra: Annotated[int, Option(min=12, max=16)] = 16,
    states: Annotated[int, Option(min=1, max=4, help="For each phoneme.")] = 3,
    gaussians: Annotated[int, Option(min=1, max=16, help="In each state.")] = 3,
    flooring: Annotated[
        float | None,
        Option(min=0.001, max=10, help="Enrol as the CAVE paper does, with this variance flooring factor."),
    ] = None,
    noise: Noise = None,
    channel: Channel = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Train the ten digits of any language. Columns: path, speaker, text."""
    from streamsv.evaluation.lists import read_list
    from streamsv.training.augment import ChannelSimulator
    from streamsv.training.digits import Design, read_strings, with_digits

    base = base_model(config, model, out)
    simulator = ChannelSimulator(_backgrounds(noise))
    strings = read_strings(read_list(recordings, channel, digits=True))
    bundle = with_digits(base, strings, Design(lpcc, cepstra, states, gaussians, flooring), simulator)
    bundle.save(out)
    print(f"wrote model {bundle.fingerprint()} to {out}")


@app.command()
def voices(
    recordings: List,
    out: Out,
    network: Annotated[
        str | None, Option(metavar="FILE_OR_HUB_NAME", help="Train nothing: add this ONNX network as a second opinion.")
    ] = None,
    minutes: Annotated[float, Option(min=0.01, help="How long to train the network.")] = 75,
    noise: Noise = None,
    channel: Channel = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Train the voice network from scratch. Run again after a stop, it resumes. Columns: path, speaker."""
    import logging
    from importlib.util import find_spec

    from streamsv.evaluation.lists import read_list
    from streamsv.models.large import LargeNetwork, find_network
    from streamsv.training.corpus import read_voices
    from streamsv.training.voices import calibrated_on, split_voices, with_encoder, with_opinion

    if network is None and not find_spec("torch"):
        raise InputError("training a network needs torch: install streamsv with its [train] extra")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("streamsv").setLevel(logging.INFO)
    base = base_model(config, model, out)
    checkpoint = Path(f"{out.absolute()}.checkpoint")
    if network is not None:
        LargeNetwork(onnx := find_network(network))  # fail now, not after reading the list
    noises = _backgrounds(noise)
    speech, aside = split_voices(read_voices(read_list(recordings, channel)), noises)
    bundle = with_encoder(base, speech, minutes, checkpoint) if network is None else with_opinion(base, onnx, speech)
    bundle, report = calibrated_on(bundle, aside, speech.simulator)
    bundle.save(out)
    if network is None:
        from streamsv.training.networks import before_decay

        checkpoint.unlink()
        before_decay(checkpoint).unlink(missing_ok=True)
    print(f"wrote model {bundle.fingerprint()} to {out}")
    print_report(report)
