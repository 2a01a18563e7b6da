"""A claim, from its test to any revocation."""

from dataclasses import replace

import numpy as np

from streamsv.engine.context import CallContext, Task, Veto
from streamsv.engine.messages import CallSnapshot, Decided, EmbeddingWanted, Looked, Progressed, Prompted, StartClaim
from streamsv.verify.claim_speech import ClaimSpeech
from streamsv.verify.decision_rule import Verdicts
from streamsv.verify.digit_test import DigitTest
from streamsv.verify.digits.models import DigitAlignment
from streamsv.verify.outcomes import Decision, Reason
from streamsv.verify.sequential import SequentialTest
from streamsv.verify.speaker_change import SpeakerChangeDetector

_LEVEL_CHANGED = "the speech that was accepted was far fainter or louder"


class ClaimTask(Task):
    """Runs a test while any claim is open, and a speaker-change detector while any is accepted."""

    request: int

    def __init__(self, context: CallContext, command: StartClaim) -> None:
        super().__init__(context)
        self.request = command.request
        self._claimed = command.claimed
        self._text = command.text
        self._prompt = command.prompt
        self._wants_progress = command.progress
        self._extractor = context.extractor_for(command.scorer.model)
        self._extractor.catch_up()
        self._stats = self._extractor.stats
        self._has_looked = False
        self._detector: SpeakerChangeDetector | None = None

        test = DigitTest if command.text else SequentialTest
        speech = ClaimSpeech(self._stats, before=[] if command.text else self._stats.latest)
        self._test: DigitTest | SequentialTest | None = test(command.scorer, command.claimed, speech, command.attempt)

    @property
    def needs_every_block(self) -> bool:
        return bool(self._test or (self._detector and self._detector.is_in_doubt))

    def start(self) -> None:
        assert self._test
        self._report(self._test.start())
        if self._text and self._test:
            self.context.audio.expect_digits(self.request, self._text, self._extractor)
            if self._prompt:
                self.context.emit(Prompted(self.request, self._text))

    def hear(self) -> None:
        if not (block := self._extractor.new_block):
            return
        if self._extractor.stats is not self._stats:
            self._restart()
        if self._detector:
            self._report_revocations(self._detector.hear())
        if self._test:
            self._report(self._test.hear(block))

    def take_digits(self, alignment: DigitAlignment | None) -> None:
        self._extractor.decide_handset()
        self.context.check()
        if isinstance(self._test, DigitTest):
            self._report(self._test.judge(alignment))

    def take_embedding(self, embedding: np.ndarray | None) -> None:
        assert isinstance(self._test, SequentialTest)
        self.question = None
        self._report(self._test.rescore(embedding))

    def refuse(self, veto: Veto) -> None:
        if self._test:
            self._report(self._test.close(Decision.REJECT, veto.reason, veto.detail, self._test.llrs))
        if self._detector:
            self._report_revocations(self._detector.revoke(veto.reason, veto.detail))

    def finish(self) -> None:
        if self._detector:
            self._report_revocations(self._detector.finish())
        if self._test:
            self._report(self._test.finish())

    def describe(self, snapshot: CallSnapshot) -> None:
        if self._test:
            snapshot.score = self._score()
            snapshot.threshold = float(self._test.thresholds()[0])

    def _score(self) -> float | None:
        """Return the first claim's latest LLR."""
        return float(self._test.llrs[0]) if self._test and self._test.llrs is not None else None

    def _restart(self) -> None:
        """Start again, as all the speech so far has proved to be someone else's."""
        self._stats = self._extractor.stats
        if self._detector:
            self._report_revocations(self._detector.revoke(Reason.VOICE_CHANGED, _LEVEL_CHANGED))
            self._detector = None
        if self._test:
            self._test.restart(ClaimSpeech(self._stats, before=[]))

    def _report(self, verdicts: Verdicts) -> None:
        """Emit the test's verdicts. No `accept` goes out before the detectors have had their say."""
        test = self._test
        assert test
        decided = list(verdicts)
        if test.llrs is not None and not self._has_looked:
            self._has_looked = True
            self.context.emit(Looked(self.request))
        accepted = [row for row, verdict in decided if verdict.decision is Decision.ACCEPT]
        if accepted:
            self.context.check([(test.scorer.model, self._claimed.utterance(row)) for row in accepted])

        veto = self.context.veto
        for row, verdict in decided:
            if veto and row in accepted:
                verdict = replace(verdict, decision=Decision.REJECT, reason=veto.reason, detail=veto.detail)
            self.context.emit(Decided(self.request + row, verdict))
        if accepted and not veto:
            assert test.accepted_speech is not None
            self._detector = self._detector or SpeakerChangeDetector(
                test.scorer.backend, self._claimed, self._stats, test.accepted_speech
            )
            self._detector.accepted[accepted] = True
        self._after_look(test)

    def _after_look(self, test: DigitTest | SequentialTest) -> None:
        if test.is_over:  # A long call must not hold on to the large parts of a cohort that is since out of date.
            self._test = None
            self._claimed = self._claimed.without_large_fields()
            self.question = None
            self.context.audio.stop_digits(self.request)
            self._note_if_over()
        elif isinstance(test, SequentialTest) and test.to_rescore is not None:
            self.question = EmbeddingWanted(test.scorer.model, test.to_rescore)
        elif self._wants_progress:
            self.context.emit(Progressed(self.request, self._stats.speech_seconds, score=self._score()))

    def _report_revocations(self, verdicts: Verdicts) -> None:
        for row, verdict in verdicts:
            self.context.emit(Decided(self.request + row, verdict))
            self._note_if_over()

    def _note_if_over(self) -> None:
        self.is_over = not (self._test or (self._detector and self._detector.accepted.any()))
