"""A whole model, ready to use."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np

from streamsv.errors import InputError
from streamsv.handset.selector import Handsets
from streamsv.models.bundle import EARLIER, SHIPPED, Bundle
from streamsv.models.gmm import Gmm
from streamsv.models.large import LargeNetwork
from streamsv.models.tdnn import Tdnn
from streamsv.verify.calibration import Calibration, Fusion
from streamsv.verify.digits.models import Digits
from streamsv.verify.line import N_AXES, LineFault, LineModel, line_fault
from streamsv.verify.rescoring import Opinion
from streamsv.verify.score_norm import unit


@dataclass(frozen=True, eq=False)
class Ubms:
    """Eq. 11's background models."""

    plain: Gmm
    cms: Gmm


def _line_model(bundle: Bundle) -> LineModel | None:
    """Return the model's own. A model that has none, but has an earlier release's encoder, gets that encoder's."""
    if bundle.has("line"):
        return bundle.part("line", LineModel)
    for earlier in map(Bundle.load, sorted(EARLIER.iterdir())):
        if earlier.has("line") and earlier.fingerprint("encoder") == bundle.fingerprint("encoder"):
            return earlier.part("line", LineModel)
    return None


class Model:
    """Read-only, and shared by all calls."""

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
        """Only where there is an `opinion`."""
        return LargeNetwork(self.bundle.part("large_network", np.ndarray))

    @classmethod
    def load(cls, folder: Path | None = None) -> Self:
        """The shipped model by default."""
        return cls(Bundle.load(folder or SHIPPED))

    def require_digits(self) -> Digits:
        if not self.digits:
            raise InputError("this model knows no digits; add them with `streamsv train digits`")
        return self.digits

    def embed(self, pooled: np.ndarray) -> np.ndarray:
        """Unit vectors (n, 128) for the encoder's pooled statistics (n, ...)."""
        return unit(self.encoder.project(pooled))

    def line_vectors(self, pooled: np.ndarray) -> np.ndarray:
        """Return `LineModel.vectors`, or those of an ordinary line if the model has no such part."""
        return self.line.vectors(pooled) if self.line else np.zeros((len(pooled), N_AXES + 3), np.float32)

    def line_fault(self, pooled: np.ndarray, quality: np.ndarray) -> LineFault | None:
        """Find the worst fault in some speech, from its pooled statistics and the sums of `quality.measure`."""
        return line_fault(self.line_vectors(pooled[None])[0], quality)


@cache
def shipped_models() -> dict[str, Model]:
    """Return the model of this release and those of earlier ones, each by its `extractor`."""
    return {model.extractor: model for model in map(Model.load, [*sorted(EARLIER.iterdir()), SHIPPED])}
