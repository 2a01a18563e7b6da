"""A site's enrolled speakers, as claims and enrolments meet them. The service and the command line both come here."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from streamsv.audio.samples import Audio
from streamsv.engine.playback import Playback, enrolment_of, verdicts_of
from streamsv.errors import InputError
from streamsv.settings import Settings
from streamsv.store.speakers import MAX_FAILURES, ConflictError, Speaker, Store
from streamsv.verify.cohort import SITE_VOICES
from streamsv.verify.enrolment import Enrolment, Known
from streamsv.verify.model import Model
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.scoring import Policy, Scorer
from streamsv.verify.voiceprint import Voiceprint

_MAX_EARLIER_MODELS = 4


class Site:
    """Its methods wait on the store, and must not run at the same time as each other."""

    def __init__(self, store: Store, model: Model, policy: Policy, require_consent: bool = False) -> None:
        self._store, self.model, self.policy, self._require_consent = store, model, policy, require_consent
        self._revisions: dict[str, str] = {}
        self._voices: dict[str, Voiceprint] = {}
        self._earlier: dict[str, Scorer] = {}
        self.scorer = Scorer(model, policy, {})
        self.refresh()

    def refresh(self) -> None:
        """Bring the cohort up to date with the store."""
        revisions = dict(self._store.latest(SITE_VOICES))
        if revisions != self._revisions:
            changed = [name for name in revisions if revisions[name] != self._revisions.get(name)]
            kept = {name: voice for name, voice in self._voices.items() if name in revisions and name not in changed}
            self._voices, self._revisions = kept | self._store.voiceprints(changed), revisions
            self.scorer = Scorer(self.model, self.policy, self._voices)
            self._earlier.clear()

    def verify(self, name: str, audio: Audio, text: str | None) -> tuple[list[Verdict], str]:
        """What a live call of that audio would have had, and the model that judged it."""
        next(audio.pieces())  # what is not audio is an error, whoever is claimed
        if isinstance(known := self.for_claim(name), Verdict):
            return [known], self.model.id
        verdicts = verdicts_of(Playback.claiming(known, name, text).finish(audio.pieces()))
        self.count(name, verdicts[0])
        return verdicts, known.scorer.model.id

    def enrol(
        self,
        name: str,
        said: Iterable[tuple[Audio, str | None]],
        consent: str | None,
        skip: Callable[[InputError], None] | None = None,
    ) -> Enrolment:
        """`enrolment_of` the recordings, stored."""
        if isinstance(found := self.for_enrolment(name, consent), Verdict):
            return Enrolment(found)
        enrolment = enrolment_of(self.scorer, name, said, found[0], skip)
        return replace(enrolment, verdict=self.keep(name, enrolment, found[1], consent))

    def for_claim(self, name: str) -> Known | Verdict:
        """The voiceprint to test a caller against, or the answer if there is to be no test."""
        if not (found := self._store.get(name)):
            return Verdict(Decision.NOT_ENROLLED)
        return self._throttled(found[0]) or self._known(*found)

    def for_enrolment(self, name: str, consent: str | None) -> tuple[Known | None, str | None] | Verdict:
        """The voiceprint that new speech must verify against and its revision, if there is one; or a refusal."""
        if self._require_consent and not consent:
            return Verdict(Decision.ERROR, Reason.BAD_REQUEST, "this site requires a consent reference to enrol")
        if not (found := self._store.get(name)):
            return None, None
        return self._throttled(found[0]) or (self._known(*found), found[0].revision)

    def keep(self, name: str, enrolment: Enrolment, revision: str | None, consent: str | None) -> Verdict:
        """Store what came of an enrolment, and give its final verdict."""
        if enrolment.voiceprint is None:
            self.count(name, enrolment.verdict)
            return enrolment.verdict
        try:
            self._store.save(name, enrolment.voiceprint, self.model.bundle, revision, consent)
        except ConflictError as error:
            return replace(enrolment.verdict, decision=Decision.ERROR, reason=Reason.CONFLICT, detail=str(error))
        return enrolment.verdict

    def count(self, name: str, verdict: Verdict) -> None:
        """Note the outcome of a test, toward the limit on failures."""
        self._store.count_outcome(name, verdict.decision)

    def _throttled(self, speaker: Speaker) -> Verdict | None:
        if (wait := speaker.throttled_until - self._store.clock()) <= 0:
            return None
        detail = f"{MAX_FAILURES} claims on this speaker failed in a row; try again in {wait:.0f} s"
        return Verdict(Decision.INCONCLUSIVE, Reason.THROTTLED, detail)

    def _known(self, speaker: Speaker, voiceprint: Voiceprint) -> Known:
        """A voiceprint that today's model cannot read is scored by the store's copy of the model that made it."""
        if voiceprint.extractor == self.model.extractor:
            return Known(self.scorer, voiceprint)
        if voiceprint.extractor not in self._earlier:
            if len(self._earlier) >= _MAX_EARLIER_MODELS:
                self._earlier.popitem()
            model = Model(self._store.model(speaker.model))
            self._earlier[voiceprint.extractor] = Scorer(model, replace(self.policy, phi=None), self._voices)
        return Known(self._earlier[voiceprint.extractor], voiceprint)


@contextmanager
def open_site(settings: Settings) -> Iterator[Site]:
    model, policy = Model.load(settings.model), Policy(settings.false_accept_rate, phi=settings.phi)
    with closing(Store(settings.data)) as store:
        yield Site(store, model, policy, settings.require_consent)
