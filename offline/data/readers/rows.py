"""Reads any supported file as batches of normalized rows, which are the input of record validation."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import polars as pl

from model.errors import UserError
from model.records.aliases import get_match_key
from model.storage.local_copies import open_local_file
from offline.data.normalization.batches import FrameBatch, RowBatch
from offline.data.normalization.columns import NESTED_STREAMS, ColumnSchema, is_unnamed
from offline.data.normalization.normalizer import RowNormalizer
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.readers.delimited import DELIMITERS, read_csv
from offline.data.readers.delta import read_delta_table
from offline.data.readers.json_lines import read_json
from offline.data.readers.mapped import build_source_schema, map_batch, read_snowplow
from offline.data.readers.parquet import is_archive_part, read_parquet
from offline.data.readers.parts import Part, detect_format, reject_unsupported_table

TABLE_FORMAT_NAMES = {"parquet": "Parquet file", "delta": "Delta table"}


def read_normalized_batches(
    part: Part, statistics: FileStatistics, schema: ColumnSchema, by_column: bool = False
) -> Iterator[RowBatch]:
    """If the caller validates `by_column`, no batch is decoded into records in advance."""
    file_format = _get_format(part)
    with open_local_file(part.path) if file_format == "parquet" else nullcontext() as parquet_path:
        yield from _normalize_part(part, file_format, parquet_path, statistics, schema, by_column)


def _normalize_part(
    part: Part,
    file_format: str,
    parquet_path: Path | None,
    statistics: FileStatistics,
    schema: ColumnSchema,
    by_column: bool,
) -> Iterator[RowBatch]:
    def read_part(statistics: FileStatistics) -> Iterator[RowBatch]:
        for batch in _read_batches(part, file_format, parquet_path, statistics, schema):
            _add_partition_columns(batch, part, schema)
            yield map_batch(batch, part.mapper, statistics) if part.mapper else batch

    try:
        normalizer = RowNormalizer(
            statistics,
            schema,
            lambda: read_part(statistics.copy_for_scan()),
            has_exact_ids=parquet_path is not None and is_archive_part(parquet_path, part.path),
            is_mapped=part.mapper is not None,
        )
        for batch in read_part(statistics):
            normalizer.normalize_batch(batch, decodes_native_events=not by_column)
            yield batch
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        if file_format not in TABLE_FORMAT_NAMES:
            raise
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{part.path} is not a readable {TABLE_FORMAT_NAMES[file_format]}: {cause}") from None
    normalizer.warn_of_mixed_currencies()


def _get_format(part: Part) -> str:
    if not part.path.exists():
        raise UserError(f"there is no file {part.path}")
    if file_format := detect_format(part.path, part.mapper):
        return file_format
    reject_unsupported_table(part.path)
    raise UserError(f"cannot tell the format of {part.path}: its name must end in .csv, .jsonl or .parquet")


def _read_batches(
    part: Part, file_format: str, parquet_path: Path | None, statistics: FileStatistics, schema: ColumnSchema
) -> Iterator[RowBatch]:
    if file_format == "json":
        return read_json(statistics, parses_all_values=bool(part.mapper or not schema.stream))
    if file_format == "snowplow":
        return read_snowplow(statistics)
    if file_format != "csv":
        statistics.position_name = "row"
        frames = read_parquet(parquet_path) if parquet_path else read_delta_table(part.path)
    elif part.mapper:
        settings = part.mapper.settings
        delimiters = settings.delimiter if "delimiter" in settings.model_fields_set else DELIMITERS
        frames = read_csv(statistics, build_source_schema(part.mapper), settings.columns, delimiters)
    else:
        frames = read_csv(statistics, schema)
    return (FrameBatch(frame, is_typed=file_format != "csv") for frame in frames)


def _add_partition_columns(batch: RowBatch, part: Part, schema: ColumnSchema) -> None:
    """A file's own column takes precedence. A request or campaign takes only its fields, as it rejects any other."""
    if not part.partitions or not batch.names:
        return
    names = [name for name in part.partitions if not is_unnamed(name)]
    if schema.stream in NESTED_STREAMS:
        names = [name for matches in schema.match_names(names).values() for name in matches]
    own_keys = set(map(get_match_key, batch.names))
    batch.add_partitions({name: part.partitions[name] for name in names if get_match_key(name) not in own_keys})
