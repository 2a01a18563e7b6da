"""A site's speakers, as claims and enrolments meet them. The service and the command line both come here."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from streamsv.audio.samples import Audio
from streamsv.engine.offline import OfflineCall, enrolment_of, verdicts_of
from streamsv.errors import InputError
from streamsv.settings import Settings
from streamsv.site.scorers import Standards
from streamsv.store.audit import AuditEntry
from streamsv.store.outcomes import MAX_FAILURES, Outcome
from streamsv.store.speakers import ConflictError, OptedOutError, Speaker
from streamsv.store.store import Store
from streamsv.store.watchlist import Entry
from streamsv.verify.enrolment import EnrolledVoice, Enrolment
from streamsv.verify.model import Model
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.scorer import Policy
from streamsv.verify.watchlist import WatchlistMatch

ERASED = Verdict(Decision.NOT_ENROLLED, Reason.ERASED, "the voiceprint was erased meanwhile")
_OPTED_OUT = Verdict(Decision.OPTED_OUT, detail="the speaker has opted out")
Recordings = Iterable[tuple[Audio, str | None]]
"""Recordings, each with any digits that it starts with."""


class Found(NamedTuple):
    speaker: Speaker
    known: EnrolledVoice


class Errand(NamedTuple):
    """A request, as the audit trail has it."""

    actor: str
    action: str
    speaker: str
    call: str | None = None

    def outcome(self, verdict: Verdict, tested: Speaker | None = None) -> Outcome:
        deed = AuditEntry(self.actor, self.action, self.speaker, verdict.decision, self.call)
        is_a_try = verdict.reason is not Reason.POOR_AUDIO  # The line's fault is no failure of the speaker's.
        return Outcome(deed, tested.enrolled_at if tested and is_a_try else None)


def outcome_of_hit(hit: WatchlistMatch, call: str | None) -> Outcome:
    return Outcome(AuditEntry("watchlist", "screen", hit.entry, "hit", call))


class Site:
    """Its methods wait on the store. Threads may share it."""

    def __init__(self, store: Store, settings: Settings, model: Model, policy: Policy) -> None:
        self.store, self.model, self.policy = store, model, policy
        self._require_consent = settings.require_consent
        self.standards = Standards(store, model, policy, settings.watchlist_false_alarm_rate)

    def for_claim(self, name: str, digits: bool = False) -> Found | Verdict:
        """The voiceprint to test a caller against, or the answer if there is to be no test."""
        if not (found := self.store.speakers.get(name)):
            return Verdict(Decision.NOT_ENROLLED) if self.store.speakers.opted_out_at(name) is None else _OPTED_OUT
        speaker, voiceprint = found
        if (wait := speaker.throttled_until - self.store.clock()) > 0:
            detail = f"{MAX_FAILURES} claims on this speaker failed in a row; try again in {wait:.0f} s"
            return Verdict(Decision.INCONCLUSIVE, Reason.THROTTLED, detail)
        scorer = self.standards.scorer_for(voiceprint.extractor, speaker.model)
        if digits and scorer.model.digits:
            _ = scorer.digit_scorer  # made here, and not in the middle of a tick
        return Found(speaker, EnrolledVoice(scorer, voiceprint))

    def for_enrolment(self, name: str, consent: str | None) -> Found | Verdict | None:
        """Any voiceprint that new speech must verify against, or a refusal."""
        if self._require_consent and not consent:
            return Verdict(Decision.ERROR, Reason.BAD_REQUEST, "this site requires a consent reference to enrol")
        found = self.for_claim(name)
        return None if isinstance(found, Verdict) and found.decision is Decision.NOT_ENROLLED else found

    def keep(self, errand: Errand, enrolment: Enrolment, tested: Speaker | None, consent: str | None) -> Verdict:
        """Store what came of an enrolment, and give its final verdict."""
        verdict, revision = enrolment.verdict, tested.revision if tested else None
        if enrolment.voiceprint:
            try:
                bundle, by = self.model.bundle, (errand.actor, errand.call)
                self.store.speakers.save(errand.speaker, enrolment.voiceprint, bundle, revision, consent, *by)
                return verdict
            except OptedOutError:
                verdict = _OPTED_OUT
            except ConflictError as error:
                verdict = replace(verdict, decision=Decision.ERROR, reason=Reason.CONFLICT, detail=str(error))
        self.store.outcomes.record([errand.outcome(verdict, tested)])
        return verdict

    def verify(self, name: str, audio: Audio, text: str | None, actor: str) -> tuple[list[Verdict], str]:
        """What a live call of that audio would have had, and the model that judged it."""
        next(audio.pieces())  # what is not audio is an error, whoever is claimed
        errand = Errand(actor, "verify", name)
        if isinstance(found := self.for_claim(name), Verdict):
            self.store.outcomes.record([errand.outcome(found)])
            return [found], self.model.id
        playback = OfflineCall.claiming(found.known, name, text, self.standards.watchlists)
        verdicts = verdicts_of(playback.finish(audio.pieces()))
        outcomes = [errand.outcome(verdict, found.speaker) for verdict in verdicts]
        if hit := playback.hit:  # it may have come after a reject
            verdicts[-1] = replace(verdicts[-1], detail=hit.detail)
            outcomes.append(outcome_of_hit(hit, None))
        return verdicts if all(self.store.outcomes.record(outcomes)) else [ERASED], found.known.scorer.model.id

    def enrol(
        self,
        name: str,
        said: Recordings,
        consent: str | None,
        actor: str,
        skip: Callable[[InputError], None] | None = None,
    ) -> Enrolment:
        """`enrolment_of` the recordings, stored."""
        errand, found = Errand(actor, "enroll", name), self.for_enrolment(name, consent)
        if isinstance(found, Verdict):
            enrolment, tested = Enrolment(found), None
        else:
            tested, known = found or (None, None)
            enrolment = enrolment_of(self.standards.scorer, name, said, known, self.standards.watchlists, skip)
        return replace(enrolment, verdict=self.keep(errand, enrolment, tested, consent))

    def watch(self, name: str, said: Recordings, actor: str) -> Entry:
        """Put a voice on the watchlist. The speech must be as good as an enrolment's."""
        enrolment = enrolment_of(self.standards.scorer, "", said, None)
        if not enrolment.voiceprint:
            raise InputError(f"{name} was not added: {enrolment.verdict.detail}")
        return self.store.watchlist.add(name, enrolment.voiceprint, self.model.bundle, actor)


@contextmanager
def open_site(settings: Settings) -> Iterator[Site]:
    model = Model.load(settings.model)
    policy = Policy(settings.false_accept_rate, phi=settings.phi, false_reject_rate=settings.false_reject_rate)
    with closing(Store(settings)) as store:
        yield Site(store, settings, model, policy)
