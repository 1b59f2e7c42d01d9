"""Decodes a fetch and routes each record: to this partition, to another, or to the dead-letter topic."""

import re
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from model.records.codec import decode_record
from model.records.coordinates import is_coordinate_name, redact_message
from model.records.record_types import MAX_AHEAD_MS, DeadLetter, InvalidRecordError, Item, Request, User
from streams.decoding.messages import decode_campaign, decode_item, decode_user
from streams.decoding.sources import TopicDecoder
from streams.kafka.partitioner import compute_partitions
from streams.kafka.record_batches import Message
from streams.settings import BROADCAST_STREAMS
from streams.worker.adapter import Fetch
from streams.worker.kafka_adapter import ConsumerRecord
from streams.worker.processing.forwarding import MessageSource, decode_forwarded, encode_forwarded

# In base64, more would exceed Kafka's default message size. The dead letter still has the source's offset.
MAX_DEAD_LETTER_BYTES = 600_000
# The name in a filter's condition, in JSON that may be malformed, or nested in a JSON string.
_FILTER_FIELD = re.compile(rb"""field\\*["']?\s{0,8}[:=]\s{0,8}\\*["']([^"'\\]{1,256})""", re.IGNORECASE)

RequestCheck = Callable[[Request], None]  # raises InvalidRecordError


class PendingRequest(NamedTuple):
    request: Request
    source: MessageSource
    is_reference: bool = False  # `request` has only the user id, and the rest is at `source`


@dataclass
class DecodedFetch:
    """One fetch, decoded and routed. `events` and `requests` belong to the table partition with `tp`'s number."""

    tp: TopicPartition
    end: int
    record_count: int
    is_replay: bool
    events: list[Any] = field(default_factory=list)
    timestamps: list[int] = field(default_factory=list)  # when each event was received
    deleted_user_ids: list[str] = field(default_factory=list)
    requests: deque[PendingRequest] = field(default_factory=deque)
    forwards: list[tuple[int, Message, MessageSource]] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    skipped_count: int = 0  # by a source's condition or actions


def route_fetch(
    stream: str,
    check_request: RequestCheck,
    fetch: Fetch,
    is_replay: bool,
    partition_count: int,
    table_partition: int | None,
) -> DecodedFetch:
    """`table_partition` is the table partition co-partitioned with `fetch.tp`, if there is one."""
    decoded = DecodedFetch(fetch.tp, fetch.end, len(fetch.records), is_replay)
    now_ms = time.time_ns() // 1_000_000
    records, timestamps, messages, references = [], [], [], {}
    for message in fetch.records:
        try:
            timestamp = message.timestamp
            if stream == "forwarded":
                record, timestamp, references[message.offset] = decode_forwarded(message.value, now_ms)
                if type(record) is Request:  # during a rolling restart, its sender may have other settings
                    check_request(record)
            elif stream in BROADCAST_STREAMS:  # validate only: each worker has its own reader; this dead-letters once
                (decode_item if stream == "items" else decode_campaign)(message, now_ms)
                continue
            elif stream == "requests":
                check_request(record := decode_record(stream, message.value, now_ms))
            elif stream == "users":
                record = decode_user(message, now_ms)
            else:
                record = decode_record(stream, message.value, now_ms)
            if not timestamp or not 0 < timestamp <= now_ms:
                timestamp = _correct_timestamp(record, timestamp or 0, now_ms)
        except InvalidRecordError as error:
            decoded.dead_letters.append(
                build_dead_letter(MessageSource.from_message(message), str(error), message.value)
            )
            continue
        records.append(record)
        timestamps.append(timestamp)
        messages.append(message)
    has_only_events = stream not in ("requests", "forwarded", "users")
    _route_records(
        decoded, records, timestamps, messages, references, has_only_events, partition_count, table_partition
    )
    return decoded


