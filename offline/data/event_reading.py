"""Reads the parts of an event stream as chunks of entries."""

from collections.abc import Collection, Iterator, Sequence

from offline.data.entry_chunks import EntryChunk, IdDictionary
from offline.data.event_columns import convert_event_columns
from offline.data.normalization.columns import STREAM_SCHEMAS
from offline.data.normalization.read_statistics import ReadStatistics
from offline.data.readers.parts import Part
from offline.data.readers.rows import read_normalized_batches
from offline.data.validation import validate_batch

EVENT_STREAMS = ("behaviour", "location", "travel", "reviews", "users")
_DEFERRED_STREAMS = ("reviews", "users")  # see EntryChunk.records


def read_entry_chunks(
    parts: Sequence[Part],
    stream: str,
    categories: Collection[str] | None,
    dictionary: IdDictionary,
    statistics: ReadStatistics,
) -> Iterator[EntryChunk]:
    """In file order. The ids are added to `dictionary`, and rejected rows are reported on standard error."""
    is_deferred = stream in _DEFERRED_STREAMS
    for part in parts:
        file_statistics = statistics.start_file(part.path, part.mapper.name if part.mapper else None)
        for batch in read_normalized_batches(part, file_statistics, STREAM_SCHEMAS[stream], by_column=not is_deferred):
            if not is_deferred and (chunk := convert_event_columns(batch, stream, categories, dictionary)):
                file_statistics.accepted_count += batch.row_count
                yield chunk
                continue
            dictionary.add_records(records := validate_batch(batch, stream, file_statistics))
            yield (
                EntryChunk.from_deferred_records(records)
                if is_deferred
                else EntryChunk.from_records(records, categories)
            )
        file_statistics.report_totals()
    statistics.report_skipped_rows({part.mapper.name for part in parts if part.mapper})
