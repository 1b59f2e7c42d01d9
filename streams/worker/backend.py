"""The worker's implementation of the HTTP API's `Backend`: health, metrics and local profiles."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from model.engine import Engine
from model.mapping.mapper import Mapper
from model.records.record_types import Recommendation, Request
from streams.decoding.sources import SourceSet
from streams.kafka.partitioner import compute_partition
from streams.kafka.sender import build_message
from streams.settings import TopicSettings
from streams.web.backend import ModelStatus, Status, UnavailableError
from streams.worker.adapter import BatchApp
from streams.worker.processing.pipeline import Pipeline
from streams.worker.rebalance import RebalanceHandler
from streams.worker.state.producer import BatchProducer, PartitionBatch
from streams.worker.state.table import TableCorruptError

_LIVENESS_TIMEOUT_S = 300  # far above every produce timeout


@dataclass(eq=False)
class WorkerBackend:
    app: BatchApp
    pipeline: Pipeline
    rebalance_handler: RebalanceHandler
    producer: BatchProducer
    topics: TopicSettings
    sources: SourceSet

    def __post_init__(self) -> None:
        self._context = self.pipeline.context
        self._models = self._context.models
        self._metrics_registry = CollectorRegistry()
        ProcessCollector(registry=self._metrics_registry)
        self._metrics_registry.register(self)

    @property
    def models_directory(self) -> Path:
        return self._models.local_directory

    @property
    def mappers(self) -> Mapping[str, Mapper]:
        return self.sources.mappers

    def get_liveness_error(self) -> str | None:
        if self.rebalance_handler.partitions is not None and self._get_iteration_age_s() > _LIVENESS_TIMEOUT_S:
            return f"one batch has taken more than {_LIVENESS_TIMEOUT_S} s"
        return None

    def get_readiness_error(self) -> str | None:
        handler, stall_timeout_s = self.rebalance_handler, self._context.settings.stall_s
        if self.sources.registry.error:
            return f"input is paused: {self.sources.registry.error}"
        if not self._models.ready.is_set():
            return f"no model: {self._models.load_error or self._models.follower.read_error or 'loading'}"
        if self._models.follower.get_fetch_age_s() > min(stall_timeout_s, self._context.settings.session_timeout_s):
            return "the broker is not responding"
        if handler.partitions is None or not handler.is_membership_confirmed():
            return "joining the group"
        if restoring := handler.partitions - (handler.leases.keys() - self._context.table.corrupt_partitions):
            return f"restoring partitions {sorted(restoring)}"
        if max(self._get_iteration_age_s(), self.pipeline.offsets.get_stall_duration_s()) > stall_timeout_s:
            return f"no progress for {stall_timeout_s:g} s"
        return None

    def render_metrics(self) -> bytes:
        return generate_latest(self._metrics_registry)

    def collect(self) -> Iterator[Metric]:
        offsets, pointer = self.pipeline.offsets, self._models.pointer
        yield from self.pipeline.metrics.collect_families()
        yield CounterMetricFamily("tripcast_rewinds", "Seeks back to refetch dropped input.", offsets.rewind_count)
        yield CounterMetricFamily(
            "tripcast_refused_models", "Model bundles that failed to load.", self._models.load_error_count
        )
        yield GaugeMetricFamily("tripcast_lag", "Input offsets not yet processed.", offsets.compute_lag())
        yield GaugeMetricFamily("tripcast_partitions", "Table partitions served.", len(self.rebalance_handler.leases))
        pending_count = self.pipeline.maintenance.sweep.count_pending_partitions()
        yield GaugeMetricFamily(
            "tripcast_sweep_partitions", "Partitions that may hold an outdated list.", pending_count
        )
        yield GaugeMetricFamily(
            "tripcast_ready", "1 when the ready route succeeds.", self.get_readiness_error() is None
        )
        yield GaugeMetricFamily(
            "tripcast_model_store_up", "0 while the models' object store fails.", self._models.is_store_reachable
        )
        model_ages = GaugeMetricFamily("tripcast_model_age_seconds", "Time since training.", labels=["role", "version"])
        for role, version in (("live", pointer.live), ("challenger", pointer.challenger)):
            if version:
                model_ages.add_metric([role, version], time.time() - self._models.get_creation_time_ms(version) / 1000)
        yield model_ages

    def get_status(self) -> Status:
        metrics = self.pipeline.metrics
        p50_ms, p99_ms = metrics.compute_delay_percentiles_ms()
        return Status(
            partitions=sorted(self.rebalance_handler.leases),
            events=metrics.counts["events"],
            lists=metrics.counts["lists"],
            fallbacks=metrics.counts["fallback_lists"],
            dead_letters=metrics.counts["dead_letters"],
            lag=self.pipeline.offsets.compute_lag(),
            delay_p50_ms=p50_ms,
            delay_p99_ms=p99_ms,
            recent_dead_letters=list(metrics.recent_dead_letters),
        )

    def get_model_status(self) -> ModelStatus:
        return ModelStatus(self._models.pointer, self._models.load_error)

    def get_peer_urls(self) -> list[str]:
        return sorted(self.app.assignor.tables_metadata().keys() - {str(self.app.conf.canonical_url)})

    def get_owner_url(self, user_id: str) -> str | None:
        if self.rebalance_handler.partitions is None:
            raise UnavailableError("a rebalance is in progress")
        partition = compute_partition(user_id, self._context.table_partition_count)
        changelog_topic = self.topics.get_name("changelog")
        if partition in self.rebalance_handler.partitions:
            return None
        assignments_by_url = self.app.assignor.table_metadata(changelog_topic)
        for url, assignment in assignments_by_url.items():
            if partition in assignment.get(changelog_topic, ()):
                return url
        raise UnavailableError("two workers advertise the same URL; give each its own http.advertise")

    def get_engine(self, user_id: str | None = None) -> Engine:
        if not self._models.ready.is_set():
            raise UnavailableError("no model is loaded")
        return self._models.get_engine(user_id)

    def get_profile_row(self, user_id: str) -> bytes | None:
        partition, handler = compute_partition(user_id, self._context.table_partition_count), self.rebalance_handler
        if handler.partitions is None or partition not in handler.leases or not handler.is_membership_confirmed():
            raise UnavailableError("this user's partition is still being restored; retry shortly")
        try:
            return self._context.table.get_value(partition, user_id.encode())
        except TableCorruptError:
            raise UnavailableError("this user's partition is being rebuilt; retry shortly") from None

    def recommend(self, request: Request) -> Recommendation:
        user_id = request.user_id
        profile_row = self.get_profile_row(user_id)
        partition = compute_partition(user_id, self._context.table_partition_count)
        sequence = self.rebalance_handler.leases[partition].sequence
        return self.get_engine(user_id).render_recommendations([user_id], [profile_row], [request], sequence)[0]

    async def publish_records(self, stream: str, records: Sequence[Any]) -> None:
        by_partition = defaultdict(list)
        for record in records:
            _, key, value = build_message(record)
            by_partition[compute_partition(key.decode(), self._context.partition_counts[stream])].append((key, value))
        topic = self.topics.get_name(stream)
        try:
            await self.producer.send_batches(
                [
                    PartitionBatch(TopicPartition(topic, partition), messages)
                    for partition, messages in by_partition.items()
                ]
            )
        except KafkaError as error:
            raise UnavailableError(f"the broker did not acknowledge the records: {error}") from None

    def count_skipped_records(self, record_count: int) -> None:
        self.pipeline.metrics.counts["skipped_records"] += record_count

    def _get_iteration_age_s(self) -> float:
        return time.monotonic() - self.pipeline.last_iteration_at
