"""Produces records to their topics, partitioned by key."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from kafka import KafkaProducer, TopicPartition

from model.records.codec import encode_record
from model.records.record_types import STREAMS, Input
from streams.kafka.clients import Cluster
from streams.kafka.limits import read_limits
from streams.kafka.partitioner import compute_partitions
from streams.kafka.producer_queue import QueuedBatch, disable_batch_splitting, enqueue_messages, wake_producer
from streams.settings import TopicSettings

Message = tuple[str, bytes, bytes]
"""Stream, key and value."""

BATCH_BYTES = 256 << 10
KEY_FIELDS = dict.fromkeys(STREAMS, "user_id") | {"items": "item_id", "campaigns": "campaign_id"}
_STREAM_BY_TYPE = {record_type: stream for stream, record_type in STREAMS.items()}


def build_message(record: Input) -> Message:
    stream = _STREAM_BY_TYPE[type(record)]
    return stream, getattr(record, KEY_FIELDS[stream]).encode(), encode_record(record)


class Sender:
    def __init__(self, producer: KafkaProducer, topics: TopicSettings) -> None:
        self._producer = producer
        self._topics = topics
        disable_batch_splitting(producer)

    def send_messages(self, messages: Sequence[Message]) -> None:
        """Return once the broker has acknowledged every message. A key's messages keep their order."""
        by_stream: dict[str, list[Message]] = defaultdict(list)
        for message in messages:
            by_stream[message[0]].append(message)
        batches = []
        for stream, stream_messages in by_stream.items():
            _, keys, values = zip(*stream_messages, strict=True)
            batches += self.start_sending(stream, keys, values)
        wait_for_acknowledgements(batches)

    def start_sending(self, stream: str, keys: Sequence[bytes], values: Sequence[bytes]) -> list[QueuedBatch]:
        """Send in the background, after the messages of earlier calls. A key's messages keep their order."""
        topic = self._topics.get_name(stream)
        partitions = compute_partitions(keys, len(self._producer.partitions_for(topic)))
        order, start, batches = np.argsort(partitions, kind="stable").tolist(), 0, []
        for partition, count in zip(*np.unique(partitions, return_counts=True), strict=True):
            indices, start = order[start : start + count], start + count
            own_keys, own_values = [keys[index] for index in indices], [values[index] for index in indices]
            batches += enqueue_messages(self._producer, TopicPartition(topic, int(partition)), own_keys, own_values)
        wake_producer(self._producer)
        return batches


def wait_for_acknowledgements(batches: Iterable[QueuedBatch]) -> None:
    for batch in batches:
        batch.wait_for_acknowledgement()


def wait_for_deliveries(producer: KafkaProducer, futures: Iterable[Any]) -> None:
    producer.flush()
    for future in futures:
        if not future.succeeded():
            future.get()  # `flush` hides failures; this raises them.


def open_producer(cluster: Cluster, topics: TopicSettings) -> AbstractContextManager[KafkaProducer]:
    """For callers that flush: a long `linger_ms` then adds no latency and fills the batches."""
    batch_bytes = min(BATCH_BYTES, *read_limits(cluster, topics).max_message_bytes.values()) * 9 // 10
    return cluster.open_producer(linger_ms=1000, batch_size=batch_bytes)


@contextmanager
def open_sender(cluster: Cluster, topics: TopicSettings) -> Iterator[Sender]:
    with open_producer(cluster, topics) as producer:
        yield Sender(producer, topics)
