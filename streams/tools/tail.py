"""Reads a topic's messages and formats each as one JSON line."""

import re
from collections.abc import Generator, Sequence

import msgspec
from kafka.consumer.fetcher import ConsumerRecord

from model.records.record_types import InvalidRecordError
from streams.decoding.messages import CAMPAIGN_COPY_PREFIX
from streams.decoding.recommendations import convert_to_json
from streams.decoding.registry.client import SchemaRegistry
from streams.kafka.clients import Cluster
from streams.kafka.feed_keys import parse_feed_key
from streams.kafka.reading import get_offset_range, read_continuously, read_offset_range
from streams.kafka.topics import HEARTBEAT_KEY

# JSON escapes the ASCII control characters but not the C1 range, which some terminals interpret.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f]")


def follow_topics(cluster: Cluster, topics: Sequence[str], from_start: bool) -> Generator[list[ConsumerRecord]]:
    """Yield batches of messages as they arrive, and empty batches while the topics are idle."""
    with cluster.open_consumer() as consumer:
        start_offsets = (get_offset_range(consumer, topic)[0 if from_start else 1] for topic in topics)
        yield from read_continuously(
            consumer, {partition: offset for offsets in start_offsets for partition, offset in offsets.items()}
        )


def read_topic_batches(cluster: Cluster, topic: str) -> Generator[list[ConsumerRecord]]:
    """Yield batches of the messages up to the topic's current end offsets."""
    with cluster.open_consumer() as consumer:
        yield from read_offset_range(consumer, *get_offset_range(consumer, topic))


def is_selected(stream: str, key: bytes | None, user_key: bytes | None) -> bool:
    """Whether the message with `key` is that of `user_key` or, without one, is not a worker's own bookkeeping."""
    if user_key is not None:
        return user_key == (parse_feed_key(key or b"")[1] if stream == "feeds" else key)
    return key != HEARTBEAT_KEY and not (key or b"").startswith(CAMPAIGN_COPY_PREFIX)


def format_message(message: ConsumerRecord, registry: SchemaRegistry | None = None) -> str:
    """Return the value as one terminal-safe JSON line, or a JSON description of a tombstone or non-JSON value.

    With `registry`, a recommendation in the Confluent wire format is decoded.
    """
    key = None if message.key is None else message.key.decode(errors="replace")
    if message.value is None:
        line = msgspec.json.encode({"key": key, "tombstone": True}).decode()
    else:
        try:
            value = convert_to_json(registry, message.value) if registry else message.value
            line = msgspec.json.format(value, indent=-1).decode()
        except InvalidRecordError, msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            line = msgspec.json.encode({"key": key, "not_json": message.value.decode(errors="replace")}).decode()
    return escape_control_characters(line)


def escape_control_characters(line: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", line)
