"""Background tasks: expiring idle users, republishing outdated lists and sending heartbeats."""

import math
import time
from collections.abc import Awaitable, Callable

import msgspec

from streams.kafka.changelog_format import LEASE_KEY, UNCONFIRMED_KEY
from streams.kafka.topics import HEARTBEAT_KEY
from streams.settings import FEED_STREAMS
from streams.worker.processing.batch import Batch, BatchContext
from streams.worker.processing.metrics import Metrics
from streams.worker.processing.sweep import Sweep, SweepStep
from streams.worker.processing.sweep_pacing import SweepPacer
from streams.worker.processing.writer import BatchWriter


class Maintenance:
    def __init__(self, context: BatchContext, writer: BatchWriter, metrics: Metrics) -> None:
        self._context, self._writer, self._metrics = context, writer, metrics
        self.sweep, self._pacer = Sweep(context), SweepPacer()

    async def run_due_tasks(self, finish_write: Callable[[], Awaitable[None]]) -> None:
        """`finish_write` is awaited before any write, so that no other is in progress."""
        table, limits = self._context.table, self._writer.producer.limits
        table.raise_if_corrupt(self._context.leases)
        table.compact_due_partition(self._context.leases, limits.segment_ms / 1000)
        heartbeats = self._build_heartbeats(limits.heartbeat_interval_s)
        if heartbeats.changes_by_partition:
            await finish_write()
            await self._writer.write_batch(heartbeats, self._writer.route_feed(heartbeats))
        self.sweep.start_due_passes()

    def is_sweep_step_due(self, has_live_work: bool) -> bool:
        return self._pacer.is_step_due(time.monotonic(), has_live_work) and self.sweep.is_running

    async def run_sweep_step(self) -> None:
        """A crash here replays no input, so write the rows first, with the user ids under `UNCONFIRMED_KEY`."""
        step, batch = self.sweep.take_step(self._pacer.item_limit), Batch(self._context, 0)
        if step.removed_feeds:
            await self._withdraw_removed_feeds(step)
        if user_ids := [*map(bytes.decode, step.idle_rows), *step.feed_actions]:
            batch.changes_by_partition[step.partition][UNCONFIRMED_KEY] = msgspec.json.encode(user_ids)
            batch.expire_users(step.partition, step.idle_rows)
            batch.process_events([], step.feed_actions)
            await self._writer.write_batch(batch, [])
            await self._writer.producer.send_batches(self._writer.route_feed(batch))
            self._metrics.count_sweep(batch, len(step.idle_rows))
        if step.is_last and self._context.table.get_value(step.partition, UNCONFIRMED_KEY) is not None:
            confirmation = Batch(self._context, 0)
            confirmation.changes_by_partition[step.partition][UNCONFIRMED_KEY] = None
            await self._writer.write_batch(confirmation, [])
        self._pacer.record_step(time.monotonic())

    async def _withdraw_removed_feeds(self, step: SweepStep) -> None:
        """The tombstones go first, so that after a crash the remaining feed rows cause them to be sent again."""
        batch = Batch(self._context, 0)
        for placement, key in step.removed_feeds:
            batch.withdraw_placement_feed(placement, key, step.partition)
        await self._writer.producer.send_batches(self._writer.route_feed(batch))
        await self._writer.write_batch(batch, [])

    def _build_heartbeats(self, interval_s: float) -> Batch:
        """A batch that appends to every partition that a lease writes to, even an idle one.

        A broker expires an idle producer's epoch, which disables fencing. It also rolls a segment only on an append,
        so compaction would never reach a deleted user's records on an idle partition.
        """
        batch, now = Batch(self._context, 0), time.time()
        for partition, lease in self._context.leases.items():
            if abs(now - lease.record.heartbeat_s) >= interval_s:
                lease.record.heartbeat_s = now
                batch.changes_by_partition[partition][LEASE_KEY] = msgspec.json.encode(lease.record)
                for stream in FEED_STREAMS:
                    counts = lease.record.get_partition_counts(stream)
                    for target_partition in _list_feed_partitions(partition, lease.record.partitions, counts):
                        batch.feed_messages[stream][partition, target_partition].append((HEARTBEAT_KEY, None))
        return batch


def _list_feed_partitions(partition: int, table_partition_count: int, feed_partition_counts: list[int]) -> set[int]:
    """Return a feed topic's partitions of the users in table `partition`.

    Both partition numbers are the same key hash modulo a partition count.
    """
    strides = {count: math.gcd(table_partition_count, count) for count in feed_partition_counts}
    return {
        target_partition
        for count, stride in strides.items()
        for target_partition in range(partition % stride, count, stride)
    }
