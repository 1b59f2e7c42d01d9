"""The deletion rule, shared by the worker's merge, the event log and the archive.

A deletion covers an event that

- is dated no later than the deletion,
- has no `ts`, and so cannot prove that it is newer, or
- is dated ahead of its arrival, and arrived no later than the deletion did.

For the third case, a row has an AHEAD entry for each event dated ahead of its arrival. A deletion turns those that
arrived before it into erased timestamps, by which it recognises the same events when they are redelivered.
"""

import numpy as np

from model.kernels.jit import jit_function, jit_inline, jit_kernel
from model.profiles.entry_format import DAY_MS, DELETION, get_detail, get_kind, get_timestamp, is_dated

ERASED = 1  # the detail of an AHEAD entry that a deletion covers
MAX_ERASED_TIMESTAMPS = 512
# Larger, because events that follow a deletion may be merged before it.
MAX_PENDING_TIMESTAMPS = MAX_ERASED_TIMESTAMPS + 128
# An event is at most a day ahead, and Kafka's default retention lets a deletion wait a week to be read.
PENDING_TIMESTAMP_TTL_MS = 8 * DAY_MS
MAX_STATE_ENTRIES = 1 + MAX_ERASED_TIMESTAMPS + MAX_PENDING_TIMESTAMPS


@jit_inline
def has_deletion(state: np.ndarray) -> bool:
    return len(state) > 0 and get_kind(state[0, 0]) == DELETION


@jit_function
def append_state_entry(state: np.ndarray, count: int, tier_counts: np.ndarray, head: int, payload: int) -> int:
    """Append a DELETION or AHEAD entry to `state[:count]` unless it is redundant, and return the new count.

    Entries must come in descending order. `tier_counts` holds the running counts of pending and erased timestamps.
    """
    is_deleted, timestamp = has_deletion(state[:count]), get_timestamp(head)
    if get_kind(head) == DELETION:
        if is_deleted:  # an older deletion, or a later copy of this one
            return count
    else:
        first_ahead_index = int(is_deleted)
        if count > first_ahead_index and timestamp == get_timestamp(state[count - 1, 0]):
            return count
        if is_deleted and timestamp <= get_timestamp(state[0, 0]):
            return count
        if is_deleted and -payload <= max(get_timestamp(state[0, 0]), -state[0, 1]):
            head, payload = head | ERASED, 0
        tier = get_detail(head)
        if tier_counts[tier] == (MAX_ERASED_TIMESTAMPS if tier == ERASED else MAX_PENDING_TIMESTAMPS):
            return count
        if (
            tier != ERASED
            and count > first_ahead_index
            and timestamp < get_timestamp(state[first_ahead_index, 0]) - PENDING_TIMESTAMP_TTL_MS
        ):
            return count
        tier_counts[tier] += 1
    state[count, 0], state[count, 1] = head, payload
    return count + 1


@jit_function
def is_covered(state: np.ndarray, head: int) -> bool:
    """Whether the deletion in `state`, a row's DELETION and AHEAD entries, erases the entry with this `head`."""
    if not has_deletion(state):
        return False
    timestamp = get_timestamp(head)
    if not is_dated(head) or timestamp <= get_timestamp(state[0, 0]):
        return True
    erased_count = 0
    for index in range(1, len(state)):
        if get_timestamp(state[index, 0]) < timestamp:
            break
        if get_detail(state[index, 0]) == ERASED:
            erased_count += 1
            if get_timestamp(state[index, 0]) == timestamp:
                return True
    return erased_count == MAX_ERASED_TIMESTAMPS  # older erased timestamps did not fit, so this may be one


@jit_kernel
def _mark_covered(state: np.ndarray, heads: np.ndarray, mask: np.ndarray) -> None:
    for index in range(len(heads)):
        mask[index] = is_covered(state, heads[index])


def find_covered(state: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """`is_covered` for each of one user's `heads`."""
    mask = np.empty(len(heads), np.bool_)
    _mark_covered(np.array(state, order="C"), np.array(heads, np.int64), mask)
    return mask


def get_erased_timestamps(state: np.ndarray) -> list[int]:
    heads = state[1:, 0]
    return get_timestamp(heads[get_detail(heads) == ERASED]).tolist()


def get_arrival_cutoff(state: np.ndarray) -> int:
    """The latest arrival time, in Unix milliseconds, that precedes the deletion in `state`."""
    return int(max(get_timestamp(state[0, 0]), -state[0, 1]))
