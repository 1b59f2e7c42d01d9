"""Divides a model's time budget among the stages that learn by iteration. All other stages use every event.

Costs are nominal, and never measured during a run, so the same data and settings give the same model on any machine.
"""

import math
from typing import NamedTuple

from offline.settings import TrainingSettings


class BudgetItem(NamedTuple):
    budget_share: float
    seconds_per_unit: float  # on one 2.6 GHz Xeon core

    def count_affordable_units(self, settings: TrainingSettings) -> int:
        return max(int(settings.budget_minutes * 60 * self.budget_share / self.seconds_per_unit), 1)

    def compute_affordable_share(self, settings: TrainingSettings, unit_count: int) -> float:
        return min(self.count_affordable_units(settings) / max(unit_count, 1), 1)


TOKEN_SKIP_GRAM = BudgetItem(0.2, 2e-6)  # per event
ITEM_SKIP_GRAM = BudgetItem(0.05, 4e-6)  # per travel event
JOINT_GRAPH = BudgetItem(0.25, 10e-6)  # per event
LHRM_TRAINING = BudgetItem(0.5, 60e-6)  # per travel event and epoch


def split_user_share(user_share: float, shard_count: int) -> tuple[int, float]:
    """The fewest shards that hold `user_share` of all users, and the share to take from each."""
    used_count = math.ceil(user_share * shard_count)
    return used_count, user_share * shard_count / used_count
