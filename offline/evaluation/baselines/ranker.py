"""The interface of a baseline."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from offline.evaluation.histories import Histories


class BaselineRanker(ABC):
    """Constructed with `(training, **settings)`, where `training` is all users' histories at the start of a period."""

    # Every combination is tried on the validation period. A quick run takes the first value of each. The keys are
    # constructor parameters, and appear in the report.
    PARAMETER_GRID: ClassVar[dict[str, tuple[Any, ...]]] = {}
    REQUIRED_MODULES: ClassVar[tuple[str, ...]] = ()

    def encode_users(self, histories: Histories) -> Any:
        """One row per request, from the user's history at that time. `score_items` receives a subset of the rows."""
        return np.zeros((histories.shape[0], 0))

    @abstractmethod
    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        """Scores of shape [users, items], or [items] if they are the same for all users. Higher is better."""
