"""Negative feedback. A dismissal retracts earlier interest in an item, and a cancellation earlier bookings of it.

A row keeps the retracted entries, so that its content does not depend on the order of events. Readers skip them.
"""

import numpy as np

from model.kernels.jit import jit_inline, jit_kernel
from model.profiles.entry_format import BOOKING, CANCELLATION, DISMISSAL, TRIP, get_kind, get_timestamp


@jit_inline
def is_retracted(entries: np.ndarray, index: int) -> bool:
    """Whether the TRIP or BOOKING entry at `index` of one user's descending `entries` is retracted."""
    head, other_index = entries[index, 0], 0
    retracting_kind = CANCELLATION if get_kind(head) == BOOKING else DISMISSAL
    while get_kind(entries[other_index, 0]) >= retracting_kind:
        other_head, is_same_item = entries[other_index, 0], entries[other_index, 1] == entries[index, 1]
        if (
            is_same_item
            and get_kind(other_head) == retracting_kind
            and get_timestamp(other_head) >= get_timestamp(head)
        ):
            return True
        other_index += 1
    return False


@jit_kernel
def _mark_effective(entries: np.ndarray, user_starts: np.ndarray, mask: np.ndarray) -> None:
    for user_index in range(len(user_starts) - 1):
        start = user_starts[user_index]
        user_entries = entries[start : user_starts[user_index + 1]]
        for index in range(len(user_entries)):
            kind = get_kind(user_entries[index, 0])
            mask[start + index] = (kind in (TRIP, BOOKING)) and not is_retracted(user_entries, index)


def find_effective_trips(entries: np.ndarray, user_starts: np.ndarray) -> np.ndarray:
    """A mask of the TRIP and BOOKING entries that are not retracted. `entries` are grouped by user, and descending."""
    mask = np.empty(len(entries), np.bool_)
    _mark_effective(entries, user_starts, mask)
    return mask
