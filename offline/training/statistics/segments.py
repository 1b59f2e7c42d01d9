"""Time-decayed counts by region and by attribute, factored into place and item within place.

A segment's distribution is its counts plus a prior that follows its parent's: the enclosing region's, or everyone's.
So the log lifts of nested regions add up, and a row only needs the entries that the segment has counts for.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from model.artifacts.parameters import LogLiftMatrix, SegmentLifts
from model.profiles.vocabulary import REGION_LENGTHS
from offline.training.embeddings.tokenization import TokenTable, build_token_matrix
from offline.training.holdout import TokenizedCases
from offline.training.statistics.counts import ItemStatistics
from offline.training.statistics.interactions import Interactions
from offline.training.statistics.item_order import ItemColumns
from offline.training.statistics.sparse_rows import (
    get_row_indices,
    get_values,
    merge_disjoint_rows,
    select_top_per_row,
)
from offline.training.statistics.travellers import SEGMENT_SPACES, TravellerGroups, select_token_users

HALF_LIVES_DAYS, PLACE_PRIORS, ITEM_PRIORS = (90, 365, math.inf), (30, 100, 300, 1000), (3, 10, 30, 1000)
# A prior describes how much segments differ, whatever the size of the log, so a sample of travellers can select it.
SELECTION_INTERACTION_COUNT = 1_000_000
MAX_PLACES_PER_ROW, MAX_ITEMS_PER_ROW = 192, 4096
MIN_ITEM_EVIDENCE = 0.003  # the expected count times the squared log lift, below which an entry is dropped


class SegmentChoice(NamedTuple):
    half_life_days: float = 365
    place_prior: float = 100  # pseudo-count of events whose places follow the parent's
    item_prior: float = 10  # pseudo-count added to an item's observed and expected counts


CHOICES = [SegmentChoice(*values) for values in product(HALF_LIVES_DAYS, PLACE_PRIORS, ITEM_PRIORS)]


class SegmentValidation(NamedTuple):
    """Later travel events: their users' region and attribute tokens [events, tokens], and their items."""

    segments: sparse.csr_array
    item_indices: np.ndarray
    base_shares: np.ndarray  # [items]: what the lifts multiply, which is the same for every half-life


class _Ancestors(NamedTuple):
    """For the entries of a matrix whose row has an ancestor at one distance: that ancestor, and its entry."""

    entry_indices: np.ndarray
    tokens: np.ndarray
    ancestor_entry_indices: np.ndarray


class SegmentCounts:
    """The counts of the tokens in `token_mask`, which includes their enclosing regions."""

    def __init__(
        self,
        token_mask: np.ndarray,
        indicator: sparse.csr_array,
        interactions: sparse.csr_array,
        place_codes: np.ndarray,
        parents: np.ndarray,
    ) -> None:
        self._places, item_count = place_codes, len(place_codes)
        to_places = sparse.csr_array((np.ones(item_count), (np.arange(item_count), self._places)))
        self._items = sparse.csr_array(select_token_users([indicator], token_mask) @ interactions)
        self._by_place = sparse.csr_array(self._items @ to_places)
        self._items.sort_indices()
        self._by_place.sort_indices()
        self._item_ancestors = _find_ancestors(self._items, parents)
        self._place_ancestors = _find_ancestors(self._by_place, parents)
        # Everyone is the travellers who have a segment, or each segment's lifts would include the same selection bias.
        has_segment = indicator.sum(axis=1) > 0
        totals = (has_segment + 0.05) @ interactions + 0.05
        self._place_shares = totals @ to_places / totals.sum()
        item_shares, items = totals / (totals @ to_places)[self._places], self._items.indices
        place_counts = get_values(self._by_place, get_row_indices(self._items), self._places[items])
        self._global_expected = place_counts * item_shares[items]

    def fit_places(self, prior: float) -> tuple[sparse.csr_array, np.ndarray]:
        """The log lifts [tokens, places], and each token's offset."""
        counts = self._by_place
        offsets = np.log(prior / (counts.sum(axis=1) + prior))
        lifts = counts.copy()
        lifts.data[:] = 0
        for _ in REGION_LENGTHS:  # each pass settles one more level
            parent_log_lifts = _sum_ancestors(lifts, self._place_ancestors, offsets)
            lifts.data = np.log1p(counts.data / (prior * self._place_shares[counts.indices] * np.exp(parent_log_lifts)))
        return lifts, offsets

    def fit_items(self, prior: float) -> tuple[sparse.csr_array, np.ndarray]:
        """The log lifts [tokens, items] of items' shares of their places, and each entry's expected count."""
        counts = self._items
        lifts = counts.copy()
        lifts.data[:] = 0
        for _ in REGION_LENGTHS:
            expected = self._global_expected * np.exp(_sum_ancestors(lifts, self._item_ancestors))
            lifts.data = np.log((counts.data + prior) / (expected + prior))
        return lifts, expected

    def measure_places(self, prior: float, validation: SegmentValidation) -> float:
        """The log-likelihood that the segments' place lifts add on `validation`."""
        (lifts, offsets), (rows, tokens) = self.fit_places(prior), validation.segments.nonzero()
        shares, entry_rows = np.bincount(self._places, validation.base_shares), get_row_indices(lifts)
        parent_shares = shares[lifts.indices] * np.exp(_sum_ancestors(lifts, self._place_ancestors, offsets))
        log_sums = np.log1p(np.bincount(entry_rows, parent_shares * np.expm1(lifts.data), len(offsets)))
        return float((get_values(lifts, tokens, self._places[validation.item_indices[rows]]) - log_sums[tokens]).sum())

    def measure_items(self, prior: float, validation: SegmentValidation) -> float:
        """Likewise for the items within places, as a Poisson likelihood."""
        (lifts, _), (rows, tokens) = self.fit_items(prior), validation.segments.nonzero()
        items, entry_rows = validation.item_indices[rows], get_row_indices(lifts)
        shares = validation.base_shares / np.bincount(self._places, validation.base_shares)[self._places]
        parent_log_lifts = _sum_ancestors(lifts, self._item_ancestors)
        visits = sparse.csr_array((np.ones(len(rows)), (tokens, self._places[items])), shape=self._by_place.shape)
        expected = get_values(visits, entry_rows, self._places[lifts.indices]) * shares[lifts.indices]
        return float(
            get_values(lifts, tokens, items).sum() - expected * np.exp(parent_log_lifts) @ np.expm1(lifts.data)
        )

    def build_lifts(self, choice: SegmentChoice) -> SegmentLifts:
        (places, offsets), (items, expected) = self.fit_places(choice.place_prior), self.fit_items(choice.item_prior)
        evidence = np.maximum(expected, self._items.data) * items.data**2
        return SegmentLifts(
            _select_entries(places, self._by_place.data, MAX_PLACES_PER_ROW),
            offsets.astype(np.float32),
            _select_entries(items, evidence * (evidence >= MIN_ITEM_EVIDENCE), MAX_ITEMS_PER_ROW),
        )


