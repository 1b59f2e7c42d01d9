"""Requests in the form that the ranking kernels read, and their filter predicates."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from model.context.catalogue import AVAILABLE, PLACE, TOPIC, Catalogue, ItemTables, X, Y, Z
from model.kernels.jit import jit_inline
from model.profiles import entry_format
from model.records import geo
from model.records.record_types import Request
from model.settings import Placement, Rules, get_list_length

QUERY_DTYPE = np.dtype(
    [
        ("as_of", "i8"),
        ("is_timed", "i8"),  # whether `as_of` is the request's time, and not the time of the user's last event
        ("k", "i8"),
        ("seed", "i8"),  # hash of the user id, for sampling new items
        ("place", "i8"),  # 0 for any
        ("topic", "i8"),
        ("max_price", "f8"),
        ("x", "f8"),
        ("y", "f8"),
        ("z", "f8"),
        ("radius", "f8"),
        ("first_excluded", "i8"),
        ("end_excluded", "i8"),
        ("first_forced", "i8"),
        ("end_forced", "i8"),
        ("preference_index", "i8"),  # row of `Queries.preferences`; row 0 holds the default preferences
        ("is_forced_only", "i8"),  # whether the forced items replace retrieval
        ("page_index", "i8"),
        ("max_per_place", "i8"),
        ("max_per_topic", "i8"),
        ("has_filter", "i8"),  # whether `eligible_mask` includes a filter, and not only blocks
        ("eligible_mask", "i8"),  # row of `Queries.masks`; 0 for all items
        ("unburied_mask", "i8"),  # likewise, a subset of the former
        ("removed_share", "f8"),  # of the catalogue, by `unburied_mask`
        ("first_promotion", "i8"),
        ("end_promotion", "i8"),
    ]
)
# A boost has a weight. A pin has a count of items, and the list index of the first.
PROMOTION_DTYPE = np.dtype([("mask", "i8"), ("weight", "f4"), ("first_index", "i4"), ("pin_count", "i8")])
_NO_CAP = 2**31


class Queries(NamedTuple):
    records: np.ndarray  # of QUERY_DTYPE, one per user
    excluded_items: np.ndarray
    preferences: np.ndarray  # GloHoRec's preference vectors, [vectors, terms]
    forced_items: np.ndarray = np.zeros(0, np.int64)  # candidates to add to the retrieved ones
    masks: np.ndarray = np.zeros((1, 0), np.int64)  # bitsets of items, [masks, words]
    promotions: np.ndarray = np.zeros(0, PROMOTION_DTYPE)


def create_default_queries(user_ids: Sequence[str], as_of: np.ndarray, rules: Rules, is_seeded: bool) -> np.ndarray:
    records = np.zeros(len(user_ids), QUERY_DTYPE)
    records["as_of"], records["k"], records["max_price"], records["radius"] = as_of, rules.k, math.inf, math.inf
    records["max_per_place"], records["max_per_topic"] = rules.max_per_place, rules.max_per_topic
    if is_seeded:
        records["seed"] = [entry_format.hash_text(user_id) for user_id in user_ids]
    return records


def apply_requests(
    records: np.ndarray,
    requests: Sequence[Request],
    catalogue: Catalogue,
    rules: Rules,
    placements: Mapping[str, Placement],
) -> tuple[np.ndarray, np.ndarray]:
    """Write the parameters of `requests` into `records`. Returns the indices of the excluded and the included items."""
    excluded_items: list[int] = []
    included_items: list[int] = []
    records["place"] = [catalogue.places.find_code(request.place) for request in requests]
    records["topic"] = [catalogue.topics.find_code(request.topic) for request in requests]
    for query, request in zip(records, requests, strict=True):
        if request.ts is not None:
            query["as_of"], query["is_timed"] = request.ts, True
        placement = placements.get(request.placement or "")
        query["k"] = get_list_length(request, rules, placements)
        if request.page:
            query["page_index"] = request.page - 1
        if request.include is not None:
            query["is_forced_only"], query["first_forced"] = True, len(included_items)
            included_items += catalogue.find_indices(request.include)
            query["end_forced"] = len(included_items)
            query["max_per_place"] = query["max_per_topic"] = _NO_CAP
        if placement and placement.max_per_place:
            query["max_per_place"] = placement.max_per_place
        if placement and placement.max_per_topic:
            query["max_per_topic"] = placement.max_per_topic
        if request.max_price is not None:
            query["max_price"] = request.max_price
        if request.near:
            query["x"], query["y"], query["z"] = geo.to_unit_vectors(request.near.lat, request.near.lon)
            # The tolerance covers the items' float32 coordinates, which are accurate to about a metre.
            query["radius"] = geo.compute_chord_length(request.near.km) + 2e-7
        if request.exclude:
            query["first_excluded"] = len(excluded_items)
            excluded_items += catalogue.find_indices(request.exclude)
            query["end_excluded"] = len(excluded_items)
    return np.array(excluded_items, np.int64), np.array(included_items, np.int64)


@jit_inline
def is_filtered(query: np.record) -> bool:
    return query.place != 0 or query.topic != 0 or query.max_price < math.inf or query.radius < math.inf


@jit_inline
def is_eligible(query: np.record, items: ItemTables, item_index: int) -> bool:
    """Whether the item is available and passes the filters that need no mask."""
    labels, numeric_columns = items.labels, items.numeric_columns
    if not labels[item_index, AVAILABLE]:
        return False
    if (query.place and labels[item_index, PLACE] != query.place) or (
        query.topic and labels[item_index, TOPIC] != query.topic
    ):
        return False
    if query.max_price < math.inf and items.prices[item_index] > query.max_price:
        return False
    if query.radius == math.inf:
        return True
    squared_distance = (
        (numeric_columns[item_index, X] - query.x) ** 2
        + (numeric_columns[item_index, Y] - query.y) ** 2
        + (numeric_columns[item_index, Z] - query.z) ** 2
    )
    return squared_distance <= query.radius**2
