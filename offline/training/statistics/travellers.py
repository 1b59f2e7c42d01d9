"""The tokens, cluster and home of each traveller, in the order of the rows of `Interactions.matrix`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from model.algorithms.lhrm import UserGroups, embed_users, find_nearest_points
from model.profiles import vocabulary as spaces
from model.profiles.entry_format import TIME_MASK
from model.profiles.vocabulary import Vocabulary
from offline.data.event_log import EventLog
from offline.training.embeddings.tokenization import build_token_matrix, generate_token_batches
from offline.training.statistics.item_order import ItemColumns
from offline.training.statistics.item_patterns import sum_travel_distances
from offline.training.statistics.sparse_rows import narrow_indices

LIFT_SPACES = spaces.PRODUCT, spaces.CATEGORY, spaces.HOME, spaces.TRIP
SEGMENT_SPACES = spaces.HOME, spaces.ATTRIBUTE


class TravellerGroups(NamedTuple):
    """The few values per traveller that are merged over all shards."""

    segment_indicator: sparse.csr_array  # [travellers, tokens], for home regions and attributes only
    clusters: np.ndarray
    distance_sums: np.ndarray  # see `sum_travel_distances`

    @classmethod
    def from_shards(cls, shards: Sequence[TravellerGroups]) -> TravellerGroups:
        indicators, clusters, distance_sums = [], [], np.zeros(1)
        for shard in shards:
            indicators.append(shard.segment_indicator)
            clusters.append(shard.clusters)
            distance_sums = distance_sums + shard.distance_sums
        return cls(sparse.vstack(indicators, "csr"), np.concatenate(clusters), distance_sums)

    def build_cluster_indicator(self, cluster_count: int) -> sparse.csr_array:
        """[clusters, travellers]"""
        triplets = np.ones(len(self.clusters), np.float32), (self.clusters, np.arange(len(self.clusters)))
        return sparse.csr_array(triplets, shape=(cluster_count, len(self.clusters)))


class TravellerFeatures(NamedTuple):
    token_indicator: sparse.csr_array  # [travellers, tokens]
    groups: TravellerGroups


def describe_travellers(
    shard: EventLog, columns: ItemColumns, vocabulary: Vocabulary, user_groups: UserGroups
) -> TravellerFeatures:
    events, token_count = shard.find_travel_events(columns.keys), len(user_groups.token_vectors)
    user_indices, event_rows = np.unique(events.user_index, return_inverse=True)
    token_matrices, segment_matrices, clusters, home_cells = [], [], [], []
    for tokens in generate_token_batches(shard, vocabulary, user_indices, TIME_MASK):
        token_matrices.append(build_token_matrix(tokens, LIFT_SPACES, token_count))
        segment_matrices.append(build_token_matrix(tokens, SEGMENT_SPACES, token_count))
        clusters.append(find_nearest_points(user_groups.centroids, embed_users(tokens, user_groups.token_vectors)))
        home_cells.append(tokens.home_cells)
    token_indicator, segment_indicator = (
        narrow_indices(sparse.vstack(matrices, "csr").sign()) for matrices in (token_matrices, segment_matrices)
    )
    distance_sums = sum_travel_distances(events, np.concatenate(home_cells)[event_rows], columns)
    return TravellerFeatures(
        token_indicator, TravellerGroups(segment_indicator, np.concatenate(clusters), distance_sums)
    )


def select_token_users(indicators: Sequence[sparse.csr_array], token_mask: np.ndarray) -> sparse.csr_array:
    """[tokens, all travellers] from each shard's [travellers, tokens]. The rows outside `token_mask` are empty."""
    selected = []
    for indicator in indicators:
        selected.append(masked := indicator.copy())
        masked.data *= token_mask[masked.indices]
        masked.eliminate_zeros()
    return sparse.csr_array(sparse.vstack(selected, "csr").T)
