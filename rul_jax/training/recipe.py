"""What a member is made from: a recipe, which fixes shapes, and constants, which may be swept."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import optax

from rul_jax.constants import NON_NEGATIVE, POSITIVE, Constant, constants_of
from rul_jax.errors import name_of, require, require_known
from rul_jax.models import Backbone
from rul_jax.settings import REFERENCE_CAP, RESERVED_COLUMNS
from rul_jax.training.heads import Constants, Head, PointHead
from rul_jax.training.objectives import OBJECTIVES, Objective
from rul_jax.training.optimizer import LEARNING_RATE, adamw

_PARTS = ("loss", "optimizer", "objective")
_OTHER_COLUMNS = ("cap", *RESERVED_COLUMNS)


class Slot(NamedTuple):
    """Where a constant belongs in `Constants`."""

    part: str
    name: str


@dataclass(frozen=True)
class Recipe:
    """Whatever fixes a shape or a branch. Members that share a recipe share a compilation."""

    backbone: Backbone
    steps: int
    head: Head = field(default_factory=PointHead)
    objective: Objective = OBJECTIVES["single"]
    optimizer: Callable[..., optax.GradientTransformation] = adamw
    """A function of its constants and, if it takes them, the ``steps``."""
    batch: int = 256
    window: int | None = None
    clip_gradients: float | None = None
    tree_weight_decay: float | None = None
    """If given, the default of a constant that replaces ``weight_decay`` where rows have trees."""
    lr_multiplier: optax.Schedule | None = None
    """A factor on the optimiser's update at each step."""
    schedule_steps: int | None = None
    """The ``steps`` that the optimiser is told of, if they differ from those that are taken."""

    @cached_property
    def losses(self) -> dict[str, Callable]:
        """The head's losses by name."""
        named: dict[str, Callable] = {}
        for loss in self.head.losses:
            require(name_of(loss) not in named, f"two losses are named {name_of(loss)!r}")
            named[name_of(loss)] = loss
        return named

    @cached_property
    def shared(self) -> dict[Slot, Constant]:
        """The constants that hold whatever the loss: the cap, the optimiser's, the objective's."""
        of_optimizer = constants_of(self.optimizer, after=0)
        of_optimizer.pop("steps", None)
        if of_optimizer.get("learning_rate") == Constant(None):
            of_optimizer["learning_rate"] = Constant(LEARNING_RATE, POSITIVE)
        if self.tree_weight_decay is not None:
            of_optimizer["tree_weight_decay"] = Constant(self.tree_weight_decay, NON_NEGATIVE)
        return {
            Slot("cap", "cap"): Constant(REFERENCE_CAP, POSITIVE),
            **_slots("optimizer", of_optimizer),
            **_slots("objective", self.objective.constants()),
        }

    def with_loss(self, *losses: Callable) -> "Recipe":
        """This recipe, with other losses on its `PointHead`."""
        assert isinstance(self.head, PointHead)
        return replace(self, head=replace(self.head, losses=losses))

    def loss_constants(self, loss: Callable) -> dict[Slot, Constant]:
        """One loss's constants."""
        return _slots("loss", constants_of(loss, after=2))

    @cached_property
    def columns(self) -> dict[Slot, str]:
        """What each constant is called in a grid and in a table.

        That is its own name. Where two parts use one name the loss keeps it, and the other goes
        by its full name, such as ``optimizer.eps``.
        """
        slots = [slot for loss in self.head.losses for slot in self.loss_constants(loss)] + list(
            self.shared
        )
        columns: dict[Slot, str] = {}
        for slot in dict.fromkeys(slots):
            taken = slot.name in (*_OTHER_COLUMNS, *columns.values()) and slot.part != "cap"
            columns[slot] = ".".join(slot) if taken else slot.name
        return columns

    @property
    def shared_columns(self) -> list[str]:
        """The `columns` of the `shared` constants."""
        return [self.columns[slot] for slot in self.shared]

    def slot(self, name: str) -> Slot:
        """The constant that a column's name, or a full name, stands for."""
        by_column = {column: slot for slot, column in self.columns.items()}
        by_full_name = {".".join(slot): slot for slot in self.columns}
        if name in by_full_name:
            return by_full_name[name]
        require_known("constant", name, by_column)
        return by_column[name]

    def constants(self, given: Constants | Mapping[str, Any]) -> Constants:
        """Checked constants, with the defaults of the optimiser and the objective filled in.

        A mapping is sorted into parts by `slot`; its ``loss`` is the index of the loss.
        """
        if not isinstance(given, Constants):
            given = self._sorted(given)
        filled: dict[str, Any] = {part: dict(getattr(given, part)) for part in _PARTS}
        for part, values in filled.items():
            known = [slot.name for slot in self.columns if slot.part == part]
            for name in values:
                require_known(f"{part} constant", name, known)
        for (part, name), constant in self.shared.items():
            if part in filled and name not in filled[part]:
                require(constant.default is not None, f"{name} has no default; give it a value")
                filled[part][name] = constant.default
        return given._replace(**filled)

    def _sorted(self, flat: Mapping[str, Any]) -> Constants:
        by_slot = {self.slot(name): flat[name] for name in flat if name != "loss"}
        parts: dict[str, Any] = {part: {} for part in _PARTS}
        for slot, value in by_slot.items():
            if slot.part in parts:
                parts[slot.part][slot.name] = value
        return Constants(flat.get("cap", REFERENCE_CAP), **parts, loss_index=flat.get("loss", 0))


def _slots(part: str, constants: Mapping[str, Constant]) -> dict[Slot, Constant]:
    return {Slot(part, name): constant for name, constant in constants.items()}
