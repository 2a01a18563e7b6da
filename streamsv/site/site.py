"""A site's speakers, as claims and enrolments meet them. The service and the command line both come here."""

import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from streamsv.audio.samples import Audio
from streamsv.engine.offline import OfflineCall, Recordings, enrolment_of, verdicts_of
from streamsv.errors import InputError
from streamsv.settings import Settings
from streamsv.site.scorers import ScorerCache
from streamsv.store.audit import AuditEntry, Record
from streamsv.store.outcomes import OpenClaim, Outcome
from streamsv.store.speakers import ConflictError, OptedOutError, Speaker, ThrottledError
from streamsv.store.store import Store
from streamsv.store.throttle import throttle_refusal
from streamsv.store.watchlist import Entry
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.enrolment import EnrolledVoice, Enrolment
from streamsv.verify.model import Model
from streamsv.verify.outcomes import Decision, Reason, Verdict, is_failed_try
from streamsv.verify.policy import Policy
from streamsv.verify.watchlist import WatchlistMatch

_OPTED_OUT = Verdict(Decision.OPTED_OUT, detail="the speaker has opted out")


class EnrolledSpeaker(NamedTuple):
    """A speaker whom a caller can be tested against."""

    speaker: Speaker
    voice: EnrolledVoice
    claimed: ClaimedVoices

    def new_claim(self) -> OpenClaim:
        """Name a test of this voiceprint."""
        return OpenClaim(secrets.token_hex(8), self.speaker.id, self.speaker.enrolled_at)


class EnrolmentBasis(NamedTuple):
    """How a speaker stood in the store when an enrolment began."""

    version: str | None
    enrolled: EnrolledSpeaker | None
    """The voiceprint that new speech must verify against, if there is one."""


class RequestContext(NamedTuple):
    """A request, as the audit trail has it."""

    actor: str
    action: str
    speaker: str
    call: str | None = None


