"""A profile row: a bounded set of entries, the fields derived from them, and the last published list.

Merging is a union, truncated to the recent window and the long-term tiers of each kind. It is idempotent and
commutative, so replays and duplicates have no effect, and a new model only has to recompute the derived fields.

A row is little-endian int64 words:

| words | content |
|---|---|
| 0 | from the low bit: format (8 bits), words of embedding (8), Unix second of the last change (36), words of list |
| 1 | stamp of the model that derived the cell, cluster and embedding (0 for none) |
| 2 | current cell (32 bits), cluster (32 bits) |
| then | the embedding, float32 |
| then | the last published list, if there is one: its model's stamp, then its items' keys |
| then | entries (`model.profiles.entry_format`), in descending order |
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from model.errors import UserError
from model.kernels.jit import jit_function, jit_inline, jit_kernel, jit_view
from model.kernels.memory import copy_array
from model.profiles import deletion, long_term
from model.profiles.entry_format import (
    AHEAD,
    ATTRIBUTE,
    CELL,
    DAY_MS,
    DELETION,
    ENTRY_KINDS,
    KIND_SHIFT,
    REVIEW,
    TIME_MASK,
    TIME_SHIFT,
    UNDATED,
    get_kind,
    get_timestamp,
    is_dated,
)
from model.profiles.event_batch import build_ahead_entry, build_deletion_entries

FORMAT = 2
HEADER_WORDS = 3
WRITE_TIME_SHIFT, LIST_SIZE_SHIFT = 16, 52
UNKNOWN_MODEL = 0  # the stamp of a list that format 1 did not record
MAX_ENTRIES = sum(kind.recent_limit + sum(tier.limit for tier in kind.tiers) for kind in ENTRY_KINDS)
# The result of a merge. REFRESHED: it only added a ping from the current cell, or repeated an event of that day.
UNCHANGED, REFRESHED, CHANGED = range(3)

_RECENT_LIMITS = tuple(kind.recent_limit for kind in ENTRY_KINDS)
_MAX_STORED_ENTRIES = MAX_ENTRIES + deletion.MAX_STATE_ENTRIES
_TIME_BITS = TIME_MASK << TIME_SHIFT
_EMPTY_ROW = np.array([FORMAT, 0, 0], np.int64).tobytes()
_FORMAT_1_DELETION = 7


class ProfileBatch(NamedTuple):
    """Profile rows packed into one array: row `n` is `words[starts[n]:starts[n + 1]]`."""

    words: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[bytes | None]) -> ProfileBatch:
        stored_rows = [row or _EMPTY_ROW for row in rows]
        starts = np.zeros(len(stored_rows) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, stored_rows), np.int64, len(stored_rows)) >> 3, out=starts[1:])
        words = np.frombuffer(bytearray().join(stored_rows), np.int64)
        if ((words[starts[:-1]] & 0xFF) != FORMAT).any():
            return cls.from_rows(list(map(migrate_row, stored_rows)))
        return cls(words, starts)

    def to_rows(self) -> list[bytes]:
        content = self.words[: self.starts[-1]].tobytes()
        return [content[start:end] for start, end in pairwise((self.starts * 8).tolist())]

    @property
    def headers(self) -> np.ndarray:
        return self.words[self.starts[:-1]]


def migrate_row(profile_row: bytes) -> bytes:
    """The row in the current format."""
    if profile_row[0] == FORMAT:
        return profile_row
    if profile_row[0] != 1:
        raise UserError(f"a stored profile has format {profile_row[0]}: it was written by a newer Tripcast")
    words = np.frombuffer(bytearray(profile_row), np.int64)
    first_entry = get_list_offset(words[0])
    stored = words[first_entry:].reshape(-1, 2)
    if len(stored) and get_kind(stored[0, 0]) == _FORMAT_1_DELETION:
        stored[:1] = build_deletion_entries(get_timestamp(stored[0, 0]), get_timestamp(stored[0, 0]), ())
        stored[:, 0] &= ~UNDATED  # format 1 accepted undated records after a deletion, and they must stay
    # Format 1 did not keep arrival times, but nothing arrived after the row was written.
    written_ms, heads = (get_write_time(words[0]) + 1) * 1000, stored[get_kind(stored[:, 0]) < AHEAD, 0]
    ahead_times = np.unique(get_timestamp(heads[is_dated(heads) & (get_timestamp(heads) > written_ms)]))
    ahead = np.array([build_ahead_entry(ts, written_ms - 1000) for ts in ahead_times], np.int64).reshape(-1, 2)
    stored = np.concatenate([stored, ahead])
    words[0] += FORMAT - 1 + (1 << LIST_SIZE_SHIFT)
    stored = stored[np.lexsort((~stored[:, 1], ~stored[:, 0]))]
    return np.append(words[:first_entry], UNKNOWN_MODEL).tobytes() + stored.tobytes()


@register_jitable
def get_list_offset(header: Any) -> Any:
    return HEADER_WORDS + ((header >> 8) & 0xFF)


@register_jitable
def get_list_size(header: Any) -> Any:
    """Words of the last published list: 0 if there is none."""
    return header >> LIST_SIZE_SHIFT


@register_jitable
def get_write_time(header: Any) -> Any:
    """The Unix second, by the worker's clock, at which the row's entries last changed."""
    return (header & ((1 << LIST_SIZE_SHIFT) - 1)) >> WRITE_TIME_SHIFT


@jit_function
def _bisect_entries(entries: np.ndarray, low: int, head: int) -> int:
    """The first index from `low` whose head is below `head`."""
    high = len(entries)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if entries[middle, 0] < head else (middle + 1, high)
    return low


@jit_kernel
def count_state_entries(stored: np.ndarray) -> int:
    """How many of the descending entries `stored` are deletion state, which sorts before every event."""
    if not len(stored) or get_kind(stored[0, 0]) < AHEAD:
        return 0
    return _bisect_entries(stored, 0, AHEAD << KIND_SHIFT)


@jit_view
def view_stored_entries(words: np.ndarray, start: int, end: int) -> np.ndarray:
    return words[start + get_list_offset(words[start]) + get_list_size(words[start]) : end].reshape(-1, 2)


@jit_view
def view_entries(words: np.ndarray, start: int, end: int) -> np.ndarray:
    """The row's entries for events, without its deletion state."""
    stored = view_stored_entries(words, start, end)
    return stored[count_state_entries(stored) :]


