"""What a reason may claim about a hotel, relative to the other hotels of its place.

A claim is a bit mask. For a topic, bit `n` selects the topic's word `n`; for a base feature, it is 1. 0 means false.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.algorithms.glohorec.hotel_features import POPULARITY, TOPICS, HotelFeatures

ABOVE, BELOW = range(2)
WORD_MASK_BITS = 6  # a reason can name this many of a topic's top words
WORDS_PER_REASON = 3
ANY_TOPIC_WORD = 1 << WORD_MASK_BITS  # a claim with this bit also fits a user who wrote only unnamed words of the topic


class HotelClaims(NamedTuple):
    """The claims that training verified against the reviews. Price claims come from the live catalogue."""

    masks: np.ndarray  # uint8[hotels, 2, D]: ABOVE and BELOW, for each feature
    is_place_popular: np.ndarray  # bool[places]

    @classmethod
    def from_features(cls, features: HotelFeatures) -> HotelClaims:
        """For a bundle of release 0.1.0, which stores no claims. It has statistics of topics, but none of words."""
        hotels, place_indices = features.hotels, features.place_indices
        medians = np.column_stack([compute_place_quantiles(column, place_indices, 0.5) for column in hotels.T])
        medians[:, TOPICS] = 0  # a topic feature is already the difference from the place's share
        masks = np.stack([hotels > medians, hotels < medians], axis=1).astype(np.uint8)
        masks[:, :, TOPICS] *= ANY_TOPIC_WORD | 2**WORDS_PER_REASON - 1
        log_counts = hotels[:, POPULARITY].astype(np.float64) + features.places[place_indices, POPULARITY]
        totals = np.bincount(place_indices, np.exp(log_counts - log_counts.max()), len(features.places))
        return cls(masks, totals > np.median(totals))


def compute_place_quantiles(
    values: np.ndarray, place_indices: np.ndarray, level: float | np.ndarray, is_peer: np.ndarray | bool = True
) -> np.ndarray:
    """For each of `values`, the `level` quantile of the peers in its place. NaN is no peer, and results from none.

    Levels of shape [m, 1] give the shape [m, values].
    """
    peers = np.flatnonzero(is_peer & ~np.isnan(values))
    ordered = np.append(values[peers[np.lexsort((values[peers], place_indices[peers]))]], np.nan)
    counts = np.bincount(place_indices[peers], minlength=place_indices.max(initial=0) + 1)
    positions = np.where(counts > 0, np.cumsum(counts) - counts + level * (counts - 1), len(peers))
    lower, upper = ordered[np.floor(positions).astype(int)], ordered[np.ceil(positions).astype(int)]
    return (lower + (upper - lower) * (positions % 1))[..., place_indices]


def compute_price_claims(prices: np.ndarray, place_indices: np.ndarray, is_peer: np.ndarray) -> np.ndarray:
    """bool[n, 2, 2]: ABOVE and BELOW, for PRICE and UNUSUAL_PRICE. A price that is NaN supports no claim.

    The thresholds are quantiles, so that neither a skewed distribution nor one mistyped price moves them.
    """
    lower, median, upper = compute_place_quantiles(prices, place_indices, np.array([[0.25], [0.5], [0.75]]), is_peer)
    above = [prices > median, (prices < lower) | (prices > upper)]
    below = [prices < median, (prices >= lower) & (prices <= upper)]
    return np.array([above, below]).transpose(2, 0, 1)


def select_words(words: Sequence[str], mask: int) -> list[str]:
    return [word for bit, word in enumerate(words) if mask >> bit & 1]