class Site:
    """The store with its scorers. Most methods wait on the store, and threads may share them."""

    def __init__(self, store: Store, settings: Settings, model: Model, policy: Policy) -> None:
        self.store = store
        self.model = model
        self.policy = policy
        self.scorers = ScorerCache(store, model, policy, settings.watchlist_false_alarm_rate)
        self._require_consent = settings.require_consent

    def look_up(self, name: str, digits: bool = False) -> EnrolledSpeaker | Verdict:
        """Return the voiceprint to test a caller against, or the answer if there is to be no test.

        A damaged voiceprint raises InputError.
        """
        if not (found := self.store.speakers.get(name)):
            return Verdict(Decision.NOT_ENROLLED) if self.store.speakers.opted_out_at(name) is None else _OPTED_OUT
        speaker, voiceprint = found
        if refusal := throttle_refusal(speaker.throttled_until, self.store.clock()):
            return refusal
        scorer = self.scorers.scorer_for(voiceprint, speaker.model)
        if digits and scorer.model.digits:
            _ = scorer.digit_scorer  # It is made here, and not in the middle of a tick.
        return EnrolledSpeaker(speaker, EnrolledVoice(scorer, voiceprint), scorer.prepare({name: voiceprint}))

    def enrolment_basis(self, name: str, consent: str | None) -> EnrolmentBasis | Verdict:
        """Return what an enrolment starts from, or its refusal."""
        if self._require_consent and not consent:
            return Verdict(Decision.ERROR, Reason.BAD_REQUEST, "this site requires a consent reference to enrol")
        version = self.store.speakers.version(name)
        found = self.look_up(name)
        if isinstance(found, EnrolledSpeaker):
            return EnrolmentBasis(found.speaker.revision, found)
        if found.decision is not Decision.NOT_ENROLLED:
            return found
        return EnrolmentBasis(version, None)

    def audit_record(self, context: RequestContext, decision: Decision) -> Record:
        """Make the audit record of a decision. Nothing is written."""
        return self.store.audit.stamp(
            AuditEntry(context.actor, context.action, context.speaker, decision, context.call)
        )

    def outcome_of_hit(self, match: WatchlistMatch, call: str | None) -> Outcome:
        """Make the outcome that records a hit on the watchlist. Nothing is written."""
        return Outcome(self.store.audit.stamp(AuditEntry("watchlist", "screen", match.entry, "hit", call)))

    def save(
        self, enrolment: Enrolment, version: str | None, record: Record, consent: str | None, deadline: float = math.inf
    ) -> Verdict:
        """Store an enrolment's voiceprint with its audit record, and return the final verdict."""
        assert enrolment.voiceprint
        try:
            self.store.speakers.save(
                record.subject,
                enrolment.voiceprint,
                self.model.bundle,
                replacing=version,
                record=record,
                consent=consent,
                deadline=deadline,
            )
        except OptedOutError:
            return _OPTED_OUT
        except ThrottledError as error:
            return Verdict(Decision.INCONCLUSIVE, Reason.THROTTLED, str(error))
        except ConflictError as error:
            return replace(enrolment.verdict, decision=Decision.ERROR, reason=Reason.CONFLICT, detail=str(error))
        return enrolment.verdict

    def verify(self, name: str, audio: Audio, text: str | None, actor: str) -> tuple[list[Verdict], str]:
        """Return the verdicts that a live call of this audio would have had, and the id of the model that judged it."""
        next(audio.pieces())  # What is not audio is an error, whoever is claimed.
        context = RequestContext(actor, "verify", name)
        found = self.look_up(name)
        if isinstance(found, Verdict):
            self.store.outcomes.record([self._outcome(context, found, None)])
            return [found], self.model.id

        call = OfflineCall.claiming(found.voice, name, text, self.scorers.watchlists)
        verdicts = verdicts_of(call.finish(audio.pieces()))
        outcomes = [self._outcome(context, verdict, found) for verdict in verdicts]
        if match := call.watchlist_match:  # It may have come after a reject.
            verdicts[-1] = replace(verdicts[-1], detail=match.detail)
            outcomes.append(self.outcome_of_hit(match, None))
        refusals = [refusal for refusal in self.store.outcomes.record(outcomes) if refusal]
        return refusals or verdicts, found.voice.scorer.model.id

    def enrol(
        self,
        name: str,
        recordings: Recordings,
        consent: str | None,
        actor: str,
        skip: Callable[[InputError], None] | None = None,
    ) -> Enrolment:
        """Enrol a speaker from recordings, and store the result. `skip` takes the error of an unreadable one."""
        context = RequestContext(actor, "enroll", name)
        basis = self.enrolment_basis(name, consent)
        if isinstance(basis, Verdict):
            self.store.outcomes.record([self._outcome(context, basis, None)])
            return Enrolment(basis)

        stored = basis.enrolled.voice if basis.enrolled else None
        enrolment = enrolment_of(self.scorers.scorer, name, recordings, stored, self.scorers.watchlists, skip)
        verdict = enrolment.verdict
        if enrolment.voiceprint:
            verdict = self.save(enrolment, basis.version, self.audit_record(context, Decision.ENROLLED), consent)
        if verdict.decision is Decision.ENROLLED:
            return enrolment
        self.store.outcomes.record([self._outcome(context, verdict, basis.enrolled)])
        return Enrolment(verdict)

    def add_to_watchlist(self, name: str, recordings: Recordings, actor: str) -> Entry:
        """Put a voice on the watchlist. The speech must be as good as an enrolment's."""
        enrolment = enrolment_of(self.scorers.scorer, "", recordings, None)
        if not enrolment.voiceprint:
            raise InputError(f"{name} was not added: {enrolment.verdict.detail}")
        return self.store.watchlist.add(name, enrolment.voiceprint, self.model.bundle, actor)

    def _outcome(self, context: RequestContext, verdict: Verdict, tested: EnrolledSpeaker | None) -> Outcome:
        record = self.audit_record(context, verdict.decision)
        return Outcome(record, tested.new_claim() if tested else None, is_failed_try(verdict))


@contextmanager
def open_site(settings: Settings, create: bool = False) -> Iterator[Site]:
    """Load the model and open the store. Without `create`, a store that does not exist is an error."""
    model = Model.load(settings.model)
    policy = Policy(settings.false_accept_rate, phi=settings.phi, false_reject_rate=settings.false_reject_rate)
    with closing(Store(settings, create=create)) as store:
        yield Site(store, settings, model, policy)
