"""The paper's section 7: five-fold RMSE and precision@5, as functions of the feature count."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from model.records.record_types import Item, Review
from offline.evaluation.hotels.held_out import ReviewSplit
from offline.evaluation.hotels.methods import BPR, GLOHOREC, METHODS, PRECISION, RMSE, HotelMethod
from offline.evaluation.hotels.overlap import count_overlaps, summarise_overlaps
from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.fitting import ProgressCallback, ignore_progress

FOLD_COUNT = 5
FEATURE_COUNTS, QUICK_FEATURE_COUNTS = (4, 8, 16, 32), (4, 8)
# Cornac's HFT loops over users and words in Python. Every method gets the same sample.
MAX_REVIEWS, QUICK_MAX_REVIEWS = 50_000, 1_500
MIN_REVIEWS = 60


@threadpool_limits.wrap(1)
def run_experiments(
    reviews: Sequence[Review], items: Sequence[Item], progress: ProgressCallback = ignore_progress, quick: bool = False
) -> dict[str, Any]:
    """Return JSON-compatible results, which `report.build_sections` also takes."""
    sample = sample_most_active_users(reviews, QUICK_MAX_REVIEWS if quick else MAX_REVIEWS)
    if len(sample) < MIN_REVIEWS:
        return {"skipped": f"These experiments need {MIN_REVIEWS} reviews, and there are {len(sample)}."}
    corpus, feature_counts = Corpus.from_reviews(sample, items), QUICK_FEATURE_COUNTS if quick else FEATURE_COUNTS
    tuning_feature_count = feature_counts[len(feature_counts) // 2]
    # There is one extra fold, which is used for tuning and never for a reported metric.
    fold_indices = np.random.default_rng(0).permutation(len(corpus)) % (FOLD_COUNT + 1)
    tuning_split, settings = ReviewSplit(corpus, fold_indices == FOLD_COUNT), {}
    for name, method in METHODS.items():
        if method.grid:
            progress(f"Hotels: tuning {name}")
        settings[name] = tune_settings(method, tuning_split, tuning_feature_count)

    fold_metrics: dict[tuple[str, int | None], list[dict[str, float]]] = defaultdict(list)
    overlaps = []
    for fold in range(FOLD_COUNT):
        progress(f"Hotels: fold {fold + 1} of {FOLD_COUNT}")
        split, models = ReviewSplit(corpus, fold_indices == fold), {}
        for name, method in METHODS.items():
            for feature_count in feature_counts if method.has_features else (None,):
                models[name, feature_count] = method.fit(split.train, feature_count, **settings[name])
                fold_metrics[name, feature_count].append(split.compute_metrics(models[name, feature_count]))
        overlaps.append(
            count_overlaps(split, models[GLOHOREC, tuning_feature_count], models[BPR, tuning_feature_count])
        )
    rows = [
        {"method": name, "features": feature_count}
        | {metric: [metrics[metric] for metrics in folds if metric in metrics] for metric in (RMSE, PRECISION)}
        for (name, feature_count), folds in fold_metrics.items()
    ]
    sizes = {"all_reviews": len(reviews), "reviews": len(corpus), "users": len(corpus.user_ids)}
    overlap_summary = summarise_overlaps(np.sum(overlaps, axis=0))
    return sizes | {
        "usual_features": tuning_feature_count,
        "settings": settings,
        "figures": rows,
        "overlap": overlap_summary,
    }


def sample_most_active_users(reviews: Sequence[Review], limit: int) -> list[Review]:
    """At most `limit` reviews, from the users with the most. This favours the methods that use only ratings."""
    reviews_by_user = defaultdict(list)
    for review in reviews:
        reviews_by_user[review.user_id].append(review)
    return [
        review for user_reviews in sorted(reviews_by_user.values(), key=len, reverse=True) for review in user_reviews
    ][:limit]


def tune_settings(method: HotelMethod, split: ReviewSplit, feature_count: int) -> dict[str, float]:
    """Coordinate search: try each setting's values in turn, with the other settings at their best so far."""
    loss_by_settings: dict[tuple[float, ...], float] = {}

    def compute_loss(settings: dict[str, float]) -> float:
        key = tuple(settings.values())
        if key not in loss_by_settings:
            model = method.fit(split.train, feature_count, **settings)
            metric = split.compute_metrics(model).get(method.tuning_metric, np.nan)
            # A fit that diverges, as gradient descent can on a large rating scale, gets infinite loss.
            loss_by_settings[key] = np.inf if np.isnan(metric) else metric if method.tuning_metric == RMSE else -metric
        return loss_by_settings[key]

    best_settings = {name: values[0] for name, values in method.grid.items()}
    for name, values in method.grid.items():
        best_settings = min((best_settings | {name: value} for value in values), key=compute_loss)
    return best_settings
