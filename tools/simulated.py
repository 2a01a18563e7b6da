"""The benchmarks' own telephone simulator, which lives outside the project, beside the speech."""

import argparse
import io
import runpy
import tomllib
from pathlib import Path

import numpy as np
import soundfile

from streamsv.audio import RATE


def add_shared_option(parser: argparse.ArgumentParser) -> None:
    default = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("--shared", type=Path, default=default, help="the folder with data/ and bench/")


class Simulator:
    def __init__(self, shared: Path) -> None:
        self._render = runpy.run_path(str(shared / "bench/render.py"))
        specification = tomllib.loads((shared / "bench/handsets.toml").read_text())
        self.hertz, self.handsets = specification["hertz"], specification["handsets"]

    def random_handset(self, rng: np.random.Generator) -> dict:
        return self._render["random_handset"](self.hertz, rng)

    def call(self, samples: np.ndarray, handset: dict | None, rng: np.random.Generator) -> np.ndarray:
        """Through a handset, or with None a random field channel, and then G.711."""
        x, render = samples.astype(float), self._render
        if handset is None:
            x = render["through_field"](x, self.hertz, rng)
        else:
            x = render["at_line_level"](render["through_handset"](x, handset, self.hertz, rng), rng)
        file = io.BytesIO()
        soundfile.write(file, x, RATE, format="WAV", subtype="ULAW")
        file.seek(0)
        return soundfile.read(file, dtype="int16")[0]
