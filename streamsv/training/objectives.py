"""What the voice encoder and the speech gate are trained to do."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsv.features.framing import BLOCK, FRAMES_PER_STEP
from streamsv.features.spectrum import N_BANDS, PITCH, ROW
from streamsv.training.examples import GROUP
from streamsv.training.trainable import TrainableTdnn

EMBEDDING = 128


class Objective(nn.Module):
    """A network and its loss. `progress` goes from 0 to 1 over the training."""

    network: TrainableTdnn

    def varied(self, crops: Tensor, progress: float) -> Tensor:
        """Change the crops (n, n_steps, ROW) a little, so that a reused example is never quite the same."""
        raise NotImplementedError

    def loss(self, crops: Tensor, labels: Tensor, progress: float) -> Tensor:
        """Return a batch's loss. Crops 2n and 2n + 1 are a pair."""
        raise NotImplementedError

    def after_backward(self, rate: float) -> None:
        """Update whatever the optimisers leave alone. `rate` is the share of the peak learning rate."""


class VoiceObjective(Objective):
    """An additive-margin softmax over the voices, and a contrastive loss among the batch's pairs.

    A third term holds down the mean cosine of the different voices on one line, since that is what lets strangers in.
    """

    centres: Tensor
    _SCALE = 25
    _MARGIN = 0.2
    _LONG_MARGIN = 0.3
    _RIVALS = 48  # Other classes that are drawn for each crop. A softmax over all would cost as much as the network.
    _LINE_WEIGHTS = (50, 120)  # At the start, and at the end.
    _LINE_TOLERANCE = 0.03
    _SHORT_STEPS = 3 * BLOCK
    _LONG_FROM = 0.9  # From this progress on, the whole of each crop is used, with the larger margin.

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.network = TrainableTdnn(
            channels=176, dilations=(1, 2, 3), width=512, n_outputs=EMBEDDING, front=[(32, 24), (32, 12), (32, 12)]
        )
        self.norm = nn.BatchNorm1d(EMBEDDING, affine=False)
        self.sharpness = nn.Parameter(torch.tensor(10.0))
        self.register_buffer("centres", torch.zeros(n_classes, EMBEDDING))
        self._n_crops = 0
        self._drawn = self._drawn_centres = torch.empty(0)

    def varied(self, crops: Tensor, progress: float) -> Tensor:
        """Take a stretch of each, blank a few neighbouring bands, and give the rest more or less contrast."""
        n_crops, n_steps, _ = crops.shape
        device = crops.device
        if progress < self._LONG_FROM:
            starts = torch.randint(n_steps - self._SHORT_STEPS + 1, (n_crops, 1), device=device)
            steps = starts + torch.arange(self._SHORT_STEPS, device=device)
            crops = crops[torch.arange(n_crops, device=device)[:, None], steps]
        first, width = (torch.randint(most, (n_crops, 1, 1), device=device) for most in (N_BANDS, 8))
        kept = (torch.arange(N_BANDS, device=device) - first) % N_BANDS >= width
        gains = kept * (1 + 0.07 * torch.randn(n_crops, 1, 1, device=device))
        return crops * functional.pad(gains.repeat(1, 1, FRAMES_PER_STEP), (0, ROW - PITCH), value=1)

    def loss(self, crops: Tensor, labels: Tensor, progress: float) -> Tensor:
        self._n_crops = len(crops)
        voices = functional.normalize(self.norm(self.network.project(self.network.wide(crops)).float()))
        row = torch.arange(len(crops), device=crops.device)
        rivals = torch.randint(len(self.centres), (self._RIVALS * len(crops),), device=crops.device)
        self._drawn, places = torch.cat([labels.clamp(min=0), rivals]).unique(return_inverse=True)
        self._drawn_centres = self.centres[self._drawn].requires_grad_()
        classes = places[: len(crops)]
        logits = (self._SCALE * voices @ self._drawn_centres.T).float()
        margin = self._MARGIN * min(1, 3 * progress) if progress < self._LONG_FROM else self._LONG_MARGIN
        logits[row, classes] -= self._SCALE * margin
        among_classes = (functional.cross_entropy(logits, classes, reduction="none") * (labels >= 0)).mean()
        other_mates = (labels[:, None] == labels) & (row[:, None] != row ^ 1)
        among_pairs = (self.sharpness * voices @ voices.T).masked_fill(other_mates, -1e4)
        first, last = self._LINE_WEIGHTS
        on_lines = (first + progress * (last - first)) * self._line_loss(voices, labels)
        return among_classes + functional.cross_entropy(among_pairs, row ^ 1) + on_lines

    def _line_loss(self, voices: Tensor, labels: Tensor) -> Tensor:
        lines = voices.view(-1, GROUP, 2, EMBEDDING).transpose(1, 2)
        people = labels[::2].view(-1, 1, GROUP)
        differ = people[..., None] != people[..., None, :]
        means = (lines @ lines.mT * differ).sum((2, 3)) / differ.sum((2, 3)).clamp(min=1)
        return (means - self._LINE_TOLERANCE).relu().square().mean()

    @torch.no_grad()
    def after_backward(self, rate: float) -> None:
        """Move the classes' centres.

        A class is seen once in many batches, so it takes one long plain step each time.
        """
        assert self._drawn_centres.grad is not None
        moved = self._drawn_centres - 0.4 * max(rate, 0.15) * self._n_crops / self._SCALE * self._drawn_centres.grad
        self.centres[self._drawn] = moved / moved.norm(dim=1, keepdim=True).clamp(min=0.05)


class GateObjective(Objective):
    """The log odds that a block is speech."""

    def __init__(self) -> None:
        super().__init__()
        self.network = TrainableTdnn(channels=48, dilations=(1, 3), width=64, n_outputs=1)

    def varied(self, crops: Tensor, progress: float) -> Tensor:
        """Put each through one more random filter."""
        order = torch.arange(1, 17)[:, None]
        ripples = torch.cos(torch.pi * order * (torch.arange(N_BANDS) + 0.5) / N_BANDS) * 0.5 / (1 + order / 3)
        curves = (torch.randn(len(crops), 1, len(order)) @ ripples).repeat(1, 1, FRAMES_PER_STEP)
        return crops + functional.pad(curves, (0, ROW - PITCH)).to(crops)

    def loss(self, crops: Tensor, labels: Tensor, progress: float) -> Tensor:
        wide = self.network.wide(crops)
        odds = self.network.project(wide.reshape(-1, BLOCK, wide.shape[2])).view(len(crops) // 2, 2, -1)
        return (functional.softplus(-odds[:, 0]) + functional.softplus(odds[:, 1])).mean()
