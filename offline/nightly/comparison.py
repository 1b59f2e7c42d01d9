"""Compares two models on the same held-out cases, and detects a regression."""

from typing import NamedTuple

import numpy as np

from model.artifacts.bundle import Bundle
from model.artifacts.manifest import Manifest
from model.errors import UserError
from model.settings import Rules
from offline.data.case_sampling import ShardSelection, sample_cases
from offline.data.cases import ACTIVE, find_cases
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.evaluation.labelled_requests import LabelledRequests, build_review_requests, build_travel_requests
from offline.evaluation.metrics import Estimate, bootstrap_mean
from offline.evaluation.reports.sections import format_timestamp
from offline.settings import NightlySettings

MIN_CASES_FOR_INTERVAL = 30


def get_timestamps_after(log: ShardedLog, after_ts: int) -> list[np.ndarray]:
    """The sorted timestamps of the travel events, and of the reviews, that are later than `after_ts`."""
    return [timestamps[timestamps > after_ts] for timestamps in (log.summary.travel_times, log.summary.review_times)]


def get_watermark(manifest: Manifest, log: ShardedLog) -> int:
    """The timestamp after which the events of `log` are unseen by the model of `manifest`."""
    watermark = manifest.trained_until or 0
    if log.watermark is None or watermark <= log.watermark:
        return watermark
    # Release 0.1.0 set `trained_until` ahead of all the data after an event with a future timestamp. The manifest's
    # event counts show where the training data ended. Without this, every check would wait until the data caught up.
    trained_counts = manifest.sizes.get("travel_events", 0), manifest.sizes.get("reviews", 0)
    trained_timestamps = np.concatenate(
        [timestamps[:count] for timestamps, count in zip(get_timestamps_after(log, -1), trained_counts, strict=True)]
    )
    return min(int(trained_timestamps.max(initial=0)), log.watermark)


class Comparison(NamedTuple):
    """NDCG of two models on one kind of case. `difference` is new minus old."""

    kind: str
    case_count: int
    old_ndcg: float
    new_ndcg: float
    difference: Estimate

    @property
    def is_conclusive(self) -> bool:
        """False if neither model has a hit, which is no evidence that they are equal."""
        return self.old_ndcg > 0 or self.new_ndcg > 0

    def is_worse(self, settings: NightlySettings) -> bool:
        """A regression counts if it is significant, or if it exceeds `tolerance` on at least `min_cases` cases."""
        is_significant = self.case_count >= MIN_CASES_FOR_INTERVAL and self.difference.high < 0
        is_large = self.case_count >= settings.min_cases and self.difference.value < -settings.tolerance * self.old_ndcg
        return is_significant or is_large

    def __str__(self) -> str:
        if not self.is_conclusive:
            return f"{self.kind} inconclusive, neither model has a hit in {self.case_count:,} cases"
        return (
            f"{self.kind} NDCG {self.new_ndcg:.4f} against {self.old_ndcg:.4f}, {self.difference:+.4f}, "
            f"{self.case_count:,} cases"
        )


def find_failure(comparisons: list[Comparison], settings: NightlySettings) -> str | None:
    """Why the new model fails the check, or None if it passes. In a small sample, zero hits can occur by chance."""
    if any(comparison.is_worse(settings) for comparison in comparisons):
        return "is worse"
    inconclusive_counts = [comparison.case_count for comparison in comparisons if not comparison.is_conclusive]
    required_count = min(settings.min_cases, settings.max_cases)
    if len(inconclusive_counts) == len(comparisons) or max(inconclusive_counts, default=0) >= required_count:
        return "could not be checked"
    return None


class ModelComparator:
    """The cases of `log` from `start_ts` on, with the NDCG of `old_bundle` on each."""

    def __init__(self, log: ShardedLog, start_ts: int, max_cases: int, old_bundle: Bundle, rules: Rules) -> None:
        sampled = sample_cases(log, _select_cases, max_cases, start_ts)
        self._log, self._rules = sampled.log, rules
        self._tasks_by_kind: dict[str, list[LabelledRequests]] = {
            kind: [build_travel_requests(self._log, sample, with_destination) for with_destination in (False, True)]
            for kind, sample in zip(("trips", "cold-start"), sampled.samples, strict=True)
            if len(sample.ts)
        }
        if reviews := [self._log.reviews[index] for index in sampled.review_indices]:
            self._tasks_by_kind["hotels"] = [build_review_requests(self._log, reviews)]
        self._old_ndcg = self._compute_ndcg(old_bundle)

    def compare_model(self, new_bundle: Bundle) -> list[Comparison]:
        comparisons = []
        for kind, new_ndcg in self._compute_ndcg(new_bundle).items():
            old_ndcg, tasks = self._old_ndcg[kind], self._tasks_by_kind[kind]
            difference = bootstrap_mean(new_ndcg - old_ndcg, np.concatenate([task.user_indices for task in tasks]))
            comparisons.append(
                Comparison(kind, len(tasks[0]), float(old_ndcg.mean()), float(new_ndcg.mean()), difference)
            )
        return comparisons

    def _compute_ndcg(self, bundle: Bundle) -> dict[str, np.ndarray]:
        return {
            kind: np.concatenate(
                [task.compute_ndcg(task.generate_lists(bundle, self._rules, self._log)) for task in tasks if task]
            )
            for kind, tasks in self._tasks_by_kind.items()
        }


def compare_on_unseen_cases(
    new_bundle: Bundle, old_bundle: Bundle, log: ShardedLog, max_cases: int, rules: Rules
) -> list[Comparison]:
    """Compare two stored models on the cases that are later than the training data of both."""
    watermark = max(get_watermark(new_bundle.manifest, log), get_watermark(old_bundle.manifest, log))
    if not any(map(len, get_timestamps_after(log, watermark))):
        raise UserError(
            f"the data has no travel event or dated review after {format_timestamp(watermark)}, "
            "the end of the models' training data"
        )
    return ModelComparator(log, watermark + 1, max_cases, old_bundle, rules).compare_model(new_bundle)


def _select_cases(shard: EventLog, max_cases: int, start_ts: int) -> ShardSelection:
    all_cases = find_cases(shard, start_ts)
    # Most travel events are by active users, who would mask a regression in cold-start lists.
    samples = [
        cases.select_rows(_sample_indices(len(cases.ts), max_cases))
        for cases in (all_cases, all_cases.select_rows(all_cases.status != ACTIVE))
    ]
    review_indices = np.flatnonzero([(review.ts or 0) >= start_ts for review in shard.reviews])
    return ShardSelection(samples, review_indices[_sample_indices(len(review_indices), max_cases)])


def _sample_indices(count: int, limit: int) -> np.ndarray:
    """At most `limit` evenly spaced indices below `count`."""
    return np.linspace(0, count, min(count, limit), endpoint=False).astype(np.int64)
