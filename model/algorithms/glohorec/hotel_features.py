"""The feature space that hotels, places and users share, and a user's components in it, from the profile.

There are D features: the `BASE_FEATURES`, then one per topic of the review text.
"""

from dataclasses import dataclass

import numpy as np

from model.profiles import entry_format

BASE_FEATURES = ("popularity", "trend", "quality", "price", "unusual price")
POPULARITY, TREND, QUALITY, PRICE, UNUSUAL_PRICE = range(len(BASE_FEATURES))
TOPICS = slice(len(BASE_FEATURES), None)

# The components of a user's preferences, each a vector over the features.
USER_COMPONENTS = ("intercept", "stay mean", "rated stay mean", "trip type mean", "place mean", "word mean")
INTERCEPT, STAY_MEAN, RATED_STAY_MEAN, TRIP_TYPE_MEAN, PLACE_MEAN, WORD_MEAN = range(len(USER_COMPONENTS))
# Pseudo-counts that shrink each mean towards zero, so that a short history has less weight than a long one.
PRIOR_STAY_COUNT, PRIOR_WORD_COUNT = 1, 20


def find_indices(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The index of each of `keys` in `sorted_keys`; -1 if it is absent."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    indices = sorted_keys.searchsorted(keys)
    return np.where(sorted_keys.take(indices, mode="clip") == keys, indices, -1)


@dataclass(frozen=True)
class HotelFeatures:
    """The paper's hotel and place vectors. Hotels are sorted by key, and words by hash."""

    hotel_keys: np.ndarray  # int64[hotels]
    hotels: np.ndarray  # float32[hotels, D], each relative to its place
    places: np.ndarray  # float32[places, D], each relative to all places
    place_indices: np.ndarray  # int64[hotels]
    word_keys: np.ndarray  # int64[words]
    words: np.ndarray  # float32[words, topics]: P(topic | word), minus the topic's share of all text
    rating_scale: np.ndarray  # float64[4]: mean, standard deviation, minimum, maximum

    def find_stays(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reviews of known hotels in `entries`: their entries [m, 2] and the hotel indices [m]."""
        reviews = entries[entry_format.get_kind(entries[:, 0]) == entry_format.REVIEW]
        hotel_indices = find_indices(self.hotel_keys, entry_format.get_item_key(reviews[:, 1]))
        is_known = hotel_indices >= 0
        return reviews[is_known], hotel_indices[is_known]

    def compute_user_components(self, entries: np.ndarray, trip_type_hash: int) -> np.ndarray:
        """A profile's `entries` and `trip_type_hash` (0 for none) -> float32[len(USER_COMPONENTS), D]."""
        components = np.zeros((len(USER_COMPONENTS), self.hotels.shape[1]), np.float32)
        components[INTERCEPT] = 1
        reviews, hotel_indices = self.find_stays(entries)
        if len(hotel_indices):
            mean, deviation, min_rating, max_rating = self.rating_scale.tolist()
            ratings = np.minimum(np.maximum(entry_format.get_rating(reviews[:, 0]), min_rating), max_rating)
            features = self.hotels[hotel_indices]
            components[STAY_MEAN] = features.sum(0)
            components[RATED_STAY_MEAN] = (ratings - mean) / deviation @ features
            components[PLACE_MEAN] = self.places[self.place_indices[hotel_indices]].sum(0)
            components[STAY_MEAN:] /= len(hotel_indices) + PRIOR_STAY_COUNT
            if trip_type_hash:
                same_trip_features = features[entry_format.get_trip_type_hash(reviews[:, 1]) == trip_type_hash]
                components[TRIP_TYPE_MEAN] = same_trip_features.sum(0) / (len(same_trip_features) + PRIOR_STAY_COUNT)
        word_payloads = entries[entry_format.get_kind(entries[:, 0]) == entry_format.WORDS, 1]
        if len(word_payloads):
            word_indices = find_indices(self.word_keys, entry_format.get_word_hashes(word_payloads).ravel())
            word_indices = word_indices[word_indices >= 0]
            components[WORD_MEAN, TOPICS] = self.words[word_indices].sum(0) / (len(word_indices) + PRIOR_WORD_COUNT)
        return components
