"""Reads a data directory, or one file, as validated records."""

import difflib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from model.errors import UserError
from model.mapping.mapper import Mapper
from model.mapping.settings import Sources
from model.records.codec import decode_record
from model.records.record_types import InvalidRecordError, Request
from model.storage.locations import Location, cache_listings, get_relative_parts, parse_location
from offline.data.normalization.columns import PAIR_SCHEMA, STREAM_SCHEMAS, ColumnSchema
from offline.data.normalization.read_statistics import FileStatistics, ReadStatistics, print_warning
from offline.data.readers.parts import Part, find_parts, find_source_parts, list_visible_entries
from offline.data.readers.rows import read_normalized_batches
from offline.data.validation import RecordDecoder, validate_batch


class DataDirectory:
    """Holds `<stream>.parquet`, `.csv` or `.jsonl`, and part files under `<stream>/`. All that exist are read."""

    def __init__(self, path: Location | str, sources: Sources | None = None) -> None:
        """The files that one of `sources` names are read through its mapping, wherever they are in `path`."""
        self.path = cache_listings(parse_location(path))
        self.statistics = ReadStatistics()
        if not self.path.is_dir():
            problem = "is a file, not a directory" if self.path.exists() else "does not exist"
            raise UserError(f"the data directory {path} {problem}")
        mappers = [Mapper(name, settings) for name, settings in (sources or {}).items() if settings.files]
        mapped_parts = [(mapper.stream, part) for mapper in mappers for part in find_source_parts(self.path, mapper)]
        self._mapped_paths = {part.path for _, part in mapped_parts}
        self._parts: dict[str, list[Part]] = {stream: [] for stream in STREAM_SCHEMAS}
        for entry in list_visible_entries(self.path):
            self._add_entry(entry)
        for stream, part in mapped_parts:
            self._parts[stream].append(part)

    def has_stream(self, stream: str) -> bool:
        return bool(self._parts[stream])

    def list_parts(self, stream: str) -> list[Part]:
        """In reading order. Another process or machine can read a part with `read_normalized_batches`."""
        return list(self._parts[stream])

    def list_files(self, stream: str) -> list[Location]:
        return [part.path for part in self._parts[stream]]

    def read_records(self, stream: str) -> Iterator[list[Any]]:
        """The records of `stream` in file order, in chunks. Rejected rows are reported on standard error."""
        return read_parts(self._parts[stream], stream, self.statistics)

    def iterate_records(self, stream: str) -> Iterator[Any]:
        return chain.from_iterable(self.read_records(stream))

    def _add_entry(self, entry: Location) -> None:
        name = entry.name.lower().partition(".")[0]
        if name in STREAM_SCHEMAS:
            self._parts[name] += find_parts(entry, self.path, excluded_paths=self._mapped_paths)
            return
        similar_names = difflib.get_close_matches(name, STREAM_SCHEMAS, n=1, cutoff=0.7)
        mapped_names = (get_relative_parts(path, self.path)[:1] for path in self._mapped_paths)
        if similar_names and (entry.name,) not in mapped_names:
            suffixes = "".join(Path(entry.name).suffixes)
            print_warning(f"{entry} is not read; to use it, name it {similar_names[0]}{suffixes}")


def read_parts(parts: list[Part], stream: str, statistics: ReadStatistics) -> Iterator[list[Any]]:
    for part in parts:
        yield from _read_part(part, stream, statistics)
    statistics.report_skipped_rows({part.mapper.name for part in parts if part.mapper})


def read_file(path: Path, stream: str, statistics: ReadStatistics | None = None) -> Iterator[list[Any]]:
    """One file's records, in chunks."""
    return _read_part(Part(Path(path)), stream, statistics or ReadStatistics())


def read_requests(path: Path, check_request: Callable[[Request], None]) -> list[Request]:
    """One file's requests. A row is rejected if `check_request` raises InvalidRecordError."""

    def decode_request(stream: str, value: bytes, now_ms: int) -> Request:
        check_request(request := decode_record(stream, value, now_ms))
        return request

    chunks = _read_valid_records(
        Part(path), FileStatistics(path), STREAM_SCHEMAS["requests"], "requests", decode_request
    )
    return [request for chunk in chunks for request in chunk]


def _read_part(part: Part, stream: str, statistics: ReadStatistics) -> Iterator[list[Any]]:
    file_statistics = statistics.start_file(part.path, part.mapper.name if part.mapper else None)
    return _read_valid_records(part, file_statistics, STREAM_SCHEMAS[stream], stream, decode_record)


def read_pairs(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a file of user-item pairs, with the ids as strings and every other field unchanged."""
    for chunk in _read_valid_records(Part(Path(path)), FileStatistics(Path(path)), PAIR_SCHEMA, "travel", _decode_pair):
        yield from chunk


def _read_valid_records(
    part: Part, statistics: FileStatistics, schema: ColumnSchema, stream: str, decode: RecordDecoder
) -> Iterator[list[Any]]:
    for batch in read_normalized_batches(part, statistics, schema):
        if records := validate_batch(batch, stream, statistics, decode):
            yield records
    statistics.report_totals()


def _decode_pair(stream: str, value: bytes, now_ms: int) -> dict[str, Any]:
    try:
        row = msgspec.json.decode(value, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:  # from the text of an attributes_json column
        raise InvalidRecordError(f"not a JSON object: {error}") from None
    # Ids follow the same rules here as in an event, so the event decoder validates them.
    ids = {name: row[name] for name in PAIR_SCHEMA.required if name in row}
    event: Any = decode_record(stream, msgspec.json.encode(ids | {"ts": now_ms}), now_ms)
    return row | {"user_id": event.user_id, "item_id": event.item_id}
