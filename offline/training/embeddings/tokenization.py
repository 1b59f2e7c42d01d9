"""Builds a model's vocabulary, and tokenizes users' profiles from an event log."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from model.kernels import hash_table
from model.profiles import entry_format
from model.profiles import vocabulary as spaces
from model.profiles.attributes import is_attribute_hash
from model.profiles.vocabulary import SPACE_SHIFT, TokenBatch, Vocabulary, tokenize_profiles
from model.records.geo import truncate_cell
from offline.data.event_log import EventLog
from offline.training.merging import Histogram, sum_results

# The vocabulary, and with it the bundle, grows with a large log.
BASE_VOCABULARY_SIZE, EVENTS_PER_TOKEN = 400_000, 200
USERS_PER_BATCH = 20_000


class TokenTable(NamedTuple):
    vocabulary: Vocabulary
    keys: np.ndarray  # [tokens], most frequent first
    parents: np.ndarray  # [tokens]: the token of the enclosing region, or -1 for the largest regions and other tokens

    def find_block_mask(self, block_index: int, block_count: int) -> np.ndarray:
        """The tokens of one of `block_count` disjoint blocks. A region is in the block of its enclosing regions."""
        roots = np.arange(len(self.keys))
        for _ in spaces.REGION_LENGTHS:
            roots = np.where(self.parents[roots] >= 0, self.parents[roots], roots)
        return roots % block_count == block_index


class PayloadCounts(NamedTuple):
    event_count: int
    shopping: Histogram
    cells: Histogram
    trips: Histogram
    attributes: Histogram


def count_payloads(shard: EventLog) -> PayloadCounts:
    kinds, payloads = shard.entry_kinds, shard.entries[:, 1]
    is_trip = (kinds == entry_format.TRIP) | (kinds == entry_format.BOOKING)
    masks = kinds == entry_format.SHOP, kinds == entry_format.CELL, is_trip, is_attribute_hash(shard.entries[:, 0])
    return PayloadCounts(len(payloads), *(Histogram.from_values(payloads[mask]) for mask in masks))


def build_token_table(
    shard_counts: Sequence[PayloadCounts], travel_categories: np.ndarray | None, has_category_setting: bool
) -> TokenTable:
    """A token that occurs once is uninformative and dropped."""
    totals = sum_results(shard_counts)
    payloads, payload_counts = totals.shopping
    if travel_categories is not None:
        is_related = np.isin(entry_format.get_category_hash(payloads), [0, *travel_categories])
        payloads, payload_counts = payloads[is_related], payload_counts[is_related]
    cells, cell_counts = totals.cells
    regions = [truncate_cell(cell, length) for length in spaces.REGION_LENGTHS for cell in cells.tolist()]
    histograms = {
        spaces.PRODUCT: Histogram.from_values(entry_format.get_product_hash(payloads), payload_counts),
        spaces.CATEGORY: Histogram.from_values(entry_format.get_category_hash(payloads), payload_counts),
        spaces.CELL: totals.cells,
        spaces.TRIP: totals.trips,
        spaces.ATTRIBUTE: totals.attributes,
        spaces.HOME: Histogram.from_values(
            np.array(regions, np.int64), np.tile(cell_counts, len(spaces.REGION_LENGTHS))
        ),
    }
    keys = np.concatenate([space << SPACE_SHIFT | hashes[hashes != 0] for space, (hashes, _) in histograms.items()])
    key_counts = np.concatenate([counts[hashes != 0] for hashes, counts in histograms.values()])
    max_size = max(BASE_VOCABULARY_SIZE, totals.event_count // EVENTS_PER_TOKEN)
    keys = keys[np.argsort(-key_counts, kind="stable")[: min((key_counts > 1).sum(), max_size)]]
    vocabulary = Vocabulary(hash_table.build_table(keys), travel_categories is not None or has_category_setting)
    return TokenTable(vocabulary, keys, _find_parent_regions(vocabulary, keys))


def _find_parent_regions(vocabulary: Vocabulary, token_keys: np.ndarray) -> np.ndarray:
    parents = np.full(len(token_keys), -1, np.int32)
    for token in np.flatnonzero(token_keys >> SPACE_SHIFT == spaces.HOME).tolist():
        region = int(token_keys[token]) & (1 << SPACE_SHIFT) - 1
        parent_region = truncate_cell(region, region.bit_length() // 5 - 1)
        parents[token] = hash_table.find_index(vocabulary.table, spaces.HOME << SPACE_SHIFT | parent_region)
    return parents


def generate_token_batches(
    log: EventLog, vocabulary: Vocabulary, user_indices: np.ndarray, timestamps: np.ndarray | int
) -> Iterator[TokenBatch]:
    """The users' tokens as of `timestamps`, USERS_PER_BATCH at a time. Yields at least one batch."""
    timestamps = np.broadcast_to(timestamps, user_indices.shape)
    for start in range(0, max(len(user_indices), 1), USERS_PER_BATCH):
        batch = slice(start, start + USERS_PER_BATCH)
        yield tokenize_profiles(log.build_profile_batch(user_indices[batch], timestamps[batch]), vocabulary)


def build_token_matrix(tokens: TokenBatch, included_spaces: tuple[int, ...], token_count: int) -> sparse.csr_array:
    """[users, token_count]: the weights of the tokens in `included_spaces` whose id is below `token_count`.

    Each row keeps the order and the duplicates of `tokens`.
    """
    end = tokens.starts[-1]
    mask = np.isin(tokens.spaces[:end], included_spaces) & (tokens.ids[:end] < token_count)
    starts = np.concatenate([[0], np.cumsum(mask)])[tokens.starts]
    shape = len(tokens.home_cells), token_count
    return sparse.csr_array((tokens.weights[:end][mask], tokens.ids[:end][mask], starts), shape=shape)
