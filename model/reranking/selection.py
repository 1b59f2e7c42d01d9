"""Reranking: the top k candidates, with pins, buried items, diversity caps and a reserved position for a new item."""

import numpy as np

from model.context.catalogue import PLACE, TOPIC
from model.context.queries import Queries
from model.context.workspace import Workspace
from model.kernels.bitset import has_bit
from model.kernels.jit import jit_function, jit_inline
from model.records.rendering import DECIMALS

# A sort key is the quantised score above the inverted slot, so the highest key is the best, earliest candidate.
SLOT_MASK, SLOT_BITS, SCORE_SCALE, MAX_SCORE = (1 << 26) - 1, 26, 10**DECIMALS, 1e4
CAP_PENALTY, BURY_PENALTY, SELECTED = 1 << 56, 1 << 58, -(1 << 61)


@jit_inline
def quantize_score(score: float) -> int:
    # The comparison is false for NaN, which finite weights can give by overflow, and which has no integer value.
    return int((min(score, MAX_SCORE) if score > -MAX_SCORE else -MAX_SCORE) * SCORE_SCALE)


@jit_inline
def _get_sort_key(scores: np.ndarray, slot: int, first_buried: int) -> int:
    return (quantize_score(scores[slot]) << SLOT_BITS | (SLOT_MASK - slot)) - BURY_PENALTY * (slot >= first_buried)


@jit_inline
def _pop_best_slot(keys: np.ndarray) -> int:
    best_key = SELECTED
    for slot in range(len(keys)):
        best_key = max(best_key, keys[slot])
    slot = SLOT_MASK - (best_key & SLOT_MASK)
    keys[slot] = SELECTED
    return slot


@jit_inline
def _count_towards_cap(counts: np.ndarray, labels: np.ndarray, slot: int, cap: int, keys: np.ndarray) -> None:
    """Once a place or topic reaches `cap`, demote its other items below all uncapped ones. They can still backfill."""
    label = labels[slot]
    counts[label] += 1
    if label and counts[label] == cap:
        for other_slot in range(len(keys)):
            keys[other_slot] -= CAP_PENALTY * (labels[other_slot] == label)


@jit_inline
def _take_slot(slot: int, query: np.record, keys: np.ndarray, workspace: Workspace) -> None:
    _count_towards_cap(workspace.place_totals[:, 0], workspace.labels[PLACE], slot, query.max_per_place, keys)
    _count_towards_cap(workspace.topic_totals, workspace.labels[TOPIC], slot, query.max_per_topic, keys)


@jit_function
def _select_pinned(keys: np.ndarray, query: np.record, queries: Queries, workspace: Workspace) -> int:
    """Fill `workspace.pinned_slots` up to k with each pin's best matches, and return their count."""
    pinned_slots, pinned_count = workspace.pinned_slots[: query.k], 0
    pinned_slots[:] = -1
    for promotion_index in range(query.first_promotion, query.end_promotion):
        promotion = queries.promotions[promotion_index]
        mask, index = queries.masks[promotion.mask], promotion.first_index
        for _ in range(promotion.pin_count):
            while index < query.k and pinned_slots[index] >= 0:
                index += 1
            best_key = SELECTED
            for slot in range(workspace.first_buried[0] if index < query.k else 0):
                if keys[slot] > SELECTED and has_bit(mask, workspace.item_by_slot[slot]):
                    best_key = max(best_key, keys[slot])
            if best_key == SELECTED:
                break
            slot = pinned_slots[index] = SLOT_MASK - (best_key & SLOT_MASK)
            keys[slot], workspace.is_promoted[slot] = SELECTED, True
            _take_slot(slot, query, keys, workspace)
            pinned_count += 1
    return pinned_count


@jit_inline
def _insert_pinned(pinned_slots: np.ndarray, unpinned_count: int, list_length: int, slots: np.ndarray) -> None:
    """Merge `pinned_slots` into the first `unpinned_count` of `slots`. In a short list, pins move up."""
    for index in range(unpinned_count - 1, -1, -1):
        slots[index + list_length - unpinned_count] = slots[index]
    source, target = list_length - unpinned_count, 0
    for pinned_slot in pinned_slots:
        if pinned_slot >= 0:
            slots[target], target = pinned_slot, target + 1
        elif source < list_length:
            slots[target], source, target = slots[source], source + 1, target + 1


@jit_function
def select_page(
    candidate_count: int,
    new_item_count: int,
    is_first_page: bool,
    query: np.record,
    queries: Queries,
    workspace: Workspace,
    selected_slots: np.ndarray,
) -> int:
    """Write the slots of the first page, or else of the query's page, to `selected_slots`. Returns their count.

    The first `new_item_count` slots are new items, one of which is selected unless pins fill the list.
    """
    keys, scores, first_buried = workspace.sort_keys[:candidate_count], workspace.scores, workspace.first_buried[0]
    remaining_count, list_length = candidate_count, 0
    for page_index in range(1 if is_first_page else query.page_index):
        for slot in range(candidate_count):
            is_taken = page_index > 0 and keys[slot] <= SELECTED
            keys[slot] = SELECTED if is_taken else _get_sort_key(scores, slot, first_buried)
        list_length, pinned_count, needs_new_item = min(query.k, remaining_count), 0, new_item_count > 0
        if is_first_page and query.end_promotion > query.first_promotion:
            pinned_count = _select_pinned(keys, query, queries, workspace)
            for slot in range(new_item_count):
                needs_new_item = needs_new_item and keys[slot] > SELECTED
        unpinned_count = list_length - pinned_count
        for rank in range(unpinned_count):
            slot = _pop_best_slot(keys[:new_item_count] if needs_new_item and rank == unpinned_count - 1 else keys)
            needs_new_item = needs_new_item and slot >= new_item_count
            _take_slot(slot, query, keys, workspace)
            index, key = rank, _get_sort_key(scores, slot, first_buried)
            while index and _get_sort_key(scores, selected_slots[index - 1], first_buried) < key:
                selected_slots[index] = selected_slots[index - 1]
                index -= 1
            selected_slots[index] = slot
        if pinned_count:
            _insert_pinned(workspace.pinned_slots[: query.k], unpinned_count, list_length, selected_slots)
        for slot in selected_slots[:list_length]:
            workspace.place_totals[workspace.labels[PLACE, slot], 0] = 0
            workspace.topic_totals[workspace.labels[TOPIC, slot]] = 0
        remaining_count -= list_length
        if not list_length:
            break
    return list_length
