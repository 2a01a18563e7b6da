"""The rules for requests, with no I/O."""

from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from streamsv.bus.messages import BadRequest, ClaimRequest, EnrollRequest
from streamsv.service.requests import MAX_REFUSALS, MAX_REPEATS, MAX_REQUESTS, CallRequests
from streamsv.service.waiting import MAX_CALLS, EndedCall, EndedCalls, Incoming, PreviousCall, WaitingRequests
from streamsv.verify.outcomes import Decision, Reason, Verdict

ACCEPT = Verdict(Decision.ACCEPT, Reason.VOICE_MATCH, score=9)
REJECT = Verdict(Decision.REJECT, Reason.VOICE_MISMATCH, score=-9)
WRONG_DIGITS = Verdict(Decision.REJECT, Reason.WRONG_DIGITS, score=5)
UNCERTAIN = Verdict(Decision.INCONCLUSIVE, Reason.UNCERTAIN, score=0)
POOR_AUDIO = Verdict(Decision.INCONCLUSIVE, Reason.POOR_AUDIO)
THROTTLED = Verdict(Decision.INCONCLUSIVE, Reason.THROTTLED)
SILENT = Verdict(Decision.NOT_ENOUGH_SPEECH)
NOT_ENROLLED = Verdict(Decision.NOT_ENROLLED)
NO_DIGITS = Verdict(Decision.NOT_ENROLLED, Reason.NO_DIGITS)
UNAVAILABLE = Verdict(Decision.ERROR, Reason.STORE_UNAVAILABLE)
REVOKED = Verdict(Decision.REVOKED, Reason.VOICE_CHANGED)
ENROLLED = Verdict(Decision.ENROLLED)
FAILURES = [REJECT, WRONG_DIGITS, UNCERTAIN, POOR_AUDIO, THROTTLED, SILENT, NOT_ENROLLED, UNAVAILABLE]

speakers = st.sampled_from("aab")
requests = st.one_of(
    st.builds(ClaimRequest, speakers, st.sampled_from([None, "1"]), challenge=st.booleans()),
    st.builds(EnrollRequest, speakers),
)
entries = st.runner().flatmap(lambda machine: st.sampled_from(machine.record.entries[-3:]))
has_entries = precondition(lambda machine: machine.record.entries)


