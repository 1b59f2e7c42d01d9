"""The scorer's dataset: the candidates and features that a model serves for cases after its training data.

A relevant item that retrieval misses is not added, and a case with none is left out: serving could not list it either.
The scorer thus learns to order the top of a list. Fitting the whole catalogue's distribution gave a lower NDCG@10.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from model.artifacts import feature_schema
from model.artifacts.bundle import Bundle
from model.pipeline.batch import RecommendationPipeline
from model.profiles.profile_rows import ProfileBatch
from model.records.record_types import Request
from model.settings import Rules
from offline.data.cases import ACTIVE
from offline.training.holdout import CaseSample

# A case holds its relevant items, its best other candidates and a sample of the rest.
MAX_RELEVANT_COUNT, BEST_COUNT, SAMPLED_COUNT = 8, 80, 16
# Retrieval returns an unpopular item only if it matches the user. From such candidates alone the scorer would learn
# that low popularity is good, so a case without a place also gets this many items drawn from the whole catalogue.
DRAWN_COUNT = 24
SLOT_COUNT = MAX_RELEVANT_COUNT + BEST_COUNT + SAMPLED_COUNT + DRAWN_COUNT
ACTIVE_USER_WEIGHT = 0.3
# The metric is NDCG at this depth. At 10, it would be much noisier for users who have never travelled.
NDCG_DEPTH = 100


class RankingDataset(NamedTuple):
    """One row per case. Its first MAX_RELEVANT_COUNT slots include all its relevant items."""

    features: np.ndarray  # [cases, slots, FEATURE_COUNT]
    context: np.ndarray  # [cases, CONTEXT_FEATURE_COUNT]
    multiplicities: np.ndarray  # [cases, slots]: how many candidates the slot stands for; 0 for padding
    gains: np.ndarray  # [cases, MAX_RELEVANT_COUNT]: 1 / ideal DCG for a relevant item
    weights: np.ndarray  # [cases]
    user_indices: np.ndarray  # [cases]

    @classmethod
    def from_parts(cls, parts: list[RankingDataset]) -> RankingDataset:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_rows(self, indices: np.ndarray | slice) -> RankingDataset:
        return RankingDataset(*(column[indices] for column in self))

    def compute_ndcg(self, scores: np.ndarray) -> np.ndarray:
        """Each case's NDCG, from estimated ranks. An item has the mean rank of the items that it ties with."""
        signs = np.sign(scores[:, None, :] - scores[:, :MAX_RELEVANT_COUNT, None])
        ranks = np.maximum(np.einsum("crs,cs->cr", (signs + 1) / 2, self.multiplicities) - 0.5, 0)
        return (self.gains * (ranks < NDCG_DEPTH) / np.log2(ranks + 2)).sum(axis=1)


def build_ranking_dataset(bundle: Bundle, sample: CaseSample, with_place: bool, seed: int) -> RankingDataset:
    """If `with_place`, each request has the place of the item in the case's own event as its destination."""
    rng, pipeline = np.random.default_rng(seed), RecommendationPipeline(bundle, Rules(new_item_share=0))
    case_indices, requests, relevant_lists = [], [], []
    for case_index, (first_item, items) in enumerate(zip(sample.first_items, sample.relevant_items, strict=True)):
        place = first_item.place if with_place else None
        indices = [pipeline.catalogue.find_index(item.item_id) for item in items if not place or item.place == place]
        if (place or not with_place) and (known_indices := [index for index in indices if index is not None]):
            case_indices.append(case_index)
            requests.append(Request("-", ts=max(int(sample.cases.ts[case_index]) - 1, 0) / 1000, place=place))  # type: ignore[arg-type]
            relevant_lists.append(rng.permutation(known_indices)[:MAX_RELEVANT_COUNT])
    cases, profile_rows = sample.cases.select_rows(np.array(case_indices, np.int64)), sample.profile_batch.to_rows()
    profiles = pipeline.encode_profiles(ProfileBatch.from_rows([profile_rows[index] for index in case_indices]))
    queries = pipeline.build_queries([request.user_id for request in requests], profiles.profile_batch, requests)

    log_shares = bundle.item_features[:, feature_schema.POPULARITY - feature_schema.FIRST_ITEM_FEATURE]
    drawn_count = 0 if with_place else DRAWN_COUNT
    drawn_items = rng.choice(
        len(log_shares), len(requests) * drawn_count, p=special.softmax(log_shares.astype(float) / 2)
    )
    queries.records["first_forced"] = np.arange(len(requests)) * drawn_count
    queries.records["end_forced"] = queries.records["first_forced"] + drawn_count
    queries = queries._replace(forced_items=drawn_items)

    dataset = RankingDataset(
        np.zeros((len(requests), SLOT_COUNT, feature_schema.FEATURE_COUNT), np.float32),
        np.zeros((len(requests), feature_schema.CONTEXT_FEATURE_COUNT), np.float32),
        np.zeros((len(requests), SLOT_COUNT), np.float32),
        np.zeros((len(requests), MAX_RELEVANT_COUNT), np.float32),
        np.where(cases.status == ACTIVE, ACTIVE_USER_WEIGHT, 1.0).astype(np.float32),
        cases.user_index,
    )
    ideal_dcgs = np.cumsum(1 / np.log2(np.arange(2, MAX_RELEVANT_COUNT + 2)))
    for row, candidates in enumerate(pipeline.generate_candidates(profiles, queries)):
        is_relevant = (candidates.items[:, None] == relevant_lists[row]).any(axis=1)
        is_retrieved = np.arange(len(is_relevant)) < candidates.retrieved_count
        relevant, others = np.flatnonzero(is_relevant & is_retrieved), np.flatnonzero(~is_relevant & is_retrieved)
        if not len(relevant):
            continue
        best, rest = np.split(others[np.argsort(-candidates.scores[others], kind="stable")], [BEST_COUNT])
        sampled = rng.permutation(rest)[:SAMPLED_COUNT]
        slots = np.concatenate([relevant, best, np.flatnonzero(~is_relevant & ~is_retrieved), sampled])
        dataset.features[row, : len(slots)], dataset.context[row] = candidates.features[slots], candidates.context
        dataset.multiplicities[row, : len(slots)] = 1
        dataset.multiplicities[row, len(slots) - len(sampled) : len(slots)] = len(rest) / max(len(sampled), 1)
        dataset.gains[row, : len(relevant)] = 1 / ideal_dcgs[len(relevant_lists[row]) - 1]
    return dataset.select_rows(dataset.gains[:, 0] > 0)
