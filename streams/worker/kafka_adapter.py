"""Adapts aiokafka to batch processing: lighter records, fewer copies of a request, and pre-encoded batches."""

import asyncio
import struct
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.protocol import produce
from aiokafka.protocol.types import String
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

_encode_string = String("utf-8").encode
_pack_produce_options, _pack_count, _pack_partition = (struct.Struct(form).pack for form in (">hii", ">i", ">ii"))


class ConsumerRecord(msgspec.Struct, gc=False):
    """What every aiokafka consumer of a worker returns. It takes a quarter of the time of aiokafka's own record."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: Any  # bytes or None
    value: bytes | None
    headers: list[tuple[str, bytes]]


class EncodedBatch:
    """A finished record batch, with the methods that aiokafka's producer calls on a `BatchBuilder`."""

    def __init__(self, content: memoryview, record_count: int, on_send: Callable[[], None]) -> None:
        self._content, self._record_count, self._on_send = content, record_count, on_send

    def record_count(self) -> int:
        return self._record_count

    def size(self) -> int:
        return len(self._content)

    def closed(self) -> bool:
        return True

    def _build(self) -> memoryview:
        self._on_send()
        return self._content


async def allocate_producer_id(connection: dict[str, Any]) -> int:
    """Return a new unique producer id. Unlike a transactional id, it needs no transaction coordinator."""
    producer = AIOKafkaProducer(enable_idempotence=True, **connection)
    try:
        await producer.start()
        return producer._txn_manager.producer_id
    finally:
        await asyncio.shield(producer.stop())


def delay_fetches(consumer: AIOKafkaConsumer, may_fetch: asyncio.Event) -> None:
    """Make a started `consumer` send a fetch request only while `may_fetch` is set."""
    send_fetch = consumer._fetcher._proc_fetch_request

    async def send_fetch_when_allowed(*arguments: Any) -> bool:
        try:
            await may_fetch.wait()
        except asyncio.CancelledError:  # aiokafka expects a cancelled fetch to return
            return False
        return await send_fetch(*arguments)

    consumer._fetcher._proc_fetch_request = send_fetch_when_allowed


def _contains_abort_marker(_: PartitionRecords, batch: Any) -> bool:
    """Compaction can leave a transaction's control batch empty, on which aiokafka would raise at every retry."""
    record = next(batch, None)
    return record is not None and ControlRecord.parse(record.key) == ABORT_MARKER


def _build_consumer_record(_: PartitionRecords, tp: TopicPartition, record: Any) -> ConsumerRecord:
    return ConsumerRecord(tp[0], tp[1], record.offset, record.timestamp, record.key, record.value, record.headers)


def _iterate_records(records: PartitionRecords) -> Iterator[ConsumerRecord]:
    return records._records_iterator


def _encode_produce_request(request: Any) -> bytes:
    """aiokafka would copy the record batches at each of six levels of the request's schema."""
    parts = [
        _encode_string(request.transactional_id),
        _pack_produce_options(request.required_acks, request.timeout, len(request.topics)),
    ]
    for topic, batches in request.topics:
        parts += _encode_string(topic), _pack_count(len(batches))
        for partition, content in batches:
            parts += _pack_partition(partition, len(content)), content
    return b"".join(parts)


PartitionRecords._contains_abort_marker = _contains_abort_marker
PartitionRecords._consumer_record = _build_consumer_record
PartitionRecords.__iter__ = _iterate_records
for _version in range(3, 8):  # these have one schema
    getattr(produce, f"ProduceRequest_v{_version}").encode = _encode_produce_request
