"""The last published list in each profile row, used to suppress duplicates and to find outdated lists.

A list's stamp is a hash of its model, above the fingerprint of the campaigns that applied to its user.
"""

import numpy as np

from model.context.catalogue import AVAILABLE, ItemTables
from model.context.list_plans import FINGERPRINT_BITS
from model.context.queries import Queries
from model.kernels.bitset import has_bit
from model.kernels.hash_table import lookup_index
from model.kernels.jit import jit_inline, jit_kernel, jit_view
from model.kernels.memory import copy_array
from model.profiles.profile_rows import (
    LIST_SIZE_SHIFT,
    UNKNOWN_MODEL,
    ProfileBatch,
    get_list_offset,
    get_list_size,
    get_write_time,
)

# Actions on a user's feed, in ascending precedence.
KEEP, PUBLISH_IF_DIFFERENT, PUBLISH, WITHDRAW = range(4)


def build_stamps(model_stamp: int, fingerprints: np.ndarray) -> np.ndarray:
    return model_stamp >> FINGERPRINT_BITS << FINGERPRINT_BITS | fingerprints


@jit_view
def _get_recorded_list(profile_batch: ProfileBatch, user_index: int) -> np.ndarray:
    start = profile_batch.starts[user_index]
    list_start = start + get_list_offset(profile_batch.words[start])
    return profile_batch.words[list_start : list_start + get_list_size(profile_batch.words[start])]


@jit_inline
def _is_same_list(recorded: np.ndarray, stamp: int, item_keys: np.ndarray) -> bool:
    is_same = len(recorded) == len(item_keys) + 1 and recorded[0] == stamp
    index = 0
    while is_same and index < len(item_keys):
        is_same, index = recorded[index + 1] == item_keys[index], index + 1
    return is_same


@jit_kernel
def _record_lists(
    profile_batch: ProfileBatch,
    actions: np.ndarray,
    stamps: np.ndarray,
    list_starts: np.ndarray,
    item_keys: np.ndarray,
    out: ProfileBatch,
) -> None:
    for user_index in range(len(actions)):
        row = profile_batch.words[profile_batch.starts[user_index] : profile_batch.starts[user_index + 1]]
        start = out.starts[user_index]
        keys = item_keys[list_starts[user_index] : list_starts[user_index + 1]]
        recorded, list_offset = _get_recorded_list(profile_batch, user_index), get_list_offset(row[0])
        if actions[user_index] == PUBLISH_IF_DIFFERENT:
            actions[user_index] = KEEP if _is_same_list(recorded, stamps[user_index], keys) else PUBLISH
        end = copy_array(row[:list_offset], out.words, start)
        if actions[user_index] == KEEP:
            end = copy_array(recorded, out.words, end)
        elif actions[user_index] == PUBLISH:
            out.words[end] = stamps[user_index]
            end = copy_array(keys, out.words, end + 1)
        out.words[start] += (end - start - list_offset - len(recorded)) << LIST_SIZE_SHIFT
        out.starts[user_index + 1] = copy_array(row[list_offset + len(recorded) :], out.words, end)


def record_lists(
    profile_batch: ProfileBatch, actions: np.ndarray, stamps: np.ndarray, list_starts: np.ndarray, item_keys: np.ndarray
) -> ProfileBatch:
    """`profile_batch` after `actions`. Each PUBLISH_IF_DIFFERENT in `actions` is replaced by KEEP or PUBLISH."""
    out = ProfileBatch(
        np.empty(profile_batch.starts[-1] + len(item_keys) + len(actions), np.int64),
        np.zeros_like(profile_batch.starts),
    )
    _record_lists(profile_batch, actions, stamps, list_starts, item_keys, out)
    return out


@jit_kernel
def _mark_outdated(
    profile_batch: ProfileBatch,
    stamps: np.ndarray,
    active_since_s: int,
    queries: Queries,
    items: ItemTables,
    mask: np.ndarray,
) -> None:
    for user_index in range(len(mask)):
        recorded = _get_recorded_list(profile_batch, user_index)
        if len(recorded) and recorded[0] != stamps[user_index]:
            is_active = get_write_time(profile_batch.words[profile_batch.starts[user_index]]) >= active_since_s
            has_other_campaigns = (recorded[0] ^ stamps[user_index]) & (2**FINGERPRINT_BITS - 1) != 0
            mask[user_index] = is_active or has_other_campaigns or recorded[0] == UNKNOWN_MODEL
        mask_row = queries.records[user_index].eligible_mask
        for key in recorded[1:]:
            item_index = lookup_index(items.index_by_key, key)
            is_withdrawn = item_index < 0 or not items.labels[item_index, AVAILABLE]
            mask[user_index] |= is_withdrawn or (mask_row != 0 and not has_bit(queries.masks[mask_row], item_index))


def find_outdated_lists(
    profile_batch: ProfileBatch, stamps: np.ndarray, active_since_s: int, queries: Queries, items: ItemTables
) -> np.ndarray:
    """A mask of the profiles whose recorded list is outdated.

    Such a list has an unavailable or blocked item, or was made under other campaigns, or is from another model while
    the profile changed since `active_since_s`.
    """
    mask = np.zeros(len(profile_batch.starts) - 1, np.bool_)
    _mark_outdated(profile_batch, stamps, active_since_s, queries, items, mask)
    return mask
