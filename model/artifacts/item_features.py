"""Item features outside the training distribution: items newer than the model, and outliers in old bundles.

The learned scorer has weights of either sign, so its output is arbitrary outside the range it was trained on.
"""

import numpy as np

from model.algorithms.lhrm import Lhrm, compute_new_item_vector
from model.artifacts import feature_schema
from model.artifacts.item_columns import PLACE, EncodedItems
from model.artifacts.parameters import GLOBAL_HEAD, NEVER_GLOBAL_HEAD, UPPER, create_unlimited_bounds
from model.records.fields import normalize_name
from model.records.record_types import Item

# The share of training data, at either end of a feature's distribution, that is too sparse to have been learned.
TAIL_SHARE = 0.005
# Columns of `Bundle.item_features`.
POPULARITY, REPEAT_RATE, PLACE_POPULARITY, SHARE_OF_PLACE, LHRM_ITEM_BIAS, SHOPPER_LIFT = (
    column - feature_schema.FIRST_ITEM_FEATURE
    for column in (
        feature_schema.POPULARITY,
        feature_schema.REPEAT_RATE,
        feature_schema.PLACE_POPULARITY,
        feature_schema.SHARE_OF_PLACE,
        feature_schema.LHRM_ITEM_BIAS,
        feature_schema.SHOPPER_LIFT,
    )
)
POPULARITY_COLUMNS = [
    column - feature_schema.FIRST_ITEM_FEATURE
    for column in (
        feature_schema.POPULARITY,
        feature_schema.TREND,
        feature_schema.SHORT_TREND,
        feature_schema.LONG_TREND,
        feature_schema.JOURNEY_START_POPULARITY,
        feature_schema.LHRM_ITEM_BIAS,
    )
]


def compute_interaction_quantiles(item_features: np.ndarray, interacted_count: int) -> np.ndarray:
    """[3, ITEM_FEATURE_COUNT]: each feature's lower tail, median and upper tail, with items weighted by their users."""
    features = item_features[: max(interacted_count, 1)]
    log_weights = features[:, POPULARITY].astype(np.float64)
    weights, levels = np.exp(log_weights - log_weights.max()), (TAIL_SHARE, 0.5, 1 - TAIL_SHARE)
    return np.column_stack(
        [np.quantile(column, levels, weights=weights, method="inverted_cdf") for column in features.T]
    )


def compute_bounds(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """One head's `ScorerWeights.bounds`.

    Popularity has no upper bound: high values are estimated from many users, and they order the top items.
    """
    bounds = np.array([lower, upper], np.float32)
    bounds[UPPER, POPULARITY_COLUMNS] = np.finfo(np.float32).max
    return bounds


def estimate_bounds(hidden_weights: np.ndarray, item_features: np.ndarray, interacted_count: int) -> np.ndarray:
    """`ScorerWeights.bounds` for a bundle of release 0.1.0, which stores none.

    A stored model's output is unchanged unless its GLOBAL_HEAD is learned and some place is in the lower tail of
    popularity. The PLACE_HEAD was trained on whole places, whose items share that feature.
    """
    lower, _, upper = compute_interaction_quantiles(item_features, interacted_count)
    bounds = create_unlimited_bounds()
    if hidden_weights[GLOBAL_HEAD].any() and item_features[:, PLACE_POPULARITY].min() < lower[PLACE_POPULARITY]:
        bounds[[GLOBAL_HEAD, NEVER_GLOBAL_HEAD]] = compute_bounds(lower, upper)
    return bounds


class NewItemEncoder:
    """Encodes an item that is newer than the model, with lower-tail popularity and the features of its place."""

    def __init__(
        self,
        lhrm: Lhrm,
        empty_user_vector: np.ndarray,
        items: EncodedItems,
        item_features: np.ndarray,
        quantiles: np.ndarray,
        interacted_count: int,
    ) -> None:
        self._lhrm, self._empty_user_vector = lhrm, empty_user_vector
        self._item_features, self._quantiles = item_features, quantiles
        # Each place's least popular item with an interaction. Its TRAVEL_DISTANCE is closest to the place's mean.
        last_indices = np.full(len(items.place_names), -1)
        np.maximum.at(last_indices, items.labels[:interacted_count, PLACE], np.arange(interacted_count))
        self._index_by_place = {
            normalize_name(name): index
            for name, index in zip(items.place_names, last_indices.tolist(), strict=True)
            if index >= 0
        }

    def encode_item(self, item: Item) -> tuple[np.ndarray, np.ndarray]:
        """The item's vector [width] and features [ITEM_FEATURE_COUNT]. An unknown place counts as a median one."""
        lower, median, upper = self._quantiles
        index = self._index_by_place.get(normalize_name(item.place))
        reference = median if index is None else self._item_features[index]
        features = reference.copy()
        features[POPULARITY_COLUMNS], features[REPEAT_RATE] = lower[POPULARITY_COLUMNS], median[REPEAT_RATE]
        features[SHOPPER_LIFT] = 0
        features[SHARE_OF_PLACE] += lower[POPULARITY] - reference[POPULARITY]
        features = np.clip(features, lower, upper)

        vector = compute_new_item_vector(self._lhrm, item)
        # User vectors of the tuned form end in 1, so an item's last coordinate is its bias: its log popularity.
        if self._empty_user_vector[-1] == 1:
            vector[-1] += max(lower[LHRM_ITEM_BIAS] - vector @ self._empty_user_vector, 0)
        features[LHRM_ITEM_BIAS] = vector @ self._empty_user_vector
        return vector, features
