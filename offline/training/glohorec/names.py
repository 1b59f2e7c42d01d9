"""Detects brands and other names in review text. They help to rank, but would misdescribe another hotel in a reason."""

import re

import numpy as np

from model.profiles.review_text import MAX_CHARACTERS, split_words
from offline.training.glohorec.corpus import Corpus

MAX_SAMPLED_REVIEWS = 40  # per word
# A word is a proper noun if more than this share of its uses inside a sentence is capitalized.
MAX_CAPITALIZED_SHARE = 1 / 3
# A word of a title is a brand if more than this share of its uses is in reviews of the hotels with such a title.
MAX_OWN_HOTEL_SHARE = 0.5


def is_proper_noun(corpus: Corpus, word_index: int) -> bool:
    review_indices = corpus.reviews_by_word[:, [word_index]].indices
    sample = np.random.default_rng(corpus.seed).permutation(review_indices)[:MAX_SAMPLED_REVIEWS]
    # The first word of a sentence is capitalized anyway, so a use counts only if it follows a word or a comma.
    pattern = re.compile(rf"[\w,] ({re.escape(corpus.vocabulary[word_index])})\b", re.IGNORECASE)
    uses = [use for index in sample for use in pattern.findall((corpus.reviews[index].text or "")[:MAX_CHARACTERS])]
    return sum(use[0].isupper() for use in uses) > MAX_CAPITALIZED_SHARE * len(uses)


def find_other_hotels_brands(corpus: Corpus, words: list[str], mention_counts: np.ndarray) -> np.ndarray:
    """bool[hotels, words]: the word is a brand, and not in this hotel's title. It needs no capitalization.

    `mention_counts` [hotels, words] is the number of a hotel's reviews that have the word.
    """
    titles = [set(split_words(hotel.title)) for hotel in corpus.hotels]
    is_in_title = np.array([[word in title for word in words] for title in titles], bool)
    titled_counts = mention_counts[[bool(title) for title in titles]].sum(0)
    return ~is_in_title & ((mention_counts * is_in_title).sum(0) > MAX_OWN_HOTEL_SHARE * titled_counts)
