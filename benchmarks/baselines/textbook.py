"""The textbook recommender that the peers run: recent tokens, their mean, the nearest centroid, one top-20 search.

It uses the vectors and the user tower of Tripcast's bundle. It has no attention, scorer, rules or reasons, and does
not store the embedding, all of which reduces its cost. It imports nothing from Tripcast.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import geohash
import msgspec
import numpy as np

K = 20
TARGET_RECALL = 0.95
TOKEN_LIMITS = {"shop": 64, "cells": 16, "trips": 48}  # Tripcast's limits; a shopping event is two tokens


class Names(msgspec.Struct):
    width: int
    tokens: dict[str, dict[str, int]]  # a row of the token vectors, by kind and name
    items: list[str]


def load_names(directory: Path) -> Names:
    return msgspec.json.decode((directory / "names.json").read_bytes(), type=Names)


def load_matrix(directory: Path, name: str, width: int) -> np.ndarray:
    return np.fromfile(directory / f"{name}.f32", np.float32).reshape(-1, width)


def update_profile(profile: dict | None, event: dict) -> dict:
    profile = profile or {kind: [] for kind in TOKEN_LIMITS}
    if "category" in event:
        kind, tokens = "shop", [event["item_id"], event["category"]]
    elif "item_id" in event:
        kind, tokens = "trips", [event["item_id"]]
    else:
        kind, tokens = "cells", [geohash.encode(event["lat"], event["lon"], 5)]
    profile[kind] = (profile[kind] + tokens)[-TOKEN_LIMITS[kind] :]
    return profile


class UserEncoder:
    def __init__(self, directory: Path) -> None:
        self.names = load_names(directory)
        self.token_vectors, self.side_vectors, self.centroids = (
            load_matrix(directory, name, self.names.width) for name in ("tokens", "sides", "centroids")
        )
        self.half_norms, self.first_bias, self.second_bias = (
            load_matrix(directory, name, 1).ravel() for name in ("half_norms", "first_bias", "second_bias")
        )
        self.first = load_matrix(directory, "first", 2 * self.names.width)
        self.second = load_matrix(directory, "second", len(self.first) + 2 * self.names.width)

    def encode_user(self, profile: dict) -> np.ndarray:
        """Return the user's query vector, and set `profile["cluster"]`."""
        source_rows = self._find_rows(profile, "shop") + self._find_rows(profile, "cells")
        rows = source_rows + self._find_rows(profile, "trips")
        embedding = self.token_vectors.take(source_rows, axis=0).sum(axis=0) / max(len(source_rows), 1)
        profile["cluster"] = int((self.centroids @ embedding - self.half_norms).argmax())
        side_vector = self.side_vectors.take(rows, axis=0).sum(axis=0) / max(len(rows), 1) ** 0.5
        tower_input = np.concatenate([embedding, side_vector])
        hidden = np.maximum(self.first @ tower_input + self.first_bias, 0)
        return self.second @ np.concatenate([hidden, tower_input]) + self.second_bias

    def _find_rows(self, profile: dict, kind: str) -> list[int]:
        return [row for row in map(self.names.tokens[kind].get, profile[kind]) if row is not None]


class Recommender:
    def __init__(self, directory: Path, find_top_items: Callable[[np.ndarray], tuple[list[int], list[float]]]) -> None:
        self._encoder, self._find_top_items = UserEncoder(directory), find_top_items

    def process_event(self, profile: dict | None, event: dict) -> tuple[dict, dict]:
        """Return the updated profile, and the recommendation to publish."""
        profile, item_ids = update_profile(profile, event), self._encoder.names.items
        item_indices, scores = self._find_top_items(self._encoder.encode_user(profile))
        items = [
            {"item_id": item_ids[item_index], "score": score}
            for item_index, score in zip(item_indices, scores, strict=True)
            if item_index >= 0
        ]
        return profile, {
            "user_id": event["user_id"],
            "as_of": event["ts"],
            "cluster": profile["cluster"],
            "items": items,
        }


def compute_thresholds(queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The least score of each query's exact top `K`, less a tolerance so that a tie counts as found."""
    return np.array([np.partition(items @ query, -K)[-K] for query in queries]) - 1e-5


def compute_recall(
    results: Sequence[Sequence[int]], queries: np.ndarray, items: np.ndarray, thresholds: np.ndarray
) -> float:
    """Recall@`K` of one list of item indices per query. Padding and repeated items are misses."""
    hit_count = sum(
        np.count_nonzero(items[list(set(item_indices) - {-1})] @ query >= threshold)
        for item_indices, query, threshold in zip(results, queries, thresholds, strict=True)
    )
    return int(hit_count) / (K * len(queries))
