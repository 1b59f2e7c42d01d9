"""Ranking metrics and their confidence intervals.

One user's cases are correlated, so the bootstrap resamples users and not cases.
"""

from collections.abc import Collection, Hashable, Sequence

import msgspec
import numpy as np
from scipy import sparse

RESAMPLE_COUNT = 1000
COVERAGE_RESAMPLE_COUNT = 200
Z_95 = 1.96


class Estimate(msgspec.Struct, frozen=True):
    """A metric with its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def compute_ndcg(
    lists: Sequence[Sequence[Hashable]], relevant_items: Sequence[Collection[Hashable]], k: int
) -> np.ndarray:
    """NDCG@k of each list, with a gain of 1 per relevant item. It is above 0 exactly when the list has a hit."""
    discount = 1 / np.log2(2 + np.arange(k))
    ideal_dcg = np.cumsum(discount)
    scores = np.zeros(len(lists))
    for case_index, (ranked_items, relevant) in enumerate(zip(lists, relevant_items, strict=True)):
        if hit_ranks := [rank for rank, item in enumerate(ranked_items[:k]) if item in relevant]:
            scores[case_index] = discount[hit_ranks].sum() / ideal_dcg[min(len(relevant), k) - 1]
    return scores


def bootstrap_mean(values: np.ndarray, user_indices: np.ndarray) -> Estimate:
    """The mean of one value per case, with a percentile bootstrap interval. Pass differences for a paired one."""
    _, case_user_indices = np.unique(user_indices, return_inverse=True)
    sums, counts = np.bincount(case_user_indices, values), np.bincount(case_user_indices)
    rng = np.random.default_rng(0)
    resamples = (rng.integers(len(sums), size=len(sums)) for _ in range(RESAMPLE_COUNT))
    low, high = np.quantile([sums[resample].sum() / counts[resample].sum() for resample in resamples], [0.025, 0.975])
    return Estimate(float(values.mean()), float(low), float(high))


def estimate_coverage(lists: Sequence[Sequence[Hashable]], user_indices: np.ndarray, catalogue_size: int) -> Estimate:
    """The share of the catalogue that appears in at least one list."""
    _, case_user_indices = np.unique(user_indices, return_inverse=True)
    index_by_item: dict[Hashable, int] = {}
    item_indices = [
        index_by_item.setdefault(item, len(index_by_item)) for ranked_items in lists for item in ranked_items
    ]
    item_user_indices = np.repeat(case_user_indices, [len(ranked_items) for ranked_items in lists])
    user_count = case_user_indices.max() + 1
    impressions = sparse.csr_array(
        (np.ones(len(item_indices)), (item_indices, item_user_indices)), shape=(len(index_by_item), user_count)
    )
    rng = np.random.default_rng(0)
    resamples = (
        np.bincount(rng.integers(user_count, size=user_count), minlength=user_count)
        for _ in range(COVERAGE_RESAMPLE_COUNT)
    )
    # A resample omits a third of the users, so its coverage is biased low: only the standard deviation is used.
    margin = Z_95 * float(np.std([np.count_nonzero(impressions @ resample) for resample in resamples])) / catalogue_size
    value = len(index_by_item) / catalogue_size
    return Estimate(value, max(value - margin, 0.0), min(value + margin, 1.0))
