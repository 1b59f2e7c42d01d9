"""LHRM's item inputs: embeddings, attributes, and each item's group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from model.algorithms.lhrm import hash_item_attributes
from model.records.fields import normalize_name
from model.records.record_types import Item
from offline.settings import TrainingSettings
from offline.training.statistics.counts import ItemStatistics
from offline.training.statistics.interactions import Interactions
from offline.training.statistics.sparse_rows import find_top_products
from offline.training.statistics.travellers import TravellerGroups

NEIGHBOUR_COUNT, GROUP_ITEM_COUNT = 6, 10
FOLD_COUNT, SERVING_FOLD = 3, 2  # see ItemInputs


@dataclass(frozen=True)
class ItemInputs:
    """Item groups exist for three folds: even user indices, odd ones, and SERVING_FOLD. -1 pads a short group.

    The groups of folds 0 and 1 are counted on the other fold's users, or a user's own click would leak the label.
    Those of SERVING_FOLD are counted on all users.
    """

    embeddings: np.ndarray  # [items, D] from skip-gram over travel sequences
    topics: np.ndarray
    neighbours: np.ndarray  # [3, items, NEIGHBOUR_COUNT] by item-to-item co-occurrence
    group_items: np.ndarray  # [3, clusters, GROUP_ITEM_COUNT]
    attribute_keys: np.ndarray
    attributes: sparse.csr_array  # [items, item tokens]: the attributes, then an id token for each of the first items


class ItemGroups(NamedTuple):
    neighbours: np.ndarray
    group_items: np.ndarray


def find_item_groups(
    fold: int, interactions: Interactions, travellers: TravellerGroups, members: np.ndarray, settings: TrainingSettings
) -> ItemGroups:
    rows = np.flatnonzero((interactions.user_indices % 2 != fold) & settings.item_group)
    matrix, clusters = interactions.matrix[rows], travellers.build_cluster_indicator(len(members))[:, rows]
    neighbours = find_top_products(sparse.csr_array(matrix.T), matrix, NEIGHBOUR_COUNT, np.arange(matrix.shape[1]))
    return ItemGroups(neighbours.columns, find_top_products(clusters, matrix, GROUP_ITEM_COUNT).columns)


def build_item_inputs(
    items: list[Item],
    statistics: ItemStatistics,
    embeddings: np.ndarray,
    folds: Sequence[ItemGroups],
    vector_count: int,
) -> ItemInputs:
    """At most `vector_count` attributes, and as many items, get a vector of their own."""
    item_count, (neighbours, group_items) = len(items), zip(*folds, strict=True)
    _, topics = np.unique([normalize_name(item.topic) for item in items], return_inverse=True)
    keys_by_item = [hash_item_attributes(item) for item in items]
    rows = np.repeat(np.arange(item_count), [len(keys) for keys in keys_by_item])
    all_keys = np.array([key for keys in keys_by_item for key in keys], np.int64)
    distinct_keys, key_counts = np.unique(all_keys, return_counts=True)
    attribute_count = min((key_counts > 1).sum(), vector_count)
    keys = np.sort(distinct_keys[np.argsort(-key_counts, kind="stable")[:attribute_count]])
    is_known = np.isin(all_keys, keys)
    rows, columns = rows[is_known], np.searchsorted(keys, all_keys[is_known])
    id_tokens = np.arange(min(statistics.interacted_item_count, vector_count))
    weights = np.concatenate([np.bincount(rows)[rows] ** -0.5, np.ones(len(id_tokens))]).astype(np.float32)
    coordinates = np.concatenate([rows, id_tokens]), np.concatenate([columns, len(keys) + id_tokens])
    attributes = sparse.csr_array((weights, coordinates), shape=(item_count, len(keys) + len(id_tokens)))
    return ItemInputs(embeddings, topics, np.stack(neighbours), np.stack(group_items), keys, attributes)
