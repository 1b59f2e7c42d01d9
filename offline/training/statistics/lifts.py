"""The most probable items and their lifts, by token and by user cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from model.artifacts.parameters import MIN_REASON_USERS, ItemLiftMatrix
from model.profiles import vocabulary as spaces
from model.profiles.vocabulary import SPACE_SHIFT
from offline.training.embeddings.tokenization import TokenTable
from offline.training.statistics.counts import ItemStatistics
from offline.training.statistics.interactions import Interactions
from offline.training.statistics.item_order import ItemColumns
from offline.training.statistics.sparse_rows import (
    CsrArrays,
    TopProducts,
    find_top_products,
    get_row_indices,
    get_values,
    merge_disjoint_rows,
    select_top_per_row,
)
from offline.training.statistics.travellers import TravellerGroups, select_token_users

# The length of a row of lifts. A group is a user cluster or a region.
MAX_ITEMS_PER_TOKEN, MAX_ITEMS_PER_GROUP = 16, 48
# Pseudo-counts of users who follow global popularity. They shrink the lifts of rows with few users.
TOKEN_PRIOR, GROUP_PRIOR = 10.0, 30.0
MIN_USERS_PER_REGION = 5
REGION_HALF_LIFE_DAYS = 180


class TokenLifts(NamedTuple):
    lifts: ItemLiftMatrix
    popularity_bias: np.ndarray  # [tokens]: the mean log popularity of its users' items, relative to all travellers

    @classmethod
    def from_blocks(cls, blocks: Sequence[TokenLifts]) -> TokenLifts:
        lifts, biases = zip(*blocks, strict=True)
        return cls(ItemLiftMatrix(*merge_disjoint_rows(lifts)), np.sum(biases, axis=0))


def compute_cluster_lifts(
    interactions: Interactions, travellers: TravellerGroups, members: np.ndarray, statistics: ItemStatistics
) -> ItemLiftMatrix:
    indicator = travellers.build_cluster_indicator(len(members))
    counts, user_counts = indicator @ interactions.matrix, indicator @ interactions.matrix.sign()
    top = select_top_per_row(counts, MAX_ITEMS_PER_GROUP)
    rows, shares = get_row_indices(top), statistics.popularity[top.indices]
    lifts = _compute_lifts(
        top.data / shares, counts.sum(axis=1)[rows], get_values(user_counts, rows, top.indices), True
    )
    return ItemLiftMatrix(top.indptr.astype(np.int64), top.indices.astype(np.int32), lifts)


def compute_token_lifts(
    block_index: int,
    block_count: int,
    token_indicators: Sequence[sparse.csr_array],
    interactions: Interactions,
    statistics: ItemStatistics,
    columns: ItemColumns,
    tokens: TokenTable,
) -> TokenLifts:
    """Lifts for the product, category, trip and region tokens of one block.

    A region's counts decay with time, and a sparse region is smoothed with its parent region.
    """
    token_count, is_region = len(tokens.keys), tokens.keys >> SPACE_SHIFT == spaces.HOME
    item_by_token = np.full(token_count + 1, -1)
    item_by_token[columns.find_tokens(tokens.vocabulary)] = np.arange(len(columns.keys))
    indicator = select_token_users(token_indicators, tokens.find_block_mask(block_index, block_count))
    users = _smooth_regions(indicator, interactions.matrix, tokens)
    has_users = users.sum(axis=1) > 1

    rows = np.flatnonzero(has_users & ~is_region)
    top = find_top_products(users[rows], interactions.matrix, MAX_ITEMS_PER_TOKEN, item_by_token[rows])
    token_lifts = _build_lift_rows(top, rows, token_count, statistics.popularity, False)
    rows, decayed = np.flatnonzero(has_users & is_region), interactions.compute_decayed_matrix(REGION_HALF_LIFE_DAYS)
    top, decayed_totals = find_top_products(users[rows], decayed, MAX_ITEMS_PER_GROUP), decayed.sum(axis=0) + 0.1
    region_lifts = _build_lift_rows(top, rows, token_count, decayed_totals / decayed_totals.sum(), True)

    user_means = interactions.matrix @ np.log(statistics.popularity) / interactions.matrix.sum(axis=1)
    excess = indicator @ (user_means - user_means.sum() / max(len(user_means), 1))
    popularity_bias = (excess / (indicator.sum(axis=1) + 5)).astype(np.float32)
    return TokenLifts(ItemLiftMatrix(*merge_disjoint_rows([token_lifts, region_lifts])), popularity_bias)


def _compute_lifts(ratios: np.ndarray, totals: np.ndarray, user_counts: np.ndarray, is_group: bool) -> np.ndarray:
    """`ratios` are counts over the items' popularity. A group is smoothed by interactions that follow popularity."""
    prior = np.float64(GROUP_PRIOR if is_group else TOKEN_PRIOR)
    lifts = (ratios + prior * is_group) / (totals + prior)
    # One of the users may be the one who receives the list.
    return np.where(user_counts > MIN_REASON_USERS, lifts, -lifts).astype(np.float32)


def _build_lift_rows(
    top: TopProducts, rows: np.ndarray, row_count: int, shares: np.ndarray, is_group: bool
) -> CsrArrays:
    """`top` has the `rows` of the matrix, and `shares` each item's popularity."""
    lifts = _compute_lifts(top.values / shares[top.columns], top.row_totals[:, None], top.term_counts, is_group)
    is_entry, lengths = top.columns >= 0, np.zeros(row_count + 1, np.int64)
    lengths[rows + 1] = is_entry.sum(axis=1)
    return np.cumsum(lengths), top.columns[is_entry], lifts[is_entry]


def _smooth_regions(
    indicator: sparse.csr_array, interactions: sparse.csr_array, tokens: TokenTable
) -> sparse.csr_array:
    """Add a fraction of the parent region's row to each region's. Empty the regions below MIN_USERS_PER_REGION."""
    interaction_totals, parents = indicator @ interactions.sum(axis=1), tokens.parents
    is_included = 1.0 * ((tokens.keys >> SPACE_SHIFT != spaces.HOME) | (indicator.sum(axis=1) >= MIN_USERS_PER_REGION))
    rows = np.flatnonzero(is_included * (parents >= 0))
    fractions = np.minimum(1.0, 3 * GROUP_PRIOR / interaction_totals[parents[rows]])
    parent_weights = sparse.csr_array((fractions, (rows, parents[rows])), shape=(len(parents), len(parents)))
    return sparse.csr_array((sparse.diags_array(is_included) + parent_weights) @ indicator)
