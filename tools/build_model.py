"""Rebuild the shipped model from the public training speech. It takes about four and a half hours on two cores.

usage: python tools/build_model.py OUT [--shared ../shared]      (needs the `train` extra)

Stopped at any point, it resumes from its checkpoints. To ship the result, make it streamsv/models/shipped.
"""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from simulated import Simulator, add_shared_option

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.evaluation.lists import read_list
from streamsv.handset.selector import Handsets
from streamsv.models.bundle import Bundle, require_vacant
from streamsv.training.calibration import uncalibrated
from streamsv.training.corpus import LabelledRecording, Voice, read_voices, shuffled
from streamsv.training.digits import Design, DigitString, read_strings, with_digits
from streamsv.training.networks import train_gate
from streamsv.training.recipes import with_handsets
from streamsv.training.voices import calibrated_on, split_voices, with_encoder

ENCODER_MINUTES = 240
GATE_MINUTES = 12
HANDSET_SPEAKERS = 150
HANDSET_SECONDS = 14
MISFIT_LIMIT = 0.6  # studio speech through the seen handsets passes this on 96 % of calls


def through_seen_handsets(voices: Sequence[Voice], simulator: Simulator) -> list[LabelledRecording]:
    """LibriSpeech's readers alone: the others' own microphones would blur the handsets."""
    readers = [voice for voice in voices if voice.name.startswith("ls") and voice.seconds >= 12]
    rng = np.random.default_rng(0)
    return [
        LabelledRecording(voice.name, name, simulator.call(voice.samples[: HANDSET_SECONDS * RATE], handset, rng))
        for voice in sorted(readers, key=lambda voice: shuffled(voice.name))[:HANDSET_SPEAKERS]
        for name, handset in simulator.handsets.items()
        if handset["seen"]
    ]


def tightened(bundle: Bundle) -> Bundle:
    """Each reader's own microphone lies under the simulated handset, so the fitted limit on misfit is too wide."""
    handsets, scale = bundle.part("handsets", Handsets), MISFIT_LIMIT**-0.5
    return bundle.replacing(
        handsets=replace(handsets, whitener=scale * handsets.whitener, nearness=scale * handsets.nearness)
    )


def english_digits(shared: Path) -> dict[str, list[DigitString]]:
    lists = (read_list(shared / f"data/{name}.tsv", digits=True) for name in ("train", "studio"))
    return read_strings([entry for entries in lists for entry in entries])


def backgrounds(shared: Path) -> list[np.ndarray]:
    return [Recording(path).samples() for path in sorted((shared / "data/noise").glob("*.flac"))]


def build(voices: Sequence[Voice], shared: Path, checkpoints: Path) -> Bundle:
    speech, aside = split_voices(voices, backgrounds(shared))
    gate = train_gate(speech, GATE_MINUTES, checkpoints / "gate.pt")
    bundle = Bundle({}).replacing(gate=gate, calibration=uncalibrated())
    bundle = with_encoder(bundle, speech, ENCODER_MINUTES, checkpoints / "encoder.pt")
    bundle = with_handsets(bundle, through_seen_handsets([v for v in voices if v not in aside], Simulator(shared)))
    bundle, report = calibrated_on(tightened(bundle), aside, speech.simulator)
    logging.info("%s", report)
    return with_digits(bundle, english_digits(shared), Design(), speech.simulator)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--checkpoints", type=Path, default=Path("build/checkpoints"))
    add_shared_option(parser)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    require_vacant(args.out)
    args.checkpoints.mkdir(parents=True, exist_ok=True)
    build(read_voices(read_list(args.shared / "data/train.tsv")), args.shared, args.checkpoints).save(args.out)


if __name__ == "__main__":
    main()
