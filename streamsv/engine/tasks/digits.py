"""Aligning the digits that a recording starts with, for an enrolment from files."""

from streamsv.engine.context import CallContext, Task
from streamsv.engine.messages import ExpectDigits
from streamsv.verify.digits.models import DigitAlignment


class DigitsTask(Task):
    """Adds one alignment to the call's statistics."""

    def __init__(self, context: CallContext, command: ExpectDigits) -> None:
        super().__init__(context)
        self.request = command.request
        self._command = command

    def start(self) -> None:
        self.context.audio.expect_digits(self._command.request, self._command.text, self.context.extractor)

    def take_digits(self, alignment: DigitAlignment | None) -> None:
        self.context.extractor.stats.alignments.append(alignment)
        self.is_over = True
