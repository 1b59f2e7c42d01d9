"""Discrete-choice examples for ranking: a reviewed hotel, alternatives in its place, and the user's prior history."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from model.algorithms.glohorec.hotel_features import USER_COMPONENTS, HotelFeatures
from model.algorithms.glohorec.inference import format_place_context, format_trip_context
from model.profiles import entry_format, profile_rows
from model.profiles.event_batch import EventBatch
from offline.training.glohorec.corpus import Corpus

MAX_CHOICES = 12_000
MAX_ALTERNATIVES = 48  # a uniform sample of the alternatives leaves a logit's weights unbiased
MAX_CHOICES_PER_USER = 8  # the latest ones
TRIP_TYPE_DROPOUT_STRIDE = 4  # one choice in this many omits its trip type, because a request may have none
MIN_CHOICES_PER_CONTEXT = 30  # for a place or a trip type to get its own weights


class Choices(NamedTuple):
    """One row per choice. The reviewed hotel is always alternative 0."""

    user_components: np.ndarray  # float32[n, components, D]
    hotel_features: np.ndarray  # float32[n, alternatives, D]
    mask: np.ndarray  # bool[n, alternatives]: False for padding, in a place with few hotels
    is_revisit: np.ndarray  # bool[n, alternatives]: the user had reviewed this hotel before
    contexts: np.ndarray  # int64[n, 2]: the 1-based context indices of the place and the trip type; 0 for none
    weights: np.ndarray  # float32[n]
    folds: np.ndarray

    def select_rows(self, mask: np.ndarray) -> Choices:
        return Choices(*(column[mask] for column in self))


def build_choices(corpus: Corpus, fold_features: list[HotelFeatures]) -> tuple[Choices, dict[str, int]]:
    """The examples, and the index of each context by its name."""
    has_alternatives = np.bincount(corpus.place_indices)[corpus.place_indices[corpus.hotel_indices]] > 1
    eligible = np.flatnonzero(has_alternatives & (corpus.later_review_counts < MAX_CHOICES_PER_USER))
    # Only reviews with a history train the personal weights, and the newest are the most similar to future ones.
    order = np.lexsort((-corpus.recency_weights[eligible], corpus.earlier_review_counts[eligible] == 0))
    review_indices = eligible[order[:MAX_CHOICES]]
    alternatives, mask = _sample_alternatives(corpus, review_indices)
    folds = corpus.folds[review_indices]
    hotel_features = np.stack([features.hotels for features in fold_features])[folds[:, None], alternatives]
    user_components = np.zeros((len(review_indices), len(USER_COMPONENTS), hotel_features.shape[2]), np.float32)
    is_revisit, context_names = np.zeros(alternatives.shape, bool), []
    history_starts = review_indices - corpus.earlier_review_counts[review_indices]
    histories = build_profile_entries(corpus, history_starts, review_indices)
    for index, (review_index, entries) in enumerate(zip(review_indices, histories, strict=True)):
        review, features = corpus.reviews[review_index], fold_features[folds[index]]
        trip_type = entry_format.hash_trip_type(review.trip_type) if index % TRIP_TYPE_DROPOUT_STRIDE else 0
        place = corpus.hotels[corpus.hotel_indices[review_index]].place
        user_components[index] = features.compute_user_components(entries, trip_type)
        is_revisit[index] = (alternatives[index, :, None] == features.find_stays(entries)[1]).any(1)
        context_names.append(format_place_context(place) if place else "")
        context_names.append(format_trip_context(trip_type) if trip_type else "")
    name_counts = Counter(context_names)
    frequent_names = sorted(name for name, count in name_counts.items() if name and count >= MIN_CHOICES_PER_CONTEXT)
    index_by_name = {name: index for index, name in enumerate(frequent_names, 1)}
    contexts = np.array([index_by_name.get(name, 0) for name in context_names], np.int64).reshape(-1, 2)
    weights = np.sqrt(corpus.recency_weights[review_indices], dtype=np.float32)
    return Choices(user_components, hotel_features, mask, is_revisit, contexts, weights, folds), index_by_name


def build_profile_entries(corpus: Corpus, starts: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    """The profile entries of each `corpus.reviews[start:end]`. The worker's merge builds them, so its limits apply."""
    review_limit = entry_format.ENTRY_KINDS[entry_format.REVIEW].recent_limit
    histories = list(map(range, np.maximum(starts, ends - review_limit).tolist(), ends.tolist(), strict=False))
    entries_by_review = {}
    for index in set().union(*histories):
        batch = EventBatch()
        batch.add_event(corpus.reviews[index], arrival_ms=int(corpus.earlier_review_counts[index]) + 1)
        entries_by_review[index] = batch.to_arrays()[1]
    entry_counts = [sum(len(entries_by_review[index]) for index in history) for history in histories]
    review_entries = [entries_by_review[index] for history in histories for index in history]
    entries = np.concatenate([np.zeros((0, 2), np.int64), *review_entries])
    user_indices = np.repeat(np.arange(len(histories)), np.array(entry_counts, np.int64))
    empty_batch = profile_rows.ProfileBatch.from_rows([None] * len(histories))
    profile_batch, _ = profile_rows.merge_batch(empty_batch, user_indices, entries)
    return [profile_rows.get_entries(profile_row) for profile_row in profile_batch.to_rows()]


def _sample_alternatives(corpus: Corpus, review_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hotel indices [n, alternatives], and their `Choices.mask`."""
    rng = np.random.default_rng(corpus.seed)
    width = min(MAX_ALTERNATIVES, max(map(len, corpus.hotels_by_place)))
    alternatives = np.repeat(corpus.hotel_indices[review_indices, None], width, axis=1)
    mask = np.zeros(alternatives.shape, bool)
    for index, hotel_index in enumerate(corpus.hotel_indices[review_indices]):
        place_hotels = corpus.hotels_by_place[corpus.place_indices[hotel_index]]
        sample = rng.choice(place_hotels, min(width, len(place_hotels)), replace=False)
        negatives = sample[sample != hotel_index][: width - 1]
        alternatives[index, 1 : len(negatives) + 1] = negatives
        mask[index, : len(negatives) + 1] = True
    return alternatives, mask
