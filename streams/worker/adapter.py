"""Adapts Faust to batch processing. Only this file and `kafka_adapter` use private names of Faust and aiokafka.

Faust provides group membership, partition assignment, agents and the table. Its overhead is about 120 µs per message,
so an agent gets one message per fetch. Its acks, commits and table recovery lose events, so `processing.offsets` and
`state.changelog` replace them.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
)
from faust.app.base import BootStrategy as FaustBootStrategy
from faust.tables import TableManager
from faust.transport.consumer import Consumer, ensure_TPset
from faust.types import TP, Message, TableT
from mode import CrashingSupervisor

from streams.worker.kafka_adapter import ConsumerRecord, delay_fetches

log = logging.getLogger(__package__)
# Faust's services log under their class's module. Their output is noise, and a crash propagates to the command anyway.
logging.getLogger(__name__).setLevel(logging.CRITICAL)


class Fetch(NamedTuple):
    """One partition's records at offsets [`start`, `end`). Transactions and compaction leave gaps between them."""

    tp: TopicPartition
    start: int
    end: int
    highwater: int
    records: list[ConsumerRecord]
    is_skipped: bool = False  # retention removed these offsets before they were read


class BatchConsumer(Consumer):
    """Faust's consumer on the worker's event loop: a second thread would only contend for the GIL."""

    options: dict[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.positions: dict[TopicPartition, int] = {}  # the next fetch offset of each partition being consumed
        self.has_capacity = asyncio.Event()
        # A fetch that was sent before a small batch is computed would return at once, and its records would be one
        # batch old when their turn came. Unless there is a backlog, the next fetch waits until the pipeline sets this.
        self.may_fetch = asyncio.Event()
        self.undelivered_count = 0  # fetches that are on their way to the agents
        self.requested_topics: set[str] | None = None

    @cached_property
    def kafka(self) -> AIOKafkaConsumer:
        """Created lazily, because Faust also reads the assignment when it stops an app that never started."""
        return AIOKafkaConsumer(partition_assignment_strategy=[self.app.assignor], **self.options)

    async def on_start(self) -> None:
        while True:
            try:
                await self.kafka.start()
                return delay_fetches(self.kafka, self.may_fetch)
            except KafkaConnectionError:  # transient: the broker was reachable at startup
                await asyncio.sleep(1)

    async def on_stop(self) -> None:
        await self.kafka.stop()

    async def subscribe(self, topics: Iterable[str]) -> None:
        self.kafka.subscribe(set(topics), listener=_RebalanceListener(self))

    def request_subscription(self, topics: set[str]) -> None:
        """`subscribe` discards the assignment at once, so it waits for a rebalance, when nothing is using that."""
        self.requested_topics = topics
        self.kafka._coordinator.request_rejoin()

    def assignment(self) -> set[TP]:
        return ensure_TPset(self.kafka.assignment())

    def resume_from_offset(self, tp: TopicPartition, offset: int) -> None:
        self.positions[tp] = offset
        self.kafka.seek(tp, offset)
        self.kafka.resume(tp)

    def set_paused(self, tp: TopicPartition, is_paused: bool) -> None:
        if tp in self.positions and tp in self.kafka.assignment():
            (self.kafka.pause if is_paused else self.kafka.resume)(tp)

    def pause_all_partitions(self) -> None:
        self.positions.clear()
        self.kafka.pause(*self.kafka.assignment())

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        """Yield one message per topic, whose value is a list of `Fetch`."""
        if not self.flow_active:
            await self.can_resume_flow.wait()
        await self.has_capacity.wait()
        records, skipped_partitions = {}, set()
        try:
            try:
                records = await self.kafka.getmany(timeout_ms=250)
            except OffsetOutOfRangeError as error:
                skipped_partitions = await self._seek_to_log_start(error.args[0])
        except KafkaError as error:
            await self._recover_from_error(error)
            return
        if not self.flow_active:  # a rebalance began meanwhile, and will seek back to `positions`
            return
        if 0 < sum(map(len, records.values())) < self.options["max_poll_records"]:
            self.may_fetch.clear()
        fetches_by_topic = defaultdict(list)
        get_partition_state = self.kafka._subscription._assigned_state
        for tp, start in self.positions.items():
            state = get_partition_state(tp)
            if state.has_valid_position and state.position != start:
                self.positions[tp] = state.position
                highwater, is_skipped = state.highwater or 0, tp in skipped_partitions
                fetches_by_topic[tp.topic].append(
                    Fetch(tp, start, state.position, highwater, records.get(tp, []), is_skipped)
                )
        self.undelivered_count = max(self.undelivered_count, 0) + sum(map(len, fetches_by_topic.values()))
        generation = self.app.consumer_generation_id
        for fetches in fetches_by_topic.values():
            if self.flow_active and generation == self.app.consumer_generation_id:
                yield _build_message(fetches, generation)

    async def _seek_to_log_start(self, offsets: dict[TopicPartition, int]) -> set[TopicPartition]:
        """Seek each out-of-range position to the log start, and return the partitions that lost data to retention."""
        log_starts = await self.kafka.beginning_offsets(list(offsets))
        reset_partitions = [
            tp for tp, offset in offsets.items() if self.flow_active and self.positions.get(tp) == offset
        ]
        for tp in reset_partitions:
            self.kafka.seek(tp, log_starts[tp])
        return {tp for tp in reset_partitions if log_starts[tp] > offsets[tp]}

    async def _recover_from_error(self, error: KafkaError) -> None:
        coordinator = self.kafka._coordinator
        is_unauthorized = isinstance(error, GroupAuthorizationFailedError | TopicAuthorizationFailedError)
        if is_unauthorized or coordinator._coordination_task.done():
            raise error
        log.warning("fetch failed, rejoining the consumer group: %s", error)
        coordinator.request_rejoin()  # only a rejoin restarts a heartbeat task that has raised
        await asyncio.sleep(1)

    def _raise_not_implemented(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("only Faust's own commits, recovery and topic creation call this")

    _commit = _getmany = _new_topicpartition = _seek = _to_message = create_topic = earliest_offsets = (
        _raise_not_implemented
    )
    highwater = highwaters = key_partition = position = seek_to_committed = seek_wait = topic_partitions = (
        _raise_not_implemented
    )


def _build_message(fetches: Any, generation: int) -> tuple[TP, Message]:
    """Faust routes the message by the first fetch's partition. Its offset is unused, as Faust commits none."""
    tp = TP(*fetches[0].tp)
    return tp, Message(tp.topic, tp.partition, 0, 0, 0, None, None, fetches, None, 0, 1, generation_id=generation)


class _RebalanceListener(ConsumerRebalanceListener):
    def __init__(self, consumer: BatchConsumer) -> None:
        self._consumer = consumer

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self._consumer.app.on_rebalance_start()
        await self._consumer.on_partitions_revoked(ensure_TPset(revoked))
        if topics := self._consumer.requested_topics:
            self._consumer.requested_topics = None
            await self._consumer.subscribe(topics)

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        consumer = self._consumer
        retained_positions = {tp: offset for tp, offset in consumer.positions.items() if tp in assigned}
        consumer.pause_all_partitions()
        for tp in assigned:
            consumer.kafka.seek(tp, 0)  # or aiokafka would look up offsets even for paused partitions
        for tp, offset in retained_positions.items():
            consumer.resume_from_offset(tp, offset)
        generation = consumer.app.consumer_generation_id = consumer.kafka._coordinator.generation
        await consumer.on_partitions_assigned(ensure_TPset(assigned), generation)
        if consumer.requested_topics:  # during this rebalance, but after its revocation
            consumer.request_subscription(consumer.requested_topics)


class _TablesWithoutRecovery(TableManager):
    async def on_start(self) -> None:
        await self._update_channels()

    def on_partitions_revoked(self, revoked: set[TP]) -> None:
        pass

    async def on_rebalance(self, *args: Any, **kwargs: Any) -> None:
        app: Any = self.app
        app.flow_control.resume()
        app.consumer.resume_flow()
        await app._fetcher.maybe_start()
        app.on_rebalance_end()

    async def wait_until_recovery_completed(self) -> bool:
        return False


class _RawSchema(faust.Schema):
    def loads_value(self, app: Any, message: Message, **kwargs: Any) -> Any:
        return message.value


class BatchApp(faust.App):
    """A Faust app with no web server, no sensors and no producer of Faust's. `options` go to aiokafka's consumer."""

    consumer: BatchConsumer

    class BootStrategy(FaustBootStrategy):
        enable_kafka_producer = enable_web = enable_sensors = False

    def __init__(self, group_id: str, state_directory: Path, url: str, options: dict[str, Any]) -> None:
        super().__init__(
            group_id,
            loop=asyncio.get_running_loop(),
            broker="kafka://",
            store="rocksdb://",
            datadir=state_directory,
            canonical_url=url,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            agent_supervisor=CrashingSupervisor,
            TableManager=_TablesWithoutRecovery,
        )
        self._create_directories()
        # A worker that exceeded max_poll_interval_ms would deadlock: Faust blocks polling until it rejoins the group.
        self.consumer.options = options | {"group_id": group_id, "max_poll_interval_ms": 2**31 - 1}

    def create_batch_topic(self, *names: str) -> Any:
        return self.topic(*names, schema=_RawSchema(), acks=False)

    async def extend_subscription(self, names: Sequence[str], added_names: Sequence[str]) -> None:
        """Add topics to the running agent that reads `names`. Faust itself would wait for 45 seconds to subscribe."""
        channels: Any = self.topics
        for channel in channels:
            if tuple(channel.topics) == tuple(names):
                channel.topics = (*names, *added_names)
        self.consumer.request_subscription(set(await channels._update_indices()))

    def _new_consumer(self) -> BatchConsumer:
        return BatchConsumer(
            self.transport,
            callback=self.topics.on_message,
            on_partitions_revoked=self._on_partitions_revoked,
            on_partitions_assigned=self._on_partitions_assigned,
            loop=self.loop,
            beacon=self.beacon,
        )


def open_databases(table: TableT) -> tuple[dict[int, Any], Callable[[int], Path]]:
    """Return the store's mutable dict of RocksDB databases by partition, and its partition-to-path function."""
    store: Any = table.data
    return store._dbs, store.partition_path
