"""An enrolment on a live call: when it has heard enough, and which digits to ask for next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from streamsv.features.framing import BLOCK
from streamsv.verify.digits.models import DigitAlignment, fits_its_text
from streamsv.verify.digits.text import DIGITS
from streamsv.verify.enrolment import EnrolledVoice
from streamsv.verify.scorer import Scorer
from streamsv.verify.statistics import DECISION_BLOCKS, CallStatistics
from streamsv.verify.voiceprint import total

MAX_PROMPTS = 6
PROMPTED_SECONDS = 8
"""Of speech. Prompts go on until there is so much, and every digit is covered."""


@dataclass(eq=False, repr=False)
class Enrolling:
    ticket: Any
    speaker: str
    scorer: Scorer
    known: EnrolledVoice | None
    """The voiceprint that the speech must verify against."""
    progress: bool = False
    text: str | None = None
    """Digits that the caller is about to say."""
    draw: Callable[[str], str] | None = None
    """Asks for prompts: gives one with the digits wanted."""
    alignments: list[DigitAlignment | None] = field(default_factory=list)
    n_prompts: int = 0

    def done(self, heard: list[CallStatistics]) -> float:
        """From 0 to 1."""
        if self.draw:
            return min(1 - len(self._missing()) / len(DIGITS), heard[0].speech_seconds / PROMPTED_SECONDS)
        n_wanted = DECISION_BLOCKS * BLOCK * (2 if heard[0].is_faint else 1)  # The caller may have yet to speak.
        speech = min(float(stats.pooled[0]) for stats in heard) / n_wanted
        return min(speech, 0.99) if self.text and not self.alignments else speech

    def percent(self, heard: list[CallStatistics]) -> int:
        return min(int(100 * self.done(heard)), 99)

    def note(self, alignment: DigitAlignment | None) -> None:
        """A prompt that was misread is only asked again, but a wrong text is an error."""
        if not self.draw or fits_its_text(alignment):
            self.alignments.append(alignment)

    def next_prompt(self, heard: list[CallStatistics]) -> str | None:
        if not self.draw or self.n_prompts >= MAX_PROMPTS or (self.alignments and self.done(heard) >= 1):
            return None
        self.n_prompts += 1
        return self.draw(self._missing())

    def _missing(self) -> str:
        model, stored = self.scorer.model, self.known and self.known.voiceprint
        earlier = stored.digits if stored and stored.extractor == model.extractor else None
        return model.require_digits().missing(total([earlier, *(r.statistics for r in self.alignments if r)]))
