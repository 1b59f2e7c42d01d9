"""Turns normalized rows into records, with the validation that topic messages get."""

import time
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from model.records.aliases import ENTITY_ID_FIELDS, group_names_by_role
from model.records.codec import decode_record
from model.records.record_types import MAX_AHEAD_MS, MAX_BYTES, MAX_DEPTH, STREAMS, InvalidRecordError
from offline.data.normalization.batches import ATTRIBUTES_COLUMN, RowBatch
from offline.data.normalization.columns import NESTED_STREAMS
from offline.data.normalization.nested import nest_fields
from offline.data.normalization.read_statistics import FileStatistics

# A slice with an invalid row is decoded twice, so slices are small.
SLICE_ROWS = 256

RecordDecoder = Callable[[str, bytes, int], Any]
SliceConverter = Callable[[slice], list[Any]]


def validate_batch(
    batch: RowBatch, stream: str, statistics: FileStatistics, decode: RecordDecoder = decode_record
) -> list[Any]:
    """The records of the valid rows of `batch`. The others are counted, and added to its `cause_by_index`."""
    if batch.records is not None:
        statistics.accepted_count += len(batch.records)
        return batch.records
    now_ms, causes = int(time.time() * 1000), batch.cause_by_index
    convert = _select_converter(batch, stream) if decode is decode_record else None
    rejected_slices = {index // SLICE_ROWS for index in causes}
    records: list[Any] = []
    for slice_index, start in enumerate(range(0, batch.row_count, SLICE_ROWS)):
        rows = slice(start, start + SLICE_ROWS)
        if convert and slice_index not in rejected_slices and (converted := _try_converter(convert, rows, now_ms)):
            records += converted
            continue
        for index, value in enumerate(batch.encode_rows(rows), start):
            if index not in causes:
                try:
                    row = nest_fields(value) if stream in NESTED_STREAMS else value
                    records.append(decode(stream, row, now_ms))
                except InvalidRecordError as error:
                    causes[index] = str(error)
    statistics.accepted_count += len(records)
    statistics.reject_rows([(batch.line_numbers[index], cause) for index, cause in causes.items()])
    return records


def _select_converter(batch: RowBatch, stream: str) -> SliceConverter | None:
    """A faster equivalent of `decode_record` for many rows, which raises ValueError for any row that needs more."""
    if stream in NESTED_STREAMS or not batch.row_count or batch.get_max_row_bytes() > MAX_BYTES:
        return None
    if stream not in ENTITY_ID_FIELDS:
        has_only_fields = batch.names and set(batch.names) <= set(STREAMS[stream].__struct_encode_fields__)
        return partial(batch.convert_rows, record_type=STREAMS[stream]) if has_only_fields else None
    has_aliases = group_names_by_role(tuple(name for name in batch.names if name != "ts"))
    if has_aliases or ATTRIBUTES_COLUMN in batch.names:
        return None
    return partial(_convert_entities, batch, STREAMS[stream])


def _convert_entities(batch: RowBatch, record_type: Any, rows: slice) -> list[Any]:
    lines = batch.encode_rows(rows)
    if any(line.count(b"{") + line.count(b"[") > MAX_DEPTH for line in lines):
        raise ValueError("a row may be nested too deeply")
    field_names = set(record_type.__struct_encode_fields__) - {"attributes"}
    objects = list(map(msgspec.json.decode, lines))
    for row in objects:
        row["attributes"] = {
            name: value for name, value in row.items() if name not in field_names and value is not None
        }
    return msgspec.convert(objects, list[record_type], strict=False)


def _try_converter(convert: SliceConverter, rows: slice, now_ms: int) -> list[Any] | None:
    try:
        records = convert(rows)
    except ValueError, RecursionError:
        return None
    return records if max(filter(None, map(attrgetter("ts"), records)), default=0) <= now_ms + MAX_AHEAD_MS else None
