"""Which methods an evaluation runs, and on what part of the data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from model.errors import UserError
from offline.evaluation.baselines.tuning import BASELINES

PRODUCT, LHRM, LHRM_PAPER, HOTELS = "tripcast", "lhrm", "lhrm-paper", "hotels"
# The training settings that each ablation overrides. Each is reported for the product and for LHRM alone.
ABLATIONS: dict[str, dict[str, Any]] = {
    "no-location": {"location": False},
    "no-shopping": {"shopping": False},
    "no-user-group": {"user_group": False},
    "no-item-group": {"item_group": False},
    "no-attention": {"attention": False},
}
METHODS = (PRODUCT, LHRM, LHRM_PAPER, *BASELINES, *ABLATIONS, HOTELS)
METHOD_SETS = {"all": METHODS, "baselines": tuple(BASELINES), "ablations": (PRODUCT, LHRM, *ABLATIONS)}


@dataclass(frozen=True)
class EvaluationPlan:
    methods: tuple[str, ...]
    k: int = 10
    train_share: float = 0.7
    max_cases: int = 5000  # per group of users
    quick: bool = False  # skip the tuning of baselines


def resolve_methods(names: Iterable[str]) -> tuple[str, ...]:
    """Expand method and set `names` into methods, in report order."""
    selected = {method for name in names for method in METHOD_SETS.get(name, (name,))}
    for name in sorted(selected - set(METHODS)):
        raise UserError(f"{name!r} is not a method; choose from {', '.join([*METHOD_SETS, *METHODS])}")
    return tuple(method for method in METHODS if method in selected)
