"""The terms of a hotel's score, and the reason text of each.

A feature's weight is either general or personal, and either positive or negative. Each of the four cases is a
separate term. A term can raise a score while its text is false, so a reason also needs a claim (`hotel_claims`).
"""

from collections.abc import Sequence

import numpy as np

from model.algorithms.glohorec.hotel_claims import ABOVE, BELOW, WORD_MASK_BITS, WORDS_PER_REASON, select_words
from model.algorithms.glohorec.hotel_features import QUALITY, TOPICS
from model.records.rendering import Reason

_GENERAL_POSITIVE = (
    "Popular with guests here",
    "Drawing more guests lately",
    "Rated above other hotels here",
    "An upmarket choice here",
    "Priced apart from most hotels here",
)
_GENERAL_NEGATIVE = (
    "A less discovered hotel here",
    "A long-standing choice here",
    "",
    "Lower priced than others here",
    "Priced near the middle for this place",
)
_PERSONAL_POSITIVE = (
    "A well-known hotel, which fits your past stays",
    "Up and coming, which fits your past stays",
    "Highly rated, which fits your past stays",
    "Upmarket, which fits your past stays",
    "Priced apart from the rest, which fits your past stays",
)
_PERSONAL_NEGATIVE = (
    "Off the beaten track, which fits your past stays",
    "Long established, which fits your past stays",
    "",
    "Lower priced, which fits your past stays",
    "Mid-priced, which fits your past stays",
)
# The codes of the base features and then of the topics. A personal reason's code has the suffix `_for_you`.
_POSITIVE_CODES = ("popular", "trending", "top_rated", "upmarket", "unusual_price", "known_for")
_NEGATIVE_CODES = ("less_known", "established", "", "low_price", "mid_price", "less_about")


def join_words(words: Sequence[str]) -> str:
    """`["spa", "pool", "gym"]` -> `spa, pool and gym`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def format_topic_name(words: Sequence[str]) -> str:
    return join_words(words[:WORDS_PER_REASON])


def build_reasons(topic_words: Sequence[list[str]]) -> list[Reason]:
    """The reason of each of the 4 D + 1 terms with each claim, at the index `term << WORD_MASK_BITS | claim`."""
    masks, reasons = range(2**WORD_MASK_BITS), []
    word_lists = [select_words(words, mask)[:WORDS_PER_REASON] for words in topic_words for mask in masks]
    for base_texts, topic_template, names, suffix in (
        (_GENERAL_POSITIVE, "Known for {}", _POSITIVE_CODES, ""),
        (_PERSONAL_POSITIVE, "Known for {}, which fits your reviews", _POSITIVE_CODES, "_for_you"),
        (_GENERAL_NEGATIVE, "", _NEGATIVE_CODES, ""),
        (_PERSONAL_NEGATIVE, "Less about {}, which fits your reviews", _NEGATIVE_CODES, "_for_you"),
    ):
        *base_codes, topic_code = (f"hotel_{name}{suffix}" for name in names)
        reasons += [Reason(text, code) for text, code in zip(base_texts, base_codes, strict=True) for _ in masks]
        reasons += [
            Reason(topic_template.format(join_words(words)), topic_code, {"words": words}) for words in word_lists
        ]
    return reasons + [Reason("In a popular destination", "popular_place")] * len(masks)


def build_term_claims(masks: np.ndarray, is_in_popular_place: np.ndarray) -> np.ndarray:
    """`masks` [hotels, 2, D] and `is_in_popular_place` [hotels] -> uint8[hotels, 4 D + 1].

    Terms with no text get no claim: a low rating, or a topic that a hotel lacks, recommends it to nobody in general.
    """
    personal_below = masks[:, BELOW].copy()
    personal_below[:, QUALITY] = 0
    general_below = personal_below.copy()
    general_below[:, TOPICS] = 0
    return np.column_stack([masks[:, ABOVE], masks[:, ABOVE], general_below, personal_below, is_in_popular_place])


def build_preference_terms(general: np.ndarray, personal: np.ndarray, is_any_place: bool) -> np.ndarray:
    """The weights `general` [D] and `personal` [D] -> non-negative float32[4 D + 1]."""
    return np.maximum(np.concatenate([general, personal, -general, -personal, [is_any_place]], dtype=np.float32), 0)


def build_hotel_terms(features: np.ndarray, place_popularity: np.ndarray) -> np.ndarray:
    """`features` [hotels, D] and `place_popularity` [hotels] -> float32[hotels, 4 D + 1]."""
    return np.column_stack([features, features, -features, -features, place_popularity]).astype(np.float32)
