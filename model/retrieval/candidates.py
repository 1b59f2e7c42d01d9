"""Retrieves the candidates of one list. Every source calls `_add_candidate`, so none can bypass a filter."""

import numpy as np

from model.artifacts.parameters import (
    CLUSTER,
    GRAPH,
    INDEX,
    PER_PLACE,
    PER_TOKEN,
    PLACES,
    POPULAR,
    REGION,
    TOKENS,
    InteractionStatistics,
    ItemLiftMatrix,
)
from model.context.catalogue import PLACE, TOPIC, ItemTables, get_pool
from model.context.queries import Queries, is_eligible, is_filtered
from model.context.workspace import EXCLUDED, FREE, RankingPolicy, UserBatch, Workspace
from model.kernels.bitset import WORD_BITS, has_bit
from model.kernels.hash_table import hash_key, lookup_index, prefetch_key
from model.kernels.jit import jit_function, jit_inline, jit_kernel, jit_view
from model.kernels.prefetch import prefetch, prefetch_row
from model.profiles.entry_format import BOOKING, DISMISSAL, TRIP, get_kind, get_timestamp
from model.profiles.feedback import is_retracted
from model.profiles.vocabulary import CELL, CURRENT, HOME, REGION_LENGTHS, TokenBatch
from model.profiles.vocabulary import TRIP as TRIP_SPACE
from model.records.record_types import MAX_PAGED_ITEMS

# A filter with more matches is not selective: it gets this many of its most popular items, plus the usual sources.
MAX_FILTER_MATCHES = 5_000
FILTERED_POPULAR_COUNT = 300  # the same for a mask, whose known size lets the other sources compensate
MIN_COMPENSATED_SHARE = 0.02
MAX_NEW_ITEMS, MAX_NEW_ITEM_ATTEMPTS, MIN_K_FOR_NEW_ITEM = 8, 256, 5
# A booked place gives this many items of other topics, from this many of its most popular items.
MAX_COMPLEMENTS, MAX_COMPLEMENT_ATTEMPTS = 12, 1024
# For k up to 20, a list's boosts and pins share this many candidates, within these limits for each.
PROMOTED_TOTAL, MIN_PROMOTED_LIMIT, MAX_PROMOTED_LIMIT = 256, 8, 64
LATER_PAGE_K = 200  # the pages after the first get the personalised candidates of a list of this length


@jit_inline
def _add_candidate(
    item_index: int, candidate_count: int, query: np.record, items: ItemTables, workspace: Workspace
) -> int:
    if item_index < 0 or (query.unburied_mask and not has_bit(workspace.mask, item_index)):
        return candidate_count
    if workspace.slot_by_item[item_index] != FREE or not is_eligible(query, items, item_index):
        return candidate_count
    workspace.slot_by_item[item_index], workspace.item_by_slot[candidate_count] = candidate_count, item_index
    prefetch_row(items.numeric_columns, item_index)
    prefetch_row(items.vectors, item_index)
    return candidate_count + 1


@jit_inline
def _add_candidates(
    pool: np.ndarray, limit: int, candidate_count: int, query: np.record, items: ItemTables, workspace: Workspace
) -> int:
    for index in range(min(limit, len(pool))):
        prefetch(items.labels, pool[index] * items.labels.shape[1])
        prefetch(workspace.slot_by_item, pool[index])
    for index in range(min(limit, len(pool))):
        candidate_count = _add_candidate(pool[index], candidate_count, query, items, workspace)
    return candidate_count


@jit_view
def _get_lifted_items(lift_matrix: ItemLiftMatrix, matrix_row: int) -> np.ndarray:
    return lift_matrix.items[lift_matrix.starts[matrix_row] : lift_matrix.starts[matrix_row + 1]]


@jit_inline
def find_finest_region(tokens: TokenBatch, user_index: int, space: int, lift_matrix: ItemLiftMatrix) -> int:
    """The token of the smallest region around the user that has enough travellers for a lift matrix row, or -1."""
    start, end = tokens.starts[user_index], tokens.starts[user_index + 1]
    for index in range(max(start, end - 2 * len(REGION_LENGTHS)), end):
        if tokens.spaces[index] == space and len(_get_lifted_items(lift_matrix, tokens.ids[index])):
            return tokens.ids[index]
    return -1


