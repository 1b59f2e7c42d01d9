"""Applies the deletion rule of `model.profiles.deletion` to the archive's tables."""

import numpy as np
import polars as pl

from model.profiles import deletion, entry_format, profile_rows
from model.profiles.event_batch import build_ahead_entry, build_deletion_entries
from model.records.record_types import User
from streams.archive.rows import ERASED_TIMESTAMPS, RECEIVED, RECOMMENDATIONS, UNDATED, ReceivedRecord
from streams.archive.store import ArchiveStore, scan_parts

IS_DELETION = pl.col("deleted").fill_null(False)
_TS_MS = pl.col("ts").dt.epoch("ms")


class DeletionStates:
    """Each deleted user's deletion state, in the same form as in a worker's profile row."""

    def __init__(self, store: ArchiveStore) -> None:
        self._states: dict[str, np.ndarray] = {}
        self._unsaved_ids: set[str] = set()
        deletion_rows = scan_parts(store.list_parts("users"), "users").filter(IS_DELETION)
        rows = deletion_rows.select("user_id", _TS_MS, pl.col(RECEIVED).fill_null(_TS_MS), ERASED_TIMESTAMPS).collect()
        for user_id, ts, arrival_ms, erased_timestamps in rows.iter_rows():
            self._merge_entries(user_id, build_deletion_entries(ts, arrival_ms, erased_timestamps or ()))
        self._user_ids = pl.Series(list(self._states), dtype=pl.String).implode()

    def select_deleted_users(self) -> pl.Expr:
        return pl.col("user_id").is_in(self._user_ids)

    def add_ahead_events(self, rows: pl.DataFrame) -> None:
        """Record the timestamps of deleted users' events in `rows` that are dated after their arrival."""
        ahead_rows = rows.filter(self.select_deleted_users(), pl.col(RECEIVED) < _TS_MS)
        if "deleted" in ahead_rows.columns:
            ahead_rows = ahead_rows.filter(~IS_DELETION)
        for user_id, timestamps, arrival_times in ahead_rows.group_by("user_id").agg(_TS_MS, RECEIVED).iter_rows():
            previous_timestamps = deletion.get_erased_timestamps(self._states[user_id])
            self._merge_entries(user_id, list(map(build_ahead_entry, timestamps, arrival_times, strict=False)))
            if deletion.get_erased_timestamps(self._states[user_id]) != previous_timestamps:
                self._unsaved_ids.add(user_id)

    def pop_unsaved_records(self) -> list[ReceivedRecord]:
        """Deletion records with the newly recorded timestamps, which must be stored before those events are removed."""
        records = []
        for user_id in sorted(self._unsaved_ids):
            state = self._states[user_id]
            record = User(user_id, deleted=True, erased_timestamps=deletion.get_erased_timestamps(state))
            record.ts = int(entry_format.get_timestamp(state[0, 0]))
            records.append(ReceivedRecord(record, deletion.get_arrival_cutoff(state)))
        self._unsaved_ids.clear()
        return records

    def drop_covered_rows(self, stream: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Drop the `rows` that a deletion covers. The deletion record is kept, so a replay cannot restore the user."""
        affected_rows = rows.with_row_index("index").filter(self.select_deleted_users())
        if stream == "users":
            affected_rows = affected_rows.filter(~IS_DELETION)
        timestamp = pl.col("as_of").clip(0, entry_format.TIME_MASK) if stream == RECOMMENDATIONS else _TS_MS
        is_undated = pl.col(UNDATED).fill_null(False) if stream == "reviews" else timestamp.is_null()
        head = timestamp.fill_null(0) * (1 << entry_format.TIME_SHIFT) + is_undated * entry_format.UNDATED
        publication_time = pl.col("published") if stream == RECOMMENDATIONS else timestamp
        is_kept = np.ones(rows.height, np.bool_)
        grouped = affected_rows.group_by("user_id").agg("index", head=head, published=publication_time)
        for user_id, indices, heads, publication_times in grouped.iter_rows():
            is_covered = deletion.find_covered(self._states[user_id], heads)
            if stream == RECOMMENDATIONS:  # a list's `as_of` may be the model's or a request's time
                is_covered |= np.array(publication_times) <= deletion.get_arrival_cutoff(self._states[user_id])
            is_kept[indices] = ~is_covered
        return rows.filter(is_kept)

    def _merge_entries(self, user_id: str, entries: list[tuple[int, int]]) -> None:
        merged = np.array([*self._states.get(user_id, ()), *entries], np.int64)
        self._states[user_id] = profile_rows.get_deletion_state(profile_rows.merge_entries(None, merged))