class AnyOrder(RuleBasedStateMachine):
    """Tells the record anything in any order, and follows its answers as a consumer on the bus would."""

    def __init__(self):
        super().__init__()
        self.record = CallRequests()
        self.matched, self.decisions, self.failures = set(), {}, Counter()
        self.standing, self.last_claimed, self.erased, self.has_ended = set(), None, set(), False

    @rule(request=requests | st.just(BadRequest("?")))
    def submit(self, request):
        n_before = len(self.record.entries)
        self.record.submit(request, "mqtt")
        if isinstance(request, ClaimRequest) and len(self.record.entries) > n_before:
            self.last_claimed = request.speaker

    @rule(request=requests)
    def submit_and_pass(self, request):
        """It is the usual way, which chance alone would seldom find."""
        self.submit(request)
        if self.record.entries:
            self.start(self.record.entries[-1])
            self.match(self.record.entries[-1])
            self.record.decide(self.record.entries[-1], ACCEPT if self.record.entries[-1].is_claim else ENROLLED)

    @has_entries
    @rule(entry=entries)
    def duplicate(self, entry):
        if not (entry.is_refused or entry.may_be_repeated):
            before = self.record.views(), self.record.verified
            assert self.record.submit(entry.request, "mqtt") is None
            assert (self.record.views(), self.record.verified) == before

    @has_entries
    @rule(entry=entries)
    def start(self, entry):
        self.record.start(entry, 1.0)

    @has_entries
    @rule(entry=entries)
    def look(self, entry):
        self.record.note_look(entry)

    @has_entries
    @rule(entry=entries)
    def match(self, entry):
        if self.record.note_pass(entry):
            self.matched.add(entry)

    @has_entries
    @rule(entry=entries, verdict=st.sampled_from([ACCEPT, ACCEPT, REVOKED, *FAILURES]))
    def decide(self, entry, verdict):
        self.record.decide(entry, verdict)

    @rule(speaker=speakers)
    def erase(self, speaker):
        if not self.has_ended:
            self.erased |= {e for e in self.record.entries if e.request.speaker == speaker and e.enrolled_at}
        self.record.note_erasure(speaker, 1.0)

    @precondition(lambda machine: len(machine.record.entries) > 3)
    @rule()
    def hang_up(self):
        self.record.end()
        self.has_ended = True

    @invariant()
    def each_request_has_one_decision_and_no_accept_stands_without_a_match(self):
        for entry, verdict, is_failure in self.record.take_answers():
            if entry is None:
                continue
            self.decisions.setdefault(entry, []).append(verdict.decision)
            assert len(self.decisions[entry]) == 1 or self.decisions[entry] == ["accept", "revoked"]
            assert self.decisions[entry][0] != "revoked"
            self.failures[entry.request.speaker] += is_failure
            if verdict.decision == "accept":
                assert entry.is_claim
                assert entry in self.matched
                self.standing.add(entry)
            elif verdict.decision == "revoked":
                self.standing.remove(entry)

        names = {entry.request.speaker for entry in self.standing}
        assert names <= {self.last_claimed} or self.record._n_refusals > MAX_REFUSALS
        assert not self.standing & self.erased
        assert self.record.verified == (None if self.has_ended else next(iter(names), None))
        assert max(self.failures.values(), default=0) <= 1
        assert len(self.record.entries) <= MAX_REQUESTS + MAX_REPEATS + MAX_REFUSALS
        assert sum(entry.is_claim and not entry.verdict for entry in self.record.entries) <= 1

    def teardown(self):
        self.hang_up()
        self.each_request_has_one_decision_and_no_accept_stands_without_a_match()
        assert set(self.decisions) == set(self.record.entries)


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=300, stateful_step_count=40)


def ask(record, request, verdict=None, looked=False):
    """Take a request as far as its verdict, and return the decisions that were published on the way."""
    if entry := record.submit(request, "mqtt"):
        if verdict not in (NOT_ENROLLED, UNAVAILABLE, THROTTLED):
            record.start(entry, 1.0)
        if looked:
            record.note_look(entry)
        if verdict in (ACCEPT, ENROLLED):
            record.note_pass(entry)
        if verdict:
            record.decide(entry, verdict)
    return [answer.verdict.decision for answer in record.take_answers()]


def test_redelivered_claims_change_nothing():
    record, a, b = CallRequests(), ClaimRequest("a"), ClaimRequest("b")
    found = [ask(record, *step) for step in ((a, ACCEPT), (b, REJECT), (a, ACCEPT), (b, REJECT))]
    assert found == [["accept"], ["revoked", "reject"], [], []]


def test_a_redelivered_claim_that_had_failed_does_not_revoke_a_later_one():
    record, a, b = CallRequests(), ClaimRequest("a"), ClaimRequest("b")
    assert [ask(record, b, NOT_ENROLLED), ask(record, a, ACCEPT), ask(record, b)] == [["not_enrolled"], ["accept"], []]


@pytest.mark.parametrize("failure", [NOT_ENROLLED, UNAVAILABLE, THROTTLED, SILENT, POOR_AUDIO])
def test_a_request_that_failed_can_be_repeated_but_not_for_ever(failure):
    record = CallRequests()
    found = [ask(record, ClaimRequest("a"), failure) for _ in range(30)]
    assert found[: 1 + MAX_REPEATS] == [[failure.decision]] * (1 + MAX_REPEATS)
    assert found[1 + MAX_REPEATS :] == [["error"]] * MAX_REFUSALS + [[]] * 9


