"""The matrix of travellers and items. A traveller is a user with at least one travel event."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from offline.data.event_log import TravelEvents
from offline.training.statistics.sparse_rows import narrow_indices

MAX_EVENTS_PER_USER = 64


class Interactions(NamedTuple):
    """The one result that tasks hold for all users at once, at 16 bytes per entry."""

    matrix: sparse.csr_array  # [travellers, items]: a row sums to the square root of its item count
    ages_days: np.ndarray  # aligned with `matrix.data`
    user_indices: np.ndarray  # [travellers]: each one's index in their shard

    @classmethod
    def from_events(cls, events: TravelEvents, ages_days: np.ndarray, item_count: int) -> Interactions:
        user_indices, rows = np.unique(events.user_index, return_inverse=True)
        is_recent = np.arange(len(rows)) >= np.cumsum(np.bincount(rows))[rows] - MAX_EVENTS_PER_USER
        triplets = np.ones(is_recent.sum(), np.float32), (rows[is_recent], events.item_index[is_recent])
        indicator = sparse.csr_array(triplets, shape=(len(user_indices), item_count)).sign()
        matrix = sparse.csr_array(sparse.diags_array(indicator.sum(axis=1) ** -0.5) @ indicator)
        matrix.sort_indices()
        _, entry_indices = np.unique(rows[is_recent] * item_count + events.item_index[is_recent], return_inverse=True)
        entry_ages_days = np.full(matrix.nnz, np.inf)
        np.minimum.at(entry_ages_days, entry_indices, ages_days[is_recent])
        return cls(narrow_indices(matrix), entry_ages_days, user_indices)

    @classmethod
    def from_shards(cls, shards: Sequence[Interactions]) -> Interactions:
        matrices, ages_days, user_indices = zip(*shards, strict=True)
        return cls(sparse.vstack(matrices, "csr"), np.concatenate(ages_days), np.concatenate(user_indices))

    def compute_decayed_matrix(self, half_life_days: float) -> sparse.csr_array:
        decayed = self.matrix.copy()
        decayed.data *= 0.5 ** np.minimum(self.ages_days / half_life_days, 30)
        return decayed
