"""Training the voice encoder and the speech gate, for a set time, with checkpoints."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from pickle import UnpicklingError

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsv.errors import InputError
from streamsv.features.framing import BLOCK, FRAMES_PER_STEP
from streamsv.features.spectrum import N_BANDS, PITCH, ROW
from streamsv.models.network import Network
from streamsv.training.examples import SPEEDS, Examples, GatePairs, Recipe, VoicePairs
from streamsv.training.progress import progress_bar
from streamsv.training.trainable import Muon, TrainableNetwork

log = logging.getLogger(__name__)

EMBEDDING = 128
_PAIRS = 48  # in a batch
_CHECKPOINT_SECONDS = 120


class _Task(nn.Module):
    network: TrainableNetwork

    def varied(self, crops: Tensor) -> Tensor:
        """The crops changed a little, so that a reused example is never quite the same."""
        raise NotImplementedError

    def loss(self, crops: Tensor, labels: Tensor, progress: float) -> Tensor:
        raise NotImplementedError

    def after_backward(self, rate: float) -> None:
        pass


class _VoiceTask(_Task):
    """An additive-margin softmax over all voices, and a contrastive loss among the batch's pairs."""

    centres: Tensor
    _SCALE, _MARGIN = 25, 0.2

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.network = TrainableNetwork(channels=192, dilations=(1, 2, 3), width=512, n_outputs=EMBEDDING)
        self.norm = nn.BatchNorm1d(EMBEDDING, affine=False)
        self.sharpness = nn.Parameter(torch.tensor(10.0))
        self.register_buffer("centres", torch.zeros(n_classes, EMBEDDING))

    def varied(self, crops: Tensor) -> Tensor:
        """A few neighbouring bands are blanked, and the rest get more or less contrast."""
        first, width = (torch.randint(most, (len(crops), 1, 1)) for most in (N_BANDS, 8))
        kept = (torch.arange(N_BANDS) - first) % N_BANDS >= width
        gains = (kept * (1 + 0.07 * torch.randn(len(crops), 1, 1))).repeat(1, 1, FRAMES_PER_STEP)
        return crops * functional.pad(gains, (0, ROW - PITCH), value=1).to(crops)

    def loss(self, crops: Tensor, labels: Tensor, progress: float) -> Tensor:
        voices = functional.normalize(self.norm(self.network.project(self.network.wide(crops))))
        labels, row = labels.repeat_interleave(2), torch.arange(len(crops), device=crops.device)
        logits = (self._SCALE * voices @ self.centres.requires_grad_().T).float()
        logits[row, labels] -= self._SCALE * self._MARGIN * min(1, 3 * progress)
        other_mates = (labels[:, None] == labels) & (row[:, None] != row ^ 1)
        among_pairs = (self.sharpness * voices @ voices.T).masked_fill(other_mates, -1e4)
        return functional.cross_entropy(logits, labels) + functional.cross_entropy(among_pairs, row ^ 1)

    @torch.no_grad()
    def after_backward(self, rate: float) -> None:
        """A class is seen once in hundreds of batches, so its centre takes one long plain step each time."""
        assert self.centres.grad is not None
        self.centres.sub_(self.centres.grad, alpha=0.4 * max(rate, 0.15) * 2 * _PAIRS / self._SCALE)
        self.centres.div_(self.centres.norm(dim=1, keepdim=True).clamp(min=0.05))
        self.centres.grad = None


class _GateTask(_Task):
    """The log odds that a block is speech."""

    def __init__(self) -> None:
        super().__init__()
        self.network = TrainableNetwork(channels=48, dilations=(1, 3), width=64, n_outputs=1)

    def varied(self, crops: Tensor) -> Tensor:
        """Through one more random filter."""
        order = torch.arange(1, 17)[:, None]
        ripples = torch.cos(torch.pi * order * (torch.arange(N_BANDS) + 0.5) / N_BANDS) * 0.5 / (1 + order / 3)
        curves = (torch.randn(len(crops), 1, len(order)) @ ripples).repeat(1, 1, FRAMES_PER_STEP)
        return crops + functional.pad(curves, (0, ROW - PITCH)).to(crops)

    def loss(self, crops: Tensor, labels: Tensor, progress: float) -> Tensor:
        wide = self.network.wide(crops)
        odds = self.network.project(wide.reshape(-1, BLOCK, wide.shape[2])).view(len(labels), 2, -1)
        return (functional.softplus(-odds[:, 0]) + functional.softplus(odds[:, 1])).mean()


