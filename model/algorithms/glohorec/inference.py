"""GloHoRec inference: a user's preferences from the profile, hotel vectors, and predicted ratings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from model.algorithms.glohorec import hotel_reasons
from model.algorithms.glohorec.hotel_claims import HotelClaims
from model.algorithms.glohorec.hotel_features import (
    INTERCEPT,
    POPULARITY,
    STAY_MEAN,
    TOPICS,
    HotelFeatures,
    find_indices,
)
from model.profiles import entry_format
from model.records.fields import normalize_name
from model.records.rendering import Reason

# Each field's stored name.
_ARRAY_FIELDS = {
    "weights": "weights",
    "user_keys": "user_keys",
    "user_factors": "user_factors",
    "hotel_factors": "hotel_factors",
}
_METADATA_FIELDS = {
    "item_ids": "item_ids",
    "place_names": "place_names",
    "topic_words": "topic_words",
    "contexts": "contexts",
    "revisit_weight": "revisit",
    "validation": "validation",
}
# In the order of the fields of `HotelFeatures`.
_FEATURE_ARRAY_NAMES = ("hotel_keys", "hotels", "places", "place_of", "word_keys", "words", "rating_scale")
CLAIM_ARRAY_NAMES = ("claim_masks", "popular_places")  # in the order of the fields of `HotelClaims`


def format_place_context(place: str) -> str:
    return f"place {normalize_name(place)}"


def format_trip_context(trip_type_hash: int) -> str:
    return f"trip {trip_type_hash}"


def hash_user_ids(user_ids: Sequence[str]) -> np.ndarray:
    """The keys that a bundle stores in place of user ids."""
    return np.array([entry_format.hash_text(user_id) for user_id in user_ids], np.int64)


@dataclass(frozen=True)
class GloHoRec:
    """`compute_preferences(...) @ item_vectors[i]` is the log-odds of choosing hotel `item_ids[i]` within its place."""

    item_ids: list[str]
    place_names: list[str | None]
    topic_words: list[list[str]]
    features: HotelFeatures
    claims: HotelClaims
    # Choice model. `weights` is [1 + contexts, components, D]: base weights, then an offset per place or trip type.
    weights: np.ndarray
    contexts: dict[str, int]
    revisit_weight: float  # log-odds to add for a hotel that the user has reviewed already
    # Rating model. The last row of each factor matrix represents an unknown user or hotel.
    user_keys: np.ndarray
    user_factors: np.ndarray
    hotel_factors: np.ndarray
    validation: dict[str, Any]  # the selected hyperparameters and their validation metrics

    @cached_property
    def item_vectors(self) -> np.ndarray:
        """float32[hotels, F]"""
        features = self.features
        return hotel_reasons.build_hotel_terms(features.hotels, features.places[features.place_indices, POPULARITY])

    @cached_property
    def reasons(self) -> list[Reason]:
        """The reasons, indexed by a term of the score and a claim mask; see `build_reasons`."""
        return hotel_reasons.build_reasons(self.topic_words)

    def compute_preferences(
        self, entries: np.ndarray, place: str | None = None, trip_type: str | None = None
    ) -> np.ndarray:
        """A profile's `entries` -> float32[F]: equation 1's user vector, weighted for `place` and `trip_type`."""
        trip_type_hash = entry_format.hash_trip_type(trip_type)
        weights = self.weights[0]
        for context in (place and format_place_context(place), trip_type_hash and format_trip_context(trip_type_hash)):
            if context in self.contexts:
                weights = weights + self.weights[self.contexts[context]]
        weighted = weights * self.features.compute_user_components(entries, trip_type_hash)
        return hotel_reasons.build_preference_terms(weighted[INTERCEPT], weighted[STAY_MEAN:].sum(0), place is None)

    def predict_ratings(self, user_ids: Sequence[str], item_ids: Sequence[str]) -> np.ndarray:
        """The predicted rating (equation 2) for each pair of `user_ids` and `item_ids`, on the original scale."""
        user_indices = find_indices(self.user_keys, hash_user_ids(user_ids))
        hotel_indices = find_indices(
            self.features.hotel_keys, np.array([entry_format.hash_item_id(item_id) for item_id in item_ids], np.int64)
        )
        mean, deviation, min_rating, max_rating = self.features.rating_scale
        scores = np.einsum(
            "nf,nf->n", self.user_factors[user_indices], self.hotel_factors[hotel_indices], dtype=np.float64
        )
        return np.clip(mean + deviation * scores, min_rating, max_rating)

    def find_hotel_topics(self, hotel_index: int, limit: int) -> list[int]:
        """Up to `limit` topics that distinguish the hotel from its place, strongest first."""
        return find_top_topics(self.features.hotels[hotel_index, TOPICS], limit)

    def find_place_topics(self, place_index: int, limit: int) -> list[int]:
        """Up to `limit` topics that distinguish the place from other places, strongest first."""
        return find_top_topics(self.features.places[place_index, TOPICS], limit)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {stored_name: getattr(self, name) for name, stored_name in _ARRAY_FIELDS.items()}
        arrays |= zip(_FEATURE_ARRAY_NAMES, vars(self.features).values(), strict=True)
        arrays |= zip(CLAIM_ARRAY_NAMES, self.claims, strict=True)
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    def to_metadata(self) -> dict[str, Any]:
        return {stored_name: getattr(self, name) for name, stored_name in _METADATA_FIELDS.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]) -> GloHoRec:
        features, stored = HotelFeatures(*(arrays[name] for name in _FEATURE_ARRAY_NAMES)), {**arrays, **metadata}
        claims = [arrays[name] for name in CLAIM_ARRAY_NAMES if name in arrays]
        return cls(
            features=features,
            claims=HotelClaims(*claims) if claims else HotelClaims.from_features(features),
            **{name: stored[stored_name] for name, stored_name in (_ARRAY_FIELDS | _METADATA_FIELDS).items()},
        )


def find_top_topics(strengths: np.ndarray, limit: int) -> list[int]:
    """Up to `limit` topics of positive strength, strongest first."""
    return [topic for topic in np.argsort(-strengths, kind="stable")[:limit].tolist() if strengths[topic] > 1e-4]