@jit_function
def _mark_excluded(
    entries: np.ndarray,
    query: np.record,
    queries: Queries,
    items: ItemTables,
    policy: RankingPolicy,
    workspace: Workspace,
    marker: int,
) -> None:
    for index in range(query.first_excluded, query.end_excluded):
        workspace.slot_by_item[queries.excluded_items[index]] = marker
    for index in range(len(entries)):
        is_recent = max(query.as_of - get_timestamp(entries[index, 0]), 0) < policy.booking_exclusion_ms
        if workspace.trip_items[index] >= 0 and get_kind(entries[index, 0]) == BOOKING and is_recent:
            workspace.slot_by_item[workspace.trip_items[index]] = marker
        elif get_kind(entries[index, 0]) == DISMISSAL:
            item_index = lookup_index(items.index_by_key, entries[index, 1])
            if item_index >= 0:
                workspace.slot_by_item[item_index] = marker


@jit_function
def _add_new_items(query: np.record, items: ItemTables, policy: RankingPolicy, workspace: Workspace) -> int:
    """For a deterministic share of lists, add a few of the items that are newer than the model."""
    new_items = get_pool(items, 0)[items.trained_item_count :]
    draw, candidate_count = hash_key(query.seed ^ query.as_of), 0
    if query.k >= MIN_K_FOR_NEW_ITEM and draw < policy.new_item_share * 2**31:
        for attempt in range(min(len(new_items), MAX_NEW_ITEM_ATTEMPTS)):
            if candidate_count < MAX_NEW_ITEMS:
                candidate_count = _add_candidate(
                    new_items[(draw + attempt) % len(new_items)], candidate_count, query, items, workspace
                )
    return candidate_count


@jit_function
def _add_personalized_candidates(
    user_index: int,
    entry_count: int,
    candidate_count: int,
    multiplier: int,
    query: np.record,
    users: UserBatch,
    items: ItemTables,
    statistics: InteractionStatistics,
    candidate_limits: np.ndarray,
    workspace: Workspace,
) -> int:
    tokens, lift_matrix = users.tokens, statistics.by_token
    shortlist = users.shortlists[users.shortlist_rows[user_index]]
    candidate_count = _add_candidates(shortlist, candidate_limits[INDEX], candidate_count, query, items, workspace)
    shortlist = users.graph_shortlists[users.graph_shortlist_rows[user_index]]
    limit = candidate_limits[GRAPH] * multiplier
    candidate_count = _add_candidates(shortlist, limit, candidate_count, query, items, workspace)
    cluster_items = _get_lifted_items(statistics.by_cluster, users.clusters[user_index])
    candidate_count = _add_candidates(
        cluster_items, candidate_limits[CLUSTER] * multiplier, candidate_count, query, items, workspace
    )
    for space in (HOME, CURRENT):
        region = find_finest_region(tokens, user_index, space, lift_matrix)
        if region >= 0:
            lifted_items, limit = _get_lifted_items(lift_matrix, region), candidate_limits[REGION] * multiplier
            candidate_count = _add_candidates(lifted_items, limit, candidate_count, query, items, workspace)

    place_count = last_place = 0
    for index in range(entry_count):
        if workspace.trip_items[index] >= 0:
            candidate_count = _add_candidate(workspace.trip_items[index], candidate_count, query, items, workspace)
            place = items.labels[workspace.trip_items[index], PLACE]
            if place and place != last_place and place_count < candidate_limits[PLACES] * multiplier:
                place_count, last_place = place_count + 1, place
                limit = candidate_limits[PER_PLACE] * multiplier // place_count + 2
                candidate_count = _add_candidates(
                    get_pool(items, place), limit, candidate_count, query, items, workspace
                )

    trip_token_count = shopping_token_count = 0  # each domain has a budget of its own
    for index in range(tokens.starts[user_index], tokens.starts[user_index + 1]):
        is_trip, lifted_items = tokens.spaces[index] == TRIP_SPACE, _get_lifted_items(lift_matrix, tokens.ids[index])
        if (is_trip or tokens.spaces[index] < CELL) and len(lifted_items):
            trip_token_count, shopping_token_count = trip_token_count + is_trip, shopping_token_count + (not is_trip)
            if (trip_token_count if is_trip else shopping_token_count) <= candidate_limits[TOKENS] * multiplier:
                limit = candidate_limits[PER_TOKEN] * multiplier
                candidate_count = _add_candidates(lifted_items, limit, candidate_count, query, items, workspace)
    return candidate_count


