"""The paper's case study: does the overlap of a user's and a hotel's top features correlate with their similarity?

Overlap comes from text alone, and similarity from BPR-MF, which uses no text. Taking both from one model would show a
correlation on any data. The study also counts the hotels that users went on to review.
"""

import numpy as np

from model.algorithms.glohorec.hotel_features import TOPICS, WORD_MEAN
from model.algorithms.glohorec.inference import find_top_topics
from offline.evaluation.hotels.held_out import ReviewSplit
from offline.evaluation.hotels.methods import FittedModel

TOP_FEATURE_COUNT = 3
PAIRS, SIMILARITY, RELEVANT, EXPECTED = range(4)


def count_overlaps(split: ReviewSplit, glohorec: FittedModel, bpr: FittedModel) -> np.ndarray:
    """Sums of shape [overlap, 4] over the pairs of a user and a candidate hotel of a held-out visit."""
    model, get_user_entries = glohorec.model
    user_factors, hotel_factors = (
        factors / np.maximum(np.linalg.norm(factors, axis=1, keepdims=True), 1e-12) for factors in bpr.model
    )
    hotel_topic_mask = np.zeros((len(model.item_ids), len(model.topic_words)), np.int64)
    for hotel_index, topics in enumerate(hotel_topic_mask):
        topics[model.find_hotel_topics(hotel_index, TOP_FEATURE_COUNT)] = 1
    popularity = split.train.hotel_indicator.sum(1) + 1
    sums = np.zeros((TOP_FEATURE_COUNT + 1, 4))
    for user_index, candidates, is_relevant in split.visits:
        components = model.features.compute_user_components(get_user_entries()[user_index], 0)
        if user_topics := find_top_topics(components[WORD_MEAN, TOPICS], TOP_FEATURE_COUNT):
            expected = is_relevant.sum() * popularity[candidates] / popularity[candidates].sum()
            pairs = np.column_stack(
                [np.ones(len(candidates)), hotel_factors[candidates] @ user_factors[user_index], is_relevant, expected]
            )
            np.add.at(sums, hotel_topic_mask[candidates][:, user_topics].sum(1), pairs)
    return sums


def summarise_overlaps(sums: np.ndarray) -> list[dict[str, float]]:
    """`lift` is the count of relevant hotels divided by the count that popularity alone predicts."""
    return [
        {
            "overlap": overlap,
            "pairs": int(row[PAIRS]),
            "similarity": row[SIMILARITY] / row[PAIRS],
            "chosen": int(row[RELEVANT]),
            "lift": row[RELEVANT] / row[EXPECTED],
        }
        for overlap, row in enumerate(sums.tolist())
        if row[PAIRS]
    ]
