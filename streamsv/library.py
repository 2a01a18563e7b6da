"""Enrolling and verifying in a program of your own, with no broker and no store."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from streamsv.audio.files import Recording
from streamsv.audio.samples import Audio, Narrower, Samples, as_floats
from streamsv.engine.offline import OfflineCall, enrolment_of, verdicts_of
from streamsv.errors import InputError
from streamsv.verify.digits.text import digits_of
from streamsv.verify.enrolment import EnrolledVoice
from streamsv.verify.model import Model, shipped_models
from streamsv.verify.outcomes import Verdict
from streamsv.verify.policy import Policy
from streamsv.verify.score_norm import SITE_VOICES
from streamsv.verify.scorer import Scorer
from streamsv.verify.voiceprint import Voiceprint

Sound = np.ndarray | str | PathLike[str]
"""A file, or floats from -1 to 1, int16 or int32, as (n_samples,) or (n_samples, n_channels)."""


def _audio(sound: Sound, rate: int | None, channel: int | None) -> Audio:
    if isinstance(sound, str | PathLike):
        return Recording(Path(sound), channel=channel)
    if rate is None:
        raise InputError("an array of samples needs its rate")
    return Samples(np.asarray(sound), int(rate), channel)


class Stream:
    """A live call with one claim, made by `Verifier.stream`."""

    def __init__(self, playback: OfflineCall, narrower: Narrower) -> None:
        self._playback = playback
        self._narrower = narrower

    def feed(self, samples: np.ndarray) -> list[Verdict]:
        """Take any number of samples, and give any new verdicts. Only `revoked` can follow the first."""
        return verdicts_of(self._playback.feed(self._narrower.narrow(as_floats(np.asarray(samples)))))

    def close(self) -> list[Verdict]:
        """Hang up, which decides a claim that is still open."""
        return verdicts_of(self._playback.finish([self._narrower.rest()]))


class Verifier:
    """It keeps no count of failures, so limit a caller's tries yourself. Threads may share one.

    `others` are voiceprints from the same telephones, 256 at most. Scores are set against theirs, and with none the
    threshold is cautious.
    """

    def __init__(
        self,
        *,
        false_accept_rate: float = 0.01,
        false_reject_rate: float = 0.02,
        model: str | PathLike[str] | None = None,
        others: Sequence[Voiceprint] = (),
    ) -> None:
        self._others: Mapping[str, Voiceprint] = {str(n): other for n, other in enumerate(others[-SITE_VOICES:])}
        self._scorer = Scorer(
            Model.load(Path(model) if model else None),
            Policy(false_accept_rate, false_reject_rate=false_reject_rate),
            self._others,
        )
        self._scorers = {self._scorer.model.extractor: self._scorer}

    def enroll(
        self,
        sound: Sound,
        rate: int | None = None,
        *,
        text: str | None = None,
        channel: int | None = None,
        add_to: Voiceprint | None = None,
    ) -> Voiceprint:
        """Make a voiceprint. Raises InputError if the speech will not do, or does not verify against `add_to`."""
        said = [(_audio(sound, rate, channel), None if text is None else digits_of(text))]
        enrolment = enrolment_of(self._scorer, self._name(add_to), said, self._known(add_to) if add_to else None)
        if enrolment.voiceprint is None:
            raise InputError(enrolment.verdict.detail)
        return enrolment.voiceprint

    def verify(
        self,
        voiceprint: Voiceprint,
        sound: Sound,
        rate: int | None = None,
        *,
        text: str | None = None,
        channel: int | None = None,
    ) -> Verdict:
        """Return the last verdict that a live call would have had. `text` is the digits that the caller must say."""
        return verdicts_of(self._claim(voiceprint, text).finish(_audio(sound, rate, channel).pieces()))[-1]

    def stream(
        self, voiceprint: Voiceprint, rate: int, *, text: str | None = None, channel: int | None = None
    ) -> Stream:
        return Stream(self._claim(voiceprint, text), Narrower(int(rate), channel))

    def _claim(self, voiceprint: Voiceprint, text: str | None) -> OfflineCall:
        digits = None if text is None else digits_of(text)
        return OfflineCall.claiming(self._known(voiceprint), self._name(voiceprint), digits)

    def _name(self, voiceprint: Voiceprint | None) -> str:
        """Return a voiceprint's name among the others, so that it is left out of its own cohort."""
        same = (
            name
            for name, other in self._others.items()
            if voiceprint and np.array_equal(other.pooled, voiceprint.pooled)
        )
        return next(same, "")

    def _known(self, voiceprint: Voiceprint) -> EnrolledVoice:
        """Pair a voiceprint with its scorer. One from a model that was once shipped is judged by that model."""
        if voiceprint.extractor not in self._scorers:
            if not (model := shipped_models().get(voiceprint.extractor)):
                raise InputError("the voiceprint was made by another model; give that model's folder to Verifier")
            self._scorers[model.extractor] = Scorer(model, self._scorer.policy, self._others)
        return EnrolledVoice(self._scorers[voiceprint.extractor], voiceprint)
