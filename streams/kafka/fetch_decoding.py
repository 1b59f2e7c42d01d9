"""Decodes kafka-python's fetch responses with aiokafka's compiled decoder, which is several times faster than its own.

This uses private names of kafka-python, which is therefore pinned.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.record.default_records import DefaultRecordBatch
from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord, Fetcher
from kafka.record import MemoryRecords

_unpack_in_python = Fetcher.PartitionRecords._unpack_records
_UNSET_FIELDS = (None, -1, -1, -1)  # the checksum, and the sizes of key, value and headers


def unpack_records(
    fetch: Any, partition: TopicPartition, records: MemoryRecords, *deserializers: Any
) -> Iterator[ConsumerRecord]:
    """Replaces `PartitionRecords._unpack_records`, to which it leaves transactions, older formats and corruption."""
    batches = list(MemoryRecords(records._buffer))
    if any(deserializers) or not all(map(_is_plain, batches)):
        yield from _unpack_in_python(fetch, partition, records, *deserializers)
        return
    for batch in batches:
        fetch.leader_epoch = batch.leader_epoch
        origin, timestamp_type = (*partition, batch.leader_epoch), batch.timestamp_type
        for record in DefaultRecordBatch(batch._buffer):
            offset, timestamp = record.offset, record.timestamp
            fetch.next_fetch_offset = offset + 1
            timestamp = -1 if timestamp is None else timestamp
            fields = offset, timestamp, timestamp_type, record.key, record.value, record.headers
            yield tuple.__new__(ConsumerRecord, origin + fields + _UNSET_FIELDS)
        fetch.next_fetch_offset = batch.next_offset  # compaction may have removed the batch's last records
    fetch.drain()


def _is_plain(batch: Any) -> bool:
    return batch.magic == 2 and not (batch.is_transactional or batch.is_control_batch) and batch.validate_crc()
