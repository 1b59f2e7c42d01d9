"""LHRM's training examples: each user's state before each travel event."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from model.algorithms.lhrm import UserGroups, embed_users, find_nearest_points
from model.profiles import vocabulary as spaces
from model.profiles.vocabulary import Vocabulary
from offline.data.cases import HORIZON_MS
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings
from offline.training.embeddings.tokenization import build_token_matrix, generate_token_batches
from offline.training.merging import sum_results
from offline.training.statistics.item_order import ItemColumns, compute_event_weights
from offline.training.statistics.sparse_rows import narrow_indices

# Only the most frequent tokens and items get vectors trained on travel events. The rest have too few examples.
BASE_TRAINABLE_VECTORS, EXAMPLES_PER_TRAINABLE_VECTOR = 30_000, 25
MIN_USERS_PER_TOKEN = 5


@dataclass(frozen=True)
class Examples:
    """One row per sampled travel event of a shard."""

    user_indices: np.ndarray
    item_indices: np.ndarray
    weights: np.ndarray
    embeddings: np.ndarray
    clusters: np.ndarray
    side_features: sparse.csr_array  # [examples, tokens]


class ExampleTotals(NamedTuple):
    example_count: int
    held_out_count: int
    total_weight: float
    token_user_counts: np.ndarray


class ShardExamples(NamedTuple):
    examples: Examples
    totals: ExampleTotals


class ExampleSet:
    """Iterates over the shards' examples, with weights of mean 1, and holds one shard in memory."""

    def __init__(self, shards: Sequence[ShardExamples]) -> None:
        self._shards = shards if len(shards) > 1 else list(shards)
        self.totals = sum_results(shard.totals for shard in self._shards)

    def __iter__(self) -> Iterator[Examples]:
        # A token of few users would only memorize them. Masked, its vector stays zero.
        is_frequent = self.totals.token_user_counts >= MIN_USERS_PER_TOKEN
        for examples, _ in self._shards:
            side_features = examples.side_features.copy()
            side_features.data *= is_frequent[side_features.indices]
            weights = examples.weights * self.totals.example_count / max(self.totals.total_weight, 1e-9)
            yield replace(examples, weights=weights, side_features=side_features)


def count_trainable_vectors(example_count: int) -> int:
    return max(BASE_TRAINABLE_VECTORS, example_count // EXAMPLES_PER_TRAINABLE_VECTOR)


def find_held_out(user_indices: np.ndarray) -> np.ndarray:
    """The examples of a tenth of the users, for early stopping."""
    return user_indices // 2 % 10 == 0


def sample_examples(
    shard: EventLog,
    columns: ItemColumns,
    vocabulary: Vocabulary,
    user_groups: UserGroups,
    event_share: float,
    vector_count: int,
    settings: TrainingSettings,
) -> ShardExamples:
    """A random `event_share` of the shard's travel events. The first `vector_count` tokens are side features."""
    rng, events = np.random.default_rng(settings.seed), shard.find_travel_events(columns.keys)
    user_indices, ts, item_indices, actions = events
    is_tuned = settings.form == "tuned"
    profile_ts, weights = ts, np.ones(len(ts))
    if is_tuned:
        # A list is used over the following days, so most examples take the profile from the start of the journey.
        is_journey_start = (np.diff(user_indices, prepend=-1) != 0) | (np.diff(ts, prepend=0) >= HORIZON_MS)
        journey_ts = np.maximum(ts[np.flatnonzero(is_journey_start)[np.cumsum(is_journey_start) - 1]], ts - HORIZON_MS)
        profile_ts = np.where(rng.random(len(ts)) < 0.8, journey_ts, ts)
        # A user's repeated events on one item count once, and users with many items are down-weighted.
        event_weights = compute_event_weights(events, len(columns.keys))
        item_counts = np.bincount(user_indices, event_weights)[user_indices]
        weights = (1 + actions / 2) * event_weights / np.sqrt(item_counts)
    indices = np.sort(rng.permutation(len(ts))[: math.ceil(len(ts) * event_share)])

    side_spaces = tuple(range(spaces.SPACE_COUNT)) if is_tuned else (spaces.ATTRIBUTE,)
    side_token_count = min(len(user_groups.token_vectors), vector_count)
    embedding_batches, side_batches = [], []
    for tokens in generate_token_batches(shard, vocabulary, user_indices[indices], profile_ts[indices] - 1):
        embedding_batches.append(embed_users(tokens, user_groups.token_vectors))
        side_batches.append(build_token_matrix(tokens, side_spaces, side_token_count))
        side_batches[-1].data **= 0.5
    embeddings = np.concatenate(embedding_batches)
    examples = Examples(
        user_indices=user_indices[indices],
        item_indices=item_indices[indices],
        weights=weights[indices],
        embeddings=embeddings,
        clusters=find_nearest_points(user_groups.centroids, embeddings),
        side_features=narrow_indices(sparse.vstack(side_batches, format="csr")),
    )
    held_out_count = int(find_held_out(examples.user_indices).sum())
    totals = ExampleTotals(len(indices), held_out_count, float(examples.weights.sum()), _count_token_users(examples))
    return ShardExamples(examples, totals)


def _count_token_users(examples: Examples) -> np.ndarray:
    example_count, token_count = examples.side_features.shape
    triplets = np.ones(example_count, np.float32), (examples.user_indices, np.arange(example_count))
    by_user = sparse.csr_array(triplets, shape=(examples.user_indices.max(initial=0) + 1, example_count))
    return np.bincount((by_user @ examples.side_features).indices, minlength=token_count)
