"""A paper's model under a paper's protocol: ``python -m experiments.literature``.

The network is that of X. Li, Q. Ding and J.-Q. Sun (2018), "Remaining useful life estimation in
prognostics using deep convolution neural networks". They report an RMSE of 12.61 on FD001.
"""

import flax.linen as nn
import jax
import optax

import rul_jax as rj
from experiments.common import Table, main


class LiDingSun(nn.Module):
    """Five convolutions along time, each sensor by itself, and then one dense layer."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        xavier = nn.initializers.xavier_normal()
        x = x[..., None]
        for filters, length in [(10, 10)] * 4 + [(1, 3)]:
            x = nn.tanh(nn.Conv(filters, (length, 1), kernel_init=xavier)(x))
        x = nn.Dropout(0.5, deterministic=not train)(x.reshape(len(x), -1))
        x = nn.tanh(nn.Dense(100, kernel_init=xavier)(x))
        return nn.Dense(1, kernel_init=xavier)(x)


def adam(steps: int) -> optax.GradientTransformation:
    """A rate of 0.001, and a tenth of that for the last fifth of training."""
    return optax.adam(optax.piecewise_constant_schedule(1e-3, {int(0.8 * steps): 0.1}))


def paired() -> Table:
    """Single models on FD001's test engines, capped: MSE, and nasa from the same seeds."""
    run = rj.run_sweep(
        "FD001",
        protocol="literature",
        model=LiDingSun(),
        optimizer=adam,
        scale_output=False,
        # On held-out training engines this did as well as the paper's 250 epochs of 512.
        epochs=20,
        batch=64,
        grid={"late_scale": [10]},
        seeds=5,
    )
    table = run.test_table().pivot(index="seed", columns="loss", values=["test_rmse", "test_score"])
    columns = {}
    for metric in ("rmse", "score"):
        mse, nasa = table[f"test_{metric}"].mse, table[f"test_{metric}"].nasa
        columns |= {f"{metric}, mse": mse, f"{metric}, nasa": nasa, f"{metric}, change": nasa - mse}
    for seed in table.index:
        yield {"seed": seed} | {name: f"{values[seed]:.2f}" for name, values in columns.items()}
    spread = {name: f"{values.mean():.2f} ± {values.std():.2f}" for name, values in columns.items()}
    yield {"seed": "mean ± sd"} | spread


if __name__ == "__main__":
    main(paired=paired)
