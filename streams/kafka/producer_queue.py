"""Hands whole record batches to a kafka-python producer, whose `send` is slow because it takes one message.

kafka-python still compresses, sequences, sends and retries each batch.
This uses private names of kafka-python, which is therefore pinned.
"""

import time
from collections.abc import Sequence
from operator import add

from kafka import KafkaProducer, TopicPartition
from kafka.producer.producer_batch import ProducerBatch
from kafka.record import MemoryRecordsBuilder

from streams.kafka.record_batches import (
    HEADER_BYTES,
    Message,
    ProducerState,
    compute_batch_spans,
    encode_record_batch,
)

_MAGIC = 2  # the version of Kafka's record batch format


class QueuedBatch:
    """A record batch in the producer's queue."""

    def __init__(self, producer: KafkaProducer, partition: TopicPartition, records: MemoryRecordsBuilder) -> None:
        self._batch = batch = ProducerBatch(partition, records)
        accumulator = producer._accumulator
        with accumulator._tp_lock(partition):
            accumulator._batches[partition].append(batch)
            accumulator._incomplete.add(batch)

    def wait_for_acknowledgement(self) -> None:
        """Raises KafkaError if the broker rejected the batch, or the producer's delivery timeout passed."""
        future = self._batch.produce_future
        future.wait()
        *_, get_record_error = future.value
        if get_record_error is not None:
            raise get_record_error(0)


def disable_batch_splitting(producer: KafkaProducer) -> None:
    """Make a batch above the topic's size limit fail. The future of a batch that is split would never complete."""
    producer._sender._can_split = lambda *_: False


def enqueue_messages(
    producer: KafkaProducer, partition: TopicPartition, keys: Sequence[bytes], values: Sequence[bytes]
) -> list[QueuedBatch]:
    """Queue the messages in order. The producer starts to send them after `wake_producer`."""
    config, now_ms = producer._accumulator.config, time.time_ns() // 1_000_000
    sizes, batches = map(add, map(len, keys), map(len, values), strict=True), []
    for start, end in compute_batch_spans(sizes, config["batch_size"] - HEADER_BYTES):
        messages = list(zip(keys[start:end], values[start:end], strict=True))
        batches.append(QueuedBatch(producer, partition, _build_records(messages, now_ms, config["compression_attrs"])))
    return batches


def wake_producer(producer: KafkaProducer) -> None:
    producer._sender.wakeup()


def _build_records(messages: Sequence[Message], timestamp_ms: int, compression_type: int) -> MemoryRecordsBuilder:
    # With a `batch_size` of 0 the batch is full, so the producer neither appends to it nor lingers.
    records = MemoryRecordsBuilder(_MAGIC, compression_type, batch_size=0, offset=len(messages))
    builder = records._builder
    builder._buffer = bytearray(encode_record_batch(messages, timestamp_ms, ProducerState()))
    builder._num_records, builder._last_offset = len(messages), len(messages) - 1
    builder._first_timestamp = builder._max_timestamp = timestamp_ms
    return records
