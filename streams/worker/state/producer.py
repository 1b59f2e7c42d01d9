"""Produces whole record batches and waits for the broker's acknowledgements."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import MessageSizeTooLargeError

from model.errors import UserError
from streams.kafka.limits import DEFAULT_MAX_MESSAGE_BYTES, BrokerLimits
from streams.kafka.record_batches import Message, ProducerState, compute_batch_spans, encode_record_batch
from streams.worker import kafka_adapter

BATCH_BYTES = 900_000
_FRAMING_BYTES = 128  # overhead of a single-record batch
_COMPRESSION_MARGIN = 0.98  # a codec enlarges data that it cannot compress


@dataclass
class FencingToken:
    """The producer identity under which the owner of one table partition writes.

    Every owner of the partition uses the same `producer_id`, each with a higher `epoch` than the last. A Kafka
    partition that has seen an epoch rejects all lower ones, so a zombie worker cannot write after its successor's first
    write. Transactions rely on the same check, but need a coordinator and two more round trips per batch.
    """

    producer_id: int
    epoch: int
    sent_counts: Counter[TopicPartition] = field(default_factory=Counter)


class PartitionBatch(NamedTuple):
    """Messages for one partition, in order. Without a `fencing_token`, a retry may duplicate them."""

    tp: TopicPartition
    messages: Sequence[Message]
    fencing_token: FencingToken | None = None


class BatchProducer:
    def __init__(
        self, connection: dict[str, Any], compression: str, timeout_s: float, limits: BrokerLimits | None = None
    ) -> None:
        self.limits = limits or BrokerLimits()
        self._connection, self._compression = connection, compression
        self.request_sent = asyncio.Event()  # set whenever a produce request is written to a socket
        # By topic: limits inferred from MessageSizeTooLargeError, where the real one is unreadable or has been lowered.
        self._reduced_batch_bytes: dict[str, int] = {}
        self._reduced_record_bytes: dict[str, int] = {}
        self.kafka = AIOKafkaProducer(acks="all", request_timeout_ms=int(timeout_s * 1000), **connection)

    async def allocate_producer_id(self) -> int:
        return await kafka_adapter.allocate_producer_id(self._connection)

    def get_max_record_bytes(self, topic: str) -> int:
        """Return the maximum combined size of key and value that `topic` is known or assumed to accept."""
        limit = self.limits.max_message_bytes.get(topic, DEFAULT_MAX_MESSAGE_BYTES)
        return min(int(limit * _COMPRESSION_MARGIN) - _FRAMING_BYTES, self._reduced_record_bytes.get(topic, limit))

    async def send_batches(self, batches: Sequence[PartitionBatch]) -> list[int]:
        """Send `batches` and return each one's end offset. After a KafkaError, any of them may have been written."""
        sent: list[tuple[int, kafka_adapter.EncodedBatch]] = []
        futures = []
        # Round-robin order puts one record batch of each partition into the same produce request.
        rounds = zip_longest(
            *(self._build_record_batches(batch_index, batch) for batch_index, batch in enumerate(batches))
        )
        try:
            for batch_index, record_batch in filter(None, chain.from_iterable(rounds)):
                tp = batches[batch_index].tp
                futures.append(await self.kafka.send_batch(record_batch, tp.topic, partition=tp.partition))
                sent.append((batch_index, record_batch))
        finally:
            results = asyncio.gather(*futures, return_exceptions=True)
        end_offsets, errors = {}, []
        for (batch_index, record_batch), result in zip(sent, await results, strict=True):
            if isinstance(result, MessageSizeTooLargeError):
                self._reduce_limit(batches[batch_index].tp.topic, record_batch)
            if isinstance(result, BaseException):
                errors.append(result)
            else:
                end_offsets[batch_index] = result.offset + record_batch.record_count()
        if errors:
            raise errors[0]
        return list(end_offsets.values())

    def _reduce_limit(self, topic: str, rejected_batch: kafka_adapter.EncodedBatch) -> None:
        limits = self._reduced_batch_bytes if rejected_batch.record_count() > 1 else self._reduced_record_bytes
        reduced_bytes = (
            rejected_batch.size() // 2 if rejected_batch.record_count() > 1 else rejected_batch.size() * 3 // 4
        )
        limits[topic] = min(reduced_bytes, limits.get(topic, reduced_bytes))

    def _build_record_batches(
        self, batch_index: int, batch: PartitionBatch
    ) -> Iterator[tuple[int, kafka_adapter.EncodedBatch]]:
        tp, messages, token = batch
        sizes = [len(key or b"") + len(value or b"") for key, value in messages]
        max_record_bytes = self.get_max_record_bytes(tp.topic)
        if (size := max(sizes, default=0)) > max_record_bytes:
            raise UserError(f"a record of {size:,} bytes does not fit {tp.topic}; raise its max.message.bytes")
        max_batch_bytes = min(max_record_bytes, self._reduced_batch_bytes.get(tp.topic, BATCH_BYTES))
        for start, end in compute_batch_spans(sizes, max_batch_bytes):
            state = ProducerState()
            if token:
                state = ProducerState(token.producer_id, token.epoch, token.sent_counts[tp] % 2**31)
                token.sent_counts[tp] += end - start
            content = encode_record_batch(messages[start:end], time.time_ns() // 1_000_000, state, self._compression)
            yield batch_index, kafka_adapter.EncodedBatch(content, end - start, self.request_sent.set)
