"""Tokenises a profile's entries with a model's vocabulary."""

from typing import NamedTuple

import numpy as np

from model.kernels.hash_table import lookup_index, prefetch_key
from model.kernels.jit import jit_function, jit_inline, jit_kernel
from model.profiles import entry_format
from model.profiles.entry_format import DAY_MS, get_category_hash, get_detail, get_kind, get_product_hash, get_timestamp
from model.profiles.feedback import is_retracted
from model.profiles.profile_rows import ProfileBatch, view_entries
from model.records.geo import truncate_cell

# A token's key is its space, then its hash. The first three spaces are the paper's source domain.
PRODUCT, CATEGORY, CELL, HOME, CURRENT, TRIP, ATTRIBUTE = range(7)
SPACE_COUNT, SPACE_SHIFT = 7, 60
REGION_LENGTHS = (4, 3, 2, 1)
DECAY_DAYS = 90.0
_RECENT_LIMITS = tuple(kind.recent_limit for kind in entry_format.ENTRY_KINDS)


class Vocabulary(NamedTuple):
    table: np.ndarray  # hash table from token key to token id
    filters_categories: bool  # whether to ignore shopping in a category that is not in `table`
    reads_long_term: bool = True  # False for a model that was trained on the recent shopping and cells only


class TokenBatch(NamedTuple):
    """User `n` has the tokens `starts[n]:starts[n + 1]`. In each space they are newest first, and weights sum to 1."""

    starts: np.ndarray
    ids: np.ndarray
    spaces: np.ndarray
    weights: np.ndarray
    home_cells: np.ndarray  # cell codes, 0 for unknown
    current_cells: np.ndarray


@jit_function
def _find_home_and_current_cells(entries: np.ndarray) -> tuple[int, int]:
    """The home cell (seen on most days, within the region seen on most days) and the current cell (the newest)."""
    first = 0
    while first < len(entries) and get_kind(entries[first, 0]) > entry_format.CELL:
        first += 1
    end = first
    while end < len(entries) and get_kind(entries[end, 0]) == entry_format.CELL:
        end += 1
    home_cell = max_votes = 0
    for index in range(first, end):
        cell = entries[index, 1]
        if cell == home_cell:
            continue
        votes, region_day, cell_day = 0, -1, -1
        for other_index in range(first, end):
            difference = cell ^ entries[other_index, 1]
            if difference >> 10 == 0:
                day = get_timestamp(entries[other_index, 0]) // DAY_MS
                votes += 64 * (day != region_day) + (difference == 0 and day != cell_day)
                region_day, cell_day = day, day if difference == 0 else cell_day
        if votes > max_votes:
            home_cell, max_votes = cell, votes
    return home_cell, entries[first, 1] if end > first else 0


@jit_inline
def _append_token(
    tokens: TokenBatch, token_count: int, token: int, space: int, weight: float, weight_sums: np.ndarray
) -> int:
    if token < 0:
        return token_count
    tokens.ids[token_count], tokens.spaces[token_count], tokens.weights[token_count] = token, space, weight
    weight_sums[space] += weight
    return token_count + 1


@jit_inline
def _get_token_space(entries: np.ndarray, index: int) -> int:
    """The space in which the entry's payload is a token, or -1."""
    kind = get_kind(entries[index, 0])
    if kind == entry_format.CELL:
        return CELL
    if kind == entry_format.ATTRIBUTE:
        return -1 if get_detail(entries[index, 0]) else ATTRIBUTE
    return TRIP if kind in (entry_format.TRIP, entry_format.BOOKING) and not is_retracted(entries, index) else -1


@jit_kernel
def _tokenize_profiles(
    profile_batch: ProfileBatch, vocabulary: Vocabulary, tokens: TokenBatch, weight_sums: np.ndarray
) -> None:
    table, token_count = vocabulary.table, 0
    for user_index in range(len(tokens.home_cells)):
        entries = view_entries(
            profile_batch.words, profile_batch.starts[user_index], profile_batch.starts[user_index + 1]
        )
        for index in range(len(entries)):  # products and trips are too numerous to stay in the CPU cache
            head, payload = entries[index, 0], entries[index, 1]
            prefetch_key(
                table,
                get_product_hash(payload) if get_kind(head) == entry_format.SHOP else TRIP << SPACE_SHIFT | payload,
            )
        weight_sums[:] = 0
        kind = newest_time = recent_end = -1
        for index in range(len(entries)):
            head, payload = entries[index, 0], entries[index, 1]
            if get_kind(head) != kind:
                kind, newest_time = get_kind(head), get_timestamp(head)
                recent_end = index + _RECENT_LIMITS[kind]
            if index >= recent_end and kind <= entry_format.CELL and not vocabulary.reads_long_term:
                continue
            # The weight increases with the action's strength and decays with age.
            weight = (1 + get_detail(head)) / (1 + (newest_time - get_timestamp(head)) / (DECAY_DAYS * DAY_MS))
            if kind == entry_format.SHOP:
                category = lookup_index(table, CATEGORY << SPACE_SHIFT | get_category_hash(payload))
                if category >= 0 or get_category_hash(payload) == 0 or not vocabulary.filters_categories:
                    token = lookup_index(table, get_product_hash(payload))
                    token_count = _append_token(tokens, token_count, token, PRODUCT, weight, weight_sums)
                    token_count = _append_token(tokens, token_count, category, CATEGORY, weight, weight_sums)
            else:
                space = _get_token_space(entries, index)
                token = lookup_index(table, space << SPACE_SHIFT | payload) if space >= 0 else -1
                token_count = _append_token(tokens, token_count, token, space, weight, weight_sums)
        tokens.home_cells[user_index], tokens.current_cells[user_index] = _find_home_and_current_cells(entries)
        for space, cell in ((HOME, tokens.home_cells[user_index]), (CURRENT, tokens.current_cells[user_index])):
            for length in REGION_LENGTHS:  # both spaces share the regions' tokens
                token = lookup_index(table, HOME << SPACE_SHIFT | truncate_cell(cell, length))
                token_count = _append_token(tokens, token_count, token, space, 1.0, weight_sums)
        for index in range(tokens.starts[user_index], token_count):
            tokens.weights[index] /= weight_sums[tokens.spaces[index]]
        tokens.starts[user_index + 1] = token_count


def tokenize_profiles(profile_batch: ProfileBatch, vocabulary: Vocabulary) -> TokenBatch:
    user_count = len(profile_batch.starts) - 1
    # An entry occupies two words and yields at most two tokens.
    capacity = profile_batch.starts[-1] + 2 * len(REGION_LENGTHS) * user_count
    cells = np.empty((2, user_count), np.int64)
    token_arrays = np.empty(capacity, np.int32), np.empty(capacity, np.int8), np.empty(capacity, np.float32)
    tokens = TokenBatch(np.zeros(user_count + 1, np.int64), *token_arrays, cells[0], cells[1])
    _tokenize_profiles(profile_batch, vocabulary, tokens, np.empty(SPACE_COUNT))
    return tokens
