"""The names and columns under which a bundle stores its arrays. Unlike Python names, they are a storage format."""

import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from model.algorithms.lhrm import Lhrm, PointSet, Tower, UserGroups
from model.artifacts.feature_schema import get_feature_names
from model.artifacts.parameters import (
    BookingTransitions,
    GraphEmbeddings,
    InteractionStatistics,
    ItemLiftMatrix,
    LogLiftMatrix,
    RetrievalParameters,
    ScorerWeights,
    SegmentLifts,
)
from model.profiles.vocabulary import Vocabulary

# The stored name of each field, in the order of the type's fields.
_STORED_FIELDS: dict[type, tuple[str, ...]] = {
    Vocabulary: ("table", "filters", "long_term"),
    PointSet: ("vectors", "half_norms"),
    UserGroups: ("token_vectors", "centroids", "members"),
    Tower: ("first", "first_bias", "second", "second_bias"),
    Lhrm: ("attention", "side_vectors", "user_tower", "item_tower", "attribute_keys", "attribute_vectors"),
    ItemLiftMatrix: ("starts", "items", "lifts"),
    InteractionStatistics: ("by_token", "by_cluster", "group_vectors", "token_mainstream", "rhythms"),
    LogLiftMatrix: ("starts", "columns", "values"),
    SegmentLifts: ("places", "place_offsets", "items"),
    BookingTransitions: ("topics", "is_exclusive"),
    GraphEmbeddings: ("token_vectors", "item_vectors", "prototypes", "shortlists"),
    ScorerWeights: ("linear", "hidden", "context", "bias", "output", "bounds"),
    RetrievalParameters: ("prototypes", "breadths", "search_k", "probes"),
}
# The arrays whose last axis is features, and the groups along it.
_FEATURE_GROUPS = {
    "item_signals": ("item",),
    "items.quantiles": ("item",),
    "blend.linear": ("pair", "item"),
    "blend.hidden": ("pair", "item"),
    "blend.context": ("context",),
    "blend.bounds": ("item",),
}


def flatten_arrays(value: Any, stored_name: str) -> dict[str, np.ndarray]:
    if not isinstance(value, tuple):
        return {stored_name: np.array(value, order="C")}
    parts = zip(_STORED_FIELDS[type(value)], value, strict=True)
    return {name: array for key, part in parts for name, array in flatten_arrays(part, f"{stored_name}.{key}").items()}


def restore_value(value_type: Any, stored_name: str, arrays: Mapping[str, np.ndarray]) -> Any:
    if value_type not in _STORED_FIELDS:
        return arrays[stored_name] if value_type is np.ndarray else value_type(arrays[stored_name].item())
    parts = zip(_STORED_FIELDS[value_type], typing.get_type_hints(value_type).values(), strict=True)
    return value_type(*(restore_value(part_type, f"{stored_name}.{key}", arrays) for key, part_type in parts))


def align_features(arrays: dict[str, np.ndarray], stored_features: Mapping[str, list[str]]) -> None:
    """Put feature columns in the schema's order, in place. A feature that the bundle lacks gets zeros."""
    current_features = get_feature_names()
    for array_name, groups in _FEATURE_GROUPS.items():
        stored, current = (
            [name for group in groups for name in features[group]] for features in (stored_features, current_features)
        )
        if unknown := [name for name in stored if name not in current]:
            raise ValueError(f"the manifest names the unknown feature {unknown[0]!r}: upgrade Tripcast")
        array = arrays.get(array_name)
        if array is None or stored == current:  # validation reports a missing array
            continue
        if array.shape[-1:] != (len(stored),):
            raise ValueError(f"{array_name} has shape {array.shape}, but the manifest names {len(stored)} features")
        arrays[array_name] = np.zeros((*array.shape[:-1], len(current)), array.dtype)
        arrays[array_name][..., [current.index(name) for name in stored]] = array
