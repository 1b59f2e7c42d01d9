"""Verifies what a reason may claim about each hotel, on raw review counts, times, ratings and words.

The ranking features are shrunk and centred on means, so their signs alone would not make a reason true.
"""

import numpy as np

from model.algorithms.glohorec.hotel_claims import (
    ABOVE,
    BELOW,
    WORD_MASK_BITS,
    WORDS_PER_REASON,
    HotelClaims,
    compute_place_quantiles,
)
from model.algorithms.glohorec.hotel_features import BASE_FEATURES, POPULARITY, QUALITY, TREND
from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.names import find_other_hotels_brands

MIN_SUPPORT = 3  # the number of reviews that a claim about ratings, a trend or a word rests on
MIN_WORD_LIFT = 1.5  # of the share of a hotel's reviews that have a word, over that of its place's other hotels


def compute_claims(corpus: Corpus, topic_words: list[list[str]]) -> HotelClaims:
    masks = np.zeros((len(corpus.hotels), 2, len(BASE_FEATURES) + len(topic_words)), np.uint8)
    counts = np.bincount(corpus.hotel_indices, minlength=len(corpus.hotels)).astype(np.float64)
    place_counts = corpus.place_indicator @ counts

    def compute_place_medians(values: np.ndarray) -> np.ndarray:
        return compute_place_quantiles(values, corpus.place_indices, 0.5)

    median_counts = compute_place_medians(counts)
    masks[:, ABOVE, POPULARITY], masks[:, BELOW, POPULARITY] = counts > median_counts, counts < median_counts

    rating_sums = corpus.hotel_indicator @ corpus.ratings
    means = rating_sums / np.where(counts > 0, counts, np.nan)
    place_means = (corpus.place_indicator @ rating_sums / np.maximum(place_counts, 1))[corpus.place_indices]
    masks[:, ABOVE, QUALITY] = (counts >= MIN_SUPPORT) & (means > np.maximum(compute_place_medians(means), place_means))

    times = np.array([review.ts for review in corpus.reviews], np.float64)  # NaN if undated
    is_recent = times > compute_place_quantiles(times, corpus.place_indices[corpus.hotel_indices], 0.5)
    recent_counts = corpus.hotel_indicator @ is_recent
    masks[:, ABOVE, TREND] = (recent_counts >= MIN_SUPPORT) & (2 * recent_counts > counts)
    first_times = np.full(len(counts), np.nan)
    np.fmin.at(first_times, corpus.hotel_indices, times)
    masks[:, BELOW, TREND] = first_times < compute_place_medians(first_times)

    masks[:, :, len(BASE_FEATURES) :] = _compute_word_masks(corpus, topic_words, counts)
    return HotelClaims(masks, place_counts > np.median(place_counts))


def _compute_word_masks(corpus: Corpus, topic_words: list[list[str]], review_counts: np.ndarray) -> np.ndarray:
    """uint8[hotels, 2, topics]: the first words of each topic that a hotel's guests use more, and less, than others."""
    index_by_word = {word: index for index, word in enumerate(corpus.vocabulary)}
    words = sorted({word for top_words in topic_words for word in top_words[:WORD_MASK_BITS]})
    mentions = (corpus.hotel_indicator @ corpus.word_matrix[:, [index_by_word[word] for word in words]]).toarray()
    other_mentions = (corpus.place_indicator @ mentions)[corpus.place_indices] - mentions
    other_counts = (corpus.place_indicator @ review_counts)[corpus.place_indices] - review_counts
    expected = other_mentions * (review_counts / np.where(other_counts > 0, other_counts, np.nan))[:, None]
    is_above = (mentions >= MIN_SUPPORT) & (mentions > MIN_WORD_LIFT * expected)
    is_below = (expected >= MIN_SUPPORT) & (expected > MIN_WORD_LIFT * mentions)
    is_true = np.stack([is_above, is_below], axis=1) & ~find_other_hotels_brands(corpus, words, mentions)[:, None]

    masks = np.zeros((len(corpus.hotels), 2, len(topic_words)), np.uint8)
    for topic, top_words in enumerate(topic_words):
        bits = is_true[..., [words.index(word) for word in top_words[:WORD_MASK_BITS]]]
        masks[..., topic] = (bits & (bits.cumsum(2) <= WORDS_PER_REASON)) @ (1 << np.arange(bits.shape[2]))
    return masks