@jit_function
def _add_complements(candidate_count: int, query: np.record, items: ItemTables, workspace: Workspace) -> int:
    """Add the popular items of other topics in each recently booked place."""
    for booked_item in workspace.recent_bookings:
        if booked_item >= 0:
            pool, complement_count = get_pool(items, items.labels[booked_item, PLACE]), 0
            for index in range(min(len(pool), MAX_COMPLEMENT_ATTEMPTS)):
                if items.labels[pool[index], TOPIC] != items.labels[booked_item, TOPIC]:
                    candidate_count = _add_candidate(pool[index], candidate_count, query, items, workspace)
                    complement_count += 1
                    if complement_count == MAX_COMPLEMENTS:
                        break
    return candidate_count


@jit_inline
def prefetch_trip_items(entries: np.ndarray, items: ItemTables) -> None:
    for index in range(len(entries)):
        if get_kind(entries[index, 0]) == TRIP or get_kind(entries[index, 0]) == BOOKING:
            prefetch_key(items.index_by_key, entries[index, 1])


@jit_function
def _resolve_trip_items(
    entries: np.ndarray, query: np.record, items: ItemTables, policy: RankingPolicy, workspace: Workspace
) -> None:
    """Fill `workspace.trip_items` and `workspace.recent_bookings`."""
    workspace.recent_bookings[:] = -1
    booking_count = 0
    for index in range(len(entries)):
        head = entries[index, 0]
        is_trip = (get_kind(head) == TRIP or get_kind(head) == BOOKING) and not is_retracted(entries, index)
        item_index = lookup_index(items.index_by_key, entries[index, 1]) if is_trip else -1
        workspace.trip_items[index] = item_index
        if item_index >= 0 and get_kind(head) == BOOKING and booking_count < len(workspace.recent_bookings):
            is_labelled = items.labels[item_index, PLACE] != 0 and items.labels[item_index, TOPIC] != 0
            if is_labelled and max(query.as_of - get_timestamp(head), 0) < policy.complement_ms:
                workspace.recent_bookings[booking_count] = item_index
                booking_count += 1


