"""One call: its audio and commands strictly in the order in which they came, and each block handed to its tasks."""

from collections import deque

import numpy as np

from streamsv.audio.stream import Format
from streamsv.engine.audio_buffer import PCM
from streamsv.engine.context import CallContext, EngineConfig, Task
from streamsv.engine.messages import (
    AgentAudio,
    CallerAudio,
    CallSnapshot,
    Cancel,
    Command,
    EmbeddingReady,
    Ended,
    Event,
    ExpectDigits,
    HangUp,
    StartClaim,
    StartEnrolment,
    StopDigits,
)
from streamsv.engine.tasks import DETECTORS
from streamsv.engine.tasks.claim import ClaimTask
from streamsv.engine.tasks.digits import DigitsTask
from streamsv.engine.tasks.enrolment import EnrolmentTask
from streamsv.features.framing import Steps
from streamsv.verify.statistics import DECISION_BLOCKS, CallStatistics

_MOST_AGENT_BYTES = 32_000  # So many may be gathered while the caller sends nothing.


class Call:
    """A call that `Engine.open` made. `feed`, `feed_agent` and `send` only queue work, which the engine then does.

    Every block is heard for the first 20 s of speech, and while a task needs that. Otherwise half are, in pairs,
    unless the call is `thorough`. A call with work to do puts itself in `awake`.
    """

    def __init__(self, config: EngineConfig, awake: dict["Call", None], thorough: bool) -> None:
        self._context = CallContext(config)
        self._context.tasks = [detector(self._context) for detector in DETECTORS]
        self._awake = awake
        self._is_thorough = thorough
        self._commands: deque[Command] = deque()
        self._gathered = b""
        self._format = PCM
        self._bytes_short = 0
        self._agent_gathered = b""
        self._agent_format = PCM
        self._asking: Task | None = None
        self._answer: EmbeddingReady | None = None
        self._n_sampled = 0
        self._has_finished = False
        self.has_ended = False

    @property
    def stats(self) -> CallStatistics:
        """What the engine's own model has heard so far."""
        return self._context.extractor.stats

    def feed(self, data: bytes, format: Format = PCM) -> None:
        """Take the caller's audio. What cannot yet fill a block is only gathered, which saves the call most turns."""
        if format is not self._format:
            self._queue_gathered()
            self._format = format
        self._gathered += data
        if len(self._gathered) >= self._bytes_short:
            self._queue_gathered()

    def feed_agent(self, data: bytes, format: Format = PCM) -> None:
        """Take the agent's audio. It goes just before the caller's that is gathered with it."""
        if format is not self._agent_format or len(self._agent_gathered) > _MOST_AGENT_BYTES:
            self._queue_gathered()
            self._agent_format = format
        self._agent_gathered += data

    def send(self, command: Command | EmbeddingReady) -> None:
        """Queue a command after the audio so far. A call that has ended ignores it."""
        if isinstance(command, EmbeddingReady):
            self._answer = command
            self._awake[self] = None
        else:
            self._queue_gathered()
            self._queue(command)

    def snapshot(self) -> CallSnapshot:
        """Say how the call stands."""
        snapshot = CallSnapshot(self.stats.speech_seconds)
        for task in self._live_tasks():
            task.describe(snapshot)
        return snapshot

    def take_events(self) -> list[Event]:
        """Return the events since the last time."""
        events = self._context.events
        self._context.events = []
        return events

    def next_block(self) -> list[bytes]:
        """Work through the queue as far as the next block to be heard, and return its steps, if there is one."""
        audio = self._context.audio
        while not self.has_ended and self._may_go_on():
            if block := audio.next_block():
                if not self._skips(block):
                    return block
            elif audio.finished_digits:
                finished = audio.finished_digits.popleft()
                if task := self._task_of(finished.request):
                    task.take_digits(finished.decoder.alignment())
            elif audio.advance():
                continue
            elif audio.is_closed:
                self._finish()
            elif self._commands:
                self._obey(self._commands.popleft())
            else:
                self._bytes_short = audio.bytes_short(self._format)
                break
        return []

    def hear(self, steps: Steps, rows: np.ndarray) -> None:
        """Take the block that `next_block` gave, with its rows (n_steps, ROW) of features."""
        context = self._context
        for watchlist in context.config.watchlists:
            context.extractor_for(watchlist.model)
        is_speech = False
        for extractor in context.extractors.values():
            extractor.hear(steps, rows, is_sampled=self._n_sampled > 0)
            is_speech |= extractor.new_block is not None
        if is_speech:
            for task in context.tasks:
                if not task.is_over:
                    task.hear()

    def end(self, fault: Exception | None = None) -> None:
        """End the call at once, and decide nothing more."""
        if not self.has_ended:
            self.has_ended = True
            self._commands.clear()
            self._context.emit(Ended(fault))
            self._context.tasks = []

    def _queue(self, command: Command) -> None:
        if not self.has_ended:
            self._commands.append(command)
            self._awake[self] = None

    def _queue_gathered(self) -> None:
        if self._agent_gathered:
            self._queue(AgentAudio(self._agent_gathered, self._agent_format))
        if self._gathered:
            self._queue(CallerAudio(self._gathered, self._format))
        self._agent_gathered = self._gathered = b""
        self._bytes_short = 0

    def _obey(self, command: Command) -> None:
        context = self._context
        match command:
            case CallerAudio(data, format):
                context.audio.add(data, format)
            case AgentAudio(data, format):
                context.audio.add_agent(data, format)
            case StartClaim():
                self._start(ClaimTask(context, command))
            case StartEnrolment():
                self._start(EnrolmentTask(context, command))
            case ExpectDigits():
                self._start(DigitsTask(context, command))
            case StopDigits(request):
                context.audio.stop_digits(request)
            case Cancel(request):
                context.audio.stop_digits(request)
                context.tasks = [task for task in context.tasks if task.request != request]
            case HangUp():
                context.audio.close()

    def _start(self, task: Task) -> None:
        context = self._context
        context.tasks = [*self._live_tasks(), task]
        if context.veto:
            task.refuse(context.veto)
        else:
            task.start()

    def _live_tasks(self) -> list[Task]:
        return [task for task in self._context.tasks if not task.is_over]

    def _task_of(self, request: int) -> Task | None:
        return next((task for task in self._live_tasks() if task.request == request), None)

    def _may_go_on(self) -> bool:
        """Stand still while a task waits for the large network, so that no event depends on how long that takes."""
        if self._asking:
            if not self._answer:
                return False
            self._asking.take_embedding(self._answer.embedding)
            self._asking = self._answer = None
        for task in self._context.tasks:
            if task.question:
                self._asking = task
                self._context.emit(task.question)
                return False
        return True

    def _skips(self, block: list[bytes]) -> bool:
        """Skip the block if the call is only being sampled and it is among the two in four that go unheard."""
        extractors = self._context.extractors.values()
        hears_all = (
            self._is_thorough
            or any(extractor.position < DECISION_BLOCKS for extractor in extractors)
            or any(task.needs_every_block for task in self._live_tasks())
        )
        self._n_sampled = 0 if hears_all else self._n_sampled + 1
        if self._n_sampled % 4 in (0, 3):
            return False
        for extractor in extractors:
            extractor.skip(block)
        return True

    def _finish(self) -> None:
        """Have the tasks decide, and on the next turn, when any second opinion has come, end the call."""
        if self._has_finished:
            self.end()
            return
        self._has_finished = True
        for extractor in self._context.extractors.values():
            extractor.catch_up()
            extractor.decide_handset()
        for task in self._context.tasks:
            if not task.is_over:
                task.finish()
