"""One lazy frame over Parquet files, local or in an object store."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import polars as pl
from polars.io.plugins import register_io_source

from model.storage.local_copies import open_local_file
from model.storage.locations import Location


def scan_parquet_files(
    files: Sequence[Location], schema: Mapping[str, Any], extra_columns: Literal["ignore", "raise"] = "raise"
) -> pl.LazyFrame:
    """The rows of `files` in order, with null for a missing column. Objects are downloaded one at a time."""
    scan_paths = partial(
        pl.scan_parquet,
        glob=False,
        hive_partitioning=False,
        schema=dict(schema),
        missing_columns="insert",
        extra_columns=extra_columns,
    )
    if not files:
        return pl.LazyFrame(schema=schema)
    if len(paths := [file for file in files if isinstance(file, Path)]) == len(files):
        return scan_paths(paths)

    def read_objects(
        columns: list[str] | None, predicate: pl.Expr | None, row_limit: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        for file in files:
            with open_local_file(file) as path:
                rows = scan_paths(path) if row_limit is None else scan_paths(path).head(row_limit)
                rows = rows if predicate is None else rows.filter(predicate)
                frame = (rows if columns is None else rows.select(columns)).collect()
                if row_limit is not None:
                    row_limit = max(row_limit - scan_paths(path).select(pl.len()).collect().item(), 0)
            yield frame

    return register_io_source(read_objects, schema=dict(schema))