@contextmanager
def _no_denormals() -> Iterator[None]:
    """They are slow, and arise as weights decay."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _precision(device: str) -> torch.autocast:
    """bfloat16 trains three times as fast where the hardware has it, and far slower where it is emulated."""
    native = torch.cuda.is_bf16_supported(False) if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device, torch.bfloat16, enabled=native)


def _train(task: _Task, recipe: Recipe, minutes: float, checkpoint: Path) -> Network:
    device, n_cores = "cuda" if torch.cuda.is_available() else "cpu", os.cpu_count() or 1
    torch.set_num_threads(max(1, n_cores // 2))
    task.to(device)
    optimisers = [
        (0.008, Muon([p for p in task.parameters() if p.ndim == 2], lr=0, weight_decay=0.05)),
        (0.003, torch.optim.Adam([p for p in task.parameters() if p.ndim < 2], lr=0)),
    ]
    parts = [task, *(optimiser for _, optimiser in optimisers)]
    step, seconds, mean_loss = 0, 0.0, 0.0
    if checkpoint.exists():
        try:
            step, seconds, states = torch.load(checkpoint, device, weights_only=True)
            for part, state in zip(parts, states, strict=True):
                part.load_state_dict(state)
        except (RuntimeError, ValueError, EOFError, UnpicklingError) as error:
            raise InputError(f"{checkpoint} is damaged, or from another list; delete it to start afresh") from error
        log.info("resuming from %s after %.0f minutes", checkpoint, seconds / 60)

    def save() -> None:
        torch.save((step, seconds, [part.state_dict() for part in parts]), checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
        log.info("%.1f of %g minutes: step %d, loss %.3f", seconds / 60, minutes, step, mean_loss)

    if seconds >= 60 * minutes:
        return task.network.export()
    n_workers = min(8, max(1, n_cores // 2))
    with closing(Examples(recipe, n_workers, seed=step)) as examples, progress_bar() as bar, _no_denormals():
        sample = torch.from_numpy(examples.batch(400)[0]).to(device, torch.float32)
        if not step:
            task.network.fit_input(sample.flatten(0, 2))
        line, began, saved = bar.add_task("Training", total=60 * minutes), time.monotonic() - seconds, seconds
        while (progress := seconds / (60 * minutes)) < 1:
            step += 1
            rate = min(1, step / 50, (1 - progress) / 0.7 + 0.005)
            crops, labels = (torch.from_numpy(array).to(device) for array in examples.batch(_PAIRS))
            task.zero_grad()
            crops = task.varied(crops.flatten(0, 1).float())
            with _precision(device):
                loss = task.loss(crops, labels, progress)
            loss.backward()
            task.after_backward(rate)
            for peak, optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = peak * rate
                with _precision(device):
                    optimiser.step()
            mean_loss, seconds = 0.98 * (mean_loss or loss.item()) + 0.02 * loss.item(), time.monotonic() - began
            bar.update(line, completed=seconds)
            if seconds - saved > _CHECKPOINT_SECONDS:
                save()
                saved = seconds
    save()
    return task.network.export()


def train_encoder(speech: VoicePairs, minutes: float, checkpoint: Path) -> Network:
    torch.manual_seed(0)
    return _train(_VoiceTask(len(speech.voices) * len(SPEEDS)), speech, minutes, checkpoint)


def train_gate(speech: VoicePairs, minutes: float, checkpoint: Path) -> Network:
    torch.manual_seed(0)
    return _train(_GateTask(), GatePairs(speech), minutes, checkpoint)
