"""The forwarded topic's format. It carries a mispartitioned record to its user's partition, without raw coordinates."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from model.records.codec import decode_record, encode_record
from model.records.record_types import MAX_INTERNAL_BYTES, STREAMS, InvalidRecordError, Request
from streams.settings import USER_INPUT_STREAMS
from streams.worker.kafka_adapter import ConsumerRecord

FORMAT = 2
_STREAM_BY_TYPE = {record_type: stream for stream, record_type in STREAMS.items()}


class MessageSource(NamedTuple):
    """The topic, partition and offset of a message."""

    topic: str
    partition: int
    offset: int

    @classmethod
    def from_message(cls, message: ConsumerRecord) -> MessageSource:
        return cls(message.topic, message.partition, message.offset)


class ForwardedRecord(msgspec.Struct, array_like=True):
    """`near` and `filter` can hold coordinates, so a request with one is forwarded as only its user id and `source`."""

    format: int
    stream: str
    timestamp: int
    record: msgspec.Raw
    source: MessageSource | None = None  # not in format 1


_FORWARDED_DECODER = msgspec.json.Decoder(ForwardedRecord)


def encode_forwarded(record: Any, timestamp: int, source: MessageSource, by_reference: bool) -> bytes:
    content = encode_record(Request(record.user_id) if by_reference else record)
    forwarded = ForwardedRecord(FORMAT, _STREAM_BY_TYPE[type(record)], timestamp, msgspec.Raw(content))
    forwarded.source = source if by_reference else None
    return msgspec.json.encode(forwarded)


def decode_forwarded(value: bytes | None, now_ms: int) -> tuple[Any, int, MessageSource | None]:
    """Return the record, its Kafka timestamp, and the full record's source if this is only a reference."""
    try:
        forwarded = _FORWARDED_DECODER.decode(value or b"")
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise InvalidRecordError("only workers may write to this topic") from None
    if forwarded.format > FORMAT or forwarded.stream not in USER_INPUT_STREAMS:
        raise InvalidRecordError("forwarded by a newer version of Tripcast")
    record = decode_record(forwarded.stream, bytes(forwarded.record), now_ms, MAX_INTERNAL_BYTES)
    return record, forwarded.timestamp, forwarded.source


class SourceReader:
    """Fetches the source messages of references."""

    def __init__(self, connection: dict[str, Any]) -> None:
        self._connection = connection
        self._consumer: AIOKafkaConsumer | None = None

    async def read_values(self, sources: Collection[MessageSource]) -> dict[MessageSource, bytes | None]:
        """Return the message value at each of `sources`, omitting those that Kafka no longer retains."""
        offsets = defaultdict(set)
        for source in sources:
            offsets[TopicPartition(source.topic, source.partition)].add(source.offset)
        values: dict[MessageSource, bytes | None] = {}
        try:
            consumer = await self._get_consumer()
            if not offsets.keys() <= consumer.assignment():
                consumer.assign([*offsets.keys() | consumer.assignment()])
            end_offsets = await consumer.end_offsets(list(offsets))
            for tp, unread_offsets in offsets.items():
                consumer.pause(*consumer.assignment())
                consumer.resume(tp)
                unread_offsets = {offset for offset in unread_offsets if offset < end_offsets[tp]}
                while unread_offsets:
                    consumer.seek(tp, min(unread_offsets))
                    messages = (await consumer.getmany(tp, timeout_ms=1000)).get(tp, ())
                    values |= {
                        MessageSource.from_message(message): message.value
                        for message in messages
                        if message.offset in unread_offsets
                    }
                    position = await consumer.position(tp)
                    unread_offsets = {offset for offset in unread_offsets if offset >= position}
            consumer.pause(*consumer.assignment())
        except BaseException:
            await self.close()
            raise
        return values

    async def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            await asyncio.shield(consumer.stop())

    async def _get_consumer(self) -> AIOKafkaConsumer:
        if self._consumer is None:
            self._consumer = AIOKafkaConsumer(
                auto_offset_reset="earliest",
                max_partition_fetch_bytes=256 << 10,
                fetch_max_wait_ms=5,  # a seek waits for the in-flight fetch
                **self._connection,
            )
            await self._consumer.start()
        return self._consumer
