"""The custom code that the folders in ``format-4`` were trained with."""

import flax.linen as nn
import jax
import numpy as np

import rul_jax as rj


class Regressor(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(4)(x))
        return nn.Dense(1)(nn.relu(x))


def cubic(predictions, targets, *, late=2.0):
    return abs(predictions - targets) ** 3 * (1 + late * (predictions > targets))


def with_age(readings, age):
    return np.column_stack([readings, age])


def worst(predictions, targets):
    return (predictions - targets).max()


class Cautious(rj.methods.Method):
    name = "cautious"

    def __call__(self, sweep, points):
        trained = rj.methods.Train()(sweep, points)
        return rj.methods.Outcome(
            trained.rows.assign(method=self.name),
            jax.tree.map(lambda values: 0.9 * values, trained.predictions),
            {self.name: trained.stages["train"]},
        )

    def readout(self, recipe, row, stage):
        return lambda outputs: 0.9 * outputs[..., 0]
