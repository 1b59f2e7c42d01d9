"""Reads a stream's valid records for `replay`, as frames where they can be validated by column."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from offline.data.data_directory import DataDirectory
from offline.data.event_frames import FRAME_STREAMS, parse_event_frame
from offline.data.normalization.columns import STREAM_SCHEMAS
from offline.data.readers.rows import read_normalized_batches
from offline.data.validation import validate_batch


def read_period_chunks(
    directory: DataDirectory, stream: str, start_ms: int, end_ms: int
) -> Iterator[list[Any] | pl.DataFrame]:
    """The records with no `ts`, or with one from `start_ms` to before `end_ms`, in file order."""
    parts = directory.list_parts(stream)
    for part in parts:
        statistics = directory.statistics.start_file(part.path, part.mapper.name if part.mapper else None)
        for batch in read_normalized_batches(part, statistics, STREAM_SCHEMAS[stream], stream in FRAME_STREAMS):
            if (events := parse_event_frame(batch, stream)) is not None:
                statistics.accepted_count += events.height
                yield events.filter(pl.col("ts").is_between(start_ms, end_ms, closed="left"))
            else:
                records = validate_batch(batch, stream, statistics)
                yield [record for record in records if record.ts is None or start_ms <= record.ts < end_ms]
        statistics.report_totals()
    directory.statistics.report_skipped_rows({part.mapper.name for part in parts if part.mapper})
