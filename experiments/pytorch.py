"""The same training in PyTorch: stock layers, fused AdamW and data in memory.

The MLP uses the fused ``nn.SiLU``, which our activation approximates; spelling ours out in tensor
operations would only slow PyTorch down.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

TRUNK = torch.tensor([[0.5, 0.05, 0.95], [0.8, 0.1, 0.1], [10, 20, 20]])[..., None]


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
    is_trunk: bool = False
    """Whether to train three outputs on the loss of a trunk, and not one on `nasa`."""


def nasa(predictions: Tensor, targets: Tensor, early: Tensor, late: Tensor) -> Tensor:
    """`rul_jax.losses.nasa`."""
    d = predictions - targets
    rate = torch.where(d < 0, -1 / early, 1 / late)
    x = d * rate
    inside = torch.minimum(x, (50 * rate.abs()).clamp(max=15))
    curve = torch.expm1(inside)
    return curve + (curve + 1) * (x - inside)


def trunk_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """That of `rul_jax.training.ExpectileHead`, for predictions ``[member, 3, row]``."""
    levels, shares, absolute = TRUNK.to(targets.device)
    d, weights = predictions - targets, 2 - targets / 125
    sides = torch.where(d < 0, levels, 1 - levels) / (levels * (1 - levels)).sqrt()
    return weights / weights.mean() * (shares * sides * (d**2 + absolute * d.abs())).sum(1)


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
        attended, _ = self.attend(x[:, -1:], x, x, need_weights=False)  # the fused path
        h = self.first_norm(x[:, -1] + attended[:, 0])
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
    width = a if job.model == "attention" else job.hidden[-1]
    net = nn.Sequential(*layers, nn.Linear(width, 3 if job.is_trunk else 1))
    for name, weights in net.named_parameters():
        if "bias" in name:
            nn.init.zeros_(weights)
        elif weights.ndim > 1 and "position" not in name:
            nn.init.normal_(weights, std=weights[0].numel() ** -0.5)
    return net


class Way(NamedTuple):
    """One way to train in PyTorch."""

    members: int = 1
    """More than one are trained under ``torch.vmap``."""
    compiled: bool = False
    graphed: bool = False
    """Each step is replayed as one CUDA graph."""


class Trainer:
    """Members of one job, and one step of their training."""

    def __init__(self, job: Job, way: Way, device: str) -> None:
        torch.manual_seed(0)
        self.job, self.members = job, way.members
        arrays = (torch.tensor(x, device=device) for x in (job.features, job.first, job.rul))
        self.features, self.first, rul = arrays
        self.targets = rul.clamp(max=125)
        self.offsets = torch.arange(1 - (job.window or 1), 1, device=device)
        self.scales = torch.tensor([[13.0], [10.0]], device=device).expand(2, way.members)[
            ..., None
        ]
        self.net = network(job).to(device)
        self.params = dict(self.net.named_parameters())
        if way.members > 1:
            self.params, _ = torch.func.stack_module_state([self.net] * way.members)
        self.rate = torch.tensor(0.0, device=device)
        self.usual_norm = torch.zeros(way.members, device=device)
        self.optimizer = torch.optim.AdamW(
            self.params.values(),
            self.rate,
            weight_decay=job.weight_decay,
            fused=True,
            capturable=way.graphed,
        )
        torch.compiler.reset()
        self.objective = torch.compile(self.loss, dynamic=False) if way.compiled else self.loss

    def predict(self, rows: Tensor) -> Tensor:
        """``[member, output, row]``"""
        if self.job.window:
            rows = torch.maximum(rows[:, None] + self.offsets, self.first[rows, None])
        x = self.features.index_select(0, rows.ravel()).view(*rows.shape, -1)
        if self.members == 1:
            return 80 + 40 * self.net(x).T[None]
        each = torch.vmap(lambda params: torch.func.functional_call(self.net, params, x))
        return 80 + 40 * each(self.params).mT

    def loss(self, rows: Tensor) -> Tensor:
        predictions, labels = self.predict(rows), self.targets[rows]
        predictions = torch.where((labels >= 125) & (predictions > labels), labels, predictions)
        if self.job.is_trunk:
            return trunk_loss(predictions, labels).mean(1).sum()
        return nasa(predictions[:, 0], labels, *self.scales).mean(1).sum()

    def step(self, rows: Tensor) -> None:
        self.optimizer.zero_grad()
        self.objective(rows).backward()
        self.scale_by_ema_norm([leaf.grad for leaf in self.params.values()])
        self.optimizer.step()

    def scale_by_ema_norm(self, grads: list[Tensor]) -> None:
        """Divide each member's gradient by its running norm, as our optimiser does."""
        if self.members == 1:
            norm = nn.utils.get_total_norm(grads, foreach=True)
        else:
            norms = [grad.reshape(self.members, -1).norm(dim=1) for grad in grads]
            norm = torch.stack(norms).norm(dim=0)
        usual = torch.where(self.usual_norm > 0, self.usual_norm, norm)
        if self.members == 1:
            torch._foreach_div_(grads, usual[0])
        else:
            for grad in grads:
                grad /= usual.view(-1, *[1] * (grad.ndim - 1))
        self.usual_norm.copy_(0.98 * usual + 0.02 * norm)


def as_graph(step: Callable[[Tensor], None], rows: Tensor) -> Callable[[Tensor], None]:
    """A step that replays a CUDA graph, captured after a warm-up on a stream of its own."""
    fixed, graph, stream = rows.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(fixed)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        step(fixed)

    def replay(rows: Tensor) -> None:
        fixed.copy_(rows)
        graph.replay()

    return replay


def train(job: Job, way: Way, device: str = "cpu") -> tuple[float, float]:
    """Seconds, less compilation; and the first member's validation RMSE."""
    trainer = Trainer(job, way, device)
    pool, cuts = (torch.tensor(rows, device=device) for rows in (job.pool, job.cuts))
    batches = pool[torch.randint(len(pool), (job.steps, job.batch), device=device)]
    phases = np.interp((np.arange(job.steps) + 0.5) / job.steps, [0, 0.3, 1], [0.1, 1, 2])
    step = as_graph(trainer.step, batches[0]) if way.graphed else trainer.step
    for rows in batches[:2]:  # a warm-up, at a learning rate of 0
        step(rows)
    trainer.usual_norm.sum().item()  # waits for the device

    started = time.perf_counter()
    for rows, phase in zip(batches, phases, strict=True):
        trainer.rate.fill_(job.learning_rate * math.sin(math.pi / 2 * phase) ** 2)
        step(rows)
    with torch.no_grad():
        said = torch.cat([trainer.predict(rows)[0, 0] for rows in cuts.split(job.batch)])
        rmse = (said.clamp(0, 125) - trainer.targets[cuts]).square().mean().sqrt().item()
    return time.perf_counter() - started, rmse


def one_thread() -> None:
    """Start a worker that has a core to itself."""
    torch.set_num_threads(1)
