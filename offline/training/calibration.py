"""Finds the cheapest retrieval parameters that reach the target recall against exhaustive scoring."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from model.algorithms.graph import build_prototype_points, embed_domains, find_prototypes
from model.artifacts.bundle import Bundle
from model.artifacts.index import TREE_COUNT, ItemIndex
from model.artifacts.parameters import (
    EXHAUSTIVE_LIMITS,
    MAX_CANDIDATE_LIMITS,
    MIN_CANDIDATE_LIMITS,
    MIN_LIST_RECALL,
    POPULAR,
    RetrievalParameters,
)
from model.pipeline.batch import RecommendationPipeline
from model.profiles.entry_format import TIME_MASK
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.training.holdout import hide_travel

# The documented recall is 0.95. The margin covers the sampling error of measuring and tuning on a sample of users.
TARGET_INDEX_RECALL, TARGET_LIST_RECALL = 0.97, 0.97
INDEX_QUERY_COUNT, SAMPLE_USER_COUNT = 200, 400
# The larger step gets past the start of a source, whose items the other sources may already return.
LIMIT_GROWTH_FACTORS = (1.3, 4)
SHORTLIST_USER_COUNT, SHORTLIST_K, SHORTLIST_MAX_LIMIT = 8_000, 30, 400
# Scoring this many items costs about as much as one index query.
INDEX_BREAK_EVEN_ITEM_COUNT = 5_000
# A model that must score more items than this for every list is too slow to replace the live one.
MAX_POPULAR_LIMIT = 20_000


def calibrate_index(index: ItemIndex, user_vectors: np.ndarray, item_vectors: np.ndarray) -> float:
    """Double `search_k` until recall@20 reaches TARGET_INDEX_RECALL or every leaf is searched. Returns the recall."""
    queries, max_search_k = user_vectors[-INDEX_QUERY_COUNT:], TREE_COUNT * len(item_vectors)
    while (recall := index.measure_recall(queries, item_vectors)) < TARGET_INDEX_RECALL:
        if index.search_k >= max_search_k:
            break
        index.search_k *= 2
    return recall


class _Measurement(NamedTuple):
    candidate_limits: np.ndarray
    recall: float
    scored_count: int


class _RecallEvaluator:
    """Measures list recall on a sample of users, against their lists from exhaustive scoring."""

    def __init__(self, pipeline: RecommendationPipeline, log: EventLog, user_indices: np.ndarray) -> None:
        profile_batch = log.build_profile_batch(user_indices, np.full(len(user_indices), TIME_MASK))
        self._pipeline, self._profiles = pipeline, pipeline.encode_profiles(profile_batch)
        user_ids = [log.user_ids[user_index] for user_index in user_indices]
        self._queries = pipeline.build_queries(user_ids, self._profiles.profile_batch, None)
        self._exact_pairs, _ = self._rank_items(EXHAUSTIVE_LIMITS)

    def measure_recall(self, candidate_limits: np.ndarray) -> _Measurement:
        pairs, scored_count = self._rank_items(candidate_limits)
        recall = float(np.isin(self._exact_pairs, pairs).mean()) if len(self._exact_pairs) else 1.0
        return _Measurement(candidate_limits, recall, scored_count)

    def _rank_items(self, candidate_limits: np.ndarray) -> tuple[np.ndarray, int]:
        """Each recommended (user index, item index) pair packed into an int64, and the number of scored candidates."""
        lists, scored_count = self._pipeline.rank_batch(self._profiles, self._queries, candidate_limits)
        user_indices = np.repeat(np.arange(len(self._queries.records)), np.diff(lists.starts))
        return user_indices << 32 | lists.items[: len(user_indices)], scored_count


def calibrate_retrieval(bundle: Bundle, log: EventLog, seed: int) -> tuple[Bundle, float]:
    """`bundle` with the cheapest retrieval that reaches the target list recall, and its recall@20 on other users.

    The recall can be below MIN_LIST_RECALL only in a catalogue of more than MAX_POPULAR_LIMIT items.
    """
    user_indices = np.random.default_rng(seed).permutation(len(log.user_ids))
    # A log mostly holds travellers, but most lists are for users who have never travelled.
    log = hide_travel(log, np.isin(np.arange(len(user_indices)), user_indices[1::2]))
    tuning_users, validation_users = user_indices[:SAMPLE_USER_COUNT], user_indices[-SAMPLE_USER_COUNT:]
    bundle = _reorder_shortlists(bundle, log, user_indices[SAMPLE_USER_COUNT:-SAMPLE_USER_COUNT][:SHORTLIST_USER_COUNT])
    limits = _tune_candidate_limits(_RecallEvaluator(RecommendationPipeline(bundle, Rules()), log, tuning_users))
    for retrieval in _generate_retrieval_options(bundle.retrieval._replace(candidate_limits=limits), len(bundle.items)):
        pipeline = RecommendationPipeline(calibrated := replace(bundle, retrieval=retrieval), Rules())
        tuning_recall, recall = (
            _RecallEvaluator(pipeline, log, sample).measure_recall(retrieval.candidate_limits).recall
            for sample in (tuning_users, validation_users)
        )
        if tuning_recall >= TARGET_LIST_RECALL and recall >= MIN_LIST_RECALL:
            break
    return replace(calibrated), recall  # without its cached properties


def _reorder_shortlists(bundle: Bundle, log: EventLog, user_indices: np.ndarray) -> Bundle:
    """Start each graph shortlist with the items that the whole scorer most often lists for its prototype's users."""
    pipeline = RecommendationPipeline(bundle, Rules(k=SHORTLIST_K))
    profiles = pipeline.encode_profiles(log.build_profile_batch(user_indices, TIME_MASK))
    queries = pipeline.build_queries([""] * len(user_indices), profiles.profile_batch, None)
    lists, _ = pipeline.rank_batch(profiles, queries, np.minimum(MAX_CANDIDATE_LIMITS, SHORTLIST_MAX_LIMIT))
    user_vectors = embed_domains(profiles.tokens, bundle.graph.token_vectors)
    user_rows = find_prototypes(build_prototype_points(bundle.graph.prototypes), user_vectors)
    rows, items = np.repeat(user_rows, np.diff(lists.starts)), lists.items[: lists.starts[-1]]
    shortlists = bundle.graph.shortlists.copy()
    for row, shortlist in enumerate(shortlists):
        scores = np.bincount(items[rows == row], minlength=len(bundle.items)).astype(np.float32)
        scores[shortlist] += np.linspace(0.9, 0.1, len(shortlist))  # the earlier order breaks ties
        candidates = np.flatnonzero(scores)
        shortlist[:] = candidates[np.argsort(-scores[candidates], kind="stable")[: len(shortlist)]]
    return replace(bundle, graph=bundle.graph._replace(shortlists=shortlists))


