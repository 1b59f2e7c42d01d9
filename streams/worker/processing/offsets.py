"""Tracks the offsets of each input partition, and ensures that fetches are contiguous."""

import time
from collections import deque
from collections.abc import Collection

from aiokafka import TopicPartition

from streams.worker.adapter import BatchConsumer, Fetch

Offsets = dict[TopicPartition, int]


class OffsetTracker:
    """For each partition, committable <= processed <= expected. Only `committable` is ever committed."""

    def __init__(self, consumer: BatchConsumer) -> None:
        self._consumer = consumer
        self.committable: Offsets = {}  # the rows and lists of all earlier events are acknowledged
        self._processed: Offsets = {}  # likewise, except for throttled lists
        self._expected: Offsets = {}  # where the next fetch must start
        self._pending_batches: deque[tuple[int, Offsets]] = deque()  # processed batches that are not yet committable
        self._replay_end_offsets: Offsets = {}
        self._position_mismatches: set[tuple[TopicPartition, int, int]] = set()
        self.confirmed_at = 0.0  # time of the last commit, which proves group membership
        self.rewind_count = 0
        self._advanced_at = time.monotonic()

    def retain_partitions(self, tps: Collection[TopicPartition]) -> None:
        self.committable = {tp: offset for tp, offset in self.committable.items() if tp in tps}

    async def load_committed_offsets(self, tps: Collection[TopicPartition]) -> None:
        """Fetch the committed offsets of the newly assigned partitions."""
        for tp in tps:
            if tp not in self.committable:
                self.committable[tp] = await self._consumer.kafka.committed(tp) or 0

    def start_partition(self, tp: TopicPartition) -> None:
        self._expected[tp] = self._processed[tp] = self.committable[tp]
        if tp not in self._consumer.positions:
            self._consumer.resume_from_offset(tp, self.committable[tp])

    def clear(self) -> None:
        for collection in (self._expected, self._processed, self._pending_batches, self._replay_end_offsets):
            collection.clear()

    def admit_fetch(self, fetch: Fetch) -> bool:
        """Return whether `fetch` is the next one of an active partition. If so, the caller must process it."""
        if fetch.tp not in self._expected or not self._check_position(fetch.tp, fetch.start):
            return False
        self._expected[fetch.tp] = fetch.end
        if not fetch.is_skipped:
            self._replay_end_offsets.setdefault(fetch.tp, fetch.highwater)
        return True

    def is_next_fetch(self, fetch: Fetch) -> bool:
        return self._expected.get(fetch.tp) == fetch.start

    def is_replay(self, fetch: Fetch) -> bool:
        """Whether an earlier attempt may have stored these events without publishing their lists."""
        return fetch.start < self._replay_end_offsets.get(fetch.tp, 0)

    def check_idle_positions(self) -> None:
        """Call periodically: a dropped fetch with no successor shows only as a position ahead of the expected one."""
        positions = self._consumer.positions
        mismatches = {(tp, positions[tp], offset) for tp, offset in self._expected.items() if positions[tp] != offset}
        for tp, position, _ in mismatches & self._position_mismatches:  # the first may be an in-flight fetch
            self._check_position(tp, position)
        self._position_mismatches = mismatches
        if not self.compute_lag():
            self._advanced_at = time.monotonic()

    def _check_position(self, tp: TopicPartition, position: int) -> bool:
        """Seek back on a gap: Faust drops fetches around a rebalance, and the pipeline drops them after a failure."""
        if position == self._expected[tp]:
            return True
        self.rewind_count += 1
        self._consumer.resume_from_offset(tp, self._expected[tp])
        return False

    def finish_batch(self, batch_number: int, end_offsets: Offsets, oldest_held_batch: int | None) -> None:
        """Record an acknowledged batch. `oldest_held_batch` is the first batch that still has a throttled list."""
        self._processed |= end_offsets
        if end_offsets:
            self._advanced_at = time.monotonic()
            self._pending_batches.append((batch_number, end_offsets))
        while self._pending_batches and (oldest_held_batch is None or self._pending_batches[0][0] < oldest_held_batch):
            self.committable |= self._pending_batches.popleft()[1]

    async def commit_offsets(self) -> None:
        """The coordinator rejects a commit from an evicted member, so a commit also proves ownership."""
        requested_at = time.monotonic()
        if self.committable:  # a spare worker has no partitions
            await self._consumer.kafka.commit(dict(self.committable))
        self.confirmed_at = requested_at

    def compute_lag(self) -> int:
        end_and_processed_offsets = (
            (self._consumer.kafka.last_stable_offset(tp), offset) for tp, offset in self._processed.items()
        )
        return sum(max(end - offset, 0) for end, offset in end_and_processed_offsets if end)

    def get_stall_duration_s(self) -> float:
        """Return the seconds for which there has been lag with no progress."""
        return time.monotonic() - self._advanced_at
