"""Hotel and user rating biases, with the shrinkage selected on held-out reviews."""

from dataclasses import dataclass

import numpy as np

from offline.training.glohorec.corpus import Corpus

# Each is a pseudo-count of reviews at the mean rating. The largest shrinks a bias almost to zero.
SHRINKAGES = (1.0, 2.0, 3.0, 5.0, 8.0, 13.0, 25.0, 50.0, 150.0, 1000.0)
DEFAULT_SHRINKAGE = 5.0
MAX_VALIDATION_REVIEWS_PER_USER = 4  # the latest ones; more would let a few prolific users dominate
ITERATION_COUNT = 3


@dataclass(frozen=True)
class Biases:
    hotel_biases: np.ndarray  # [FOLD_COUNT + 1, hotels], one row for each row of `Corpus.training_masks`
    hotel_shrinkage: float
    user_shrinkage: float


def select_validation_reviews(corpus: Corpus) -> np.ndarray:
    """Indices of the reviews that validation predicts, each from its author's earlier reviews and from other folds."""
    return np.flatnonzero(corpus.later_review_counts < MAX_VALIDATION_REVIEWS_PER_USER)


def sum_ranges(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`values[start:end].sum(0)` for each pair of `starts` and `ends`."""
    prefix_sums = np.concatenate([np.zeros((1, *values.shape[1:])), np.cumsum(values, axis=0, dtype=np.float64)])
    return prefix_sums[ends] - prefix_sums[starts]


def fit_biases(corpus: Corpus) -> Biases:
    review_indices = select_validation_reviews(corpus)
    history_lengths = corpus.earlier_review_counts[review_indices]
    errors = {}
    for hotel_shrinkage in SHRINKAGES:
        hotel_biases = compute_hotel_biases(corpus, hotel_shrinkage, DEFAULT_SHRINKAGE)
        residuals = corpus.standardized_ratings - hotel_biases[corpus.folds, corpus.hotel_indices]
        history_sums = sum_ranges(residuals, review_indices - history_lengths, review_indices)
        for user_shrinkage in SHRINKAGES:
            error = np.mean((residuals[review_indices] - history_sums / (history_lengths + user_shrinkage)) ** 2)
            # Ties, as when no user has two reviews, go to the values nearest to DEFAULT_SHRINKAGE.
            distance = abs(hotel_shrinkage - DEFAULT_SHRINKAGE) + abs(user_shrinkage - DEFAULT_SHRINKAGE)
            errors[hotel_shrinkage, user_shrinkage] = (error, distance)
    best_shrinkages = min(errors, key=errors.__getitem__)
    return Biases(compute_hotel_biases(corpus, *best_shrinkages), *best_shrinkages)


def compute_hotel_biases(corpus: Corpus, hotel_shrinkage: float, user_shrinkage: float) -> np.ndarray:
    """Alternating least squares, for every fold at once."""
    masks, ratings = corpus.training_masks.T, corpus.standardized_ratings[:, None]
    hotel_counts = corpus.hotel_indicator @ masks + hotel_shrinkage
    user_counts = np.diff(corpus.user_starts)[:, None] + user_shrinkage
    hotel_biases = corpus.hotel_indicator @ (masks * ratings) / hotel_counts
    for _ in range(ITERATION_COUNT):
        user_biases = corpus.user_indicator @ (ratings - hotel_biases[corpus.hotel_indices]) / user_counts
        hotel_biases = corpus.hotel_indicator @ (masks * (ratings - user_biases[corpus.user_indices])) / hotel_counts
    return hotel_biases.T
