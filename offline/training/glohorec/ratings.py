"""The rating objective: shrunk biases, corrected by a ridge regression whose terms include equation 2.

Every term is the product of a user value and a hotel value, so the model is a dot product of two factor vectors.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.linear_model import RidgeCV

from model.algorithms.glohorec.hotel_features import PRICE, PRIOR_STAY_COUNT, PRIOR_WORD_COUNT, TOPICS, HotelFeatures
from offline.training.glohorec.biases import Biases, select_validation_reviews, sum_ranges
from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.feature_extraction import compute_relative_prices
from offline.training.glohorec.paper import solve_ridge_by_group
from offline.training.glohorec.topics import Topics

PENALTY_GRID = np.geomspace(10, 1e7, 13)  # the largest leaves the biases uncorrected
TOPIC_TERM_SCALE = 0.2  # topic terms are many and mostly uninformative, so they are regularized more
SENTIMENT_PENALTY, TOPIC_EFFECT_PENALTY = 3.0, 1.0
MOMENT_PRIOR_COUNT = 5
MIN_EXAMPLES = 50


@dataclass(frozen=True)
class RatingModel:
    """The last rows of the factors are for an unknown user and an unknown hotel."""

    user_factors: np.ndarray
    hotel_factors: np.ndarray
    validation: dict[str, float]


class _Terms(NamedTuple):
    """The regression inputs of users, or of hotels."""

    bias: np.ndarray  # [n]
    base: np.ndarray  # [n, terms]: main effects
    topics: np.ndarray  # [n, K]: main effects
    interactions: np.ndarray  # [n, 2, K]: the operands of the dot products of equations 2 and 1


def fit_ratings(corpus: Corpus, topics: Topics, biases: Biases, fold_features: list[HotelFeatures]) -> RatingModel:
    topic_counts = corpus.word_matrix @ topics.word_topics
    lengths = topic_counts.sum(1, keepdims=True)
    excess_counts = topic_counts - lengths * topic_counts.sum(0) / max(lengths.sum(), 1)
    mixtures = excess_counts / (lengths + PRIOR_WORD_COUNT)
    fold_terms = [
        _compute_hotel_terms(corpus, biases, fold, features, mixtures) for fold, features in enumerate(fold_features)
    ]
    # For each review, the out-of-fold terms of its hotel.
    stays = _Terms(*(np.stack(term)[corpus.folds, corpus.hotel_indices] for term in zip(*fold_terms, strict=True)))
    prices = np.stack([features.hotels[:, PRICE] for features in fold_features])[corpus.folds, corpus.hotel_indices]

    def compute_user_terms(starts: np.ndarray, ends: np.ndarray) -> _Terms:
        """From each history `corpus.reviews[start:end]`."""
        counts, residuals = (ends - starts)[:, None], corpus.standardized_ratings - stays.bias
        per_stay = np.column_stack([np.ones(len(corpus)), np.clip(residuals, -1, 1), stays.bias, prices])
        stay_means = sum_ranges(per_stay, starts, ends) / (counts + PRIOR_STAY_COUNT)
        text_topics = sum_ranges(excess_counts, starts, ends) / (sum_ranges(lengths, starts, ends) + PRIOR_WORD_COUNT)
        bias = sum_ranges(residuals, starts, ends) / (ends - starts + biases.user_shrinkage)
        interactions = np.stack([text_topics, text_topics], axis=1)
        return _Terms(bias, np.column_stack([bias, stay_means]), text_topics, interactions)

    review_indices = select_validation_reviews(corpus)
    users = compute_user_terms(review_indices - corpus.earlier_review_counts[review_indices], review_indices)
    hotels = _Terms(*(term[review_indices] for term in stays))
    blocks = [users.base, users.topics, hotels.base, hotels.topics, (users.interactions * hotels.interactions).sum(2)]
    ratings = corpus.standardized_ratings[review_indices]
    bias_residuals = ratings - users.bias - hotels.bias
    weights, intercept, error = _fit_ridge(blocks, [1, TOPIC_TERM_SCALE, 1, TOPIC_TERM_SCALE, 1], bias_residuals)

    # The served factors are computed from all reviews.
    users = compute_user_terms(np.append(corpus.user_starts[:-1], 0), np.append(corpus.user_starts[1:], 0))
    hotels = fold_terms[-1]
    user_effects = users.bias + users.base @ weights[0] + users.topics @ weights[1]
    hotel_effects = hotels.bias + hotels.base @ weights[2] + hotels.topics @ weights[3] + intercept
    user_factors = np.column_stack([np.ones(len(user_effects)), user_effects, users.topics])
    hotel_factors = np.column_stack([hotel_effects, np.ones(len(hotel_effects)), weights[4] @ hotels.interactions])
    unknown_hotel = np.zeros(hotel_factors.shape[1])
    unknown_hotel[1] = 1
    errors = {"mean": np.mean(ratings**2), "biases": np.mean(bias_residuals**2), "model": error}
    validation = {f"rmse_{name}": float(corpus.rating_scale[1] * np.sqrt(value)) for name, value in errors.items()}
    validation |= {"hotel_shrinkage": biases.hotel_shrinkage, "user_shrinkage": biases.user_shrinkage}
    return RatingModel(
        user_factors.astype(np.float32), np.vstack([hotel_factors, unknown_hotel], dtype=np.float32), validation
    )


def _compute_hotel_terms(
    corpus: Corpus, biases: Biases, fold: int, features: HotelFeatures, mixtures: np.ndarray
) -> _Terms:
    mask, bias, shrinkage = corpus.training_masks[fold], biases.hotel_biases[fold], biases.hotel_shrinkage
    residuals = mask * (corpus.standardized_ratings - bias[corpus.hotel_indices])
    counts = corpus.hotel_indicator @ mask
    prior_weight = shrinkage / (counts + shrinkage)  # near 1 for a hotel with few reviews
    trend = corpus.hotel_indicator @ (residuals * corpus.recency_weights)
    trend /= corpus.hotel_indicator @ (mask * corpus.recency_weights) + shrinkage
    sentiment = corpus.hotel_indicator @ _estimate_sentiment(corpus, mask) / (counts + shrinkage)
    place_bias = corpus.place_indicator @ (counts * bias) / (corpus.place_indicator @ counts + shrinkage)
    price, place_price = compute_relative_prices(corpus)
    place_indices = corpus.place_indices
    priors = np.column_stack([np.ones(len(bias)), price, place_price[place_indices], place_bias[place_indices]])
    # Ratings are skewed, so their variance and the share of top ratings predict the next one beyond their mean.
    moments = np.column_stack([residuals**2, corpus.ratings == corpus.rating_scale[3]]) * mask[:, None]
    prior_moments = MOMENT_PRIOR_COUNT * moments.sum(0) / max(mask.sum(), 1)
    spread = (corpus.hotel_indicator @ moments + prior_moments) / (counts[:, None] + MOMENT_PRIOR_COUNT)
    base = np.column_stack(
        [bias, trend, sentiment, spread, np.log1p(counts), priors[:, 1:], prior_weight[:, None] * priors]
    )

    # Equation 2's x_p and x_i: the ratings of a place, and then of a hotel, regressed on the reviews' topic mixtures.
    inputs = mixtures * mask[:, None]
    place_indicator = corpus.place_indicator @ corpus.hotel_indicator
    place_effects = solve_ridge_by_group(place_indicator, inputs, residuals, TOPIC_EFFECT_PENALTY)[place_indices]
    hotel_residuals = residuals - (inputs * place_effects[corpus.hotel_indices]).sum(1)
    hotel_effects = solve_ridge_by_group(corpus.hotel_indicator, inputs, hotel_residuals, TOPIC_EFFECT_PENALTY)
    topics = features.hotels[:, TOPICS]
    return _Terms(bias, base, topics, np.stack([place_effects + hotel_effects, topics], axis=1))


def _estimate_sentiment(corpus: Corpus, mask: np.ndarray) -> np.ndarray:
    """The standardized rating that each review's words predict. It is finer-grained than a whole number of stars."""
    if not corpus.vocabulary:
        return np.zeros(len(corpus))
    inputs = sparse.diags_array(mask / np.sqrt(corpus.word_matrix.sum(1) + 5)) @ corpus.word_matrix
    return inputs @ lsqr(inputs, mask * corpus.standardized_ratings, damp=np.sqrt(SENTIMENT_PENALTY), iter_lim=15)[0]


def _fit_ridge(
    blocks: list[np.ndarray], block_scales: list[float], targets: np.ndarray
) -> tuple[list[np.ndarray], float, float]:
    """Each block's weights, the intercept, and the leave-one-out squared error by which the penalty was selected."""
    inputs, widths = np.hstack(blocks), [block.shape[1] for block in blocks]
    means, deviations = inputs.mean(0), inputs.std(0)
    scales = np.repeat(block_scales, widths) / np.where(deviations > 1e-6, deviations, np.inf)
    weights, intercept, error = np.zeros(len(means)), 0.0, float(np.mean(targets**2))
    if len(targets) >= MIN_EXAMPLES:
        ridge = RidgeCV(PENALTY_GRID).fit((inputs - means) * scales, targets)
        if -ridge.best_score_ < error:
            weights, error = ridge.coef_ * scales, -ridge.best_score_
            intercept = ridge.intercept_ - means @ weights
    return np.split(weights, np.cumsum(widths)[:-1]), intercept, error
