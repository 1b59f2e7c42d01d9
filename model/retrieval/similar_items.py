"""The items that are most similar to one item: retrieved from the index or by place, and then scored exactly."""

import math
from collections.abc import Callable

import numpy as np

from model.algorithms.glohorec.hotel_features import POPULARITY, QUALITY, TOPICS
from model.artifacts.bundle import Bundle
from model.context.catalogue import HOTEL_ROW, LOG_PRICE, MISSING_VALUE, PLACE, TOPIC, ItemTables, get_pool
from model.kernels.jit import jit_kernel
from model.kernels.prefetch import PREFETCH_DISTANCE, prefetch_row

# The item's topic outweighs all that follow it, and so does its place: a substitute is the same kind of item, nearby.
TOPIC_WEIGHT, PLACE_WEIGHT, PRICE_WEIGHT, REVIEW_TOPIC_WEIGHT, REPUTATION_WEIGHT = 7, 3.5, 1, 1, 1
TOTAL_WEIGHT = TOPIC_WEIGHT + PLACE_WEIGHT + PRICE_WEIGHT + REVIEW_TOPIC_WEIGHT + REPUTATION_WEIGHT
# Up to this many eligible items are all scored. With more, these are the most popular, and the index adds others.
MAX_EXACT_ITEMS = 5_000
SEARCH_K = 4_000
MIN_NEIGHBOURS, NEIGHBOURS_PER_ITEM, MAX_NEIGHBOURS = 100, 4, 4_000

# The first `limit` eligible items of a pool, and the count of items read.
type ItemCollector = Callable[[np.ndarray, int], tuple[np.ndarray, int]]


class SimilarItemSearch:
    """LHRM's vectors are learned from travel events, so they give the similarity unless reviews dominate."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    def score_candidates(
        self, tables: ItemTables, item_index: int, pool: np.ndarray | None, k: int, depth: int, collect: ItemCollector
    ) -> tuple[np.ndarray, np.ndarray]:
        """Candidates from `pool`, or if it is None from all items, and their similarities, which are at most 1.

        The order of the best `depth` does not depend on `depth`, so pages of `k` items are consistent.
        """
        sizes = self._bundle.manifest.sizes
        candidates = None if pool is None else collect(pool, len(pool))[0]
        if sizes.get("reviews", 0) > sizes.get("travel_events", 0):
            candidates = _retrieve_by_content(tables, item_index, depth, collect) if candidates is None else candidates
            return candidates, _compute_content_similarities(self._bundle, tables, item_index, candidates)
        origin = self._bundle.similarity_origin
        target = tables.vectors[item_index, : len(origin)] - origin
        candidates = self._retrieve_by_vector(tables, target, k, collect) if candidates is None else candidates
        return candidates, _compute_cosines(tables.vectors, candidates, target, origin)

    def _retrieve_by_vector(self, tables: ItemTables, target: np.ndarray, k: int, collect: ItemCollector) -> np.ndarray:
        pool = get_pool(tables, 0)
        popular_items, read_count = collect(pool, MAX_EXACT_ITEMS)
        other_items = pool[max(read_count, tables.trained_item_count) :]  # new items are not in the index
        if read_count < tables.trained_item_count:
            # The index knows no filter, so the fewer items are eligible, the more neighbours it must return.
            limit = min(max(MIN_NEIGHBOURS, NEIGHBOURS_PER_ITEM * k) * read_count // MAX_EXACT_ITEMS, MAX_NEIGHBOURS)
            index = self._bundle.similarity_index
            neighbours = np.array(index.find_neighbours(target.tolist(), limit, SEARCH_K + limit), np.int32)
            other_items = np.concatenate([neighbours[neighbours >= read_count], other_items])
        return np.concatenate([popular_items, collect(other_items, 2 * MAX_EXACT_ITEMS)[0]])


def _retrieve_by_content(tables: ItemTables, item_index: int, depth: int, collect: ItemCollector) -> np.ndarray:
    place, topic = tables.labels[item_index, [PLACE, TOPIC]].tolist()
    local_items = collect(get_pool(tables, place), MAX_EXACT_ITEMS if place else 0)[0]
    substitutes = local_items[tables.labels[local_items, TOPIC] == topic]
    if len(substitutes) >= depth:  # they outrank every other item
        return substitutes
    pool = get_pool(tables, 0)
    same_topic_items = collect(pool[(tables.labels[:, TOPIC] == topic)[pool]], MAX_EXACT_ITEMS)[0]
    other_items = pool if len(same_topic_items) < depth else pool[:0]
    return collect(np.concatenate([local_items, same_topic_items, other_items]), 2 * MAX_EXACT_ITEMS)[0]


def _compute_content_similarities(
    bundle: Bundle, tables: ItemTables, item_index: int, candidates: np.ndarray
) -> np.ndarray:
    """A weighted mean of terms in [0, 1]. A term is 1/2 if either item lacks its input."""
    labels, log_prices = tables.labels.take(candidates, axis=0), tables.numeric_columns[candidates, LOG_PRICE]
    target_labels, target_log_price = tables.labels[item_index], tables.numeric_columns[item_index, LOG_PRICE]
    has_prices = (log_prices != MISSING_VALUE) & (target_log_price != MISSING_VALUE)
    scores = (
        TOPIC_WEIGHT * (labels[:, TOPIC] == target_labels[TOPIC])
        + PLACE_WEIGHT * (labels[:, PLACE] == target_labels[PLACE])
        + PRICE_WEIGHT * np.where(has_prices, 1 / (1 + 4 * (log_prices - target_log_price) ** 2), 0.5)
    )
    review_scores = np.full(len(candidates), (REVIEW_TOPIC_WEIGHT + REPUTATION_WEIGHT) / 2)
    if bundle.hotel_model and target_labels[HOTEL_ROW] >= 0:
        is_hotel, features = labels[:, HOTEL_ROW] >= 0, bundle.hotel_model.features.hotels
        hotels, target = features.take(labels[is_hotel, HOTEL_ROW], axis=0), features[target_labels[HOTEL_ROW]]
        topics = np.ascontiguousarray(hotels[:, TOPICS])
        cosines = _compute_cosines(
            topics, np.arange(len(hotels), dtype=np.int32), target[TOPICS], np.zeros_like(target[TOPICS])
        )
        closeness = sum(1 / (1 + (hotels[:, column] - target[column]) ** 2) for column in (POPULARITY, QUALITY)) / 2
        review_scores[is_hotel] = REVIEW_TOPIC_WEIGHT * (1 + cosines) / 2 + REPUTATION_WEIGHT * closeness
    return (scores + review_scores) / TOTAL_WEIGHT


@jit_kernel
def _fill_cosines(
    vectors: np.ndarray, rows: np.ndarray, direction: np.ndarray, origin: np.ndarray, out: np.ndarray
) -> None:
    for index in range(len(rows)):
        prefetch_row(vectors, rows[min(index + PREFETCH_DISTANCE, len(rows) - 1)])
        vector, product, squared_norm = vectors[rows[index]], np.float32(0), np.float32(0)
        for column in range(len(origin)):
            centred = vector[column] - origin[column]
            product, squared_norm = product + centred * direction[column], squared_norm + centred * centred
        out[index] = product / (math.sqrt(squared_norm) + 1e-9)


def _compute_cosines(vectors: np.ndarray, rows: np.ndarray, target: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The cosine of `target` with each of `rows` of `vectors`, cut to the length of `origin` and centred on it."""
    cosines = np.empty(len(rows))
    _fill_cosines(vectors, rows, (target / (np.linalg.norm(target) + 1e-9)).astype(np.float32), origin, cosines)
    return cosines
