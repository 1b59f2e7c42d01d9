"""The Python peers' searches for the top items, and their tuning. usage: item_search.py MODEL

Tuning writes `searches.json`, and the k-means lists that the Kafka Streams peer uses too. Graph indexes and Annoy are
not candidates: on these vectors they need several times as long as an inverted file to reach the same recall.
"""

import math
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import faiss
import msgspec
import numpy as np

from benchmarks.baselines.textbook import TARGET_RECALL, K, compute_recall, compute_thresholds, load_matrix, load_names

_LISTS_PER_ROOT = (0.5, 1, 2, 4)  # times the square root of the item count


class Search(msgspec.Struct):
    kind: str  # "exact", "ivf", or "pq": a scan of 4-bit codes, whose best `breadth * K` items are scored exactly
    list_count: int = 1
    breadth: int = 1  # for "ivf", the number of lists probed
    recall: float = 0
    us_per_query: float = 0


class ItemSearch:
    def __init__(self, directory: Path, search: Search, width: int) -> None:
        items = load_matrix(directory, "items", width)
        self._kind = search.kind
        if search.kind == "exact":
            self._index = faiss.IndexFlatIP(width)
            self._index.add(items)
        elif search.kind == "pq":
            self._index = faiss.index_factory(width, f"PQ{width // 2}x4fs,RFlat", faiss.METRIC_INNER_PRODUCT)
            self._index.train(items)
            self._index.add(items)
        else:
            quantizer = faiss.IndexFlatIP(width)
            quantizer.add(load_matrix(directory, f"list-centroids-{search.list_count}", width))
            self._index = faiss.IndexIVFFlat(quantizer, width, search.list_count, faiss.METRIC_INNER_PRODUCT)
            # `add` would assign items by inner product, and a query would then need several times as many lists.
            assignments = np.fromfile(directory / f"list-assignments-{search.list_count}.i32", np.int32).astype(int)
            self._index.add_core(len(items), faiss.swig_ptr(items), None, faiss.swig_ptr(assignments))
        self.set_breadth(search.breadth)

    @classmethod
    def load_fastest(cls, directory: Path) -> ItemSearch:
        searches = msgspec.json.decode((directory / "searches.json").read_bytes(), type=list[Search])
        return cls(directory, searches[0], load_names(directory).width)

    def set_breadth(self, breadth: int) -> None:
        if self._kind == "pq":
            self._index.k_factor = breadth
        elif self._kind == "ivf":
            self._index.nprobe = breadth

    def find_top_items(self, query: np.ndarray) -> tuple[list[int], list[float]]:
        """Item indices and scores, best first. A short result is padded with the index -1."""
        scores, indices = self._index.search(query[None], K)
        return indices[0].tolist(), scores[0].tolist()


def tune_searches(directory: Path) -> Iterator[Search]:
    """Each candidate with the least breadth that reaches `TARGET_RECALL` on the exported queries."""
    width = load_names(directory).width
    items, queries = (load_matrix(directory, name, width) for name in ("items", "queries"))
    thresholds = compute_thresholds(queries, items)
    list_counts = [math.ceil(factor * len(items) ** 0.5) for factor in _LISTS_PER_ROOT]
    for list_count in (1, *list_counts):
        _write_lists(directory, items, list_count)

    def tune_search(search: Search) -> Search:
        index = ItemSearch(directory, search, width)

        @cache
        def measure_recall(breadth: int) -> float:
            index.set_breadth(breadth)
            return compute_recall([index.find_top_items(query)[0] for query in queries], queries, items, thresholds)

        upper_bound = 1
        while measure_recall(upper_bound) < TARGET_RECALL:
            upper_bound *= 2
        search.breadth = bisect_left(range(upper_bound), TARGET_RECALL, upper_bound // 2 + 1, key=measure_recall)
        search.recall = round(measure_recall(search.breadth), 4)
        index.set_breadth(search.breadth)
        search.us_per_query = round(min(_time_queries(index, queries[:200]) for _ in range(3)), 1)
        return search

    return map(tune_search, [Search("exact"), Search("pq"), *(Search("ivf", count) for count in list_counts)])


def _time_queries(index: ItemSearch, queries: np.ndarray) -> float:
    start_s = time.process_time()
    for query in queries:
        index.find_top_items(query)
    return (time.process_time() - start_s) / len(queries) * 1e6


def _write_lists(directory: Path, items: np.ndarray, list_count: int) -> None:
    kmeans = faiss.Kmeans(items.shape[1], list_count, niter=15, min_points_per_centroid=1, max_points_per_centroid=128)
    kmeans.train(items)
    kmeans.centroids.tofile(directory / f"list-centroids-{list_count}.f32")
    kmeans.assign(items)[1].astype(np.int32).tofile(directory / f"list-assignments-{list_count}.i32")


if __name__ == "__main__":
    model_directory = Path(sys.argv[1])
    fastest_first = sorted(tune_searches(model_directory), key=lambda search: search.us_per_query)
    (model_directory / "searches.json").write_bytes(msgspec.json.encode(fastest_first))
