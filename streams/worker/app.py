"""Assembles the Faust app, and runs it until a shutdown signal or a fatal error."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiokafka.errors import KafkaError
from faust.types import StreamT
from filelock import FileLock, Timeout

from model.artifacts.registry import Registry
from model.errors import UserError
from model.mapping.settings import Sources
from model.settings import Placement, Rules
from model.storage.locations import Location
from streams.decoding.recommendations import RecommendationEncoder, build_recommendation_encoder
from streams.decoding.sources import SourceSet, TopicDecoder
from streams.kafka.clients import Cluster
from streams.kafka.connection import build_client_arguments
from streams.kafka.limits import BrokerLimits, read_limits
from streams.kafka.topics import create_topics, get_stream_partition_counts
from streams.settings import (
    ALL_STREAMS,
    INPUT_STREAMS,
    LIST_STREAMS,
    HttpSettings,
    KafkaSettings,
    SchemaRegistrySettings,
    TopicSettings,
    WorkerSettings,
)
from streams.web.listener import bind_listener
from streams.web.server import start_server
from streams.worker.adapter import BatchApp, Fetch
from streams.worker.backend import WorkerBackend
from streams.worker.processing.batch import BatchContext
from streams.worker.processing.forwarding import SourceReader
from streams.worker.processing.pipeline import Pipeline
from streams.worker.processing.placement_feeds import build_placement_feeds, count_feed_items
from streams.worker.processing.throttle import OutputThrottle
from streams.worker.processing.writer import BatchWriter
from streams.worker.rebalance import RebalanceHandler
from streams.worker.serving.catalogue import CatalogueFollower
from streams.worker.serving.models import ModelManager
from streams.worker.state.changelog import Changelog, PartitionLease
from streams.worker.state.producer import BatchProducer
from streams.worker.state.table import ProfileTable

log = logging.getLogger(__name__)

_LIMITS_REFRESH_INTERVAL_S = 300
_PATTERN_REFRESH_INTERVAL_S = 10
_MAX_ITEMS_PER_BATCH = 200_000  # summed over its lists; bounds its time and memory for any `k`


@dataclass(frozen=True)
class WorkerConfig:
    """The settings that a worker needs. The command copies each field from the top-level setting of the same name."""

    broker: str
    models: Location
    state: Path
    categories: Collection[str] | None
    sources: Sources
    kafka: KafkaSettings
    schema_registry: SchemaRegistrySettings
    topics: TopicSettings
    worker: WorkerSettings
    http: HttpSettings
    rules: Rules
    placements: Mapping[str, Placement]


@dataclass(frozen=True)
class _ClusterState:
    """What a worker reads from the broker and the schema registry before it starts."""

    partition_counts: dict[str, int]  # by stream
    limits: BrokerLimits
    topic_names: set[str]
    encoders: dict[str, RecommendationEncoder]  # by stream


async def run_worker(config: WorkerConfig) -> None:
    """SIGTERM and SIGINT stop the worker cleanly."""
    with _lock_state_directory(config.state):
        asyncio.get_running_loop().set_exception_handler(_handle_loop_exception)
        listener = bind_listener(config.http)
        cluster = Cluster(config.broker, config.kafka)
        sources = SourceSet(config.sources, config.topics, config.schema_registry)
        cluster_state = await asyncio.to_thread(_prepare_topics, cluster, config, sources)
        worker = Worker(config, cluster, sources, cluster_state, listener.url)
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, worker.stopping.set)
        try:
            await worker.producer.kafka.start()
        except KafkaError as error:
            raise UserError(f"cannot connect to Kafka at {config.broker}: {error}") from None
        http_server = await start_server(worker.backend, config.http, listener)
        log.info("listening on %s", listener.url)
        try:
            await worker.run()
        finally:
            await http_server.cleanup()


class Worker:
    def __init__(
        self, config: WorkerConfig, cluster: Cluster, sources: SourceSet, cluster_state: _ClusterState, url: str
    ) -> None:
        partition_counts, limits = cluster_state.partition_counts, cluster_state.limits
        placement_feeds = build_placement_feeds(config.placements)
        max_user_count = max(_MAX_ITEMS_PER_BATCH // count_feed_items(config.rules, placement_feeds), 1)
        batch_events = min(config.worker.batch_events, max_user_count)
        topics, settings = config.topics, config.worker.model_copy(update={"batch_events": batch_events})
        self._cluster, self._topics, self._sources = cluster, topics, sources
        connection = build_client_arguments(config.kafka, config.broker, is_async=True) | {"client_id": "tripcast"}
        self.stopping = asyncio.Event()
        self._failure: BaseException | None = None
        self._session_timeout_s = settings.session_timeout_s
        self.app = app = BatchApp(topics.prefix, config.state, url, connection | _build_consumer_options(settings))
        changelog_topic = app.create_batch_topic(topics.get_name("changelog"))
        faust_table = app.Table("profiles", key_type=bytes, value_type=bytes, changelog_topic=changelog_topic)
        self.table = ProfileTable(faust_table, settings.store_memory_mb)
        self.producer = BatchProducer(connection, settings.compression, settings.session_timeout_s, limits)
        leases: dict[int, PartitionLease] = {}
        follower = CatalogueFollower(topics, connection, self.producer, lambda: 0 in leases, sources.registry)
        follower.source_decoders = sources.build_decoders(cluster_state.topic_names, "items")
        self.models = ModelManager(Registry(config.models), config.rules, config.placements, follower, config.state)
        throttle = OutputThrottle(settings.min_interval_s)
        context = BatchContext(
            self.table,
            self.models,
            leases,
            throttle,
            settings,
            config.categories,
            partition_counts,
            cluster_state.encoders,
            placement_feeds,
        )
        self._source_reader = SourceReader(connection)
        self.pipeline = Pipeline(
            context, app.consumer, BatchWriter(context, self.producer, topics), self._source_reader, sources.registry
        )
        changelog = Changelog(
            topics.get_name("changelog"),
            partition_counts["changelog"],
            partition_counts["recommendations"],
            self.table,
            self.producer,
            connection,
            must_verify_fencing=settings.require_fencing and not cluster.is_embedded,
            pushed_placements=placement_feeds,
            placement_partition_count=partition_counts["feeds"],
        )
        self.rebalance_handler = RebalanceHandler(app, self.pipeline, changelog, leases, topics, self._stop_with_error)
        self.backend = WorkerBackend(app, self.pipeline, self.rebalance_handler, self.producer, topics, sources)
        for stream in (*INPUT_STREAMS, "forwarded"):
            self._add_agent(stream, topics.get_name(stream))
        self._source_decoders: dict[str, TopicDecoder] = sources.build_decoders(cluster_state.topic_names)
        if self._source_decoders or sources.has_patterns:
            self._add_source_agent()
        app.on_partitions_assigned.connect(self._on_assigned)
        app.on_partitions_revoked.connect(self._on_revoked)

    def _add_agent(self, stream: str, topic: str) -> None:
        @self.app.agent(self.app.create_batch_topic(topic), name=stream)
        async def consume_fetches(messages: StreamT[list[Fetch]]) -> None:
            async for fetches in messages:
                for fetch in fetches:
                    self.pipeline.accept_fetch(
                        stream, fetch, self.rebalance_handler.table_partition_by_input.get(fetch.tp)
                    )

    def _add_source_agent(self) -> None:
        log.info("reading the source topics %s", list(self._source_decoders))

        @self.app.agent(self.app.create_batch_topic(*self._source_decoders), name="sources")
        async def consume_source_fetches(messages: StreamT[list[Fetch]]) -> None:
            async for fetches in messages:
                for fetch in fetches:
                    table_partition = self.rebalance_handler.table_partition_by_input.get(fetch.tp)
                    self.pipeline.accept_source_fetch(self._source_decoders[fetch.tp.topic], fetch, table_partition)

    async def _watch_patterns(self) -> None:
        """Subscribe to each new topic that a source's pattern matches."""
        while True:
            await asyncio.sleep(_PATTERN_REFRESH_INTERVAL_S)
            try:
                # A topic that has been deleted stays subscribed, in case it is created again.
                topic_names = await asyncio.to_thread(self._cluster.list_topics) | self._source_decoders.keys()
                decoders = self._sources.build_decoders(topic_names)
            except UserError as error:
                log.warning("cannot look for new source topics: %s", error)
                continue
            added_names = sorted(decoders.keys() - self._source_decoders.keys())
            if added_names and self.rebalance_handler.partitions is not None:
                log.info("reading the new source topics %s", added_names)
                previous_names = list(self._source_decoders)
                self._source_decoders |= {name: decoders[name] for name in added_names}
                if any("items" in decoders[name].streams for name in added_names):
                    self.models.follower.source_decoders = self._sources.build_decoders(topic_names, "items")
                await self.app.extend_subscription(previous_names, added_names)

    async def _on_assigned(self, *_: Any, **__: Any) -> None:
        if not self.stopping.is_set():
            await self.rebalance_handler.start_assignment()

    async def _on_revoked(self, *_: Any, **__: Any) -> None:
        await self.rebalance_handler.stop_assignment()

    async def run(self) -> None:
        coroutines = [
            self.models.watch_pointer(),
            self.models.follower.run(),
            self._refresh_limits(),
            self._run_faust(),
        ]
        coroutines += [
            self.pipeline.schema_waits.run(),
            *([self._watch_patterns()] if self._sources.has_patterns else ()),
        ]
        tasks = list(map(asyncio.create_task, coroutines))
        for task in tasks:
            task.add_done_callback(self._on_task_done)
        await self.stopping.wait()
        await self.rebalance_handler.stop_assignment()
        for task in tasks:
            task.cancel()
        # With the broker unreachable, leaving the group and flushing would block indefinitely.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._session_timeout_s / 2):
                await self.app.stop()
                close_coroutines = self.producer.kafka.stop(), self._source_reader.close()
                await asyncio.gather(*tasks, *close_coroutines, return_exceptions=True)
        self.table.close_all_except(())
        if isinstance(self._failure, KafkaError):
            raise UserError(f"Kafka rejected the worker: {self._failure}") from self._failure
        if self._failure:
            raise self._failure
        metric_counts = self.pipeline.metrics.counts
        log.info("stopped after %d events and %d lists", metric_counts["events"], metric_counts["lists"])

    async def _refresh_limits(self) -> None:
        while True:
            await asyncio.sleep(_LIMITS_REFRESH_INTERVAL_S)
            with contextlib.suppress(UserError):  # readiness reports an outage
                self.producer.limits = await asyncio.to_thread(read_limits, self._cluster, self._topics)

    async def _run_faust(self) -> None:
        await self.models.ready.wait()  # a worker with no model must not take partitions from the others
        await self.app.start()
        await self.app.wait_until_stopped()
        raise self.app.crash_reason or RuntimeError("Faust stopped unexpectedly")

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._stop_with_error(task.exception())

    def _stop_with_error(self, error: BaseException | None) -> None:
        self._failure = self._failure or error
        self.stopping.set()


