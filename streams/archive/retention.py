"""Removes from the archive the records of deleted users, days past their retention, and stored coordinates."""

from datetime import date, timedelta

import msgspec
import polars as pl

from model.records.coordinates import drop_coordinates
from model.records.item_fold import ItemFold, assign_file_arrivals
from model.storage.locations import Location
from streams.archive.deletions import IS_DELETION, DeletionStates
from streams.archive.rows import ATTRIBUTES, RECEIVED, RECOMMENDATIONS, USER_STREAMS, build_data_frame, read_items
from streams.archive.store import FORMAT, ArchiveStore, parse_part_date, read_part, scan_parts
from streams.settings import BROADCAST_STREAMS, ArchiveSettings

_EVENT_STREAMS = ("behaviour", "location", "travel", "reviews")


def erase_deleted_users(store: ArchiveStore, deletions: DeletionStates, today: date) -> int:
    """Remove deleted users' rows from every part, and return the number removed."""
    affected_parts = [
        (stream, part)
        for stream in USER_STREAMS
        for part in store.list_parts(stream)
        if not scan_parts([part], stream)
        .select("user_id")
        .filter(deletions.select_deleted_users())
        .collect()
        .is_empty()
    ]
    for stream, part in affected_parts:
        if stream != RECOMMENDATIONS:
            deletions.add_ahead_events(read_part(part, stream))
    save_erased_timestamps(store, deletions, today)
    store.commit()
    removed_count = 0
    for stream, part in affected_parts:
        rows = read_part(part, stream)
        removed_count += _shrink_part(store, part, rows, deletions.drop_covered_rows(stream, rows))
    store.checkpoint.erasure_due = False
    store.commit()
    return removed_count


def save_erased_timestamps(store: ArchiveStore, deletions: DeletionStates, today: date) -> None:
    """Takes effect at the next commit."""
    if records := deletions.pop_unsaved_records():
        store.add_part("users", today, build_data_frame("users", records))
        store.checkpoint.erasure_due = True


def migrate_format(store: ArchiveStore) -> None:
    """Parts of format 1 only lack columns, but their users' attributes may hold coordinates."""
    if store.checkpoint.format == FORMAT:
        return
    for part in store.list_parts("users"):
        rows = read_part(part, "users")
        cleaned_attributes = [text and _drop_coordinates_from_json(text) for text in rows[ATTRIBUTES]]
        if cleaned_attributes != rows[ATTRIBUTES].to_list():
            store.replace_part(part, rows.with_columns(pl.Series(ATTRIBUTES, cleaned_attributes, pl.String)))
            store.commit()
    store.checkpoint.format = FORMAT
    store.commit()


def get_retention_cutoff(stream: str, settings: ArchiveSettings, today: date) -> date:
    if stream in ("users", *BROADCAST_STREAMS):  # These hold current state, whatever their age.
        return date.min
    retention_days = settings.lists_days if stream == RECOMMENDATIONS else settings.retention_days
    return today - timedelta(days=retention_days)


def expire_rows(store: ArchiveStore, settings: ArchiveSettings, today: date) -> int:
    """Remove the rows that are past their retention, and return the number removed."""
    removed_count = 0
    for stream in (*_EVENT_STREAMS, RECOMMENDATIONS):
        for part in store.list_parts(stream):
            if parse_part_date(part) < get_retention_cutoff(stream, settings, today):
                removed_count += scan_parts([part], stream).select(pl.len()).collect().item()
                store.remove_part(part)
    cutoff_date = get_retention_cutoff("travel", settings, today)
    for stream, find_needed_rows in (("items", _find_needed_items), ("users", _find_needed_users)):
        if old_parts := [part for part in store.list_parts(stream) if parse_part_date(part) < cutoff_date]:
            removed_count += _keep_rows(store, stream, old_parts, find_needed_rows(store))
    return removed_count


def _find_needed_items(store: ArchiveStore) -> pl.Series:
    """The row indices, over all parts, of the records that determine an item's current state."""
    items = assign_file_arrivals(
        item for part in store.list_parts("items") for item in read_items(read_part(part, "items"))
    )
    fold = ItemFold(items)
    return pl.Series(
        [index for index, item in enumerate(items) if item in fold.get_versions(item.item_id)], dtype=pl.UInt32
    )


def _find_needed_users(store: ArchiveStore) -> pl.Series:
    """The row indices of each deletion, and of the latest record of a user who still has events."""
    user_rows = scan_parts(store.list_parts("users"), "users").with_row_index("row")
    timestamp = pl.col("ts").dt.epoch("ms").fill_null(pl.col(RECEIVED))
    latest_rows = user_rows.filter(~IS_DELETION).sort(timestamp, "row").group_by("user_id").agg(pl.col("row").last())
    active_users = pl.concat(
        [scan_parts(store.list_parts(stream), stream).select("user_id") for stream in _EVENT_STREAMS]
    )
    needed_rows = [
        latest_rows.join(active_users, on="user_id", how="semi").select("row"),
        user_rows.filter(IS_DELETION).select("row"),
    ]
    return pl.concat(needed_rows).collect(engine="streaming")["row"]


def _keep_rows(store: ArchiveStore, stream: str, oldest_parts: list[Location], row_indices: pl.Series) -> int:
    removed_count = row_offset = 0
    for part in oldest_parts:
        rows = read_part(part, stream).with_row_index("row", row_offset)
        row_offset += rows.height
        removed_count += _shrink_part(
            store, part, rows, rows.filter(pl.col("row").is_in(row_indices.implode())).drop("row")
        )
    return removed_count


def _shrink_part(store: ArchiveStore, part: Location, rows: pl.DataFrame, kept_rows: pl.DataFrame) -> int:
    if kept_rows.is_empty():
        store.remove_part(part)
    elif kept_rows.height < rows.height:
        store.replace_part(part, kept_rows)
        store.commit()  # Immediately, so that at most one part is duplicated on disk.
    return rows.height - kept_rows.height


def _drop_coordinates_from_json(text: str) -> str | None:
    attributes = drop_coordinates(msgspec.json.decode(text))
    return msgspec.json.encode(attributes).decode() if attributes else None
