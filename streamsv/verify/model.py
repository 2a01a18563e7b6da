"""A whole model, ready to use."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from streamsv.errors import InputError
from streamsv.handset.selector import N_SHAPE, Handsets
from streamsv.models.bundle import EARLIER, SHIPPED, Bundle
from streamsv.models.gmm import Gmm
from streamsv.models.large import LargeNetwork
from streamsv.models.tdnn import Tdnn
from streamsv.verify.calibration import Calibration, Fusion
from streamsv.verify.digits.models import Digits
from streamsv.verify.line import N_AXES, LineFault, LineModel, line_fault
from streamsv.verify.opinion import Opinion
from streamsv.verify.score_norm import unit
from streamsv.verify.voiceprint import Voiceprint, seconds_of


@dataclass(frozen=True, eq=False)
class Ubms:
    """Eq. 11's universal background models, without CMS and with it: a model's `backgrounds` part."""

    plain: Gmm
    cms: Gmm


class Utterance(NamedTuple):
    """What the voice network makes of some speech."""

    embedding: np.ndarray
    """A unit vector."""
    line: np.ndarray
    """The line vector."""
    seconds: float

    def line_fault(self, quality: np.ndarray) -> LineFault | None:
        """Find the worst fault of the line, given the sums of `quality.measure` over the same speech."""
        return line_fault(self.line, quality)


def _line_model(bundle: Bundle) -> LineModel | None:
    """Return the model's own. A model that has none, but has an earlier release's encoder, gets that encoder's."""
    if bundle.has("line"):
        return bundle.part("line", LineModel)
    for earlier in map(Bundle.load, sorted(EARLIER.iterdir())):
        if earlier.has("line") and earlier.fingerprint("encoder") == bundle.fingerprint("encoder"):
            return earlier.part("line", LineModel)
    return None


class Model:
    """A model's parts, loaded from its files. It is read-only, and shared by all calls."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.id = bundle.fingerprint()
        self.extractor = bundle.fingerprint("encoder", "handsets", "backgrounds", "digits")
        """Models that agree on this can use each other's voiceprints, as a model and its recalibration do."""
        self.gate = bundle.part("gate", Tdnn)
        self.encoder = bundle.part("encoder", Tdnn)
        self.line = _line_model(bundle)
        self.handsets = bundle.part("handsets", Handsets)
        self.backgrounds = bundle.part("backgrounds", Ubms)
        self.calibration = bundle.part("calibration", Calibration)
        self.cohort = bundle.part("cohort", np.ndarray).astype(np.float32)
        """Embeddings of training speakers."""
        self.digits = bundle.part("digits", Digits) if bundle.has("digits") else None
        self.digit_fusion = bundle.part("digit_fusion", Fusion) if self.digits else None
        self.opinion = bundle.part("opinion", Opinion) if bundle.has("opinion") else None
        self.large_id = bundle.fingerprint("large_network")

    @cached_property
    def large_network(self) -> LargeNetwork:
        """The large network, which only a model with an `opinion` has."""
        return LargeNetwork(self.bundle.part("large_network", np.ndarray))

    @classmethod
    def load(cls, folder: Path | None = None) -> Self:
        """Load the model in a folder, or else the shipped one."""
        return cls(Bundle.load(folder or SHIPPED))

    def require_digits(self) -> Digits:
        """Return the `digits` part, or raise InputError if there is none."""
        if not self.digits:
            raise InputError("this model knows no digits; add them with `streamsv train digits`")
        return self.digits

    def embed(self, pooled: np.ndarray) -> np.ndarray:
        """Return unit embeddings (n, 128) for the encoder's pooled statistics (n, ...)."""
        return unit(self.encoder.project(pooled))

    def line_vectors(self, pooled: np.ndarray) -> np.ndarray:
        """Return `LineModel.vectors`, or those of an ordinary line if the model has no such part."""
        return self.line.vectors(pooled) if self.line else np.zeros((len(pooled), N_AXES + 3), np.float32)

    def utterance(self, pooled: np.ndarray) -> Utterance:
        """Embed one stretch of speech, from the encoder's pooled statistics."""
        return Utterance(self.embed(pooled[None])[0], self.line_vectors(pooled[None])[0], seconds_of(pooled))

    def can_read(self, voiceprint: Voiceprint) -> bool:
        """Say whether a voiceprint was made by this extractor, and has the shapes that it gives."""
        n_centres, n_features = self.backgrounds.plain.means.shape
        large = voiceprint.embeddings.get(self.large_id)
        return (
            voiceprint.extractor == self.extractor
            and voiceprint.pooled.shape == (len(self.encoder.out),)
            and voiceprint.gmm_stats.shape == (2, n_centres, 1 + n_features)
            and voiceprint.signatures.shape[1:] == (N_SHAPE,)
            and (
                voiceprint.digits is None or (self.digits is not None and voiceprint.digits.shape == self.digits.shape)
            )
            and (large is None or self.opinion is None or large.shape == self.opinion.centre.shape)
        )


@cache
def shipped_models() -> dict[str, Model]:
    """Return the model of this release and those of earlier ones, each by its `extractor`."""
    return {model.extractor: model for model in map(Model.load, [*sorted(EARLIER.iterdir()), SHIPPED])}
