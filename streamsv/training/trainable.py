"""`models.network.Tdnn` in torch, so that it can be trained, and its optimiser."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsv.features.framing import FRAMES_PER_STEP
from streamsv.features.spectrum import N_BANDS, PITCH, ROW
from streamsv.models.convolution import KERNEL, Convolutions
from streamsv.models.tdnn import VARIANCE_FLOOR, Tdnn


def _taps(x: Tensor, n_taps: int, dilation: int) -> Tensor:
    padded = functional.pad(x, (0, 0, (n_taps - 1) * dilation, 0))
    return torch.cat([padded[:, tap * dilation :][:, : x.shape[1]] for tap in range(n_taps)], 2)


def _weights(linear: nn.Linear) -> Tensor:
    return torch.vstack([linear.weight.T, linear.bias])


def _scale_and_shift(norm: Any) -> Tensor:
    scale = (norm.weight if norm.affine else 1) / (norm.running_var + norm.eps).sqrt()
    return torch.stack([scale, (norm.bias if norm.affine else 0) - scale * norm.running_mean])


class TrainableConvolutions(nn.Module):
    """`shape` gives each layer's channels and bands."""

    def __init__(self, shape: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.shape = [(FRAMES_PER_STEP, N_BANDS), *shape]
        self.layers = nn.ModuleList(
            nn.Conv2d(n_in, n_out, KERNEL, (1, bands_in // bands_out), (0, 1), bias=False)
            for (n_in, bands_in), (n_out, bands_out) in pairwise(self.shape)
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for channels, _ in shape)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the last layer (batch, n_steps, bands * channels) for rows (batch, n_steps, ROW)."""
        x = rows[..., :PITCH].unflatten(2, self.shape[0]).transpose(1, 2).contiguous(memory_format=torch.channels_last)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            out = norm(layer(functional.pad(x, (0, 0, KERNEL - 1, 0)))).relu_()
            x = x + out if out.shape == x.shape else out
        return x.permute(0, 2, 3, 1).flatten(2)

    @torch.no_grad()
    def export(self) -> Convolutions:
        """Return the same function, with each normalisation folded into the weights."""
        matrices = []
        for layer, norm in zip(self.layers, self.norms, strict=True):
            assert isinstance(layer, nn.Conv2d)
            scale, shift = _scale_and_shift(norm)
            matrices.append(torch.vstack([layer.weight.permute(2, 3, 1, 0).flatten(0, 2) * scale, shift]).flatten())
        channels, bands = np.array(self.shape).T.copy()
        return Convolutions(channels, bands, torch.cat(matrices).cpu().numpy())


class TrainableTdnn(nn.Module):
    """The TDNN with its batch normalisation, and a whitening of its input."""

    centre: Tensor
    whitener: Tensor

    def __init__(
        self, channels: int, dilations: Sequence[int], width: int, n_outputs: int, front: Sequence[tuple[int, int]] = ()
    ) -> None:
        super().__init__()
        self.front = TrainableConvolutions(front) if front else None
        self.n_from_front = front[-1][0] * front[-1][1] if front else 0
        self.dilations = dilations
        self.register_buffer("centre", torch.zeros(ROW))
        self.register_buffer("whitener", torch.eye(ROW))
        self.first = nn.Linear(2 * (ROW + self.n_from_front), channels)
        self.layers = nn.ModuleList(nn.Linear(3 * channels, channels) for _ in dilations)
        self.norms = nn.ModuleList(nn.BatchNorm1d(channels) for _ in range(len(dilations) + 1))
        self.top = nn.Linear(channels, width)
        self.pooled_norm = nn.BatchNorm1d(2 * width)
        self.out = nn.Linear(2 * width, n_outputs)

    def fit_input(self, rows: Tensor) -> None:
        """Centre the rows (n, ROW) and half whiten them: level and tilt would otherwise drown the fine structure."""
        scale = torch.where(torch.arange(ROW, device=rows.device) < PITCH, 0.4, 8.0)
        variances, axes = torch.linalg.eigh(torch.cov((rows * scale).T))
        self.centre[:] = rows.mean(0)
        self.whitener[:] = scale[:, None] * (axes * (variances + 0.02) ** -0.25 @ axes.T)

    def wide(self, rows: Tensor) -> Tensor:
        """Return the wide layer (batch, n_steps, width) for rows (batch, n_steps, ROW)."""

        def activate(n: int, linear: Tensor) -> Tensor:
            return self.norms[n](linear.relu_().flatten(0, 1)).view_as(linear)

        extended = (rows - self.centre) @ self.whitener
        if self.front:
            extended = torch.cat([extended, self.front(rows.to(extended.dtype))], 2)
        hidden = activate(0, self.first(_taps(extended, 2, 1)))
        for n, (layer, dilation) in enumerate(zip(self.layers, self.dilations, strict=True)):
            hidden = hidden + activate(n + 1, layer(_taps(hidden, 3, dilation)))
        return self.top(hidden).relu_()

    def project(self, wide: Tensor) -> Tensor:
        mean = wide.mean(1).float()
        deviation = ((wide * wide).mean(1).float() - mean * mean).clamp(min=0).add(VARIANCE_FLOOR).sqrt()
        return self.out(self.pooled_norm(torch.cat([mean, deviation], 1)))

    @torch.no_grad()
    def export(self) -> Tdnn:
        """Return the same function, with the whitening and the last normalisation folded into the weights."""
        whitener = torch.block_diag(self.whitener, torch.eye(self.n_from_front).to(self.centre))
        first = torch.block_diag(whitener, whitener, torch.ones(1).to(self.centre)) @ _weights(self.first)
        scale, shift = _scale_and_shift(self.pooled_norm)
        arrays = {
            "centre": functional.pad(self.centre, (0, self.n_from_front)),
            "first": first,
            "layers": torch.stack([_weights(layer) for layer in self.layers if isinstance(layer, nn.Linear)]),
            "norms": torch.stack([_scale_and_shift(norm) for norm in self.norms]),
            "top": _weights(self.top),
            "out": torch.vstack([scale[:, None] * self.out.weight.T, self.out(shift)]),
        }
        return Tdnn(
            dilations=np.array(self.dilations),
            front=self.front.export() if self.front else None,
            **{name: array.cpu().numpy().copy() for name, array in arrays.items()},
        )


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised by Newton-Schulz steps. torch's own insists on bfloat16, which may be emulated."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in group["params"]:
                momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
                update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95).flatten(1)
                tall = len(update) > update.shape[1]
                x = (update.T if tall else update) / (update.norm() + 1e-7)
                for _ in range(4):
                    gram = x @ x.T
                    x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
                size = max(1, len(update) / update.shape[1]) ** 0.5
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_((x.T if tall else x).reshape(matrix.shape), alpha=group["lr"] * size)