@jit_inline
def _has_token(entries: np.ndarray, head: int, payload: int, same_day: bool) -> bool:
    """Whether `entries` has this entry at any time or, with `same_day`, on the same day.

    With `same_day`, no element of `entries` may be older than the entry.
    """
    day = get_timestamp(head) // DAY_MS
    for index in range(len(entries) - 1, -1, -1):
        other = entries[index, 0]
        if same_day and get_timestamp(other) // DAY_MS != day:
            break
        if entries[index, 1] == payload and (other ^ head) & ~_TIME_BITS == 0:
            return True
    return False


@jit_function
def _merge_sorted_entries(
    old_entries: np.ndarray,
    new_entries: np.ndarray,
    max_timestamp: int,
    merged: np.ndarray,
    tier_counts: np.ndarray,
    tier_keys: np.ndarray,
) -> int:
    """Merge two descending entry arrays into `merged`, omitting entries after `max_timestamp`. Returns the count."""
    old_index = new_index = count = kind_start = state_count = 0
    kind = -1
    tier_counts[:] = 0
    while old_index < len(old_entries) or new_index < len(new_entries):
        if new_index == len(new_entries) or (
            old_index < len(old_entries)
            and (old_entries[old_index, 0], old_entries[old_index, 1])
            >= (new_entries[new_index, 0], new_entries[new_index, 1])
        ):
            head, payload = old_entries[old_index, 0], old_entries[old_index, 1]
            old_index += 1
        else:
            head, payload = new_entries[new_index, 0], new_entries[new_index, 1]
            new_index += 1
        if get_kind(head) != kind:
            kind, kind_start = get_kind(head), count
            long_term.reset_tiers(tier_keys)
        if get_timestamp(head) > max_timestamp:
            new_index = _bisect_entries(new_entries, new_index, kind << KIND_SHIFT | (max_timestamp + 1) << TIME_SHIFT)
            continue
        if kind >= AHEAD:
            count = state_count = deletion.append_state_entry(merged, count, tier_counts, head, payload)
            continue
        is_recent = count - kind_start < _RECENT_LIMITS[kind]
        is_superseded = (
            kind == ATTRIBUTE and count > kind_start and get_timestamp(head) < get_timestamp(merged[kind_start, 0])
        )
        if is_superseded or not (is_recent or long_term.has_capacity(tier_keys, kind)):
            new_index = _bisect_entries(new_entries, new_index, kind << KIND_SHIFT)
        elif not (state_count and deletion.is_covered(merged[:state_count], head)):
            is_long_term = long_term.offer_entry(tier_keys, head, payload)
            # The same token counts once a day, and an undated one only once.
            if is_long_term or (is_recent and not _has_token(merged[kind_start:count], head, payload, is_dated(head))):
                merged[count, 0], merged[count, 1] = head, payload
                count += 1
    return count


