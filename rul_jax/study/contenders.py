"""Results as the entries of a comparison, sorted into panels that share their units and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

import pandas as pd

from rul_jax.errors import require, short
from rul_jax.results.crossfit import corrected
from rul_jax.results.inference import Side
from rul_jax.results.results import Results
from rul_jax.results.table import Role, spelt, valid

_OF_PICKS = ("max_late", "confidence", "metrics", "axes")
_NOT_OF_A_MODEL = ("grid", "loss", "method", "chunk", "protocol", *_OF_PICKS)


@dataclass(frozen=True, eq=False)
class Entry:
    """The rows of one variant of some results."""

    name: str
    """As it was given."""
    model: str
    """What it is called in the comparison. Entries that share this are pooled across data sets."""
    results: Results
    rows: pd.DataFrame

    @property
    def can_choose(self) -> bool:
        """False for several points with no validation units, among which none is the best."""
        return self.results.is_validated or len(self.rows) == 1

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Those that tell one model from another; none for predictions that were made elsewhere."""
        made = self.results.how_made(self.rows.index[0])
        return {name: value for name, value in made.items() if name not in _NOT_OF_A_MODEL}

    def affine(self, metric: str) -> dict[str, Side]:
        """Its MSE model with the other folds' slope and offset, as single models and ensemble."""
        if metric not in self._affine:
            models = valid(self.rows, Role.MSE).index.tolist()
            side = corrected(self.results, models, Role.AFFINE, metric)
            assert side.choice
            choice = side.choice._replace(split=side.choice.split.ensemble)
            ensemble = side._replace(split=side.split.ensemble, choice=choice)
            self._affine[metric] = {"single": side, "ensemble": ensemble}
        return self._affine[metric]

    @cached_property
    def _affine(self) -> dict[str, dict[str, Side]]:
        return {}

    def setting(self, name: str) -> str:
        """One of the `settings` as text, which is a dash where it does not apply."""
        value = self.settings.get(name)
        return "-" if pd.isna(value) is True else str(value)


class Panel(NamedTuple):
    """Entries on the same units and labels, scored alike."""

    title: str
    entries: list[Entry]

    @property
    def names(self) -> list[str]:
        """The names under which its entries were given."""
        return list(dict.fromkeys(entry.name for entry in self.entries))


def entries_of(name: str, results: Results) -> list[Entry]:
    """An entry for each variant."""
    table = results.table[results.table.role != Role.RULE]
    if "variant" not in table:
        return [Entry(name, name, results, table)]
    return [
        Entry(name, f"{name}, {spelt(rows.iloc[0], results.static_parameters)}", results, rows)
        for _, rows in table.groupby("variant")
    ]


def panels_of(entries: Sequence[Entry], *, keep_names: bool, has_names: bool) -> list[Panel]:
    """Sort entries into panels.

    Models are called after their settings if they have no names, or if there are several panels
    and the names need not be kept, since a name must then hold across data sets.
    """
    groups: list[list[Entry]] = []
    for entry in entries:
        group = next((group for group in groups if _belongs(entry, group)), None)
        if group is None:
            groups.append(group := [])
        group.append(entry)
    if not keep_names and (len(groups) > 1 or not has_names):
        groups = _named_by_settings(groups)
    for group in groups:
        models = pd.Index([entry.model for entry in group])
        twice = ", ".join(models[models.duplicated()].unique())
        require(not twice, f"two models on the same data are called {twice}; rename one")
    return list(map(Panel, _titles(groups), groups))


def pairs(ours: Results, theirs: Results, split: str) -> bool | None:
    """Whether both have the same units, labels, cap and scales; ``None`` if one lacks the split."""
    first, second = (results.splits.get((split, "ensemble")) for results in (ours, theirs))
    if first is None or second is None:
        return None
    is_scored_alike = _scored(ours) == _scored(theirs)
    return is_scored_alike and first.cases.match(second.cases) is not None


def _scored(results: Results) -> tuple[float, ...]:
    return results.scoring.cap, *results.scoring.scales.values()


def _belongs(entry: Entry, group: list[Entry]) -> bool:
    """The test units decide, or where there are none to compare, the validation units."""
    others = dict.fromkeys(other.results for other in group)
    tested = {pairs(entry.results, other, "test") for other in others} - {None}
    if tested or entry.results in others:
        return all(tested)
    return any(pairs(entry.results, other, "validation") for other in others)


def differing(entries: Sequence[Entry]) -> list[str]:
    """The settings in which some of the entries differ."""
    known = [entry for entry in entries if entry.settings]
    names = dict.fromkeys(name for entry in known for name in entry.settings)
    return [name for name in names if len({entry.setting(name) for entry in known}) > 1]


def _named_by_settings(groups: list[list[Entry]]) -> list[list[Entry]]:
    """Names from as few settings as tell each panel's entries apart."""

    def kinds(names: list[str]) -> int:
        return sum(len({_label(entry, names) for entry in group}) for group in groups)

    candidates = dict.fromkeys(name for group in groups for name in differing(group))
    names: list[str] = []
    for name in sorted(candidates, key=lambda name: name not in ("model", "objective")):
        if kinds([*names, name]) > kinds(names):
            names.append(name)
    if kinds(names) < sum(map(len, groups)):
        return groups
    names = names or ["model"]
    return [[replace(entry, model=_label(entry, names)) for entry in group] for group in groups]


def _label(entry: Entry, names: list[str]) -> str:
    if not entry.settings:
        return entry.model
    speaks_for_itself = ("model", "objective", "features")
    prefixes = ("" if name in speaks_for_itself else f"{name}=" for name in names)
    return " ".join(map(str.__add__, prefixes, map(entry.setting, names)))


def _titles(groups: list[list[Entry]]) -> list[str]:
    """The data's name, with as much more as it takes to tell the panels apart."""

    def forms(entry: Entry) -> list[str]:
        title = PurePath(entry.results.data.name).name
        scored = "cap {}, scales {} and {}".format(*map(short, _scored(entry.results)))
        return [title, f"{title} ({scored})", f"{title} ({entry.name})"]

    each = [forms(min(group, key=lambda entry: not entry.settings)) for group in groups]
    everyones = [form for some in each for form in some]
    return [
        next((form for form in some if everyones.count(form) == 1), f"{some[0]} #{number}")
        for number, some in enumerate(each, start=1)
    ]
