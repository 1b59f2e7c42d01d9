"""Reads a Parquet file as frames."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from model.errors import UserError
from model.storage.locations import Location
from offline.data.normalization.columns import is_unnamed
from offline.data.normalization.values import LINE_COLUMN

CHUNK_ROWS = 100_000
ARCHIVE_KEY, ARCHIVE_FORMATS = "tripcast.archive", ("1", "2")


def is_archive_part(local_path: Path, location: Location) -> bool:
    archive_format = pl.read_parquet_metadata(local_path).get(ARCHIVE_KEY)
    if archive_format not in (None, *ARCHIVE_FORMATS):
        raise UserError(f"{location} was archived by a newer Tripcast; upgrade to read it")
    return archive_format is not None


def read_parquet(path: Path) -> Iterator[pl.DataFrame]:
    table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    table = table.select(pl.nth(index) for index, name in enumerate(table.collect_schema()) if not is_unnamed(name))
    for offset in itertools.count(0, CHUNK_ROWS):
        frame = table.slice(offset, CHUNK_ROWS).collect()
        if frame.height:
            yield frame.with_row_index(LINE_COLUMN, offset + 1)
        if frame.height < CHUNK_ROWS:
            return
