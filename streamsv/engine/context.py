"""What a call's tasks share, and what each of them must do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamsv.engine.audio_buffer import AudioBuffer
from streamsv.engine.extractor import OnlineExtractor
from streamsv.engine.messages import CallSnapshot, EmbeddingWanted, Event
from streamsv.verify.digits.models import DigitAlignment
from streamsv.verify.model import Model, Utterance
from streamsv.verify.outcomes import Reason
from streamsv.verify.policy import Policy
from streamsv.verify.watchlist import Watchlist


@dataclass
class EngineConfig:
    """What all of an engine's calls are heard with. The watchlists may be replaced during a call."""

    model: Model
    policy: Policy
    watchlists: Sequence[Watchlist]


@dataclass(frozen=True)
class Veto:
    """A detector's finding that nobody may be accepted or enrolled on this call."""

    reason: Reason
    detail: str


class Task:
    """Something that listens to a call. Each method does nothing unless the task has a use for it."""

    request: int | None = None
    """The number of the request that started it. A detector, which every call has, has none."""
    is_over = False
    """The call drops a task that is over."""
    question: EmbeddingWanted | None = None
    """While there is one, the call hears nothing. `take_embedding` must clear it."""

    def __init__(self, context: "CallContext") -> None:
        self.context = context

    @property
    def needs_every_block(self) -> bool:
        """Whether no block may be skipped just now."""
        return False

    def start(self) -> None:
        """Begin, on whatever the call has heard so far."""

    def hear(self) -> None:
        """Take a new block of speech, which is the `new_block` of one extractor or more."""

    def check(self, claimed: Sequence[tuple[Model, Utterance]]) -> None:
        """Report now what would otherwise wait, as a decision may follow. `claimed` are voices that would pass."""

    def take_digits(self, alignment: DigitAlignment | None) -> None:
        """Take the digits that the task was waiting for, or None if the speech was too short for them."""

    def take_embedding(self, embedding: np.ndarray | None) -> None:
        """Take the answer to `question`."""

    def refuse(self, veto: Veto) -> None:
        """Reject what is open, and revoke what was accepted."""

    def finish(self) -> None:
        """Decide what is open, as the caller has hung up."""

    def describe(self, snapshot: CallSnapshot) -> None:
        """Fill in this task's fields."""


class CallContext:
    """One call's audio, extractors, tasks and events."""

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        self.audio = AudioBuffer()
        self.extractor = OnlineExtractor(config.model, config.policy)
        self.extractors = {config.model.extractor: self.extractor}
        self.tasks: list[Task] = []
        self.events: list[Event] = []
        self.veto: Veto | None = None

    def extractor_for(self, model: Model) -> OnlineExtractor:
        """Return the extractor whose statistics a model can read. A new one hears only what follows."""
        if model.extractor not in self.extractors:
            self.extractors[model.extractor] = OnlineExtractor(model, self.config.policy)
        return self.extractors[model.extractor]

    def emit(self, event: Event) -> None:
        """Report an event, after those before it."""
        self.events.append(event)

    def check(self, claimed: Sequence[tuple[Model, Utterance]] = ()) -> None:
        """Let every detector speak before an `accept` or an enrolment. Afterwards there may be a `veto`."""
        for task in self.tasks:
            task.check(claimed)

    def forbid(self, veto: Veto) -> None:
        """Turn away every request of this call, open, accepted or still to come."""
        self.veto = veto
        for task in self.tasks:
            task.refuse(veto)
