"""The same training in PyTorch: stock layers, fused AdamW and data in memory.

The MLP uses the fused ``nn.SiLU``, which our activation approximates; spelling ours out in tensor
operations would only slow PyTorch down.
"""

import math
import pickle
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Job(NamedTuple):
    """One fold's data and the settings, as plain values that another process can take."""

    model: str
    hidden: tuple[int, ...]
    window: int | None
    batch: int
    steps: int
    learning_rate: float
    weight_decay: float
    features: np.ndarray
    first: np.ndarray
    rul: np.ndarray
    pool: np.ndarray
    cuts: np.ndarray


def nasa(predictions: Tensor, targets: Tensor, early: Tensor, late: Tensor) -> Tensor:
    """`rul_jax.losses.nasa`."""
    d = predictions - targets
    rate = torch.where(d < 0, -1 / early, 1 / late)
    x = d * rate
    inside = torch.minimum(x, (50 * rate.abs()).clamp(max=15))
    curve = torch.expm1(inside)
    return curve + (curve + 1) * (x - inside)


class Recurrent(nn.Module):
    def __init__(self, layer: nn.RNNBase) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)[0][:, -1]


class ChannelsFirst(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mT


class Attention(nn.Module):
    """Like ours, it asks a query for the last row alone."""

    def __init__(self, window: int, channels: int, width: int, wide: int) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, width, bias=False)
        self.position = nn.Parameter(0.5 * torch.randn(window, width))
        self.attend = nn.MultiheadAttention(width, 2, batch_first=True)
        self.feed = nn.Sequential(nn.Linear(width, wide), nn.ReLU(), nn.Linear(wide, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x) + self.position
        h = self.first_norm(x[:, -1] + self.attend(x[:, -1:], x, x)[0][:, 0])
        return self.second_norm(h + self.feed(h))


def network(job: Job) -> nn.Module:
    """The job's backbone and a linear head, initialised as ours are."""
    channels, window, (a, *rest) = job.features.shape[1], job.window or 1, job.hidden
    if job.model == "mlp":
        first = nn.Linear(window * channels, a)
        layers = [nn.Flatten(), first, nn.SiLU(), nn.Linear(a, rest[0]), nn.SiLU()]
    elif job.model == "cnn":
        layers = [ChannelsFirst(), nn.Conv1d(channels, a, 5), nn.ReLU(), nn.Conv1d(a, rest[0], 5)]
        layers += [nn.ReLU(), nn.Flatten(), nn.Linear((window - 8) * rest[0], rest[1]), nn.ReLU()]
    elif job.model == "attention":
        layers = [Attention(window, channels, a, rest[0])]
    else:
        layers = [Recurrent(getattr(nn, job.model.upper())(channels, a, batch_first=True))]
    net = nn.Sequential(*layers, nn.Linear(a if job.model == "attention" else job.hidden[-1], 1))
    for name, weights in net.named_parameters():
        if "bias" in name:
            nn.init.zeros_(weights)
        elif weights.ndim > 1 and "position" not in name:
            nn.init.normal_(weights, std=weights[0].numel() ** -0.5)
    return net


def train(job: Job, members: int = 1, device: str = "cpu") -> tuple[float, float]:
    """Seconds and validation RMSE of one member in a plain loop, or of many under ``vmap``."""
    torch.manual_seed(0)
    features, first, rul, pool, cuts = (torch.tensor(x, device=device) for x in job[-5:])
    net, targets = network(job).to(device), rul.clamp(max=125)
    scales = torch.tensor([[13.0], [10.0]], device=device).expand(2, members)[..., None]
    params = dict(net.named_parameters())
    if members > 1:
        params, _ = torch.func.stack_module_state([net] * members)
    mapped = torch.vmap(lambda p, x: torch.func.functional_call(net, p, x), (0, None))
    leaves, offsets = [*params.values()], torch.arange(1 - (job.window or 1), 1, device=device)

    def predict(rows: Tensor) -> Tensor:
        if job.window:
            rows = torch.maximum(rows[:, None] + offsets, first[rows, None])
        x = features.index_select(0, rows.ravel()).view(*rows.shape, -1)
        return 80 + 40 * (mapped(params, x) if members > 1 else net(x)[None])[..., 0]

    optimizer = torch.optim.AdamW(leaves, weight_decay=job.weight_decay, fused=True)
    phases = np.interp((np.arange(job.steps) + 0.5) / job.steps, [0, 0.3, 1], [0.1, 1, 2])
    batches = pool[torch.randint(len(pool), (job.steps, job.batch), device=device)]
    started = time.perf_counter()
    for rows, phase in zip(batches, phases, strict=True):
        optimizer.param_groups[0]["lr"] = job.learning_rate * math.sin(math.pi / 2 * phase) ** 2
        optimizer.zero_grad()
        predictions, labels = predict(rows), targets[rows]
        predictions = torch.where((labels >= 125) & (predictions > labels), labels, predictions)
        nasa(predictions, labels, *scales).mean(1).sum().backward()
        if members > 1:
            norms = sum(p.grad.reshape(members, -1).square().sum(1) for p in leaves).sqrt()
            for p in leaves:
                p.grad /= norms.clamp(min=1).view(-1, *[1] * (p.ndim - 1))
        else:
            nn.utils.clip_grad_norm_(leaves, 1.0, foreach=True)
        optimizer.step()
    with torch.no_grad():
        rmse = (predict(cuts).clamp(0, 125) - targets[cuts])[0].square().mean().sqrt().item()
    return time.perf_counter() - started, rmse


def one_thread() -> None:
    """Start a worker that has a core to itself."""
    torch.set_num_threads(1)


if __name__ == "__main__":  # the whole sweep in a plain loop, given the benchmark's own job file
    jobs, points = pickle.loads(Path(sys.argv[1]).read_bytes())
    for job in jobs * points:
        train(job)