def _handle_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """During an outage, each of aiokafka's abandoned requests would log a traceback."""
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


def _build_consumer_options(settings: WorkerSettings) -> dict[str, Any]:
    session_timeout_ms = int(settings.session_timeout_s * 1000)
    return {
        "enable_auto_commit": False,
        "auto_offset_reset": "none",  # so that input lost to retention is detected
        "isolation_level": "read_committed",
        "session_timeout_ms": session_timeout_ms,
        "heartbeat_interval_ms": min(session_timeout_ms // 4, 500),  # also bounds the delay in detecting a rebalance
        "rebalance_timeout_ms": 2 * session_timeout_ms,
        "request_timeout_ms": 3 * session_timeout_ms,
        "metadata_max_age_ms": 30_000,
        "max_poll_records": settings.batch_events,
        "max_partition_fetch_bytes": 256 << 10,
        "fetch_max_bytes": 4 << 20,
        "fetch_max_wait_ms": 100,  # a resumed partition waits for the in-flight fetch
    }


@contextlib.contextmanager
def _lock_state_directory(state_directory: Path) -> Iterator[None]:
    state_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(state_directory / "worker.lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another worker is using {state_directory}; give each its own --state directory") from None
    with lock:
        yield


def _prepare_topics(cluster: Cluster, config: WorkerConfig, sources: SourceSet) -> _ClusterState:
    """Create the missing topics, and register the schema of the lists."""
    topics = config.topics
    create_topics(cluster, topics)
    partition_counts = get_stream_partition_counts(cluster, topics, required=ALL_STREAMS)
    if partition_counts["forwarded"] != partition_counts["changelog"]:
        raise UserError(
            f"{topics.get_name('forwarded')} needs the changelog's {partition_counts['changelog']} partitions;"
            " stop every worker and run `tripcast repartition"
            f" --partitions {max(partition_counts['forwarded'], partition_counts['changelog'])}`"
        )
    encoders = {
        stream: build_recommendation_encoder(sources.registry, config.worker.list_format, topics.get_name(stream))
        for stream in LIST_STREAMS
        if stream != "feeds" or any(placement.push for placement in config.placements.values())
    }
    topic_names = cluster.list_topics() if sources.mappers else set()
    return _ClusterState(partition_counts, read_limits(cluster, topics), topic_names, encoders)
