"""Count-based baselines."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from offline.evaluation.baselines.ranker import BaselineRanker
from offline.evaluation.histories import Histories


def _count_visits(training: Histories, half_life: float) -> sparse.csr_array:
    """Time-decayed visits of shape [users, items], capped at 1 per user and item."""
    return training.count_events("trips", half_life).minimum(1)


def _encode_home_cells(histories: Histories, block: str) -> sparse.csr_array:
    """One-hot home cells. A user's home cell is the one with the most location events."""
    cell_counts = histories.count_events(block)
    row_indices = np.flatnonzero(np.diff(cell_counts.indptr))
    home_cells = cell_counts[row_indices].argmax(axis=1) if len(row_indices) else row_indices
    return sparse.csr_array((np.ones(len(row_indices)), (row_indices, home_cells)), shape=cell_counts.shape)


class Random(BaselineRanker):
    """Random scores: a lower bound for every method, and a check that labels do not leak into the requests."""

    def __init__(self, training: Histories) -> None:
        self._rng = np.random.default_rng(0)

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        return self._rng.random((len(encoded_users), len(item_indices)))


class Popularity(BaselineRanker):
    """Ranks items by their count of distinct users, or of events."""

    PARAMETER_GRID = {"half_life": (math.inf, 180, 60, 20, 7), "count": ("users", "events")}

    def __init__(self, training: Histories, half_life: float, count: str) -> None:
        visits = _count_visits(training, half_life) if count == "users" else training.count_events("trips", half_life)
        self._popularity = visits.sum(axis=0)

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        return self._popularity[item_indices]


class CellPopularity(BaselineRanker):
    """Popularity among users with the same home cell, smoothed with `prior` visits distributed as global popularity.

    A cell is a geohash of `letters` characters.
    """

    PARAMETER_GRID = {"letters": (3, 1, 2, 4, 5), "prior": (100, 10, 1000, 10_000), "half_life": (math.inf, 60)}

    def __init__(self, training: Histories, letters: int, prior: float, half_life: float) -> None:
        self._block = f"cells{letters}"
        visits = _count_visits(training, half_life)
        self._visits_by_cell = self.encode_users(training).T @ visits
        self._prior = prior * visits.sum(axis=0) / max(visits.sum(), 1)

    def encode_users(self, histories: Histories) -> sparse.csr_array:
        return _encode_home_cells(histories, self._block)

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        return (encoded_users @ self._visits_by_cell)[:, item_indices].toarray() + self._prior[item_indices]


class Regional(BaselineRanker):
    """Time-decayed shares by home geohash of 1 to `letters` characters, each smoothed with the next shorter one's."""

    PARAMETER_GRID = {"half_life": (180, 60, math.inf), "prior": (1000, 100, 10_000), "letters": (3, 2)}

    def __init__(self, training: Histories, half_life: float, prior: float, letters: int) -> None:
        visits, self._prior = _count_visits(training, half_life), prior
        self._blocks = [f"cells{length}" for length in range(1, letters + 1)]
        self._shares = visits.sum(axis=0) / max(visits.sum(), 1e-9)
        self._visits_by_cell = sparse.vstack(
            [_encode_home_cells(training, block).T @ visits for block in self._blocks], "csr"
        )
        self._totals = self._visits_by_cell.sum(axis=1)

    def encode_users(self, histories: Histories) -> sparse.csr_array:
        """The weight of each home cell's counts in the user's shares, and in the last column that of everyone's."""
        columns, end = list[sparse.csr_array](), len(self._totals)
        remainders = np.ones(histories.shape[0])
        for block in reversed(self._blocks):
            cells = _encode_home_cells(histories, block)
            denominators = cells @ self._totals[end - cells.shape[1] : end] + self._prior
            columns.insert(0, sparse.diags_array(remainders / denominators) @ cells)
            remainders, end = remainders * self._prior / denominators, end - cells.shape[1]
        return sparse.hstack([*columns, sparse.csr_array(remainders[:, None])], "csr")

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        regional = (encoded_users[:, :-1] @ self._visits_by_cell)[:, item_indices].toarray()
        return regional + encoded_users[:, [-1]].toarray() * self._shares[item_indices]


class OwnTrips(BaselineRanker):
    """Ranks the user's own earlier items first, by frequency and recency, and the rest by popularity."""

    PARAMETER_GRID = {"own_half_life": (math.inf, 180, 30, 3), "half_life": (math.inf, 60)}

    def __init__(self, training: Histories, own_half_life: float, half_life: float) -> None:
        self._own_half_life = own_half_life
        popularity = _count_visits(training, half_life).sum(axis=0)
        self._popularity = popularity / max(popularity.max(), 1)

    def encode_users(self, histories: Histories) -> sparse.csr_array:
        own_scores = histories.count_events("trips", self._own_half_life)
        own_scores.data = np.log(own_scores.data) + 1000  # exceeds any popularity score, however decayed the count
        return own_scores

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        own_scores = encoded_users[:, item_indices].toarray()
        return own_scores + np.where(own_scores > 0, 1e-3, 1) * self._popularity[item_indices]


class MaxCoverage(BaselineRanker):
    """Max-Coverage (Silva et al. 2019): each next item is the one that covers the most users not yet covered."""

    PARAMETER_GRID = {"half_life": (math.inf, 180, 60, 20, 7)}
    GREEDY_ITEM_COUNT = 50  # the remaining items are ordered by popularity

    def __init__(self, training: Histories, half_life: float) -> None:
        self._visits = _count_visits(training, half_life).T.tocsr()

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        visits = self._visits[item_indices]
        uncovered, scores = np.ones(visits.shape[1]), np.zeros(len(item_indices))
        for rank in range(self.GREEDY_ITEM_COUNT):
            gains = visits @ uncovered
            best_index = gains.argmax()
            if gains[best_index] == 0:
                break
            scores[best_index] = self.GREEDY_ITEM_COUNT - rank
            uncovered[visits.indices[visits.indptr[best_index] : visits.indptr[best_index + 1]]] = 0
        return scores
