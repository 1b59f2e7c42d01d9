"""One archive run: copies each topic from the checkpointed offsets to its current end offsets."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, timedelta

import polars as pl
from kafka import KafkaConsumer
from kafka.consumer.fetcher import ConsumerRecord

from model.records.record_types import InvalidRecordError
from model.storage.locations import Location
from streams.archive import retention
from streams.archive.deletions import DeletionStates
from streams.archive.rows import (
    ARRIVAL,
    RECOMMENDATIONS,
    STREAM_BY_SOURCE,
    ReceivedRecord,
    build_data_frame,
    build_received_record,
    decode_message,
)
from streams.archive.store import ArchiveStore, open_store, scan_parts
from streams.decoding.registry.client import SchemaRegistry
from streams.decoding.sources import SourceSet, TopicDecoder
from streams.kafka.clients import Cluster
from streams.kafka.reading import Offsets, get_offset_range, read_offset_range
from streams.kafka.topics import get_stream_partition_counts
from streams.settings import BROADCAST_STREAMS, ArchiveSettings, TopicSettings

# Messages are buffered until their values reach this size, which bounds memory and the work repeated after a crash.
COMMIT_BYTES = 64 << 20
_DAY_MS = 86_400_000


@dataclass
class ArchiveReport:
    copied_counts: Counter[str] = field(default_factory=Counter)
    rejected_count: int = 0
    skipped_count: int = 0
    erased_count: int = 0
    expired_count: int = 0
    warnings: list[str] = field(default_factory=list)

    def format_summary(self) -> str:
        streams = ", ".join(f"{count:,} {stream}" for stream, count in self.copied_counts.items() if count)
        counts = f"{self.rejected_count:,} refused, {self.erased_count:,} erased, {self.expired_count:,} expired"
        counts += f", {self.skipped_count:,} skipped" if self.skipped_count else ""
        lines = [f"warning: {warning}" for warning in self.warnings]
        return "\n".join([*lines, f"archived {streams or 'nothing new'}; {counts}"])


def archive_topics(
    cluster: Cluster,
    topics: TopicSettings,
    directory: Location,
    settings: ArchiveSettings,
    now_ms: int | None = None,
    source_set: SourceSet | None = None,
) -> ArchiveReport:
    source_set = source_set or SourceSet()
    sources = [
        source for source, stream in STREAM_BY_SOURCE.items() if stream != RECOMMENDATIONS or settings.lists_days
    ]
    get_stream_partition_counts(cluster, topics, required=sources)
    topic_names = cluster.list_topics() if source_set.mappers else set()
    decoders = {source: source_set.build_decoders(topic_names, source) for source in sources}
    with cluster.open_admin() as admin:
        descriptions = admin.describe_topics(list(set(map(topics.get_name, sources)).union(*decoders.values())))
    topic_ids = {topic["name"]: str(topic.get("topic_id") or topic["name"]) for topic in descriptions}
    with open_store(directory) as store, cluster.open_consumer() as consumer:
        retention.migrate_format(store)
        run = _ArchiveRun(store, consumer, settings, source_set.registry, now_ms or int(time.time() * 1000))
        for source in sources:
            run.copy_topic(source, topics.get_name(source), topic_ids[topics.get_name(source)])
            for topic, decoder in decoders[
                source
            ].items():  # one topic may feed several streams, each at its own offsets
                run.copy_topic(source, topic, f"{topic_ids[topic]}/{source}", decoder)
            if store.checkpoint.erasure_due:
                run.erase_deleted_users()
        run.report.expired_count += retention.expire_rows(store, settings, _convert_epoch_day(run.now_ms // _DAY_MS))
    return run.report


class _ArchiveRun:
    def __init__(
        self,
        store: ArchiveStore,
        consumer: KafkaConsumer,
        settings: ArchiveSettings,
        registry: SchemaRegistry,
        now_ms: int,
    ) -> None:
        self._registry = registry
        self.report = ArchiveReport()
        self.now_ms = now_ms
        self._store = store
        self._consumer = consumer
        self._settings = settings
        self._deletions = DeletionStates(store)
        self._today = _convert_epoch_day(now_ms // _DAY_MS)
        self._buffered_records: dict[int, list[ReceivedRecord]] = defaultdict(list)  # keyed by day of arrival

    def copy_topic(self, source: str, topic: str, checkpoint_key: str, decoder: TopicDecoder | None = None) -> None:
        offsets = self._store.checkpoint.offsets.setdefault(checkpoint_key, {})
        beginning_offsets, end_offsets = get_offset_range(self._consumer, topic)
        buffered_bytes = 0
        start_offsets = self._resolve_start_offsets(source, offsets, beginning_offsets, end_offsets)
        for messages in read_offset_range(self._consumer, start_offsets, end_offsets):
            if decoder:
                decoder.load_schemas(messages)
            for message in messages:
                buffered_bytes += len(message.value or b"")
                # A producer may set any timestamp, or none, and a part dated in the future would never expire.
                arrival_ms = message.timestamp if 0 < message.timestamp < self.now_ms else self.now_ms
                if records := self._decode_message(source, message, arrival_ms, decoder):
                    self._buffered_records[arrival_ms // _DAY_MS] += records
            offsets[messages[-1].partition] = messages[-1].offset + 1
            if buffered_bytes >= COMMIT_BYTES:
                self._commit(source)
                buffered_bytes = 0
        offsets.update({partition.partition: end_offset for partition, end_offset in end_offsets.items()})
        self._commit(source)

    def _decode_message(
        self, source: str, message: ConsumerRecord, arrival_ms: int, decoder: TopicDecoder | None
    ) -> list[ReceivedRecord]:
        if decoder:
            result = decoder.decode_message(message, self.now_ms)
            self.report.rejected_count += len(result.causes)
            self.report.skipped_count += result.skipped_count
            return [build_received_record(record, arrival_ms) for record in result.records]
        try:
            record = decode_message(source, message, arrival_ms, self.now_ms, self._registry)
        except InvalidRecordError:
            self.report.rejected_count += 1
            return []
        return [] if record is None else [record]

    def erase_deleted_users(self) -> None:
        self._deletions = DeletionStates(self._store)
        self.report.erased_count += retention.erase_deleted_users(self._store, self._deletions, self._today)

    def _resolve_start_offsets(
        self, source: str, offsets: dict[int, int], beginning_offsets: Offsets, end_offsets: Offsets
    ) -> Offsets:
        start_offsets = {}
        for partition, beginning_offset in beginning_offsets.items():
            checkpoint_offset, end_offset = offsets.get(partition.partition, beginning_offset), end_offsets[partition]
            partition_label = f"{partition.topic} partition {partition.partition}"
            # On a compacted topic, compaction also advances the beginning offset.
            if checkpoint_offset < beginning_offset and STREAM_BY_SOURCE[source] not in (
                *BROADCAST_STREAMS,
                RECOMMENDATIONS,
            ):
                offset_range = f"{checkpoint_offset} to {beginning_offset - 1}"
                self.report.warnings.append(
                    f"Kafka dropped offsets {offset_range} of {partition_label} before this run"
                )
            elif checkpoint_offset > end_offset:
                self.report.warnings.append(
                    f"{partition_label} was truncated from offset {checkpoint_offset} to {end_offset}"
                )
            start_offsets[partition] = min(max(checkpoint_offset, beginning_offset), end_offset)
        return start_offsets

    def _commit(self, source: str) -> None:
        stream = STREAM_BY_SOURCE[source]
        cutoff_date = retention.get_retention_cutoff(stream, self._settings, self._today)
        for epoch_day, records in sorted(self._buffered_records.items()):
            if _convert_epoch_day(epoch_day) < cutoff_date:
                self.report.expired_count += len(records)
                continue
            rows = self._filter_rows(source, build_data_frame(stream, records))
            self.report.copied_counts[stream] += rows.height
            if rows.height:
                self._store.add_part(stream, _convert_epoch_day(epoch_day), rows)
            if stream == "users" and rows["deleted"].any():
                self._store.checkpoint.erasure_due = True
        self._buffered_records.clear()
        retention.save_erased_timestamps(self._store, self._deletions, self._today)
        self._store.commit()

    def _filter_rows(self, source: str, rows: pl.DataFrame) -> pl.DataFrame:
        if source == "items":
            return rows
        if source == "campaigns":  # the topic has most records twice, because workers copy them
            archived_rows = scan_parts(self._store.list_parts(source), source).collect()
            return rows.unique(maintain_order=True).join(
                archived_rows, on=rows.columns, how="anti", nulls_equal=True, maintain_order="left"
            )
        if source == "catalogue":  # adds only records that were compacted out of the items topic before being read
            archived_keys = scan_parts(self._store.list_parts("items"), "items").select("item_id", ARRIVAL).collect()
            return rows.join(archived_keys, on=["item_id", ARRIVAL], how="anti", maintain_order="left")
        if STREAM_BY_SOURCE[source] != RECOMMENDATIONS:
            self._deletions.add_ahead_events(rows)
        kept_rows = self._deletions.drop_covered_rows(STREAM_BY_SOURCE[source], rows)
        self.report.erased_count += rows.height - kept_rows.height
        return kept_rows


def _convert_epoch_day(epoch_day: int) -> date:
    return date(1970, 1, 1) + timedelta(days=epoch_day)
