"""GloHoRec as published: equations 1 to 4, with no biases and no ranking objective.

The paper does not specify its regularizer. Here it is each vector's squared distance from the topic mixture of the
corresponding reviews, which aligns the K latent factors with the K topics.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.topics import PRIOR_TEXT_LENGTH, Topics

ITERATION_COUNT = 6


@dataclass(frozen=True)
class Factors:
    users: np.ndarray  # x_u [users, K]
    hotels: np.ndarray  # x_i [hotels, K]
    places: np.ndarray  # x_p [places, K]; all zero for equation 1
    place_indices: np.ndarray  # [hotels]

    def predict_ratings(self, user_indices: np.ndarray, hotel_indices: np.ndarray) -> np.ndarray:
        """Equation 2: x_u . x_i + x_u . x_p"""
        item_factors = self.hotels[hotel_indices] + self.places[self.place_indices[hotel_indices]]
        return np.einsum("nk,nk->n", self.users[user_indices], item_factors)


def solve_ridge_by_group(
    indicator: sparse.csr_array, inputs: np.ndarray, targets: np.ndarray, penalty: float
) -> np.ndarray:
    """[groups, K]: for each group in `indicator`, the x that minimizes |inputs x - targets|^2 + penalty |x|^2."""
    width = inputs.shape[1]
    grams = np.empty((indicator.shape[0], width, width))
    for feature in range(width):
        grams[:, feature] = indicator @ (inputs * inputs[:, feature, None])
    moments = indicator @ (inputs * targets[:, None])
    return np.linalg.solve(grams + penalty * np.eye(width), moments[..., None])[..., 0]


def compute_topic_prior(corpus: Corpus, topics: Topics, with_place: bool = True) -> Factors:
    """Each user's, hotel's and place's P(topic), times one factor that makes the mean prediction the mean rating."""
    topic_counts = corpus.word_matrix @ topics.word_topics if topics.top_words else np.ones((len(corpus), 1))
    global_mixture = topic_counts.sum(0) / topic_counts.sum()
    hotel_counts = corpus.hotel_indicator @ topic_counts
    users, hotels, places = (
        (counts + PRIOR_TEXT_LENGTH * global_mixture) / (counts.sum(1, keepdims=True) + PRIOR_TEXT_LENGTH)
        for counts in (corpus.user_indicator @ topic_counts, hotel_counts, corpus.place_indicator @ hotel_counts)
    )
    unscaled = Factors(users, hotels, places * with_place, corpus.place_indices)
    scale = np.sqrt(corpus.ratings.mean() / unscaled.predict_ratings(corpus.user_indices, corpus.hotel_indices).mean())
    return Factors(scale * users, scale * hotels, scale * unscaled.places, corpus.place_indices)


def fit_paper_factors(
    corpus: Corpus, prior: Factors, penalty: float, iteration_count: int = ITERATION_COUNT
) -> Factors:
    """Equations 3 and 4: minimizes squared error plus the regularizer, by alternating least squares.

    A `prior` with no place vectors gives equation 1.
    """
    # The paper's subscripts, for each review.
    u, i, p = corpus.user_indices, corpus.hotel_indices, corpus.place_indices[corpus.hotel_indices]
    users, hotels, places = prior.users, prior.hotels, prior.places

    def solve_offsets(indicator: sparse.csr_array, inputs: np.ndarray, prior_factors: np.ndarray) -> np.ndarray:
        return solve_ridge_by_group(indicator, inputs, corpus.ratings - (inputs * prior_factors).sum(1), penalty)

    for _ in range(iteration_count):
        if prior.places.any():
            place_indicator = corpus.place_indicator @ corpus.hotel_indicator
            places = prior.places + solve_offsets(place_indicator, users[u], hotels[i] + prior.places[p])
        hotels = prior.hotels + solve_offsets(corpus.hotel_indicator, users[u], prior.hotels[i] + places[p])
        users = prior.users + solve_offsets(corpus.user_indicator, hotels[i] + places[p], prior.users[u])
    return Factors(users, hotels, places, corpus.place_indices)
