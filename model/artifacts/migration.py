"""Migrates the arrays of a format 1 bundle, in memory. The model scores items as it did."""

import numpy as np

from model.artifacts.item_features import estimate_bounds
from model.artifacts.parameters import (
    BookingTransitions,
    GraphEmbeddings,
    LogLiftMatrix,
    SegmentLifts,
    create_unlimited_bounds,
)
from model.artifacts.stored_arrays import align_features, flatten_arrays
from model.artifacts.validation import validate_arrays

FORMAT_1_FEATURES = {
    "pair": [
        *("item_recency", "place_recency", "travel_lift", "shopping_lift", "home_region_lift", "current_region_lift"),
        *("cluster_lift", "lhrm_score", "item_seen", "item_in_session", "place_seen", "place_in_session"),
        *("topic_share", "trip_proximity", "price_similarity", "current_cell_proximity", "home_proximity_100_km"),
        *("home_proximity_400_km", "home_proximity_1600_km", "is_hotel", "glohorec_score", "daily_seasonality"),
        *("half_daily_seasonality", "weekly_seasonality"),
    ],
    "item": [
        *("popularity", "trend", "journey_start_popularity", "repeat_rate", "place_popularity", "share_of_place"),
        *("travel_distance", "lhrm_item_bias"),
    ],
    "context": [
        *("travel_event_count", "days_since_travel", "travel_popularity_bias", "shopping_popularity_bias"),
        *("activity_recency", "has_cell"),
    ],
}


def migrate_format_1(arrays: dict[str, np.ndarray], item_count: int) -> None:
    """Add, in place, the arrays and scorer heads that format 1 lacks, with values that have no effect."""
    align_features(arrays, FORMAT_1_FEATURES)
    token_count = len(np.atleast_1d(arrays.get("groups.token_vectors", ())))
    no_lifts = LogLiftMatrix.from_row_count(token_count)
    arrays |= flatten_arrays(GraphEmbeddings.from_shortlist(token_count, item_count, np.zeros(0, np.int32)), "graph")
    arrays |= flatten_arrays(SegmentLifts(no_lifts, np.zeros(token_count, np.float32), no_lifts), "segments")
    arrays |= flatten_arrays(BookingTransitions(LogLiftMatrix.from_row_count(0), np.zeros(0, np.bool_)), "bookings")
    for name, array in arrays.items():
        if name.startswith("blend.") and array.ndim:  # the same heads serve users who have never travelled
            arrays[name] = np.concatenate([array, array])
        elif name == "search.breadths":
            arrays[name] = np.append(array, np.zeros(1, array.dtype))
    arrays |= {"blend.bounds": create_unlimited_bounds(), "popular": arrays.get("chosen", np.array(0))}
    arrays["vocabulary.long_term"] = np.array(False)
    validate_arrays(arrays, item_count)
    arrays["blend.bounds"] = estimate_bounds(arrays["blend.hidden"], arrays["item_signals"], int(arrays["chosen"]))
