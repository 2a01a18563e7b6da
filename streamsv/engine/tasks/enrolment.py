"""An enrolment on a live call: when it has heard enough, and which digits to ask for next."""

import random
from dataclasses import replace

import numpy as np

from streamsv.engine.context import CallContext, Task, Veto
from streamsv.engine.messages import (
    CallSnapshot,
    Decided,
    EmbeddingWanted,
    EnrolmentMade,
    Progressed,
    Prompted,
    StartEnrolment,
)
from streamsv.features.framing import BLOCK
from streamsv.verify.digits.models import DigitAlignment, fits_its_text
from streamsv.verify.digits.text import DIGITS, draw_prompt
from streamsv.verify.enrolment import add_to, enrol
from streamsv.verify.outcomes import Decision, Verdict
from streamsv.verify.statistics import DECISION_BLOCKS, samples_of
from streamsv.verify.voiceprint import sum_present

MAX_PROMPTS = 6
PROMPTED_SECONDS = 8
"""Prompts go on until there is so much speech, and every digit is covered."""


class EnrolmentTask(Task):
    """Makes one voiceprint. If one is stored from an earlier model, that model's extractor hears the call too."""

    request: int

    def __init__(self, context: CallContext, command: StartEnrolment) -> None:
        super().__init__(context)
        self.request = command.request
        self._command = command
        self._model = command.scorer.model
        self._verifying = context.extractor_for(command.stored.scorer.model) if command.stored else context.extractor
        self._prompts = None if command.prompt_seed is None else random.Random(command.prompt_seed)
        self._n_prompts = 0
        self._alignments: list[DigitAlignment | None] = []

    @property
    def needs_every_block(self) -> bool:
        return True

    def start(self) -> None:
        self._ask_for(self._command.text or self._next_prompt())

    def hear(self) -> None:
        if self._prompts or self._share_done() < 1:
            self._report_progress()
        else:
            self.finish()

    def take_digits(self, alignment: DigitAlignment | None) -> None:
        """Keep the digits. A prompt that was misread is only asked again, but a wrong `text` is an error."""
        if not self._prompts or fits_its_text(alignment):
            self._alignments.append(alignment)
        self._ask_for(None if self.context.audio.is_closed else self._next_prompt())

    def take_embedding(self, embedding: np.ndarray | None) -> None:
        self.question = None
        self._enrol({} if embedding is None else {self._model.large_id: embedding})

    def refuse(self, veto: Veto) -> None:
        if not self.is_over:
            seconds = self.context.extractor.stats.speech_seconds
            self._end(Decided(self.request, Verdict(Decision.REJECT, veto.reason, veto.detail, speech_seconds=seconds)))

    def finish(self) -> None:
        if first_blocks := self.context.extractor.stats.first:
            self.question = EmbeddingWanted(self._model, samples_of(first_blocks))
        else:
            self._enrol({})

    def describe(self, snapshot: CallSnapshot) -> None:
        snapshot.percent = self._percent()

    def _share_done(self) -> float:
        """Say how much of the speech that is wanted has come, from 0 to 1 or more."""
        stats = self.context.extractor.stats
        if self._prompts:
            return min(1 - len(self._missing_digits()) / len(DIGITS), stats.speech_seconds / PROMPTED_SECONDS)
        n_steps_wanted = DECISION_BLOCKS * BLOCK * (2 if stats.is_faint else 1)  # The caller may have yet to speak.
        share = float(min(stats.pooled[0], self._verifying.stats.pooled[0])) / n_steps_wanted
        return min(share, 0.99) if self._command.text and not self._alignments else share

    def _percent(self) -> int:
        return min(int(100 * self._share_done()), 99)

    def _report_progress(self) -> None:
        if self._command.progress:
            seconds = self.context.extractor.stats.speech_seconds
            self.context.emit(Progressed(self.request, seconds, percent=self._percent()))

    def _missing_digits(self) -> str:
        """Return the digits that neither this call nor the stored voiceprint has."""
        statistics = [alignment.statistics for alignment in self._alignments if alignment]
        stored = self._command.stored
        earlier = stored.voiceprint.digits if stored and self._model.can_read(stored.voiceprint) else None
        return self._model.require_digits().missing(sum_present([earlier, *statistics]))

    def _next_prompt(self) -> str | None:
        if not self._prompts or self._n_prompts >= MAX_PROMPTS or (self._alignments and self._share_done() >= 1):
            return None
        self._n_prompts += 1
        return draw_prompt(self._missing_digits(), self._prompts)

    def _ask_for(self, text: str | None) -> None:
        """Wait for these digits. With none, a prompted enrolment has had all that it will get."""
        if text:
            self.context.audio.expect_digits(self.request, text, self.context.extractor)
        if text and self._prompts:
            self.context.emit(Prompted(self.request, text))
        if self._prompts and not text:
            self.finish()
        else:
            self.hear()

    def _enrol(self, embeddings: dict[str, np.ndarray]) -> None:
        self.context.check()
        if self.context.veto:
            return
        command = self._command
        alignments = self._alignments or ([None] if self._prompts else [])
        stats = replace(self.context.extractor.stats, embeddings=embeddings, alignments=alignments)
        enrolment = enrol(command.scorer, command.speaker, [stats])
        if command.stored:
            enrolment = add_to(command.stored, command.speaker, enrolment, [self._verifying.stats])
        if enrolment.voiceprint:
            self._end(EnrolmentMade(self.request, enrolment))
        else:
            self._end(Decided(self.request, enrolment.verdict))

    def _end(self, event: Decided | EnrolmentMade) -> None:
        self.is_over = True
        self.question = None
        self.context.audio.stop_digits(self.request)
        self.context.emit(event)
