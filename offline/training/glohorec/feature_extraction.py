"""Computes the features of hotels and places from the training reviews of each fold."""

import numpy as np

from model.algorithms.glohorec.hotel_features import (
    BASE_FEATURES,
    POPULARITY,
    PRICE,
    QUALITY,
    TOPICS,
    TREND,
    UNUSUAL_PRICE,
    HotelFeatures,
)
from model.profiles.entry_format import hash_item_id
from model.profiles.review_text import hash_word
from offline.training.glohorec.biases import Biases
from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.topics import Topics

PRIOR_REVIEW_COUNT = 5  # a pseudo-count of reviews at the place's mean, added to a hotel's own
MAX_PRICE_RATIO = 6  # to the place's mean price; one mistyped price must not set the scale of the feature


def compute_hotel_features(corpus: Corpus, topics: Topics, biases: Biases) -> list[HotelFeatures]:
    """One for each row of `Corpus.training_masks`. The last is computed from every review, and is the one served."""
    topic_counts = corpus.word_matrix @ topics.word_topics
    global_mixture = topic_counts.sum(0) / max(topic_counts.sum(), 1)
    word_indices = np.flatnonzero(topics.word_topics.any(1))
    hotel_keys = np.array([hash_item_id(hotel.item_id) for hotel in corpus.hotels], np.int64)
    word_keys = np.array([hash_word(corpus.vocabulary[index]) for index in word_indices], np.int64)
    word_vectors = (topics.word_topics[word_indices] - global_mixture).astype(np.float32)
    prices = compute_relative_prices(corpus)
    fold_features = []
    for mask, hotel_biases in zip(corpus.training_masks, biases.hotel_biases, strict=True):
        hotels, places = _compute_fold_features(corpus, mask, hotel_biases, prices, topic_counts, global_mixture)
        fold_features.append(
            HotelFeatures(
                hotel_keys, hotels, places, corpus.place_indices, word_keys, word_vectors, corpus.rating_scale
            )
        )
    return fold_features


def compute_relative_prices(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Log price of each hotel minus its place's mean, and of each place minus the global mean. 0 where unknown."""
    prices = np.array([hotel.price or 0.0 for hotel in corpus.hotels])
    has_price = prices > 0
    log_prices = np.log(prices, where=has_price, out=np.zeros(len(prices)))
    hotel_offsets, place_offsets = _centre_by_place(corpus, log_prices, has_price)
    bound = np.log(MAX_PRICE_RATIO)
    return np.clip(hotel_offsets * has_price, -bound, bound), np.clip(place_offsets, -bound, bound)


def _compute_fold_features(
    corpus: Corpus,
    mask: np.ndarray,
    hotel_biases: np.ndarray,
    prices: tuple[np.ndarray, np.ndarray],
    topic_counts: np.ndarray,
    global_mixture: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """[hotels, D] and [places, D], from the reviews in `mask`."""
    feature_count = len(BASE_FEATURES) + len(global_mixture)
    hotels, places = np.zeros((len(corpus.hotels), feature_count)), np.zeros((len(corpus.places), feature_count))
    review_counts = corpus.hotel_indicator @ mask
    recent_counts = corpus.hotel_indicator @ (mask * corpus.recency_weights)
    base_features = {
        POPULARITY: (np.log1p(review_counts), np.ones(len(review_counts))),
        TREND: (np.log((recent_counts + PRIOR_REVIEW_COUNT) / (review_counts + PRIOR_REVIEW_COUNT)), review_counts),
        QUALITY: (hotel_biases, review_counts),
        UNUSUAL_PRICE: (prices[0] ** 2, review_counts * (prices[0] != 0)),
    }
    for feature, (values, weights) in base_features.items():
        hotel_offsets, places[:, feature] = _centre_by_place(corpus, values, weights)
        # A hotel's missing value is imputed with the mean of its place.
        hotels[:, feature] = hotel_offsets * ((prices[0] != 0) if feature == UNUSUAL_PRICE else (weights > 0))
    hotels[:, PRICE], places[:, PRICE] = prices

    hotel_topics = corpus.hotel_indicator @ (topic_counts * mask[:, None])
    place_topics = corpus.place_indicator @ hotel_topics
    prior_length = PRIOR_REVIEW_COUNT * max(topic_counts.sum() / len(corpus), 1)
    place_mixtures = (place_topics + prior_length * global_mixture) / (
        place_topics.sum(1, keepdims=True) + prior_length
    )
    lengths = hotel_topics.sum(1, keepdims=True)
    hotels[:, TOPICS] = (hotel_topics - lengths * place_mixtures[corpus.place_indices]) / (lengths + prior_length)
    places[:, TOPICS] = place_mixtures - global_mixture

    # One penalty suits all weights only if the features have the same scale. Popularity stays a log count: a weight of
    # 1 on it alone is then the popularity ranking, which initializes training.
    scales = np.sqrt(np.mean(hotels**2, axis=0))
    scales[POPULARITY] = 1
    scales[scales < 1e-6] = np.inf
    return (hotels / scales).astype(np.float32), (places / scales).astype(np.float32)


def _centre_by_place(corpus: Corpus, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each hotel's value minus its place's weighted mean, and each place's mean minus the global mean."""
    sums, totals = corpus.place_indicator @ (values * weights), corpus.place_indicator @ weights.astype(np.float64)
    global_mean = sums.sum() / max(totals.sum(), 1e-9)
    place_means = np.divide(sums, totals, where=totals > 0, out=np.full(len(sums), global_mean))
    return values - place_means[corpus.place_indices], place_means - global_mean
