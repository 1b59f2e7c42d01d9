"""Everything that Tripcast's own topics and the archive hold on one user, for a data subject access request."""

from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl
from kafka.consumer.fetcher import ConsumerRecord

from model.storage.locations import Location
from streams.archive.rows import ATTRIBUTES, USER_STREAMS
from streams.archive.store import list_parts, scan_parts
from streams.decoding.recommendations import convert_to_json
from streams.decoding.registry.client import SchemaRegistry
from streams.kafka.changelog_format import FEED_ROW_PREFIX
from streams.kafka.clients import Cluster
from streams.kafka.feed_keys import parse_feed_key
from streams.kafka.partitioner import compute_partition
from streams.kafka.reading import get_offset_range, read_offset_range
from streams.settings import LIST_STREAMS, TopicSettings
from streams.tools.tail import is_selected


def read_stored_rows(cluster: Cluster, topics: TopicSettings, user_id: str) -> tuple[bytes | None, dict[str, bytes]]:
    """The user's profile row and feed rows by placement, from the changelog so that no running worker is required."""
    profile_row, feed_rows = None, {}
    for message in _read_messages(cluster, topics.get_name("changelog"), user_id, only_own_partition=True):
        if message.key == user_id.encode():
            profile_row = message.value
        elif message.key.startswith(FEED_ROW_PREFIX):
            placement, user_key = parse_feed_key(message.key.removeprefix(FEED_ROW_PREFIX))
            if user_key == user_id.encode():
                feed_rows[placement] = message.value
    return profile_row, {placement: feed_row for placement, feed_row in feed_rows.items() if feed_row}


def read_topic_records(
    cluster: Cluster, topics: TopicSettings, registry: SchemaRegistry, user_id: str
) -> dict[str, list[Any]]:
    """The user's lists, forwarded records and dead letters that Kafka retains, by stream."""
    key = user_id.encode()
    records = {
        stream: [
            msgspec.json.decode(convert_to_json(registry, message.value))
            for message in _read_messages(cluster, topics.get_name(stream), user_id)
            if is_selected(stream, message.key, key) and message.value
        ]
        for stream in (*LIST_STREAMS, "forwarded")
    }
    dead_letter_messages = (message for message in _read_messages(cluster, topics.get_name("dead-letter"), user_id))
    return records | {
        "dead-letter": [
            dead_letter for message in dead_letter_messages if (dead_letter := _match_dead_letter(message, user_id))
        ]
    }


def read_archived_rows(directory: Location, user_id: str) -> dict[str, list[dict[str, Any]]]:
    rows_by_stream = {}
    for stream in USER_STREAMS:
        rows = scan_parts(list_parts(directory, stream), stream).filter(pl.col("user_id") == user_id).collect()
        rows_by_stream[stream] = list(map(_unpack_row, rows.iter_rows(named=True)))
    return rows_by_stream


def _unpack_row(row: dict[str, Any]) -> dict[str, Any]:
    attributes = msgspec.json.decode(row.pop(ATTRIBUTES, None) or "{}")
    return attributes | {name: value for name, value in row.items() if value is not None}


class _DeadLetter(msgspec.Struct):
    cause: str
    value: bytes | None


def _match_dead_letter(message: ConsumerRecord, user_id: str) -> dict[str, Any] | None:
    """A dead letter has no key, so it matches if its original record is JSON with this `user_id`."""
    try:
        dead_letter = msgspec.json.decode(message.value or b"", type=_DeadLetter)
        record = msgspec.json.decode(dead_letter.value or b"", type=dict[str, Any])
    except msgspec.DecodeError, RecursionError:
        return None
    return {"cause": dead_letter.cause, "record": record} if str(record.get("user_id")) == user_id else None


def _read_messages(
    cluster: Cluster, topic: str, user_id: str, only_own_partition: bool = False
) -> Iterator[ConsumerRecord]:
    with cluster.open_consumer() as consumer:
        start_offsets, end_offsets = get_offset_range(consumer, topic)
        if only_own_partition:
            start_offsets = {
                tp: start
                for tp, start in start_offsets.items()
                if tp.partition == compute_partition(user_id, len(end_offsets))
            }
        for messages in read_offset_range(consumer, start_offsets, end_offsets):
            yield from messages
