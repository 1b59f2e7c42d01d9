"""Validates a batch of events a column at a time, several times faster than through records.

The records' own parsers are applied to each distinct value. A batch with any row that they would reject, or that needs
more than they do, is left to the record decoder.
"""

import time
from collections.abc import Callable
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from model.records import fields
from model.records.record_types import STREAMS, Behaviour, Location, Travel
from offline.data.normalization.batches import RowBatch

FRAME_STREAMS = ("behaviour", "location", "travel")
# Integers below this may be dates written as YYYYMMDD.
MIN_PLAIN_TIMESTAMP = 10**8


def parse_event_frame(batch: RowBatch, stream: str) -> pl.DataFrame | None:
    """The fields of the records of `batch`, in their order; None if it must be decoded by row.

    A location has no `lat` or `lon`. Only `category` can be null.
    """
    if stream not in FRAME_STREAMS or batch.cause_by_index or not batch.row_count:
        return None
    if not set(batch.names) <= set(STREAMS[stream].__struct_encode_fields__):
        return None
    try:
        frame = batch.to_frame()
        return None if frame is None else _parse_frame(frame, stream)
    except ValueError, pl.exceptions.PolarsError:
        return None


def _parse_frame(frame: pl.DataFrame, stream: str) -> pl.DataFrame:
    user_ids, timestamps = _parse_ids(frame["user_id"]), _parse_timestamps(frame["ts"])
    if stream == "location":
        return pl.DataFrame({"user_id": user_ids, "ts": timestamps, "geohash": _parse_geohashes(frame)})
    record_type = Travel if stream == "travel" else Behaviour
    actions = _map_texts(_get_optional_text(frame, "action"), lambda action: record_type("-", "-", 0, action).action)
    columns = {"user_id": user_ids, "item_id": _parse_ids(frame["item_id"]), "ts": timestamps, "action": actions}
    if stream == "behaviour":
        columns["category"] = _get_optional_text(frame, "category", accepts_integers=True).replace("", None)
    return pl.DataFrame(columns)


def _map_texts(column: pl.Series, function: Callable[[str], Any]) -> pl.Series:
    distinct = column.unique()
    mapped = pl.Series(list(map(function, distinct)), dtype=pl.String)
    return column if mapped.equals(distinct) else column.replace_strict(distinct, mapped)


def _get_optional_text(frame: pl.DataFrame, name: str, accepts_integers: bool = False) -> pl.Series:
    """A missing value is the empty string."""
    if name not in frame.columns:
        return pl.repeat("", frame.height, eager=True)
    return _parse_text(frame[name], accepts_integers).fill_null("")


def _parse_text(column: pl.Series, accepts_integers: bool) -> pl.Series:
    if column.dtype != pl.String and not (accepts_integers and column.dtype.is_integer()):
        raise ValueError(f"{column.name} is not text")
    column = column.cast(pl.String)
    if (column.str.len_bytes() > fields.MAX_ID_LENGTH).any():
        raise ValueError(f"{column.name} may be too long")
    return column


def _parse_ids(column: pl.Series) -> pl.Series:
    ids = _parse_text(column, accepts_integers=True)
    if ids.has_nulls() or (ids == "").any():
        raise ValueError(f"{column.name} is empty")
    return ids


def _parse_timestamps(column: pl.Series) -> np.ndarray:
    """ISO 8601, or seconds or milliseconds in one unit, as milliseconds. All must be in the past."""
    if column.has_nulls() or not (column.dtype.is_integer() or column.dtype in (pl.String, pl.Float64)):
        raise ValueError("ts is not a number")
    if column.dtype == pl.String and ":" in column[0]:
        values = np.fromiter(map(fields.parse_timestamp_ms, column.to_list()), np.int64, len(column))
        if values.min() < fields.MIN_MILLISECOND_TIMESTAMP:
            raise ValueError("ts in milliseconds would be read as seconds")
    else:
        values = (column if column.dtype == pl.Float64 else column.cast(pl.Int64)).to_numpy()
    first, last = values.min().item(), values.max().item()
    scale = 1000 if first < fields.MIN_MILLISECOND_TIMESTAMP else 1
    # If the last is in a finer unit, this takes it to be in the future.
    if not (first >= MIN_PLAIN_TIMESTAMP and last * scale <= time.time() * 1000):
        raise ValueError("ts may be a date, has two units, or is in the future")
    return np.rint(values * scale).astype(np.int64)


def _parse_geohashes(frame: pl.DataFrame) -> pl.Series:
    geohashes = _get_optional_text(frame, "geohash")  # beside coordinates it is not used, but its type is checked
    if all(name not in frame.columns or not frame[name].count() for name in ("lat", "lon")):
        return _map_texts(geohashes, fields.parse_geohash)
    lats, lons = (msgspec.convert(frame[name].to_list(), list[float], strict=False) for name in ("lat", "lon"))
    locations = map(Location, repeat("-"), repeat(fields.MIN_MILLISECOND_TIMESTAMP), lats, lons)
    return pl.Series(list(map(attrgetter("geohash"), locations)), dtype=pl.String)