def select_segment_choice(
    travellers: TravellerGroups,
    interactions: Interactions,
    columns: ItemColumns,
    tokens: TokenTable,
    statistics: ItemStatistics,
    cases: TokenizedCases,
) -> SegmentChoice:
    """The choice whose lifts add the most log-likelihood on `cases`."""
    segments = build_token_matrix(cases.tokens, SEGMENT_SPACES, len(tokens.keys))
    if not segments.nnz:
        return SegmentChoice()
    validation, likelihoods = SegmentValidation(segments, cases.item_indices, statistics.recent_shares), []
    rows = slice(np.searchsorted(interactions.matrix.indptr[1:], SELECTION_INTERACTION_COUNT) + 1)
    indicator, all_tokens = travellers.segment_indicator[rows], np.ones(len(tokens.keys), np.bool_)
    for half_life_days in HALF_LIVES_DAYS:
        decayed = interactions.compute_decayed_matrix(half_life_days)[rows]
        counts = SegmentCounts(all_tokens, indicator, decayed, columns.place_codes, tokens.parents)
        places = [counts.measure_places(prior, validation) for prior in PLACE_PRIORS]
        likelihoods.append(np.add.outer(places, [counts.measure_items(prior, validation) for prior in ITEM_PRIORS]))
    return CHOICES[np.argmax(likelihoods)]


def fit_segment_lifts(
    block_index: int,
    block_count: int,
    travellers: TravellerGroups,
    interactions: Interactions,
    columns: ItemColumns,
    tokens: TokenTable,
    choice: SegmentChoice,
) -> SegmentLifts:
    mask, decayed = (
        tokens.find_block_mask(block_index, block_count),
        interactions.compute_decayed_matrix(choice.half_life_days),
    )
    return SegmentCounts(mask, travellers.segment_indicator, decayed, columns.place_codes, tokens.parents).build_lifts(
        choice
    )


def merge_segment_lifts(blocks: Sequence[SegmentLifts]) -> SegmentLifts:
    places, offsets, items = zip(*blocks, strict=True)
    return SegmentLifts(
        LogLiftMatrix(*merge_disjoint_rows(places)), np.sum(offsets, axis=0), LogLiftMatrix(*merge_disjoint_rows(items))
    )


def _find_ancestors(counts: sparse.csr_array, parents: np.ndarray) -> list[_Ancestors]:
    """For each distance. An ancestor entry index is 1-based, and 0 if the ancestor has no entry in that column."""
    entry_numbers = sparse.csr_array(
        (np.arange(1, counts.nnz + 1, dtype=np.int32), counts.indices, counts.indptr), counts.shape
    )
    levels, indices, tokens = [], np.arange(counts.nnz, dtype=np.int32), parents[get_row_indices(counts)]
    while len(indices := indices[tokens >= 0]):
        tokens = tokens[tokens >= 0]
        levels.append(_Ancestors(indices, tokens, get_values(entry_numbers, tokens, counts.indices[indices])))
        tokens = parents[tokens]
    return levels


def _sum_ancestors(lifts: sparse.csr_array, levels: list[_Ancestors], offsets: np.ndarray | None = None) -> np.ndarray:
    """For each entry of `lifts`, the sum of the log lifts of its token's enclosing regions in the same column."""
    sums, values = np.zeros(lifts.nnz), np.append(lifts.data.dtype.type(0), lifts.data)
    for entry_indices, tokens, ancestor_entry_indices in levels:
        sums[entry_indices] += values[ancestor_entry_indices] + (0 if offsets is None else offsets[tokens])
    return sums


def _select_entries(lifts: sparse.csr_array, priorities: np.ndarray, limit: int) -> LogLiftMatrix:
    """The `limit` entries of each row with the highest positive `priorities`, in descending order."""
    top = select_top_per_row(sparse.csr_array((priorities, lifts.indices, lifts.indptr), lifts.shape, copy=True), limit)
    values = get_values(lifts, get_row_indices(top), top.indices)
    return LogLiftMatrix(top.indptr.astype(np.int64), top.indices.astype(np.int32), values.astype(np.float32))
