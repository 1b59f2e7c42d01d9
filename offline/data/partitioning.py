"""Reads a data directory of any size into shards of users, by external hash partitioning."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from model.records.item_fold import assign_file_arrivals
from model.records.record_types import Item
from offline.data.data_directory import DataDirectory, read_parts
from offline.data.entry_chunks import EntryChunk, IdDictionary
from offline.data.event_log import EventLog
from offline.data.event_reading import EVENT_STREAMS, read_entry_chunks
from offline.data.normalization.read_statistics import ReadStatistics
from offline.data.readers.parts import Part
from offline.data.sharded_log import ShardedLog, drop_items
from offline.execution.progress import Stage
from offline.execution.results import OutputWriter, Result, ResultSequence
from offline.execution.runner import StageRunner

READING, PARTITIONING = Stage("reading the events"), Stage("partitioning the events by user")
BYTES_PER_TASK = 16 << 20  # of small files; a larger file is one task
EVENTS_PER_CHUNK = 4_000_000


class _PartGroup(NamedTuple):
    stream: str
    parts: list[Part]
    writer: OutputWriter


class _ReadOutput(NamedTuple):
    chunks: list[Result[EntryChunk]]
    event_count: int
    dictionary: IdDictionary


def partition_directory(
    runner: StageRunner, directory: DataDirectory, categories: Collection[str] | None, events_per_shard: int
) -> ShardedLog:
    """The shards depend on the data and on `events_per_shard`, and not on the runner or on how files are split."""
    groups = [
        _PartGroup(stream, parts, runner.create_writer())
        for stream in EVENT_STREAMS
        for parts in _group_parts(directory.list_parts(stream))
    ]
    outputs = runner.map(READING, _read_events, groups, categories)
    items = runner.reduce(READING, _read_items, directory.list_parts("items"))
    merged = runner.reduce(READING, _merge_outputs, outputs)
    chunks, event_count, _ = runner.load(merged)
    dictionary, shard_count = merged.select_field("dictionary"), max(-(-event_count // events_per_shard), 1)
    chunks_by_shard = [chunks]
    if shard_count > 1:
        inputs = [(chunk, runner.create_writer()) for chunk in chunks]
        runner.wait_for(pieces := runner.map(PARTITIONING, _split_chunk, inputs, shard_count))
        pieces_by_shard = defaultdict(list)
        for shard_index, piece in chain.from_iterable(map(dict.items, pieces)):
            pieces_by_shard[shard_index].append(piece)
        chunks_by_shard = [pieces_by_shard[shard_index] for shard_index in sorted(pieces_by_shard)]
    shards = runner.map(
        PARTITIONING, _build_shard, [ResultSequence(chunks) for chunks in chunks_by_shard], dictionary, categories
    )
    return ShardedLog(runner, shards, runner.reduce(PARTITIONING, _build_item_log, items, dictionary, categories))


def _group_parts(parts: list[Part]) -> Iterator[list[Part]]:
    group, byte_count = [], 0
    for part in parts:
        group.append(part)
        if (byte_count := byte_count + part.byte_count) >= BYTES_PER_TASK:
            yield group
            group, byte_count = [], 0
    if group:
        yield group


def _read_events(group: _PartGroup, categories: Collection[str] | None) -> _ReadOutput:
    dictionary, event_count = IdDictionary(), 0
    stored: list[Result[EntryChunk]] = []
    chunks = read_entry_chunks(group.parts, group.stream, categories, dictionary, ReadStatistics())

    def take_chunks() -> Iterator[EntryChunk]:
        size = 0
        for chunk in chunks:
            yield chunk
            if (size := size + chunk.event_count + 15 * len(chunk.records)) >= EVENTS_PER_CHUNK:  # records are larger
                return

    while (merged := EntryChunk.from_chunks(take_chunks())).event_count:
        stored.append(group.writer.store_value(len(stored), merged))
        event_count += merged.event_count
    return _ReadOutput(stored, event_count, dictionary)


def _read_items(parts: list[Part]) -> list[Item]:
    return assign_file_arrivals(item for chunk in read_parts(parts, "items", ReadStatistics()) for item in chunk)


def _merge_outputs(outputs: Sequence[_ReadOutput]) -> _ReadOutput:
    chunks, event_count, dictionary = [], 0, IdDictionary()
    for output in outputs:
        chunks += output.chunks
        event_count += output.event_count
        dictionary.add_dictionary(output.dictionary)
    return _ReadOutput(chunks, event_count, dictionary)


def _split_chunk(
    chunk_and_writer: tuple[Result[EntryChunk], OutputWriter], shard_count: int
) -> dict[int, Result[EntryChunk]]:
    """The pieces by shard index. Empty ones are left out, so no shard is empty."""
    chunk, writer = chunk_and_writer
    pieces = enumerate(chunk.load_value().split_by_user(shard_count))
    return {index: writer.store_value(index, piece) for index, piece in pieces if piece.event_count}


def _build_shard(
    chunks: Sequence[EntryChunk], dictionary: IdDictionary, categories: Collection[str] | None
) -> EventLog:
    return drop_items(EventLog.from_chunk(EntryChunk.from_chunks(chunks), dictionary, categories))


def _build_item_log(items: list[Item], dictionary: IdDictionary, categories: Collection[str] | None) -> EventLog:
    return replace(EventLog.from_chunk(EntryChunk.from_chunks([]), dictionary, categories), items=items)
