"""The lifecycle of one assignment: acquire the partition leases, run the pipeline and commit offsets."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from aiokafka import TopicPartition, errors

from model.errors import UserError
from streams.settings import BROADCAST_STREAMS, TopicSettings
from streams.worker.adapter import BatchApp
from streams.worker.processing.pipeline import Pipeline
from streams.worker.state.changelog import Changelog, LeaseLostError, PartitionLease
from streams.worker.state.table import TableCorruptError

log = logging.getLogger(__name__)

_COMMIT_INTERVAL_S = 0.5
_MAX_CONCURRENT_RESTORES = 4
# A revoked partition is often reassigned soon. After this time, its local rows would only retain deleted users' data.
_UNOWNED_RETENTION_S = 600
_AUTHORIZATION_ERRORS = (
    errors.ClusterAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TopicAuthorizationFailedError,
)


class RebalanceHandler:
    def __init__(
        self,
        app: BatchApp,
        pipeline: Pipeline,
        changelog: Changelog,
        leases: dict[int, PartitionLease],
        topics: TopicSettings,
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self.leases = leases
        self.partitions: set[int] | None = None  # assigned table partitions; None during a rebalance
        # The co-partitioned table partition of each assigned input partition, or None.
        self.table_partition_by_input: dict[TopicPartition, int | None] = {}
        self._app = app
        self._pipeline = pipeline
        self._offsets = pipeline.offsets
        self._changelog = changelog
        self._topics = topics
        self._on_failure = on_failure
        self._session_timeout_s = pipeline.context.settings.session_timeout_s
        self._generation = 0
        self._stopping = asyncio.Event()
        self._stop_lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def is_membership_confirmed(self) -> bool:
        """False once the group could have reassigned our partitions without our knowledge, as after a process pause."""
        return (
            not self.table_partition_by_input or time.monotonic() - self._offsets.confirmed_at < self._session_timeout_s
        )

    async def start_assignment(self) -> None:
        """Start processing the consumer's new assignment."""
        app, changelog_topic = self._app, self._changelog.topic
        assigned, get_copartition_group = app.consumer.kafka.assignment(), app.assignor.group_for_topic
        self.partitions = {tp.partition for tp in assigned if tp.topic == changelog_topic}
        self.table_partition_by_input = {
            tp: tp.partition
            if get_copartition_group(tp.topic) == get_copartition_group(changelog_topic)
            and tp.topic not in map(self._topics.get_name, BROADCAST_STREAMS)
            else None
            for tp in assigned
            if tp.topic != changelog_topic
        }
        # If we missed a generation, another worker may have owned any of these partitions in between.
        is_consecutive, self._generation = (
            app.consumer_generation_id == self._generation + 1,
            app.consumer_generation_id,
        )
        if not is_consecutive:
            self._drop_leases()
        self._offsets.retain_partitions(self.table_partition_by_input if is_consecutive else ())
        for partition in self.leases.keys() - self.partitions:
            del self.leases[partition]
        self._changelog.table.close_all_except(self.partitions)
        log.info("assigned partitions %s", sorted(self.partitions))
        self._stopping = asyncio.Event()
        self._task = asyncio.create_task(self._process_with_retries(self.partitions, self._stopping))

    async def stop_assignment(self) -> None:
        """Finish the current batch, publish the throttled lists and commit, within half the session timeout.

        A shutdown and a rebalance may call this concurrently. Neither returns while a batch is being written.
        """
        async with self._stop_lock:
            task, self._task, self.partitions = self._task, None, None
            if task is not None:
                self._stopping.set()
                with contextlib.suppress(TimeoutError, errors.KafkaError):
                    async with asyncio.timeout(self._session_timeout_s / 2):
                        await task
                        await self._offsets.commit_offsets()

    async def _process_with_retries(self, partitions: set[int], stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            try:
                await self._process_partitions(partitions, stopping)
            except asyncio.CancelledError:
                self._drop_leases()  # a batch may be partially written
                raise
            except ExceptionGroup as failures:
                self._drop_leases()
                error = failures.exceptions[0]
                if isinstance(error, _AUTHORIZATION_ERRORS):
                    error = UserError(f"Kafka rejected the worker: {error}")
                if not isinstance(error, errors.KafkaError | LeaseLostError | TableCorruptError):
                    return self._on_failure(error)
                log.warning("reacquiring the partition leases: %s", error)
                await asyncio.sleep(0.2)

    async def _process_partitions(self, partitions: set[int], stopping: asyncio.Event) -> None:
        try:
            async with asyncio.TaskGroup() as task_group:
                background_tasks = [
                    task_group.create_task(self._acquire_partitions(partitions)),
                    task_group.create_task(self._commit_periodically()),
                ]
                await task_group.create_task(self._pipeline.run(stopping))
                for task in background_tasks:
                    task.cancel()
        finally:
            self._pipeline.clear()

    async def _acquire_partitions(self, partitions: set[int]) -> None:
        await self._offsets.load_committed_offsets(self.table_partition_by_input)
        for table_partition in (None, *self.leases):
            self._start_consuming(table_partition)
        restore_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_RESTORES)

        async def acquire_partition(partition: int) -> None:
            async with restore_semaphore:
                await self._confirm_membership()  # an evicted worker must not fence the current owner
                self.leases[partition] = await self._changelog.acquire_lease(partition, self._reset_offsets)
                self._start_consuming(partition)

        acquire_tasks = [
            asyncio.create_task(acquire_partition(partition)) for partition in sorted(partitions - self.leases.keys())
        ]
        try:
            await asyncio.gather(*acquire_tasks)
        finally:
            for task in acquire_tasks:
                task.cancel()
            await asyncio.gather(*acquire_tasks, return_exceptions=True)
        await asyncio.sleep(_UNOWNED_RETENTION_S)
        self._changelog.table.delete_all_except(partitions, self._changelog.partition_count)

    async def _reset_offsets(self, partition: int) -> None:
        """A new changelog has none of the events before the committed offsets, so reset those offsets to 0."""
        requests_topic = self._topics.get_name("requests")
        consumed_inputs = [
            tp
            for tp, table_partition in self.table_partition_by_input.items()
            if table_partition == partition and tp.topic != requests_topic and self._offsets.committable[tp]
        ]
        if consumed_inputs:
            log.warning("partition %d has a new changelog, so it is rebuilt from the input topics", partition)
            self._offsets.committable |= dict.fromkeys(consumed_inputs, 0)
            await self._offsets.commit_offsets()

    async def _confirm_membership(self) -> None:
        while True:
            with contextlib.suppress(errors.CommitFailedError):  # a pending rebalance will cancel this
                return await self._offsets.commit_offsets()
            await asyncio.sleep(_COMMIT_INTERVAL_S)

    async def _commit_periodically(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL_S)
            await self._confirm_membership()

    def _start_consuming(self, table_partition: int | None) -> None:
        for tp in self.table_partition_by_input:
            if self.table_partition_by_input[tp] == table_partition:
                self._offsets.start_partition(tp)

    def _drop_leases(self) -> None:
        self.leases.clear()
        self._app.consumer.pause_all_partitions()