@jit_inline
def _get_current_cell(entries: np.ndarray) -> int:
    index = _bisect_entries(entries, 0, (CELL + 1) << KIND_SHIFT)
    return entries[index, 1] if index < len(entries) and get_kind(entries[index, 0]) == CELL else 0


@jit_function
def _classify_change(old_entries: np.ndarray, added: np.ndarray, merged: np.ndarray) -> int:
    index = 0
    while index < min(len(old_entries), len(merged)) and (old_entries[index, 0], old_entries[index, 1]) == (
        merged[index, 0],
        merged[index, 1],
    ):
        index += 1
    if index == len(old_entries) == len(merged):
        return UNCHANGED
    if len(added) > _MAX_STORED_ENTRIES or _get_current_cell(old_entries) != _get_current_cell(merged):
        return CHANGED
    for index in range(len(added)):
        head, payload = added[index, 0], added[index, 1]
        kind, is_daily = get_kind(head), is_dated(head) and get_kind(head) != CELL
        day_start = kind << KIND_SHIFT | (get_timestamp(head) // DAY_MS * DAY_MS if is_daily else 0) << TIME_SHIFT
        # An earlier arrival of an event that is dated ahead can put it under a deletion, which erases it.
        if (kind >= AHEAD and deletion.has_deletion(merged)) or (
            kind != AHEAD
            and not _has_token(old_entries[: _bisect_entries(old_entries, 0, day_start)], head, payload, False)
        ):
            return CHANGED
    return REFRESHED


@jit_kernel
def _merge_spans(
    profile_batch: ProfileBatch,
    new_entries: np.ndarray,
    spans: np.ndarray,
    embedding_words: int,
    now_s: int,
    merged: ProfileBatch,
    changes: np.ndarray,
    tier_counts: np.ndarray,
    tier_keys: np.ndarray,
) -> None:
    for user_index in range(len(changes)):
        header, start = profile_batch.words[profile_batch.starts[user_index]], merged.starts[user_index]
        list_size, list_start = get_list_size(header), start + HEADER_WORDS + embedding_words
        for index in range(list_size):
            merged.words[list_start + index] = profile_batch.words[
                profile_batch.starts[user_index] + get_list_offset(header) + index
            ]
        old_entries = view_stored_entries(
            profile_batch.words, profile_batch.starts[user_index], profile_batch.starts[user_index + 1]
        )
        added, entries_start = new_entries[spans[user_index, 0] : spans[user_index, 1]], list_start + list_size
        merged_entries = merged.words[
            entries_start : entries_start + 2 * min(len(old_entries) + len(added), _MAX_STORED_ENTRIES)
        ].reshape(-1, 2)
        entry_count = _merge_sorted_entries(
            old_entries, added, spans[user_index, 2], merged_entries, tier_counts, tier_keys
        )
        changes[user_index] = _classify_change(old_entries, added, merged_entries[:entry_count])
        write_time = get_write_time(header) if changes[user_index] == UNCHANGED else now_s
        header = FORMAT | embedding_words << 8 | write_time << WRITE_TIME_SHIFT | list_size << LIST_SIZE_SHIFT
        merged.words[start], merged.starts[user_index + 1] = header, entries_start + 2 * entry_count


def group_entries_by_user(
    user_indices: np.ndarray, entries: np.ndarray, user_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`entries` grouped by user and descending within each group, and the group offsets [user_count + 1]."""
    starts = np.zeros(user_count + 1, np.int64)
    np.cumsum(np.bincount(user_indices, minlength=user_count), out=starts[1:])
    return entries[np.lexsort((~entries[:, 1], ~entries[:, 0], user_indices))], starts


def merge_spans(
    profile_batch: ProfileBatch, new_entries: np.ndarray, spans: np.ndarray, width: int = 0, now_s: int = 0
) -> tuple[ProfileBatch, np.ndarray]:
    """Merge grouped `new_entries` into `profile_batch`. `spans[n]` is (start, end, maximum timestamp) for row `n`.

    Returns rows with capacity for an embedding of `width`, and for each one UNCHANGED, REFRESHED or CHANGED.
    """
    user_count, embedding_words = len(spans), (width + 1) // 2
    added_words = 2 * np.minimum(spans[:, 1] - spans[:, 0], _MAX_STORED_ENTRIES).sum() + user_count * embedding_words
    merged = ProfileBatch(
        np.zeros(profile_batch.starts[-1] + added_words, np.int64), np.zeros(user_count + 1, np.int64)
    )
    changes = np.zeros(user_count, np.int8)
    scratch = np.zeros(2, np.int64), long_term.allocate_tier_keys()
    _merge_spans(profile_batch, new_entries, spans, embedding_words, now_s, merged, changes, *scratch)
    return merged, changes


def merge_batch(
    profile_batch: ProfileBatch, user_indices: np.ndarray, new_entries: np.ndarray, width: int = 0, now_s: int = 0
) -> tuple[ProfileBatch, np.ndarray]:
    """Merge `new_entries[i]` into row `user_indices[i]`; see `merge_spans`."""
    new_entries, starts = group_entries_by_user(user_indices, new_entries, len(profile_batch.starts) - 1)
    spans = np.column_stack([starts[:-1], starts[1:], np.full(len(starts) - 1, TIME_MASK)])
    return merge_spans(profile_batch, new_entries, spans, width, now_s)


def merge_entries(profile_row: bytes | None, new_entries: np.ndarray, now_s: int = 0) -> bytes:
    """`profile_row` with `new_entries` [n, 2] merged in, and no derived fields."""
    return merge_batch(
        ProfileBatch.from_rows([profile_row]), np.zeros(len(new_entries), np.int64), new_entries, now_s=now_s
    )[0].to_rows()[0]


def get_stored_entries(profile_row: bytes) -> np.ndarray:
    """The row's deletion state and events, int64[n, 2]: the part that depends on the input alone."""
    words = np.frombuffer(bytearray(migrate_row(profile_row)), np.int64)
    return words[get_list_offset(words[0]) + get_list_size(words[0]) :].reshape(-1, 2)


def get_entries(profile_row: bytes) -> np.ndarray:
    """The row's entries for events, int64[n, 2]."""
    stored = get_stored_entries(profile_row)
    return stored[count_state_entries(stored) :]


def get_deletion_state(profile_row: bytes) -> np.ndarray:
    stored = get_stored_entries(profile_row)
    return stored[: count_state_entries(stored)]


def is_erased(profile_row: bytes) -> bool:
    """Whether the row holds nothing but deletion state."""
    return not len(get_entries(profile_row))


def expire_row(profile_row: bytes) -> bytes | None:
    """What remains of an idle row after expiry: any deletion state, so that a replay cannot undo the deletion."""
    state = get_deletion_state(profile_row)
    if not deletion.has_deletion(state):
        return None
    is_kept = (get_kind(state[:, 0]) == DELETION) | (state[:, 0] & deletion.ERASED != 0)
    return _EMPTY_ROW + state[is_kept].tobytes()


class ProfileSummary(NamedTuple):
    newest_times: np.ndarray  # of each row's dated events; 0 for none
    has_reviews: np.ndarray
    has_events: np.ndarray


@jit_kernel
def _summarize_profiles(profile_batch: ProfileBatch, summary: ProfileSummary) -> None:
    for user_index in range(len(summary.newest_times)):
        entries = view_entries(
            profile_batch.words, profile_batch.starts[user_index], profile_batch.starts[user_index + 1]
        )
        summary.has_events[user_index] = len(entries) > 0
        for index in range(len(entries)):
            if is_dated(entries[index, 0]):
                summary.newest_times[user_index] = max(
                    summary.newest_times[user_index], get_timestamp(entries[index, 0])
                )
            summary.has_reviews[user_index] |= get_kind(entries[index, 0]) == REVIEW


def summarize_profiles(profile_batch: ProfileBatch) -> ProfileSummary:
    user_count = len(profile_batch.starts) - 1
    summary = ProfileSummary(
        np.zeros(user_count, np.int64), np.zeros(user_count, np.bool_), np.zeros(user_count, np.bool_)
    )
    _summarize_profiles(profile_batch, summary)
    return summary


@jit_kernel
def write_derived_fields(
    profile_batch: ProfileBatch, model_stamp: int, cells: np.ndarray, clusters: np.ndarray, embeddings: np.ndarray
) -> None:
    for user_index in range(len(cells)):
        row = profile_batch.words[profile_batch.starts[user_index] :]
        row[1], row[2] = model_stamp, cells[user_index] | clusters[user_index] << 32
        copy_array(embeddings[user_index], row[HEADER_WORDS:].view(np.float32), 0)
