"""Reviews and hotels as arrays, and the folds that exclude a review from the features that predict it."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
from scipy import sparse

from model.profiles.entry_format import hash_item_id
from model.profiles.review_text import hash_word, split_words
from model.records.fields import normalize_name
from model.records.record_types import Item, Review

FOLD_COUNT = 5
MAX_VOCABULARY_SIZE = 6000
MIN_REVIEWED_SHARE = 0.2  # an unreviewed item is a hotel if this share of its catalogue topic's items has reviews
RECENCY_HALF_LIFE = 0.25  # of a review's weight, as a share of all reviews, so that it is independent of the time span


@dataclass(frozen=True)
class Corpus:
    """Reviews are ordered by user and then by time, hotels by key, and words by hash."""

    reviews: list[Review]
    user_indices: np.ndarray  # [reviews], indices into `user_ids`
    hotel_indices: np.ndarray  # [reviews], indices into `hotels`
    word_matrix: sparse.csr_array  # [reviews, vocabulary], 1 where the review has the word
    user_ids: list[str]
    hotels: list[Item]
    vocabulary: list[str]
    seed: int

    @classmethod
    def from_reviews(cls, reviews: Sequence[Review], items: Sequence[Item], seed: int = 0) -> Corpus:
        # A review that was delivered twice counts once, as it does in a profile.
        distinct_reviews = {
            (review.user_id, review.item_id, review.ts, review.rating, review.text): review for review in reviews
        }
        ordered = sorted(distinct_reviews.values(), key=lambda review: (review.user_id, review.ts or 0))
        user_ids = list(dict.fromkeys(review.user_id for review in ordered))
        hotels = _find_hotels({review.item_id for review in ordered}, items)
        user_index_by_id = {user_id: index for index, user_id in enumerate(user_ids)}
        hotel_index_by_id = {hotel.item_id: index for index, hotel in enumerate(hotels)}
        user_indices = np.array([user_index_by_id[review.user_id] for review in ordered])
        hotel_indices = np.array([hotel_index_by_id[review.item_id] for review in ordered])
        word_matrix, vocabulary = _build_word_matrix(ordered)
        return cls(ordered, user_indices, hotel_indices, word_matrix, user_ids, hotels, vocabulary, seed)

    def __len__(self) -> int:
        return len(self.reviews)

    def select_reviews(self, mask: np.ndarray) -> Corpus:
        """The reviews where `mask` is True. Users, hotels and words keep their indices."""
        indices = np.flatnonzero(mask)
        return replace(
            self,
            reviews=[self.reviews[index] for index in indices],
            user_indices=self.user_indices[indices],
            hotel_indices=self.hotel_indices[indices],
            word_matrix=self.word_matrix[indices],
        )

    def drop_text(self) -> Corpus:
        return replace(self, word_matrix=self.word_matrix[:, :0], vocabulary=[])

    @cached_property
    def ratings(self) -> np.ndarray:
        return np.array([review.rating for review in self.reviews], np.float64)

    @cached_property
    def rating_scale(self) -> np.ndarray:
        """Mean, standard deviation, minimum and maximum."""
        ratings = self.ratings
        return np.array([ratings.mean(), ratings.std() if np.ptp(ratings) else 1.0, ratings.min(), ratings.max()])

    @cached_property
    def standardized_ratings(self) -> np.ndarray:
        """Z-scores, so that no hyperparameter depends on the rating scale."""
        return (self.ratings - self.rating_scale[0]) / self.rating_scale[1]

    @cached_property
    def recency_weights(self) -> np.ndarray:
        """A weight per review with a mean of 1, larger for newer reviews. Without timestamps all are equal."""
        timestamps = np.array([review.ts or 0 for review in self.reviews])
        weights = 2 ** (np.searchsorted(np.sort(timestamps), timestamps) / len(self) / RECENCY_HALF_LIFE)
        return weights / weights.mean()

    @cached_property
    def places(self) -> list[str | None]:
        """Hotels that have no place share the place None."""
        return list({normalize_name(hotel.place): hotel.place for hotel in self.hotels}.values())

    @cached_property
    def place_indices(self) -> np.ndarray:
        """[hotels], indices into `places`."""
        index_by_name = {normalize_name(place): index for index, place in enumerate(self.places)}
        return np.array([index_by_name[normalize_name(hotel.place)] for hotel in self.hotels])

    @cached_property
    def hotels_by_place(self) -> list[np.ndarray]:
        """The hotel indices of each place."""
        return np.split(np.argsort(self.place_indices, kind="stable"), np.cumsum(np.bincount(self.place_indices))[:-1])

    @cached_property
    def user_starts(self) -> np.ndarray:
        """User `i` wrote `reviews[user_starts[i]:user_starts[i + 1]]`."""
        return np.searchsorted(self.user_indices, np.arange(len(self.user_ids) + 1))

    @cached_property
    def earlier_review_counts(self) -> np.ndarray:
        """For each review, the number of earlier reviews by the same user."""
        return np.arange(len(self)) - self.user_starts[self.user_indices]

    @cached_property
    def later_review_counts(self) -> np.ndarray:
        return self.user_starts[self.user_indices + 1] - np.arange(len(self)) - 1

    @cached_property
    def folds(self) -> np.ndarray:
        """Each review's fold. All reviews of one user are in the same fold."""
        return np.random.default_rng(self.seed).permutation(len(self.user_ids))[self.user_indices] % FOLD_COUNT

    @cached_property
    def training_masks(self) -> np.ndarray:
        """[FOLD_COUNT + 1, reviews]: 1 for the reviews that may be used to predict each fold. The last row is all 1."""
        return (self.folds != np.arange(FOLD_COUNT + 1)[:, None]).astype(np.float64)

    @cached_property
    def reviews_by_word(self) -> sparse.csc_array:
        """`word_matrix`, for reading columns."""
        return self.word_matrix.tocsc()

    @cached_property
    def hotel_indicator(self) -> sparse.csr_array:
        """[hotels, reviews]"""
        return build_indicator_matrix(self.hotel_indices, len(self.hotels))

    @cached_property
    def user_indicator(self) -> sparse.csr_array:
        """[users, reviews]"""
        return build_indicator_matrix(self.user_indices, len(self.user_ids))

    @cached_property
    def place_indicator(self) -> sparse.csr_array:
        """[places, hotels]"""
        return build_indicator_matrix(self.place_indices, len(self.places))


