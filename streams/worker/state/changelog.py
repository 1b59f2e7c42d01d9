"""Acquires a table partition: restores the local database from the changelog, and fences the previous owner."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OutOfOrderSequenceNumber, ProducerFenced

from model.errors import UserError
from streams.kafka import changelog_format
from streams.kafka.changelog_format import (
    EPOCH_KEY,
    FORMAT,
    LEASE_KEY,
    ORIGIN_KEY,
    RESERVED_PREFIX,
    UNCONFIRMED_KEY,
    EpochRecord,
    LeaseRecord,
)
from streams.worker.state.producer import BatchProducer, FencingToken, PartitionBatch
from streams.worker.state.table import ProfileTable

log = logging.getLogger(__name__)

MAX_EPOCH = 2**15 - 1
_PROBE_KEY = RESERVED_PREFIX + b"probe"
_SEQUENCE_BLOCK_SIZE = 1_000_000  # half of this exceeds what any one batch can use
_FETCH_BYTES = 4 << 20


class LeaseLostError(Exception):
    """The partition leases must be reacquired before any further write. The message gives the cause."""


@dataclass
class PartitionLease:
    """The exclusive right to write one restored table partition."""

    tp: TopicPartition
    fencing_token: FencingToken
    record: LeaseRecord
    sequence: int  # sequence number of the last published list
    offset: int = 0  # changelog offset of this worker's next record
    unconfirmed_user_ids: list[str] = field(default_factory=list)  # users whose feed must be republished

    def reserve_sequences(self) -> bytes | None:
        """Return an updated, encoded `record` if sequence numbers run low. Write it before computing the next batch."""
        if self.record.sequence_limit - self.sequence > _SEQUENCE_BLOCK_SIZE // 2:
            return None
        self.record.sequence_limit = self.sequence + _SEQUENCE_BLOCK_SIZE
        return msgspec.json.encode(self.record)


@dataclass
class Changelog:
    topic: str
    partition_count: int
    feed_partition_count: int
    table: ProfileTable
    producer: BatchProducer
    connection: dict[str, Any]
    must_verify_fencing: bool = True
    pushed_placements: Collection[str] = ()
    placement_partition_count: int = 1  # of the feeds topic

    async def acquire_lease(self, partition: int, on_new_changelog: Callable[[int], Awaitable[None]]) -> PartitionLease:
        """`on_new_changelog` is awaited if this changelog partition has never had an owner."""
        tp, started_at = TopicPartition(self.topic, partition), time.monotonic()
        self.table.open_partition(partition)
        async with self._open_consumer(tp) as consumer:
            end_offset = (await consumer.end_offsets([tp]))[tp] or await self._append_record(
                tp, None, ORIGIN_KEY, _generate_nonce().encode()
            )
            await self._validate_local_state(consumer, tp, end_offset)
            restored_count = await self._restore_partition(consumer, tp, end_offset)
            self._read_lease_record(partition)  # reject an incompatible changelog before writing to it
            fencing_token = await self._bump_epoch(consumer, tp)
        if self.must_verify_fencing:
            await self._verify_fencing(tp, fencing_token)
            self.must_verify_fencing = False
        previous = self._read_lease_record(partition)
        if previous is None:
            await on_new_changelog(partition)
        # The clock matters only if the changelog, and with it the previous lease record, was lost.
        sequence = max(time.time_ns() // 1000, previous.sequence_limit if previous else 0)
        feed_partition_counts = changelog_format.collect_feed_partition_counts(previous, self.feed_partition_count)
        lease_record = LeaseRecord(
            FORMAT, self.partition_count, 0, feed_partition_counts, previous.heartbeat_s if previous else time.time()
        )
        if previous:
            lease_record.add_placements(previous.placements, previous.placement_partition_counts)
        # Stored before any list is published, so that a deletion can withdraw the feed of a placement that was removed.
        lease_record.add_placements(self.pushed_placements, [self.placement_partition_count])
        lease = PartitionLease(tp, fencing_token, lease_record, sequence)
        lease.unconfirmed_user_ids = msgspec.json.decode(self.table.get_value(partition, UNCONFIRMED_KEY) or b"[]")
        encoded_record = lease.reserve_sequences()
        lease.offset = await self._append_record(tp, fencing_token, LEASE_KEY, encoded_record)
        self.table.write_changes(partition, [(LEASE_KEY, encoded_record)], lease.offset)
        log.info(
            "partition %d: restored %d records in %.2f s", partition, restored_count, time.monotonic() - started_at
        )
        return lease

    async def _bump_epoch(self, consumer: AIOKafkaConsumer, tp: TopicPartition) -> FencingToken:
        """Write an epoch above the previous owner's, and restore up to it. The broker then rejects that owner."""
        stored = self.table.get_value(tp.partition, EPOCH_KEY)
        last_epoch = msgspec.json.decode(stored, type=EpochRecord) if stored else None
        if last_epoch and last_epoch.epoch < MAX_EPOCH:
            fencing_token = FencingToken(last_epoch.producer_id, last_epoch.epoch + 1)
        else:
            fencing_token = FencingToken(await self.producer.allocate_producer_id(), 1)
        record = msgspec.json.encode(EpochRecord(fencing_token.producer_id, fencing_token.epoch, _generate_nonce()))
        await self._restore_partition(consumer, tp, await self._append_record(tp, fencing_token, EPOCH_KEY, record))
        # The broker may have deduplicated this write as a retry of another worker's.
        if self.table.get_value(tp.partition, EPOCH_KEY) != record:
            raise LeaseLostError(f"another worker is acquiring partition {tp.partition} of {tp.topic}")
        # MAX_EPOCH can have no successor, so it only fences the previous owner, and a new producer id follows.
        return fencing_token if fencing_token.epoch < MAX_EPOCH else await self._bump_epoch(consumer, tp)

    async def _verify_fencing(self, tp: TopicPartition, fencing_token: FencingToken) -> None:
        try:
            await self._append_record(
                tp, FencingToken(fencing_token.producer_id, fencing_token.epoch - 1), _PROBE_KEY, None
            )
        except ProducerFenced, OutOfOrderSequenceNumber:
            return
        raise UserError(
            f"the broker accepted a write to {tp.topic} with an outdated producer epoch, so a zombie worker could"
            " overwrite newer profiles; use a broker that enforces epochs, or run one worker with"
            " worker.require_fencing = false"
        )

    async def _append_record(
        self, tp: TopicPartition, fencing_token: FencingToken | None, key: bytes, value: bytes | None
    ) -> int:
        (end_offset,) = await self.producer.send_batches([PartitionBatch(tp, [(key, value)], fencing_token)])
        return end_offset

    async def _validate_local_state(self, consumer: AIOKafkaConsumer, tp: TopicPartition, end_offset: int) -> None:
        """Reset the partition's database unless it is an earlier state of this same changelog."""
        first_record, local_offset = await consumer.getone(), self.table.get_offset(tp.partition)
        if first_record.key != ORIGIN_KEY:
            cause = f"partition {tp.partition} of {tp.topic} has lost its first records"
            if not 0 < (await consumer.beginning_offsets([tp]))[tp] <= local_offset <= end_offset:
                raise UserError(f"{cause}; stop every worker and delete that topic, to rebuild it from the inputs")
            log.error("%s; this disk still has them, but no other worker could take over", cause)
        elif local_offset and (
            local_offset > end_offset or self.table.get_value(tp.partition, ORIGIN_KEY) != first_record.value
        ):
            log.warning("partition %d on disk belongs to another changelog, so it will be rebuilt", tp.partition)
            self.table.reset_partition(tp.partition)

    async def _restore_partition(self, consumer: AIOKafkaConsumer, tp: TopicPartition, end_offset: int) -> int:
        offset, restored_count = self.table.get_offset(tp.partition), 0
        consumer.seek(tp, offset)
        while offset < end_offset:
            if records := (await consumer.getmany(timeout_ms=1000)).get(tp):
                offset, restored_count = records[-1].offset + 1, restored_count + len(records)
                self.table.write_changes(tp.partition, [(record.key, record.value) for record in records], offset)
        return restored_count

    def _read_lease_record(self, partition: int) -> LeaseRecord | None:
        if (stored := self.table.get_value(partition, LEASE_KEY)) is None:
            return None
        lease_record = changelog_format.decode_lease_record(stored, self.topic)
        if lease_record.partitions != self.partition_count:
            raise UserError(
                f"{self.topic} went from {lease_record.partitions} to {self.partition_count} partitions,"
                " which moves users; stop every worker and run"
                f" `tripcast repartition --partitions {self.partition_count}`"
            )
        return lease_record

    @asynccontextmanager
    async def _open_consumer(self, tp: TopicPartition) -> AsyncIterator[AIOKafkaConsumer]:
        consumer = AIOKafkaConsumer(
            auto_offset_reset="earliest",
            max_partition_fetch_bytes=_FETCH_BYTES,
            fetch_max_wait_ms=10,  # a seek waits for the in-flight fetch
            **self.connection,
        )
        try:
            await consumer.start()
            consumer.assign([tp])
            yield consumer
        finally:
            await asyncio.shield(consumer.stop())  # it would swallow a cancellation


def _generate_nonce() -> str:
    return secrets.token_hex(16)
