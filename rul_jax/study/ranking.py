"""Would the ranking of some models change under other scoring scales?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax.analysis.sensitivity import scores_by_side, win_probabilities
from rul_jax.analysis.uncertainty import bundled
from rul_jax.results.splits import FEW_FAILURES, Split

LIKELY = 0.9
"""The probability from which a model is said to be clearly the best."""

_FACTORS = np.geomspace(1 / 3, 3, 33)
_MOST_RESAMPLED = 64


class Ranking(NamedTuple):
    """Which model has the lowest score at each pair of scoring scales, and how surely."""

    early_scales: np.ndarray
    late_scales: np.ndarray
    winners: np.ndarray
    """Names, ``[early, late]``."""
    names: list[str]
    """The models. Of very many, they are those that come nearest to winning somewhere."""
    probabilities: Float[np.ndarray, "names early late"]
    """The share of resamples of units and seeds in which each has the lowest score."""
    failures: int
    basis: str = ""
    """Words such as " on the test units", where it is not plain what was ranked."""

    @property
    def centre(self) -> tuple[int, int]:
        """Where the scales in use are."""
        return len(self.early_scales) // 2, len(self.late_scales) // 2

    @property
    def shares(self) -> pd.DataFrame:
        """Each winner's share of the pairs, the ratios of the scales there, and its probability."""
        ratio = self.early_scales[:, None] / self.late_scales
        rows = []
        for name, probability in zip(self.names, self.probabilities, strict=True):
            wins = self.winners == name
            if wins.any():
                extent = [wins.mean(), ratio[wins].min(), ratio[wins].max()]
                rows.append([name, *extent, probability[wins].mean(), probability[self.centre]])
        columns = ["winner", "share", "early/late from", "to"]
        table = pd.DataFrame(
            rows, columns=[*columns, "its probability there", "at the scales in use"]
        )
        return table.sort_values("share", ascending=False, kind="stable", ignore_index=True)

    @property
    def sentence(self) -> str:
        """The answer in words."""
        leader = self.names.index(self.winners[self.centre])
        if len(self.names) == 1:
            return f"There is no other model to rank beside {self.names[0]}."
        if np.ptp(self.probabilities, axis=0).max() == 0:
            return "These models have the same score under all scales."
        opening = f"At the scales in use, {self.names[leader]} has the lowest score{self.basis}"
        if self.failures < FEW_FAILURES:
            return f"{opening}, but {self.failures} units are too few to say how surely."
        chance = _chance(self.probabilities[leader][self.centre])
        return (
            f"{opening}, with a probability of {chance}. Both scales were then varied from a third "
            f"to three times their size. {self._elsewhere(leader)}"
        )

    def _elsewhere(self, leader: int) -> str:
        others = np.delete(np.arange(len(self.names)), leader)
        likely = (self.probabilities[others] >= LIKELY).mean((1, 2))
        if likely.any():
            return f"That changes the ranking: {self._where(others[likely.argmax()])}"
        lost = np.mean(self.winners != self.names[leader])
        if not lost:
            least = min(self.probabilities[leader].min(), 0.99)
            return f"It stays ahead throughout, with a probability of at least {least:.0%}."
        rival = others[self.probabilities[others].max((1, 2)).argmax()]
        return (
            f"Another model leads in {lost:.0%} of those cases, but none clearly: the likeliest, "
            f"{self.names[rival]}, reaches a probability of {self.probabilities[rival].max():.0%}."
        )

    def _where(self, model: int) -> str:
        is_likely = self.probabilities[model] >= LIKELY
        ratio = self.early_scales[:, None] / self.late_scales
        weigh = "more" if np.median(ratio[is_likely]) > ratio[self.centre] else "less"
        return (
            f"{self.names[model]} is best, with a probability of {LIKELY:.0%} or more, in "
            f"{max(is_likely.mean(), 0.01):.0%} of those cases, mostly where late errors "
            f"weigh {weigh}."
        )


def _chance(probability: float) -> str:
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def rank(models: Sequence[tuple[Split, int]], names: Sequence[str]) -> Ranking:
    """Rank rows of splits that pair, over scales from a third of theirs to three times them."""
    first = models[0][0]
    early, late = (scale * _FACTORS for scale in first.scoring.scales.values())
    groups = bundled(first.cases.groups)

    def by_group(model: int) -> np.ndarray:
        split, row = models[model]
        group = groups[split.cases.match(first.cases)][split.cases.unit]
        return scores_by_side(split.errors(row), split.cases.weights, group, (early, late))

    few = [*map(by_group, range(len(names)))] if len(names) <= _MOST_RESAMPLED else []
    totals = np.array([x.mean((2, 3)) for x in few or map(by_group, range(len(names)))])
    surfaces = totals[:, 0, :, None] + totals[:, 1, None, :]
    winners = surfaces.argmin(0)
    behind = (surfaces / surfaces.min(0).clip(min=1e-30)).min((1, 2))
    kept = np.union1d(np.argsort(behind, kind="stable")[:_MOST_RESAMPLED], winners)

    probabilities = win_probabilities(few or [*map(by_group, kept)])
    kept_names, failures = [names[model] for model in kept], first.cases.failures
    return Ranking(early, late, np.array(names)[winners], kept_names, probabilities, failures)