def build_indicator_matrix(group_indices: np.ndarray, group_count: int) -> sparse.csr_array:
    """The matrix [group_count, n] whose product with `n` rows sums them by `group_indices`."""
    row_count = len(group_indices)
    triplets = np.ones(row_count, np.float32), (group_indices, np.arange(row_count))
    return sparse.csr_array(triplets, shape=(group_count, row_count))


def _find_hotels(reviewed_ids: set[str], items: Sequence[Item]) -> list[Item]:
    item_by_id = {item.item_id: item for item in sorted(items, key=lambda item: item.ts or 0)}
    topic_sizes = Counter(item.topic for item in item_by_id.values())
    reviewed_counts = Counter(item.topic for item in item_by_id.values() if item.item_id in reviewed_ids)
    hotel_ids = reviewed_ids | {
        item_id
        for item_id, item in item_by_id.items()
        if reviewed_counts[item.topic] >= MIN_REVIEWED_SHARE * topic_sizes[item.topic]
    }
    return [item_by_id.get(item_id) or Item(item_id) for item_id in sorted(hotel_ids, key=hash_item_id)]


def _build_word_matrix(reviews: list[Review]) -> tuple[sparse.csr_array, list[str]]:
    column_by_word: defaultdict[str, int] = defaultdict(count().__next__)
    columns, row_starts = array("i"), [0]
    for review in reviews:
        columns.extend(map(column_by_word.__getitem__, split_words(review.text)))
        row_starts.append(len(columns))
    shape = len(reviews), len(column_by_word)
    matrix = sparse.csr_array((np.ones(len(columns), np.float32), columns, row_starts), shape=shape)
    frequencies, words = matrix.sum(0), list(column_by_word)
    top_columns = np.argsort(-frequencies, kind="stable")[:MAX_VOCABULARY_SIZE].tolist()
    # In a hash collision, the more frequent word is kept.
    column_by_hash = {hash_word(words[column]): column for column in reversed(top_columns) if frequencies[column] > 1}
    vocabulary_columns = [column_by_hash[word_hash] for word_hash in sorted(column_by_hash)]
    return matrix[:, vocabulary_columns], [words[column] for column in vocabulary_columns]