def route_source_fetch(
    decoder: TopicDecoder, fetch: Fetch, is_replay: bool, partition_count: int, table_partition: int | None
) -> DecodedFetch:
    """`route_fetch` for a producer's own topic, on which a message gives any number of records."""
    decoded = DecodedFetch(fetch.tp, fetch.end, len(fetch.records), is_replay)
    now_ms = time.time_ns() // 1_000_000
    records, timestamps, messages = [], [], []
    for message in fetch.records:
        result, timestamp = decoder.decode_message(message, now_ms), message.timestamp or 0
        decoded.skipped_count += result.skipped_count
        for record in result.records:
            if type(record) is Item:  # validated only, as on the items topic
                continue
            try:
                timestamps.append(
                    timestamp if 0 < timestamp <= now_ms else _correct_timestamp(record, timestamp, now_ms)
                )
            except InvalidRecordError as error:
                result.causes.append(str(error))
                continue
            records.append(record)
            messages.append(message)
        if result.causes:
            # The value is omitted: in a producer's own format, coordinates can have any name, unit or encoding.
            suffix = f" (and {len(result.causes) - 1} more)" if len(result.causes) > 1 else ""
            decoded.dead_letters.append(
                build_dead_letter(MessageSource.from_message(message), result.causes[0] + suffix, None)
            )
    decoded.record_count = max(decoded.record_count, len(records))
    has_only_events = "users" not in decoder.streams
    _route_records(decoded, records, timestamps, messages, {}, has_only_events, partition_count, table_partition)
    return decoded


def _route_records(
    decoded: DecodedFetch,
    records: list[Any],
    timestamps: list[int],
    messages: Sequence[ConsumerRecord],
    references: Mapping[int, MessageSource | None],
    has_only_events: bool,
    partition_count: int,
    table_partition: int | None,
) -> None:
    """`has_only_events` means that no record is a request or a deletion."""
    keys = [record.user_id.encode() for record in records]
    key_partitions = compute_partitions(keys, partition_count).tolist()
    if has_only_events and key_partitions.count(table_partition) == len(key_partitions):
        decoded.events, decoded.timestamps = records, timestamps
        return
    for key, partition, record, timestamp, message in zip(
        keys, key_partitions, records, timestamps, messages, strict=True
    ):
        _route_record(
            decoded, None if partition == table_partition else partition, key, record, timestamp, message, references
        )


def resolve_references(
    decoded: DecodedFetch, values: Mapping[MessageSource, bytes | None], check_request: RequestCheck
) -> None:
    """Replace each reference in `decoded.requests` with the request decoded from `values`."""
    now_ms, pending_requests, decoded.requests = time.time_ns() // 1_000_000, decoded.requests, deque()
    for request, source, is_reference in pending_requests:
        try:
            if is_reference and source not in values:
                raise InvalidRecordError("Kafka removed the request before its user's worker could read it")
            resolved = decode_record("requests", values[source], now_ms) if is_reference else request
            check_request(resolved)
            decoded.requests.append(PendingRequest(resolved, source))
        except InvalidRecordError as error:
            decoded.dead_letters.append(build_dead_letter(source, str(error), None))


def build_dead_letter(source: MessageSource, cause: str, value: bytes | None) -> DeadLetter:
    redacted = None if _has_coordinate_filter(value or b"") else redact_message(value)
    return DeadLetter(*source, cause, redacted and redacted[:MAX_DEAD_LETTER_BYTES])


def _has_coordinate_filter(value: bytes) -> bool:
    """A condition's operands are separate members from its field's name, so `redact_message` cannot identify them."""
    names = (name.decode(errors="replace") for name in _FILTER_FIELD.findall(value))
    return any(is_coordinate_name(name) or "geohash" in name.lower().replace("_", "") for name in names)


def _route_record(
    decoded: DecodedFetch,
    target_partition: int | None,
    key: bytes,
    record: Any,
    timestamp: int,
    message: ConsumerRecord,
    references: Mapping[int, MessageSource | None],
) -> None:
    reference = references.get(message.offset)
    if target_partition is not None:
        source = reference or MessageSource.from_message(message)
        by_reference = reference is not None or (type(record) is Request and bool(record.near or record.filter))
        decoded.forwards.append(
            (target_partition, (key, encode_forwarded(record, timestamp, source, by_reference)), source)
        )
    elif type(record) is Request:
        decoded.requests.append(
            PendingRequest(record, reference or MessageSource.from_message(message), reference is not None)
        )
    else:
        decoded.events.append(record)
        decoded.timestamps.append(timestamp)
        if type(record) is User and record.deleted:
            decoded.deleted_user_ids.append(record.user_id)


def _correct_timestamp(record: Any, timestamp: int, now_ms: int) -> int:
    """Return the receive time for a message whose Kafka timestamp is missing or in the future."""
    if record.ts is None and type(record) is not Request and timestamp > now_ms + MAX_AHEAD_MS:
        raise InvalidRecordError("the record has no ts, and its Kafka timestamp is more than 24 hours in the future")
    return now_ms
