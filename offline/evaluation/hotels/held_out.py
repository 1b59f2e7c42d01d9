"""A train/test split of the reviews, and the paper's two metrics on its test part."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offline.evaluation.hotels.methods import PRECISION, RMSE, FittedModel
from offline.training.glohorec.corpus import Corpus

PRECISION_K = 5


class Visit(NamedTuple):
    """A user's held-out reviews in one place."""

    user_index: int
    candidates: np.ndarray  # indices of the place's hotels, except those that the user reviewed in training
    is_relevant: np.ndarray  # one boolean per candidate


class ReviewSplit:
    def __init__(self, corpus: Corpus, test_mask: np.ndarray) -> None:
        self.train, self.test = corpus.select_reviews(~test_mask), corpus.select_reviews(test_mask)

    @cached_property
    def visits(self) -> list[Visit]:
        train, reviewed_hotels = self.train, defaultdict(list)
        for user_index, hotel_index in zip(
            self.test.user_indices.tolist(), self.test.hotel_indices.tolist(), strict=True
        ):
            reviewed_hotels[user_index, train.place_indices[hotel_index]].append(hotel_index)
        visits = []
        for (user_index, place_index), hotel_indices in reviewed_hotels.items():
            candidates = np.setdiff1d(
                train.hotels_by_place[place_index],
                train.hotel_indices[train.user_starts[user_index] : train.user_starts[user_index + 1]],
            )
            visits.append(Visit(user_index, candidates, np.isin(candidates, hotel_indices)))
        return [visit for visit in visits if visit.is_relevant.any()]

    def compute_metrics(self, model: FittedModel) -> dict[str, float]:
        """RMSE if `model` predicts ratings, and precision@5 if it scores hotels."""
        metrics = {}
        if model.predict_ratings:
            predicted = np.clip(
                model.predict_ratings(self.test.user_indices, self.test.hotel_indices), *self.train.rating_scale[2:]
            )
            metrics[RMSE] = float(np.sqrt(np.mean((predicted - self.test.ratings) ** 2)))
        if model.score_hotels and self.visits:
            hit_counts = (
                is_relevant[np.argsort(-model.score_hotels(user_index, candidates), kind="stable")[:PRECISION_K]].sum()
                for user_index, candidates, is_relevant in self.visits
            )
            metrics[PRECISION] = float(sum(hit_counts) / PRECISION_K / len(self.visits))
        return metrics


def hold_out_last(corpus: Corpus) -> ReviewSplit:
    """Hold out the last review of each user who has more than one."""
    return ReviewSplit(corpus, (corpus.later_review_counts == 0) & (corpus.earlier_review_counts > 0))
