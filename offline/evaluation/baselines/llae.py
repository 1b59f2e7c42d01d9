"""The low-rank linear auto-encoder of Li et al. (2019), which reconstructs a user's travel from their other events."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from offline.evaluation.baselines.ranker import BaselineRanker
from offline.evaluation.histories import Histories

ATTRIBUTE_DIMENSIONS = 256
ITERATION_COUNT = 3


class Llae(BaselineRanker):
    """A user's input is their products, categories, attributes and cells, and with `trips` their travel items too."""

    PARAMETER_GRID = {"trips": (True, False), "encoder": (0.1, 0.02, 0.5), "penalty": (10, 100), "rank": (32, 4)}

    def __init__(self, training: Histories, trips: bool, encoder: float, penalty: float, rank: int) -> None:
        self._first_column = 0 if trips else training.blocks["trips"].stop
        behaviour = training.count_events("trips").minimum(1)
        traveller_indices = np.flatnonzero(np.diff(behaviour.indptr))
        attributes = self._build_attributes(training)[traveller_indices]
        # The method expects a few dense attributes, but a shop has millions of sparse ones.
        self._projection = randomized_svd(
            attributes, min(ATTRIBUTE_DIMENSIONS, *attributes.shape), n_iter=2, random_state=0
        )[2].T
        self._weights = solve_weights(
            behaviour[traveller_indices].T, (attributes @ self._projection).T, encoder, penalty, rank
        )

    def encode_users(self, histories: Histories) -> np.ndarray:
        return self._build_attributes(histories) @ self._projection

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        return encoded_users @ self._weights[:, item_indices]

    def _build_attributes(self, histories: Histories) -> sparse.csr_array:
        # The constant column lets the model learn popularity, the only prediction for a user with no events.
        counts = histories.count_events()[:, self._first_column :].log1p()
        return normalize(sparse.hstack([counts, np.ones((counts.shape[0], 1))], format="csr"))


def solve_weights(
    behaviour: sparse.sparray, attributes: np.ndarray, encoder: float, penalty: float, rank: int
) -> np.ndarray:
    """W [attributes, items] for behaviour X [items, users] and attributes S [attributes, users].

    It minimises |X - W'S|² + encoder |WX - S|² + penalty (W's squared singular values beyond the first `rank`), by
    solving (SS' + penalty VV') W + W (encoder XX') = (1 + encoder) SX' alternately with V, W's trailing left
    singular vectors.
    """
    target = behaviour @ attributes.T
    # XX' is [items, items]. W lies almost entirely in this much smaller subspace, and entirely when items are few.
    basis = np.linalg.qr(np.hstack([target, behaviour @ (behaviour.T @ target)]))[0]
    projected = behaviour.T @ basis
    right_values, right = np.linalg.eigh(encoder * projected.T @ projected)
    basis = basis @ right
    target, gram = (1 + encoder) * target.T @ basis, attributes @ attributes.T
    trailing = np.eye(len(attributes))
    for _ in range(ITERATION_COUNT):
        left_values, left = np.linalg.eigh(gram + penalty * trailing @ trailing.T)
        weights = left @ (left.T @ target / np.maximum(left_values[:, None] + right_values, 1e-9))
        trailing = np.linalg.eigh(weights @ weights.T)[1][:, : max(len(attributes) - rank, 0)]
    return weights @ basis.T