def _generate_retrieval_options(shared: RetrievalParameters, item_count: int) -> Iterator[RetrievalParameters]:
    """In order of cost: shared shortlists, an index query per user, then increasing limits on popular items too."""
    yield shared
    if item_count > INDEX_BREAK_EVEN_ITEM_COUNT:
        yield (per_user := shared._replace(prototypes=shared.prototypes[:0]))
        for popular_limit in (INDEX_BREAK_EVEN_ITEM_COUNT, MAX_POPULAR_LIMIT // 2, MAX_POPULAR_LIMIT):
            if popular_limit < item_count:
                limits = shared.candidate_limits.copy()
                limits[POPULAR] = popular_limit
                yield per_user._replace(candidate_limits=limits)
    if item_count <= MAX_POPULAR_LIMIT:
        yield shared._replace(candidate_limits=EXHAUSTIVE_LIMITS)


def _tune_candidate_limits(evaluator: _RecallEvaluator) -> np.ndarray:
    """Greedy search: each step raises the limit of the source with the largest recall gain per added candidate."""
    current = evaluator.measure_recall(MIN_CANDIDATE_LIMITS)
    while current.recall < TARGET_LIST_RECALL and (current.candidate_limits < MAX_CANDIDATE_LIMITS).any():
        limits = current.candidate_limits
        raised = [
            np.minimum(np.ceil(limits * factor).astype(np.int64), MAX_CANDIDATE_LIMITS)
            for factor in LIMIT_GROWTH_FACTORS
        ]
        sources = np.arange(len(limits))
        steps = [
            evaluator.measure_recall(np.where(sources == source, raised_limits, limits))
            for raised_limits in raised
            for source in sources[raised_limits > limits]
        ]
        gains = [
            (min(step.recall, TARGET_LIST_RECALL) - current.recall)
            / (step.scored_count - current.scored_count + SAMPLE_USER_COUNT)
            for step in steps
        ]
        current = steps[np.argmax(gains)] if max(gains) > 0 else evaluator.measure_recall(raised[-1])
    return current.candidate_limits
