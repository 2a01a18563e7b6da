"""An enrolment on a live call: when it has heard enough, and which digits to ask for next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from streamsv.features.framing import BLOCK
from streamsv.verify.digits import Recitation, fits_its_text
from streamsv.verify.enrolment import Known
from streamsv.verify.evidence import ATTENTION, Evidence
from streamsv.verify.scoring import Scorer
from streamsv.verify.text import DIGITS
from streamsv.verify.voiceprint import total

MAX_PROMPTS = 6
PROMPTED_SECONDS = 8
"""Of speech. Prompts go on until there is so much, and every digit is covered."""


@dataclass(eq=False, repr=False)
class Enrolling:
    ticket: Any
    speaker: str
    scorer: Scorer
    known: Known | None
    """The voiceprint that the speech must verify against."""
    progress: bool = False
    text: str | None = None
    """Digits that the caller is about to say."""
    draw: Callable[[str], str] | None = None
    """Asks for prompts: gives one with the digits wanted."""
    recitations: list[Recitation | None] = field(default_factory=list)
    n_prompts: int = 0

    def done(self, heard: list[Evidence]) -> float:
        """From 0 to 1."""
        if self.draw:
            return min(1 - len(self._missing()) / len(DIGITS), heard[0].speech_seconds / PROMPTED_SECONDS)
        n_wanted = ATTENTION * BLOCK * (2 if heard[0].is_faint else 1)  # The caller may have yet to speak.
        speech = min(float(evidence.pooled[0]) for evidence in heard) / n_wanted
        return min(speech, 0.99) if self.text and not self.recitations else speech

    def percent(self, heard: list[Evidence]) -> int:
        return min(int(100 * self.done(heard)), 99)

    def note(self, recitation: Recitation | None) -> None:
        """A prompt that was misread is only asked again, but a wrong text is an error."""
        if not self.draw or fits_its_text(recitation):
            self.recitations.append(recitation)

    def next_prompt(self, heard: list[Evidence]) -> str | None:
        if not self.draw or self.n_prompts >= MAX_PROMPTS or (self.recitations and self.done(heard) >= 1):
            return None
        self.n_prompts += 1
        return self.draw(self._missing())

    def _missing(self) -> str:
        model, stored = self.scorer.model, self.known and self.known.voiceprint
        earlier = stored.digits if stored and stored.extractor == model.extractor else None
        return model.require_digits().missing(total([earlier, *(r.statistics for r in self.recitations if r)]))
