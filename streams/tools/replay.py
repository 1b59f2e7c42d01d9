"""Produces stored records to their topics in timestamp order, unthrottled or at a fixed rate."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import batched
from operator import attrgetter

import polars as pl

from model.records.codec import encode_record
from model.records.item_fold import FILE_PARTITION, ItemFold, assign_file_arrivals
from model.records.record_types import STREAMS, Input, Item, User
from streams.kafka.producer_queue import QueuedBatch
from streams.kafka.sender import KEY_FIELDS, Sender, wait_for_acknowledgements
from streams.tools.external_sort import SORT_KEY, sort_frames

Chunk = tuple[str, Sequence[Input] | pl.DataFrame]
"""A stream and some of its records. A frame holds valid events dated after 1973, with a column for each field."""

MAX_BATCH_SIZE = 20_000
BATCHES_PER_SECOND = 50
_MIN_SORT_KEY, _MAX_SORT_KEY = -1, 2**62
_STREAM_DTYPE = pl.Enum(list(STREAMS))


def replay_chunks(
    sender: Sender,
    chunks: Iterable[Chunk],
    rate: float | None = None,
    on_progress: Callable[[int], object] = lambda _: None,
) -> Counter[str]:
    """Send `chunks`, which may be unsorted and of any total size, and return the acknowledged count per stream.

    All are read before the first is sent, so an invalid file aborts the replay before it has any effect.
    """
    batch_size = MAX_BATCH_SIZE if rate is None else min(MAX_BATCH_SIZE, max(1, int(rate / BATCHES_PER_SECOND)))
    sent_counts: Counter[str] = Counter()
    started_at = None
    in_flight: list[QueuedBatch] = []
    for batch in batch_in_time_order(chunks, batch_size):
        started_at = started_at or time.monotonic()
        columns_by_stream = {
            stream: (messages["key"].to_list(), messages["value"].to_list())
            for (stream,), messages in batch.partition_by("stream", as_dict=True).items()
        }
        # Order across topics holds only if the broker has acknowledged the previous batch.
        wait_for_acknowledgements(in_flight)
        on_progress(sent_counts.total())
        if rate is not None:
            time.sleep(max(0.0, started_at + sent_counts.total() / rate - time.monotonic()))
        in_flight = []
        for stream, (keys, values) in columns_by_stream.items():
            in_flight += sender.start_sending(stream, keys, values)
            sent_counts[stream] += len(keys)
    wait_for_acknowledgements(in_flight)
    return sent_counts


def batch_in_time_order(chunks: Iterable[Chunk], batch_size: int) -> Iterator[pl.DataFrame]:
    """Yield messages, stably sorted by timestamp, in frames of at most `batch_size` rows: stream, key and value."""
    for frame in sort_frames(_encode_chunks(chunks)):
        yield from frame.drop(SORT_KEY).iter_slices(batch_size)


def _encode_chunks(chunks: Iterable[Chunk]) -> Iterator[pl.DataFrame]:
    items: list[Item] = []
    for stream, chunk in chunks:
        if isinstance(chunk, pl.DataFrame):
            yield _encode_event_frame(stream, chunk)
        elif stream == "items":
            items += (record for record in chunk if isinstance(record, Item))
        else:
            yield _encode_records(stream, chunk, list(map(_get_sort_key, chunk)))
    for pairs in batched(_order_items(items), MAX_BATCH_SIZE, strict=False):
        sort_keys, ordered_items = zip(*pairs, strict=True)
        yield _encode_records("items", ordered_items, sort_keys)


def _encode_event_frame(stream: str, events: pl.DataFrame) -> pl.DataFrame:
    """The values are those of `encode_record`, which omits a null field."""
    value = pl.struct(pl.all()).struct.json_encode()
    for column in events:
        if column.has_nulls():  # A quote within a JSON string is escaped, so this matches only the member.
            value = value.str.replace(f',"{column.name}":null', "", literal=True)
    return _build_frame(stream, events["ts"], events[KEY_FIELDS[stream]], events.select(value).to_series())


def _encode_records(stream: str, records: Sequence[Input], sort_keys: Sequence[int]) -> pl.DataFrame:
    keys = pl.Series(list(map(attrgetter(KEY_FIELDS[stream]), records)), dtype=pl.String)
    values = pl.Series(list(map(encode_record, records)), dtype=pl.Binary)
    return _build_frame(stream, pl.Series(sort_keys, dtype=pl.Int64), keys, values)


def _build_frame(stream: str, sort_keys: pl.Series, keys: pl.Series, values: pl.Series) -> pl.DataFrame:
    frame = pl.DataFrame({SORT_KEY: sort_keys, "key": keys.cast(pl.Binary), "value": values.cast(pl.Binary)})
    return frame.select(pl.lit(stream, _STREAM_DTYPE).alias("stream"), pl.all())


def _order_items(items: list[Item]) -> Iterator[tuple[int, Item]]:
    """A file's items get new arrivals on the topic, so order them such that each folds to the same result."""
    items = assign_file_arrivals(items)
    fold, max_sort_keys = ItemFold(items), dict[str, int]()
    for item in items:
        max_sort_keys[item.item_id] = max(_get_sort_key(item), max_sort_keys.get(item.item_id, _MIN_SORT_KEY))
    for item in items:
        sort_key, outgoing = _get_sort_key(item), copy(item)
        if item.arrival is not None and item.arrival.partition == FILE_PARTITION:
            outgoing.arrival = None
            if item.ts is None and outgoing == fold.get_item(item.item_id):
                sort_key = max_sort_keys[item.item_id] + (max_sort_keys[item.item_id] != _MIN_SORT_KEY)
            elif item.ts is None:
                outgoing = item  # superseded in the file; a new arrival could give it precedence
        yield sort_key, outgoing


def _get_sort_key(record: Input) -> int:
    """As in training: records without `ts` sort first, but a deletion without `ts` sorts last and erases everything."""
    if record.ts is not None:
        return record.ts
    return _MAX_SORT_KEY if isinstance(record, User) and record.deleted else _MIN_SORT_KEY
