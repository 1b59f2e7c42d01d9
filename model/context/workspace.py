"""Data that the ranking kernels share: the users of a batch, and scratch buffers for one list at a time."""

from typing import NamedTuple

import numpy as np

from model.artifacts.feature_schema import CONTEXT_FEATURE_COUNT, EXPLAINABLE_FEATURE_COUNT, FEATURE_COUNT
from model.artifacts.parameters import HIDDEN_UNIT_COUNT
from model.kernels.bitset import count_words
from model.kernels.prefetch import allocate_array
from model.kernels.simd import SIMD_WIDTH
from model.profiles.profile_rows import MAX_ENTRIES, ProfileBatch
from model.profiles.vocabulary import TokenBatch
from model.records.record_types import MAX_INCLUDED_IDS, MAX_K

SPARE_SLOT_COUNT = 16
FREE, EXCLUDED = -1, -2
MAX_RECENT_BOOKINGS = 4
MAX_LIST_LENGTH = max(MAX_K, MAX_INCLUDED_IDS)


class UserBatch(NamedTuple):
    profile_batch: ProfileBatch
    tokens: TokenBatch
    clusters: np.ndarray
    vectors: np.ndarray  # s_u
    shortlist_rows: np.ndarray
    shortlists: np.ndarray
    graph_vectors: np.ndarray  # [users, domains, rank]
    graph_shortlist_rows: np.ndarray
    graph_shortlists: np.ndarray


class RankingPolicy(NamedTuple):
    """The reranking rules (see `model.settings.Rules`) and the candidate limits."""

    candidate_limits: np.ndarray  # see `model.artifacts.parameters.CANDIDATE_LIMIT_NAMES`
    booking_exclusion_ms: int
    complement_ms: int
    new_item_share: float


class Workspace(NamedTuple):
    """Each candidate occupies a slot. Between lists, `slot_by_item` is all FREE, and the arrays by place and
    by topic are all zero.
    """

    slot_by_item: np.ndarray
    item_by_slot: np.ndarray
    features: np.ndarray  # [FEATURE_COUNT, slots]
    active_features: np.ndarray
    context: np.ndarray
    numeric_columns: np.ndarray  # [4, slots]: x, y, z and log price
    labels: np.ndarray  # [2, slots]: place and topic
    activations: np.ndarray  # [HIDDEN_UNIT_COUNT, slots]
    scores: np.ndarray
    sort_keys: np.ndarray
    trip_items: np.ndarray  # per profile entry: its item index, or -1 for a non-travel entry or an unknown item
    recent_bookings: np.ndarray  # the newest booked items that have a place and a topic, padded with -1
    retrieved_count: np.ndarray  # [1]: the number of candidates that precede the query's forced items
    support: np.ndarray  # [explainable features, slots]: positive where enough users are behind a lift
    place_lifts: np.ndarray
    place_totals: np.ndarray  # [places, 4]: seen flag, recency, in-session weight and last day counted
    topic_totals: np.ndarray
    context_biases: np.ndarray  # each hidden unit's bias plus its input from the context features
    gradients: np.ndarray
    mask: np.ndarray  # the bitset of the items that retrieval may add, if the query has a mask
    first_buried: np.ndarray  # [1]: the buried candidates are in the last slots
    is_promoted: np.ndarray  # by slot
    pinned_slots: np.ndarray  # by list index, or -1
    first_page: np.ndarray  # the items of page 1, while a later page is computed

    @classmethod
    def allocate(cls, item_count: int, place_count: int, topic_count: int) -> Workspace:
        # Whole SIMD vectors, in an odd number of cache lines, so that rows do not evict each other from the cache.
        slot_count = (item_count // SIMD_WIDTH + 1) * SIMD_WIDTH + SPARE_SLOT_COUNT
        return cls(
            slot_by_item=np.full(item_count, FREE, np.int32),
            item_by_slot=np.zeros(slot_count, np.int32),
            features=allocate_array((FEATURE_COUNT, slot_count), np.float32),
            active_features=np.zeros(FEATURE_COUNT, np.uint32),
            context=np.zeros(CONTEXT_FEATURE_COUNT, np.float32),
            numeric_columns=np.zeros((4, slot_count), np.float32),
            labels=np.zeros((2, slot_count), np.int32),
            activations=allocate_array((HIDDEN_UNIT_COUNT, slot_count), np.float32),
            scores=np.zeros(slot_count, np.float32),
            sort_keys=np.zeros(slot_count, np.int64),
            trip_items=np.zeros(MAX_ENTRIES, np.int32),
            recent_bookings=np.zeros(MAX_RECENT_BOOKINGS, np.int32),
            retrieved_count=np.zeros(1, np.int64),
            support=np.zeros((EXPLAINABLE_FEATURE_COUNT, slot_count), np.float32),
            place_lifts=np.zeros(place_count, np.float32),
            place_totals=np.zeros((place_count, 4), np.float32),
            topic_totals=np.zeros(topic_count, np.float32),
            context_biases=np.zeros(HIDDEN_UNIT_COUNT, np.float32),
            gradients=np.zeros(FEATURE_COUNT, np.float32),
            mask=np.zeros(count_words(item_count), np.int64),
            first_buried=np.zeros(1, np.int64),
            is_promoted=np.zeros(slot_count, np.bool_),
            pinned_slots=np.zeros(MAX_LIST_LENGTH, np.int64),
            first_page=np.zeros(MAX_LIST_LENGTH, np.int64),
        )

    def has_capacity(self, item_count: int, place_count: int, topic_count: int) -> bool:
        return (
            len(self.slot_by_item) >= item_count
            and len(self.place_totals) >= place_count
            and len(self.topic_totals) >= topic_count
        )
