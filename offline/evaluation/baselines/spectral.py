"""A truncated SVD of the degree-normalized matrix of users by products and travel items."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from offline.evaluation.baselines.ranker import BaselineRanker
from offline.evaluation.histories import Histories


class Spectral(BaselineRanker):
    """Each dimension is weighted by its singular value to the `power`, and each item by its degree to the `bias`."""

    PARAMETER_GRID = {"rank": (64, 16), "power": (4, 8, 2), "bias": (0.3, 0.5, 0.15)}

    def __init__(self, training: Histories, rank: int, power: float, bias: float) -> None:
        matrix = _build_indicator(training)
        user_degrees, degrees = np.maximum(matrix.sum(axis=1), 1), np.maximum(matrix.sum(axis=0), 1)
        normalized = sparse.diags_array(user_degrees**-0.5) @ matrix @ sparse.diags_array(degrees**-0.5)
        # The spectrum is flat, so the default number of iterations would give much worse vectors.
        rank = min(rank, *matrix.shape)
        _, singular_values, components = randomized_svd(normalized, rank, n_oversamples=32, n_iter=30, random_state=0)
        self._input_vectors = components.T * degrees[:, None] ** -0.5
        self._item_vectors = components.T * singular_values**power * degrees[:, None] ** bias

    def encode_users(self, histories: Histories) -> np.ndarray:
        return _build_indicator(histories) @ self._input_vectors

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        return encoded_users @ self._item_vectors[item_indices].T


def _build_indicator(histories: Histories) -> sparse.csr_array:
    return sparse.hstack([histories.count_events("trips"), histories.count_events("products")], "csr").sign()
