"""Converts a batch of events to entries a column at a time."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import polars as pl

from model.profiles import entry_format
from model.profiles.event_batch import EventBatch
from model.records.geo import encode_cell
from model.records.record_types import Behaviour, Event, Location, Travel
from offline.data.entry_chunks import EntryChunk, IdDictionary, encode_dictionary
from offline.data.event_frames import parse_event_frame
from offline.data.normalization.batches import RowBatch


def convert_event_columns(
    batch: RowBatch, stream: str, categories: Collection[str] | None, dictionary: IdDictionary
) -> EntryChunk | None:
    """The entries of a batch of the stream `behaviour`, `location` or `travel`; None if it must be decoded by row."""
    if (events := parse_event_frame(batch, stream)) is None:
        return None
    user_ids, time_bits = events["user_id"], events["ts"].to_numpy() << entry_format.TIME_SHIFT
    if stream == "location":
        cells = _map_distinct(events["geohash"], encode_cell)
        return EntryChunk(user_ids, np.column_stack([time_bits | _get_head(Location("-", 0, 0, 0)), cells]))
    record_type, item_ids = Travel if stream == "travel" else Behaviour, events["item_id"]
    heads = time_bits | _map_distinct(events["action"], lambda action: _get_head(record_type("-", "-", 0, action)))
    if stream == "travel":
        dictionary.add_item_ids(item_ids.unique())
        return EntryChunk(user_ids, np.column_stack([heads, _map_distinct(item_ids, entry_format.hash_item_id)]))
    names = events["category"].fill_null("")
    hashes = _map_distinct(names, lambda name: entry_format.hash_category(name) if name else 0)
    entries = np.column_stack([heads, hashes << 32 | _map_distinct(item_ids, entry_format.hash_product_id)])
    dictionary.category_names.update(filter(None, names.unique()))
    if categories:
        is_kept = np.isin(hashes, [0, *map(entry_format.hash_category, categories)])
        user_ids, entries = user_ids.filter(is_kept), entries[is_kept]
    return EntryChunk(user_ids, entries)


def _get_head(record: Event) -> int:
    """The head of the entry of `record`, whose `ts` is 0."""
    batch = EventBatch()
    batch.add_event(record, 0)
    return int(batch.to_arrays()[1][0, 0])


def _map_distinct(column: pl.Series, function: Callable[[Any], int]) -> np.ndarray:
    values, indices = encode_dictionary(column)
    return np.fromiter(map(function, values), np.int64, len(values))[indices]