@jit_function
def _add_promoted_candidates(
    candidate_count: int, multiplier: int, query: np.record, queries: Queries, items: ItemTables, workspace: Workspace
) -> int:
    """Add each promotion's first eligible items, in the order of pool 0."""
    pool, pin_count = get_pool(items, 0), 0
    for promotion_index in range(query.first_promotion, query.end_promotion):
        pin_count += queries.promotions[promotion_index].pin_count
    shared_limit = max(PROMOTED_TOTAL // (query.end_promotion - query.first_promotion), MIN_PROMOTED_LIMIT)
    # Pins may match the same items, and each must still find its own.
    limit = max(min(shared_limit, MAX_PROMOTED_LIMIT) * multiplier, min(pin_count, query.k))
    for promotion_index in range(query.first_promotion, query.end_promotion):
        mask, index, match_count = queries.masks[queries.promotions[promotion_index].mask], 0, 0
        while index < len(pool) and match_count < limit:
            if index % WORD_BITS == 0 and index + WORD_BITS <= items.trained_item_count:  # there, pool[index] == index
                word_index = index // WORD_BITS
                if not mask[word_index] & (workspace.mask[word_index] if query.unburied_mask else -1):
                    index += WORD_BITS
                    continue
            item_index = pool[index]
            if has_bit(mask, item_index):
                candidate_count = _add_candidate(item_index, candidate_count, query, items, workspace)
                match_count += workspace.slot_by_item[item_index] >= 0
            index += 1
    return candidate_count


@jit_inline
def _add_from_pool(
    pool: np.ndarray, end_slot: int, candidate_count: int, query: np.record, items: ItemTables, workspace: Workspace
) -> tuple[int, int]:
    """Add items of `pool` until there are `end_slot` candidates. Returns their count, and that of the items read."""
    index = 0
    while index < len(pool) and candidate_count < end_slot:
        candidate_count = _add_candidate(pool[index], candidate_count, query, items, workspace)
        index += 1
    return candidate_count, index


@jit_inline
def _load_mask(masks: np.ndarray, row: int, workspace: Workspace) -> None:
    """Make `_add_candidate` accept only the items of this row of `masks`, or all if `row` is 0."""
    for word_index in range(min(masks.shape[1], len(workspace.mask))):
        workspace.mask[word_index] = masks[row, word_index] if row else -1


@jit_function
def retrieve_candidates(
    user_index: int,
    entries: np.ndarray,
    is_first_page: bool,
    queries: Queries,
    users: UserBatch,
    items: ItemTables,
    statistics: InteractionStatistics,
    policy: RankingPolicy,
    workspace: Workspace,
) -> tuple[int, int]:
    """Fill at least k slots, if k items are eligible. Returns the counts of candidates and of leading new items.

    All pages after the first get the same candidates, which are enough for the last.
    """
    query = queries.records[user_index]
    _resolve_trip_items(entries, query, items, policy, workspace)
    workspace.first_buried[0] = 0
    if query.place < 0 or query.topic < 0:
        return 0, 0
    _mark_excluded(entries, query, queries, items, policy, workspace, EXCLUDED)
    if query.unburied_mask:
        _load_mask(queries.masks, query.unburied_mask, workspace)
    has_sources = not query.is_forced_only
    candidate_count = new_item_count = (
        _add_new_items(query, items, policy, workspace) if has_sources and is_first_page else 0
    )

    pool, limits = get_pool(items, query.place), policy.candidate_limits
    required_count = query.k if is_first_page else MAX_PAGED_ITEMS + query.k
    # Limits scale with k, and with the share of each source that the mask removes.
    kept_share = 1 - query.removed_share
    multiplier = (max(query.k, 0 if is_first_page else LATER_PAGE_K) + 19) // 20
    multiplier *= 1 + query.is_timed  # limits are calibrated without the seasonality features
    source_multiplier = multiplier * int(1 / max(kept_share, MIN_COMPENSATED_SHARE) + 0.8)
    if query.place:
        pool_count = len(pool)
    elif is_filtered(query) or (query.has_filter and kept_share * len(pool) <= MAX_FILTER_MATCHES):
        pool_count = max(limits[POPULAR], required_count, MAX_FILTER_MATCHES)
    else:
        pool_count = max(limits[POPULAR], required_count, FILTERED_POPULAR_COUNT * query.has_filter)
    for is_buried in range(1 + (query.unburied_mask != query.eligible_mask)):
        if is_buried:
            _load_mask(queries.masks, query.eligible_mask, workspace)
        if has_sources and (not is_buried or candidate_count < required_count):
            candidate_count, read_count = _add_from_pool(
                pool, new_item_count + pool_count, candidate_count, query, items, workspace
            )
            if read_count < len(pool):
                candidate_count = _add_personalized_candidates(
                    user_index,
                    len(entries),
                    candidate_count,
                    source_multiplier,
                    query,
                    users,
                    items,
                    statistics,
                    limits,
                    workspace,
                )
                candidate_count = _add_complements(candidate_count, query, items, workspace)
                if not is_buried and query.end_promotion > query.first_promotion:
                    candidate_count = _add_promoted_candidates(
                        candidate_count, multiplier, query, queries, items, workspace
                    )
            for item_index in workspace.trip_items[: len(entries)]:
                if item_index >= items.trained_item_count:  # it may be unlisted, and so in no pool
                    candidate_count = _add_candidate(item_index, candidate_count, query, items, workspace)
        workspace.retrieved_count[0] = candidate_count
        for index in range(query.first_forced, query.end_forced):
            candidate_count = _add_candidate(queries.forced_items[index], candidate_count, query, items, workspace)
        if not is_buried:
            workspace.first_buried[0] = candidate_count
    _mark_excluded(entries, query, queries, items, policy, workspace, FREE)
    return candidate_count, new_item_count


@jit_kernel
def collect_eligible_items(
    pool: np.ndarray,
    limit: int,
    entries: np.ndarray,
    queries: Queries,
    items: ItemTables,
    policy: RankingPolicy,
    workspace: Workspace,
) -> tuple[int, int]:
    """Write the first `limit` items of `pool` that the first query allows to `workspace.item_by_slot`.

    Returns their count, and that of the items read.
    """
    query = queries.records[0]
    _resolve_trip_items(entries, query, items, policy, workspace)
    _mark_excluded(entries, query, queries, items, policy, workspace, EXCLUDED)
    _load_mask(queries.masks, query.eligible_mask, workspace)
    candidate_count, read_count = _add_from_pool(pool, limit, 0, query, items, workspace)
    _mark_excluded(entries, query, queries, items, policy, workspace, FREE)
    release_slots(candidate_count, workspace)
    return candidate_count, read_count


@jit_inline
def release_slots(candidate_count: int, workspace: Workspace) -> None:
    for slot in range(candidate_count):
        workspace.slot_by_item[workspace.item_by_slot[slot]] = FREE
