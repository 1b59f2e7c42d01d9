"""Reads offset ranges with kafka-python, without joining a consumer group or committing offsets."""

import time
from collections.abc import Iterator, Mapping

from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from model.errors import UserError

Offsets = Mapping[TopicPartition, int]
STALL_TIMEOUT_S = 60


def get_offset_range(consumer: KafkaConsumer, topic: str) -> tuple[Offsets, Offsets]:
    """Return each partition's log start offset and last stable offset."""
    partitions = [TopicPartition(topic, partition) for partition in sorted(consumer.partitions_for_topic(topic))]
    return consumer.beginning_offsets(partitions), consumer.end_offsets(partitions)


def read_offset_range(
    consumer: KafkaConsumer, start_offsets: Offsets, end_offsets: Offsets
) -> Iterator[list[ConsumerRecord]]:
    """Yield single-partition batches of messages, from `start_offsets` (inclusive) to `end_offsets` (exclusive)."""
    # Compare the consumer's position, not message offsets, with the end: compaction and transactions leave gaps.
    unfinished = {partition: start for partition, start in start_offsets.items() if start < end_offsets[partition]}
    _assign_and_seek(consumer, unfinished)
    advanced_at = time.monotonic()
    while unfinished:
        for partition, messages in consumer.poll(timeout_ms=100).items():
            if in_range := [message for message in messages if message.offset < end_offsets[partition]]:
                yield in_range
        for partition, previous_position in list(unfinished.items()):
            if (position := consumer.position(partition, timeout_ms=1000) or previous_position) > previous_position:
                unfinished[partition], advanced_at = position, time.monotonic()
            if position >= end_offsets[partition]:
                del unfinished[partition]
                consumer.pause(partition)
        if time.monotonic() - advanced_at > STALL_TIMEOUT_S:
            raise UserError(f"reading {next(iter(start_offsets)).topic} made no progress for {STALL_TIMEOUT_S} seconds")


def read_continuously(consumer: KafkaConsumer, start_offsets: Offsets) -> Iterator[list[ConsumerRecord]]:
    """Yield batches of messages indefinitely, and an empty batch whenever a poll times out."""
    _assign_and_seek(consumer, start_offsets)
    while True:
        yield [message for batch in consumer.poll(timeout_ms=200).values() for message in batch]


def _assign_and_seek(consumer: KafkaConsumer, start_offsets: Offsets) -> None:
    consumer.unsubscribe()  # Clears the partitions paused by an earlier read.
    consumer.assign(list(start_offsets))
    for partition, offset in start_offsets.items():
        consumer.seek(partition, offset)
