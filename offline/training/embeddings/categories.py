"""Learns LHRM's travel-related filter: the shopping categories that are associated with travel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from model.profiles import entry_format
from offline.data.event_log import EventLog
from offline.training.merging import sum_results
from offline.training.statistics.item_order import ItemColumns

SIGNIFICANCE_LEVEL = 0.01  # per test: the probability of keeping a category that is unrelated to travel
MAX_LABELS = 12


class LabelCounts(NamedTuple):
    """Users by the topic or place of their latest travel event."""

    travellers: np.ndarray  # [labels]
    shoppers: sparse.csr_array  # [categories, labels]


class CategoryCounts(NamedTuple):
    moments: np.ndarray  # [3, categories]: sums over its shoppers of their log travel event count to the power 0, 1, 2
    topics: LabelCounts
    places: LabelCounts


def count_categories(shard: EventLog, columns: ItemColumns, categories: np.ndarray) -> CategoryCounts:
    """`categories` has the sorted hashes of all categories."""
    is_shopping, user_count = shard.entry_kinds == entry_format.SHOP, len(shard.user_ids)
    hashes = entry_format.get_category_hash(shard.entries[is_shopping, 1])
    coordinates = np.searchsorted(categories, hashes[hashes != 0]), shard.entry_user_indices[is_shopping][hashes != 0]
    ones = np.ones(len(coordinates[0]), np.float32)
    shoppers = sparse.csr_array((ones, coordinates), shape=(len(categories), user_count)).sign()
    events = shard.find_travel_events(columns.keys)
    is_latest = np.diff(events.user_index, append=-1) != 0

    def count_labels(item_labels: np.ndarray) -> LabelCounts:
        triplets = np.ones(is_latest.sum()), (events.user_index[is_latest], item_labels[events.item_index[is_latest]])
        indicator = sparse.csr_array(triplets, shape=(user_count, item_labels.max() + 1))
        return LabelCounts(indicator.sum(axis=0), shoppers @ indicator)

    log_event_counts = np.log1p(np.bincount(events.user_index, minlength=user_count))
    moments = np.array([shoppers @ log_event_counts**power for power in range(3)])
    return CategoryCounts(moments, count_labels(columns.topic_codes), count_labels(columns.place_codes))


def find_travel_categories(shard_counts: Sequence[CategoryCounts], categories: np.ndarray) -> np.ndarray | None:
    """Hashes of the categories whose shoppers travel more, or to other places or topics, than shoppers overall.

    None if no category is significant, as with little data: nothing is filtered then.
    """
    counts = sum_results(shard_counts)
    if np.count_nonzero(counts.moments[0]) < 2 or not counts.topics.travellers.any():
        return None
    is_related = _has_higher_travel_rate(*counts.moments)
    is_related |= _has_different_label_distribution(counts.topics) | _has_different_label_distribution(counts.places)
    return categories[is_related] if is_related.any() else None


def _has_higher_travel_rate(counts: np.ndarray, totals: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """A z-test of each category's shoppers against those of the average category, who are equally active."""
    mean = totals.sum() / counts.sum()
    deviation = np.sqrt(max(squares.sum() / counts.sum() - mean**2, 0))
    return (totals - counts * mean) > stats.norm.isf(SIGNIFICANCE_LEVEL) * deviation * np.sqrt(counts) + 1e-6


def _has_different_label_distribution(counts: LabelCounts) -> np.ndarray:
    """A G-test of the most frequent labels of each category's shoppers against all shoppers'."""
    top_labels = np.argsort(-counts.travellers, kind="stable")[: min(np.count_nonzero(counts.travellers), MAX_LABELS)]
    observed = counts.shoppers[:, top_labels].toarray()
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / max(observed.sum(), 1)
    statistic = 2 * (observed * np.log(np.maximum(observed, 1e-9) / np.maximum(expected, 1e-9))).sum(axis=1)
    return statistic > stats.chi2.isf(SIGNIFICANCE_LEVEL, max(len(top_labels) - 1, 1))
