"""Alternating least squares from the `implicit` library, on both domains at once."""

from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from offline.evaluation.baselines.ranker import BaselineRanker
from offline.evaluation.histories import Histories


class Als(BaselineRanker):
    """Travel items, products, categories, attributes and cells are all columns, so a cold user has factors too."""

    PARAMETER_GRID = {"factors": (128, 32), "alpha": (160, 640), "shrinkage": (2, 0.7, 5), "source": (0.03, 0.3)}
    REQUIRED_MODULES = ("implicit",)

    def __init__(self, training: Histories, factors: int, alpha: float, shrinkage: float, source: float) -> None:
        """Confidence is `alpha` for travel and `alpha * source` otherwise. The L2 penalty is `alpha * shrinkage`."""
        from implicit.cpu.als import AlternatingLeastSquares

        item_count = training.blocks["trips"].stop
        # Most products and cells have only one user, so they carry no collaborative information.
        is_shared = np.bincount(training.count_events().indices, minlength=training.shape[1]) > 1
        self._columns = np.flatnonzero(is_shared | (np.arange(training.shape[1]) < item_count))
        self._weights = np.where(self._columns < item_count, alpha, alpha * source)
        with threadpool_limits(1, "blas"):  # implicit has its own thread pool, and requires single-threaded BLAS
            self._model = AlternatingLeastSquares(factors, alpha * shrinkage, random_state=0)
            self._model.fit(self._build_confidence_matrix(training), show_progress=False)

    def encode_users(self, histories: Histories) -> np.ndarray:
        """Fold-in: the exact user factors for the history at request time."""
        with threadpool_limits(1, "blas"):
            return self._model.recalculate_user(np.arange(histories.shape[0]), self._build_confidence_matrix(histories))

    def score_items(self, encoded_users: Any, item_indices: np.ndarray) -> np.ndarray:
        return encoded_users @ self._model.item_factors[item_indices].T

    def _build_confidence_matrix(self, histories: Histories) -> sparse.csr_matrix:
        counts = histories.count_events()[:, self._columns]
        confidence = (1 + self._weights[counts.indices] * np.log1p(counts.data)).astype(np.float32)
        csr_indices = (counts.indices.astype(np.int32), counts.indptr.astype(np.int32))
        return sparse.csr_matrix((confidence, *csr_indices), shape=counts.shape)
