"""Applies a source's mapping to the rows of a file, as if each were the value of a message."""

from collections.abc import Iterator
from typing import Any

from model.mapping.mapper import Mapper, build_message
from model.mapping.settings import list_field_names
from model.mapping.text_formats import parse_snowplow_event
from offline.data.normalization.batches import RowBatch
from offline.data.normalization.columns import ColumnSchema
from offline.data.normalization.ids import normalize_untyped_text
from offline.data.normalization.object_batch import ObjectBatch
from offline.data.normalization.read_statistics import FileStatistics
from offline.data.readers.json_lines import read_line_chunks


def build_source_schema(mapper: Mapper) -> ColumnSchema:
    """The names that identify the header of a CSV file."""
    path_names = [chain[1] for chain in sorted(mapper.field_chains) if chain[0] == "value" and len(chain) > 1]
    names = mapper.settings.columns or (*path_names, *list_field_names(mapper.stream))
    return ColumnSchema((), tuple(dict.fromkeys(names)))


def map_batch(batch: RowBatch, mapper: Mapper, statistics: FileStatistics) -> ObjectBatch:
    if not batch.is_typed:  # so that a condition sees a null marker as null
        for name in batch.names:
            batch.transform_column(name, lambda dtype: normalize_untyped_text)
    line_numbers, rows, rejections = [], [], []
    for line_number, value in zip(batch.line_numbers.to_list(), batch.list_objects(), strict=True):
        for row in mapper.map_rows(build_message(value, topic=mapper.settings.topic)):
            if row is None:
                statistics.skipped_count += 1
            elif isinstance(row, dict):
                line_numbers.append(line_number)
                rows.append(row)
            else:
                rejections.append((line_number, str(row)))
    statistics.reject_rows(rejections)
    return ObjectBatch.from_objects(line_numbers, rows, is_typed=batch.is_typed)


def read_snowplow(statistics: FileStatistics) -> Iterator[ObjectBatch]:
    """Enriched events, one on each line."""
    for chunk in read_line_chunks(statistics):
        event_by_line: dict[int, Any] = {}
        rejections = []
        for line_number, line in zip(*chunk, strict=True):
            try:
                if line.strip():
                    event_by_line[line_number] = parse_snowplow_event(line)
            except ValueError as error:
                rejections.append((line_number, str(error)))
        statistics.reject_rows(rejections)
        yield ObjectBatch.from_objects(list(event_by_line), list(event_by_line.values()))
