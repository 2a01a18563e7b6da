"""Training the voice encoder and the speech gate, for a set time, with checkpoints."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from pickle import UnpicklingError

import torch

from streamsv.errors import InputError
from streamsv.models.tdnn import Tdnn
from streamsv.progress import progress_bar
from streamsv.training.example_pool import ExamplePool
from streamsv.training.examples import GatePairs, Recipe, VoicePairs
from streamsv.training.objectives import GateObjective, Objective, VoiceObjective
from streamsv.training.trainable import Muon

log = logging.getLogger(__name__)

_PAIRS = {"cpu": 64, "cuda": 512}  # In a batch.
_MOST_USES = {"cpu": 8, "cuda": 64}  # Of a pair, on average.
_MATRIX_RATE = 0.008
_VECTOR_RATE = 0.003
_WARM_UP_STEPS = 50
_DECAY_FROM = 0.4  # From this progress on, the learning rate falls in a straight line.
_CHECKPOINT_SECONDS = 120


@contextmanager
def _no_denormals() -> Iterator[None]:
    """Flush denormal numbers to zero. They are slow, and arise as weights decay."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _precision(device: str) -> torch.autocast:
    """Use bfloat16 where the hardware has it, which trains three times as fast. Emulated, it is far slower."""
    native = torch.cuda.is_bf16_supported(False) if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device, torch.bfloat16, enabled=native)


def before_decay(checkpoint: Path) -> Path:
    """Name the copy that is kept from where the learning rate began to fall. A longer run can resume from it."""
    return checkpoint.with_name(f"{checkpoint.name}.before-decay")


class _Trainer:
    """An objective with its optimisers, and how far they have come."""

    def __init__(self, objective: Objective) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.objective = objective.to(self.device)
        self._matrices = Muon([p for p in objective.parameters() if p.ndim >= 2], lr=0, weight_decay=0.05)
        self._vectors = torch.optim.Adam([p for p in objective.parameters() if p.ndim < 2], lr=0)
        self._parts: tuple[Objective | torch.optim.Optimizer, ...] = (objective, self._matrices, self._vectors)
        self._mean_loss = torch.zeros((), device=self.device)
        self.step = 0
        self.seconds = 0.0

    def resume(self, checkpoint: Path) -> None:
        try:
            self.step, self.seconds, states = torch.load(checkpoint, self.device, weights_only=True)
            for part, state in zip(self._parts, states, strict=True):
                part.load_state_dict(state)
        except (RuntimeError, ValueError, EOFError, UnpicklingError) as error:
            raise InputError(f"{checkpoint} is damaged, or from another list; delete it to start afresh") from error
        log.info("resuming from %s after %.0f minutes", checkpoint, self.seconds / 60)

    def save(self, checkpoint: Path) -> None:
        draft = checkpoint.with_name(f"{checkpoint.name}.new")
        torch.save((self.step, self.seconds, [part.state_dict() for part in self._parts]), draft)
        draft.replace(checkpoint)
        log.info("%.1f minutes: step %d, loss %.3f", self.seconds / 60, self.step, self._mean_loss)

    def learn(self, examples: ExamplePool, progress: float) -> None:
        """Take one step."""
        self.step += 1
        rate = min(1, self.step / _WARM_UP_STEPS, (1 - progress) / (1 - _DECAY_FROM) + 0.005)
        crops, labels = examples.batch(_PAIRS[self.device])
        crops = self.objective.varied(crops, progress)
        self.objective.zero_grad()
        with _precision(self.device):
            loss = self.objective.loss(crops, labels, progress)
        loss.backward()
        self.objective.after_backward(rate)
        for peak, optimiser in (_MATRIX_RATE, self._matrices), (_VECTOR_RATE, self._vectors):
            optimiser.param_groups[0]["lr"] = peak * rate
            with _precision(self.device):
                optimiser.step()
        self._mean_loss.lerp_(loss.detach().float(), 0.02)


def _train(objective: Objective, recipe: Recipe, minutes: float, checkpoint: Path) -> Tdnn:
    trainer = _Trainer(objective)
    n_cores = os.cpu_count() or 1
    if checkpoint.exists():
        trainer.resume(checkpoint)
    if trainer.seconds >= 60 * minutes:
        return objective.network.export()

    n_threads = 1 if trainer.device == "cuda" else max(1, n_cores // 2)
    torch.set_num_threads(n_threads)
    n_workers = min(max(1, n_cores - n_threads), 16)
    examples = ExamplePool(recipe, n_workers, trainer.step, trainer.device, _MOST_USES[trainer.device])
    with closing(examples), progress_bar() as bar, _no_denormals():
        sample, _ = examples.batch(400)
        if not trainer.step:
            objective.network.fit_input(sample.flatten(0, 1))
        line = bar.add_task("Training", total=60 * minutes)
        began = time.monotonic() - trainer.seconds
        saved = trainer.seconds
        while (progress := trainer.seconds / (60 * minutes)) < 1:
            trainer.learn(examples, progress)
            trainer.seconds = time.monotonic() - began
            bar.update(line, completed=trainer.seconds)
            if progress < _DECAY_FROM <= trainer.seconds / (60 * minutes):
                trainer.save(before_decay(checkpoint))
            if trainer.seconds - saved > _CHECKPOINT_SECONDS:
                trainer.save(checkpoint)
                saved = trainer.seconds
    trainer.save(checkpoint)
    return objective.network.export()


def train_encoder(speech: VoicePairs, minutes: float, checkpoint: Path) -> Tdnn:
    """Train the voice network for so many minutes in all, resuming from the checkpoint if there is one."""
    torch.manual_seed(0)
    return _train(VoiceObjective(speech.n_classes), speech, minutes, checkpoint)


def train_gate(speech: VoicePairs, minutes: float, checkpoint: Path) -> Tdnn:
    """Train the neural VAD for so many minutes in all, resuming from the checkpoint if there is one."""
    torch.manual_seed(0)
    return _train(GateObjective(), GatePairs(speech), minutes, checkpoint)
