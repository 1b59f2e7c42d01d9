"""Checks a stored bundle's arrays and index. Kernels and Annoy read them with no bounds checks.

Every function raises ValueError with the name of the array at fault.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from model.algorithms.glohorec.hotel_claims import ANY_TOPIC_WORD
from model.algorithms.glohorec.hotel_features import BASE_FEATURES, USER_COMPONENTS
from model.artifacts.feature_schema import CONTEXT_FEATURE_COUNT, FEATURE_COUNT, SEASONAL_PERIODS_MS
from model.artifacts.item_columns import AVAILABLE, HOTEL_ROW, LABEL_COUNT, NUMBER_COUNT, PLACE, TOPIC
from model.artifacts.parameters import (
    CANDIDATE_LIMIT_NAMES,
    EXHAUSTIVE_LIMITS,
    HEAD_COUNT,
    HIDDEN_UNIT_COUNT,
    INDEX,
    ITEM_FEATURE_COUNT,
    MAX_CANDIDATE_LIMITS,
)
from model.artifacts.precomputed import PrecomputedMetadata
from model.kernels.simd import SIMD_WIDTH

Arrays = Mapping[str, np.ndarray]
# Array name -> dtype and dimensions. A named dimension has the same size in every array.
Schema = dict[str, tuple[str, *tuple[int | str, ...]]]

MAX_SEARCH_K = 2**30  # Annoy takes a C int, to which `ItemIndex.find_top_items` adds
_NONEMPTY_DIMENSIONS = {"items", "width", "clusters", "probes", "shortlists", "slots", "hotels", "contexts"}
_NONFINITE_ARRAYS = {"items.prices", "attributes.keys"}

_SCHEMA: Schema = {
    "item_vectors": ("float32", "items", "width"),
    "item_signals": ("float32", "items", ITEM_FEATURE_COUNT),
    "blank_user": ("float32", "width"),
    "chosen": ("int64",),
    "popular": ("int64",),
    "vocabulary.table": ("int64", "slots", 2),
    "vocabulary.filters": ("bool",),
    "vocabulary.long_term": ("bool",),
    "groups.token_vectors": ("float32", "tokens", "width"),
    "groups.centroids.vectors": ("float32", "clusters", "width"),
    "groups.centroids.half_norms": ("float32", "clusters"),
    "groups.members": ("float32", "clusters", "members", "width"),
    "lhrm.attention": ("float32", "width", "width"),
    "lhrm.side_vectors": ("float32", "side_tokens", "width"),
    "lhrm.attribute_keys": ("int64", "attributes"),
    "lhrm.attribute_vectors": ("float32", "attributes", "width"),
    "evidence.by_token.items": ("int32", "token_entries"),
    "evidence.by_token.lifts": ("float32", "token_entries"),
    "evidence.by_cluster.items": ("int32", "cluster_entries"),
    "evidence.by_cluster.lifts": ("float32", "cluster_entries"),
    "evidence.group_vectors": ("float32", "cluster_entries", "width"),
    "evidence.token_mainstream": ("float32", "tokens"),
    "evidence.rhythms": ("float32", "items", 2 * len(SEASONAL_PERIODS_MS)),
    "blend.linear": ("float32", HEAD_COUNT, FEATURE_COUNT),
    "blend.hidden": ("float32", HEAD_COUNT, HIDDEN_UNIT_COUNT, FEATURE_COUNT),
    "blend.context": ("float32", HEAD_COUNT, HIDDEN_UNIT_COUNT, CONTEXT_FEATURE_COUNT),
    "blend.bias": ("float32", HEAD_COUNT, HIDDEN_UNIT_COUNT),
    "blend.output": ("float32", HEAD_COUNT, HIDDEN_UNIT_COUNT),
    "blend.bounds": ("float32", HEAD_COUNT, 2, ITEM_FEATURE_COUNT),
    "graph.token_vectors": ("uint16", "tokens", "rank"),
    "graph.item_vectors": ("uint16", "items", "rank"),
    "graph.prototypes": ("float32", "shortlists", "rank"),
    "graph.shortlists": ("int32", "shortlists", "shortlist_length"),
    "segments.place_offsets": ("float32", "tokens"),
    "bookings.is_exclusive": ("bool", "topics"),
    "search.prototypes": ("float32", "prototypes", "width"),
    "search.probes": ("float32", "probes", "width"),
    "search.breadths": ("int64", len(CANDIDATE_LIMIT_NAMES)),
    "search.search_k": ("int64",),
}


class _HotelMetadata(msgspec.Struct):
    item_ids: list[str]
    place_names: list[str | None]
    topic_words: list[list[str]]
    contexts: dict[str, int]
    revisit: float


def validate_arrays(arrays: Arrays, item_count: int) -> None:
    """The arrays of `Bundle`, by their stored names."""
    sizes = _check_schema(arrays, _SCHEMA, {"items": (item_count, "the item list")})
    width = sizes["width"]
    if width % 8:
        raise ValueError(f"item_vectors has width {width}, expected a multiple of 8")
    if sizes["rank"] % SIMD_WIDTH:
        raise ValueError(f"graph.token_vectors has width {sizes['rank']}, expected a multiple of {SIMD_WIDTH}")
    for tower in ("lhrm.user_tower", "lhrm.item_tower"):
        first_layer: Schema = {
            f"{tower}.first": ("float32", "hidden", 2 * width),
            f"{tower}.first_bias": ("float32", "hidden"),
        }
        input_size = _check_schema(arrays, first_layer)["hidden"] + 2 * width
        _check_schema(
            arrays, {f"{tower}.second": ("float32", width, input_size), f"{tower}.second_bias": ("float32", width)}
        )
    _check_lift_matrix(arrays, "evidence.by_token", sizes["tokens"], item_count)
    _check_lift_matrix(arrays, "evidence.by_cluster", sizes["clusters"], item_count)
    # Kernels check place and topic codes against the catalogue, which has at most one of each per item.
    _check_log_lift_matrix(arrays, "segments.places", sizes["tokens"], item_count + 1)
    _check_log_lift_matrix(arrays, "segments.items", sizes["tokens"], item_count)
    _check_log_lift_matrix(arrays, "bookings.topics", sizes["topics"], item_count + 1)
    _check_range("graph.shortlists", arrays["graph.shortlists"], 0, item_count - 1)
    _check_hash_table("vocabulary.table", arrays["vocabulary.table"], sizes["tokens"])
    _check_sorted("lhrm.attribute_keys", arrays["lhrm.attribute_keys"])
    _check_range("chosen", arrays["chosen"], 0, item_count)
    _check_range("popular", arrays["popular"], 0, item_count)
    _check_range("search.search_k", arrays["search.search_k"], 1, MAX_SEARCH_K)
    _check_range("search.breadths", arrays["search.breadths"], 0, EXHAUSTIVE_LIMITS.max())
    # This limit sizes an allocation.
    _check_range(f"search.breadths[{INDEX}]", arrays["search.breadths"][INDEX], 0, MAX_CANDIDATE_LIMITS[INDEX])


def count_stored_items(arrays: Arrays) -> int:
    """Checks the arrays of a `StoredItems`."""
    sizes = _check_schema(arrays, {"items.text": ("uint8", "bytes"), "items.starts": ("int64", "starts")})
    _check_starts(arrays, "items", max(sizes["starts"] - 1, 0), sizes["bytes"])
    return sizes["starts"] - 1


def validate_precomputed(arrays: Arrays, metadata: PrecomputedMetadata, hotel_count: int) -> None:
    """The output of `PrecomputedData.to_arrays` and `to_metadata`. `arrays` have passed `validate_arrays`."""
    item_count = len(arrays["item_vectors"])
    schema: Schema = {
        "items.numbers": ("float32", item_count, NUMBER_COUNT),
        "items.labels": ("int32", item_count, LABEL_COUNT),
        "items.prices": ("float64", item_count),
        "items.quantiles": ("float32", 3, ITEM_FEATURE_COUNT),
        "attributes.items": ("int32", "entries"),
        "attributes.keys": ("float64", "entries"),
        "search.shortlists": ("int32", len(arrays["search.prototypes"]), int(arrays["search.breadths"][INDEX])),
    }
    _check_schema(arrays, schema)
    _check_lift_matrix(arrays, "attributes", len(metadata.attribute_texts), item_count)
    _check_range("items.prices", arrays["items.prices"], 0, np.inf)
    _check_range("search.shortlists", arrays["search.shortlists"], -1, item_count - 1)
    for column, minimum, count in (
        (PLACE, 0, len(metadata.place_names)),
        (TOPIC, 0, len(metadata.topic_names)),
        (AVAILABLE, 0, 2),
        (HOTEL_ROW, -1, hotel_count),
    ):
        _check_range(f"items.labels[:, {column}]", arrays["items.labels"][:, column], minimum, count - 1)


def validate_hotels(arrays: Arrays, metadata: Any) -> None:
    """The output of `GloHoRec.to_arrays` and `GloHoRec.to_metadata`."""
    try:
        parsed = msgspec.convert(metadata, _HotelMetadata)
    except msgspec.ValidationError as error:
        raise ValueError(f"the hotel metadata is invalid: {error}") from None
    hotel_count, place_count, topic_count = len(parsed.item_ids), len(parsed.place_names), len(parsed.topic_words)
    feature_count = len(BASE_FEATURES) + topic_count
    schema: Schema = {
        "hotel_keys": ("int64", "hotels"),
        "hotels": ("float32", "hotels", feature_count),
        "places": ("float32", place_count, feature_count),
        "place_of": ("int64", "hotels"),
        "word_keys": ("int64", "words"),
        "words": ("float32", "words", topic_count),
        "weights": ("float32", "contexts", len(USER_COMPONENTS), feature_count),
        "rating_scale": ("float64", 4),
        "user_keys": ("int64", "users"),
        "hotel_factors": ("float32", hotel_count + 1, "factors"),
    }
    sizes = _check_schema(arrays, schema, {"hotels": (hotel_count, "item_ids")})
    _check_schema(arrays, {"user_factors": ("float32", sizes["users"] + 1, sizes["factors"])})
    if "claim_masks" in arrays or "popular_places" in arrays:  # release 0.1.0 stored neither
        _check_schema(
            arrays, {"claim_masks": ("uint8", hotel_count, 2, feature_count), "popular_places": ("bool", place_count)}
        )
        _check_range("claim_masks", arrays["claim_masks"], 0, 2 * ANY_TOPIC_WORD - 1)
    _check_range("place_of", arrays["place_of"], 0, place_count - 1)
    _check_range("contexts", np.array(list(parsed.contexts.values()), object), 0, sizes["contexts"] - 1)
    for name in ("hotel_keys", "word_keys", "user_keys"):
        _check_sorted(name, arrays[name])
    _, deviation, min_rating, max_rating = arrays["rating_scale"]
    if deviation <= 0 or min_rating > max_rating:
        raise ValueError(f"rating_scale has deviation {deviation} and range {min_rating} to {max_rating}")


def validate_annoy_index(content: memoryview, dimension: int) -> None:
    """An angular index, as `annoylib.h` stores it.

    A node is an int32 descendant count, then either two child nodes and a float32 vector or, if they fit, the
    descendant items. The items come first, every node follows its children, and the last node is a root.
    """
    capacity = 2 + dimension
    if len(content) % (4 * (1 + capacity)):
        raise ValueError(f"the index has {len(content):,} bytes, not whole nodes of dimension {dimension}")
    nodes = np.frombuffer(content, np.int32).reshape(-1, 1 + capacity)
    counts, item_count = nodes[:, 0].astype(np.int64), int(nodes[-1, 0])
    _check_range("the index's item count", np.array(item_count), 1, len(nodes) - 1)
    _check_range("the index's item nodes", counts[:item_count], 1, 1)
    _check_range("the index's descendant counts", counts, 1, item_count)
    tree_nodes = np.arange(item_count, len(nodes))
    leaves, splits = tree_nodes[counts[item_count:] <= capacity], tree_nodes[counts[item_count:] > capacity]
    _check_range("the index's leaves", nodes[leaves, 1:][np.arange(capacity) < counts[leaves, None]], 0, item_count - 1)
    children = nodes[splits, 1:3]
    _check_range("the index's child nodes", children, 0, len(nodes) - 1)
    # Consistent counts exclude cycles, and limit the nodes that a query can visit.
    if (counts[children].sum(axis=1) != counts[splits]).any():
        raise ValueError("the index has a node whose descendant count is not the sum of its children's")


def _check_schema(
    arrays: Arrays, schema: Schema, known_sizes: dict[str, tuple[int, str]] | None = None
) -> dict[str, int]:
    """Check dtypes, shapes and finiteness, and return the sizes of the named dimensions.

    `known_sizes` maps a dimension to its size and the origin of that size.
    """
    sizes = dict(known_sizes or {})
    for name, (dtype, *dimensions) in schema.items():
        if name not in arrays:
            raise ValueError(f"{name} is missing")
        array = arrays[name]
        if array.dtype != dtype:
            raise ValueError(f"{name} has dtype {array.dtype}, expected {dtype}")
        if array.ndim != len(dimensions):
            raise ValueError(f"{name} has shape {array.shape}, expected {len(dimensions)} dimensions")
        for axis, (size, dimension) in enumerate(zip(array.shape, dimensions, strict=True)):
            expected, origin = (
                (dimension, "") if isinstance(dimension, int) else sizes.setdefault(dimension, (size, name))
            )
            if size != expected:
                source = f", as in {origin}" if origin else ""
                raise ValueError(f"{name} has shape {array.shape}, expected size {expected} on axis {axis}{source}")
            if not size and dimension in _NONEMPTY_DIMENSIONS:
                raise ValueError(f"{name} has shape {array.shape}, expected a positive number of {dimension}")
        is_checked = array.dtype.kind == "f" and array.size and name not in _NONFINITE_ARRAYS
        if is_checked and not np.isfinite([array.min(), array.max()]).all():
            raise ValueError(f"{name} contains NaN or infinity")
    return {dimension: size for dimension, (size, _) in sizes.items()}


def _check_range(name: str, values: np.ndarray, minimum: float, maximum: float) -> None:
    for value in (values.min(), values.max()) if values.size else ():
        if not minimum <= value <= maximum:
            raise ValueError(f"{name}: {value} is outside the range {minimum} to {maximum}")


def _check_sorted(name: str, values: np.ndarray) -> None:
    if (values[1:] < values[:-1]).any():
        raise ValueError(f"{name} is not in ascending order")


def _check_starts(arrays: Arrays, name: str, row_count: int, entry_count: int) -> None:
    _check_schema(arrays, {f"{name}.starts": ("int64", row_count + 1)})
    _check_sorted(f"{name}.starts", starts := arrays[f"{name}.starts"])
    if (starts[0], starts[-1]) != (0, entry_count):
        raise ValueError(f"{name}.starts runs from {starts[0]} to {starts[-1]}, expected 0 to {entry_count}")


def _check_lift_matrix(arrays: Arrays, name: str, row_count: int, column_count: int, field: str = "items") -> None:
    _check_starts(arrays, name, row_count, len(columns := arrays[f"{name}.{field}"]))
    _check_range(f"{name}.{field}", columns, 0, column_count - 1)


def _check_log_lift_matrix(arrays: Arrays, name: str, row_count: int, column_count: int) -> None:
    _check_schema(arrays, {f"{name}.columns": ("int32", "entries"), f"{name}.values": ("float32", "entries")})
    _check_lift_matrix(arrays, name, row_count, column_count, "columns")


def _check_hash_table(name: str, table: np.ndarray, value_count: int) -> None:
    """`model.kernels.hash_table` masks hashes by the slot count, and probes until it finds the key or an empty slot."""
    slot_count, key_count = len(table), np.count_nonzero(table[:, 0])
    if slot_count & (slot_count - 1):
        raise ValueError(f"{name} has {slot_count} slots, expected a power of 2")
    if 2 * key_count > slot_count:
        raise ValueError(f"{name} has {key_count} keys in {slot_count} slots, expected at least half to be empty")
    _check_range(name, table[:, 1], 0, value_count)