@pytest.mark.parametrize(
    ("request_", "verdict", "stands"),
    [
        *[(ClaimRequest("a", challenge=True), v, False) for v in (WRONG_DIGITS, REJECT, SILENT, UNCERTAIN, POOR_AUDIO)],
        *[(ClaimRequest("a", challenge=True), v, True) for v in (ACCEPT, NO_DIGITS, UNAVAILABLE)],
        (ClaimRequest("a", text="4711"), WRONG_DIGITS, False),
        (ClaimRequest("a", "again"), REJECT, False),
        (ClaimRequest("a", "again"), UNCERTAIN, True),
        (EnrollRequest("a"), REJECT, False),
        (EnrollRequest("a"), ENROLLED, True),
        (EnrollRequest("b"), REJECT, True),
    ],
)
def test_what_a_later_request_does_to_an_accept(request_, verdict, stands):
    record = CallRequests()
    ask(record, ClaimRequest("a"), ACCEPT)
    assert ask(record, request_, verdict) == [verdict.decision] + ["revoked"] * (not stands)
    assert record.verified == ("a" if stands else None)
    assert [view.decision for view in record.views()] == ["accept" if stands else "revoked", verdict.decision]


@pytest.mark.parametrize(
    ("verdict", "looked", "n_failures"),
    [(REJECT, True, 1), (None, True, 1), (None, False, 0), (SILENT, False, 0), (POOR_AUDIO, True, 0)],
)
def test_only_judged_speech_counts_toward_the_throttle_and_once_for_each_call(verdict, looked, n_failures):
    record = CallRequests()
    for n in range(MAX_REQUESTS):
        record.start(entry := record.submit(ClaimRequest("a", str(n)), "mqtt"), 1.0)
        assert entry.attempt == n
        if looked:
            record.note_look(entry)
        if verdict:
            record.decide(entry, verdict)
    record.end()
    assert sum(answer.is_failure for answer in record.take_answers()) == n_failures


def test_a_waiting_request_expires_and_a_duplicate_keeps_its_place():
    waiting, a, b = WaitingRequests(60), ClaimRequest("a"), ClaimRequest("b")
    for call in "early", "late", "never":
        for request, time in (a, 0), (b, 10), (a, 20):
            waiting.add(call, Incoming(request, "mqtt", time))
    assert [incoming.request for incoming in waiting.take("early", 69)] == [a, b]
    assert [incoming.request for incoming in waiting.take("late", 71)] == [a]
    assert (waiting.expire(79), waiting.expire(81), waiting.take("never", 0)) == ({}, {"never": 2}, [])


def test_only_so_many_calls_are_waited_for_or_remembered():
    waiting, ended = WaitingRequests(60), EndedCalls(60)
    for n in range(MAX_CALLS + 1):
        waiting.add(str(n), Incoming(ClaimRequest("a"), "mqtt", 0))
        ended.add(str(n), EndedCall(0, 0, None))
    assert (waiting.expire(0), ended.get("0"), ended.get("1")) == ({"0": 1}, None, (0, 0, None))
    ended.expire(601)
    assert ended.get("1") is None


@pytest.mark.parametrize(
    ("kind", "sent", "next_began", "is_kept_back"),
    [
        (EnrollRequest, 1.5, 6.5, True),
        (EnrollRequest, 30, 30.1, True),
        (EnrollRequest, 61, 62, False),
        (EnrollRequest, 3, 2, False),
        (ClaimRequest, 1.5, 6.5, True),
        (ClaimRequest, 1.5, 2, False),
        (ClaimRequest, 20, 30, False),
    ],
)
def test_a_request_between_two_calls_with_one_id(kind, sent, next_began, is_kept_back):
    assert PreviousCall(0, 60).may_be_meant_by(Incoming(kind("a"), "mqtt", sent), next_began) == is_kept_back
