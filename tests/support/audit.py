"""Reads the workers' output, and computes the expected output offline."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
import rocksdict
from kafka import TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import CoordinatorLoadInProgressError, CoordinatorNotAvailableError, NotCoordinatorError

from model.profiles import profile_rows
from model.profiles.event_batch import EventBatch
from model.records.record_types import Event, Recommendation
from streams.kafka.changelog_format import RESERVED_PREFIX
from streams.kafka.clients import Cluster
from streams.kafka.topics import HEARTBEAT_KEY
from streams.settings import INPUT_STREAMS, TopicSettings
from streams.tools.tail import read_topic_batches


def count_uncommitted(cluster: Cluster, topics: TopicSettings, source_topics: Iterable[str] = ()) -> int:
    """The number of input offsets that the workers have not committed. At 0, every row and list has been written."""
    names = {topics.get_name(stream) for stream in (*INPUT_STREAMS, "forwarded")}.union(source_topics)
    with cluster.open_admin() as admin:
        # Committed offsets are read before end offsets, so that a committed event's forwarded records are counted too.
        try:
            committed = admin.list_group_offsets(topics.prefix)[topics.prefix]
        except CoordinatorLoadInProgressError, CoordinatorNotAvailableError, NotCoordinatorError:  # a new broker
            committed = {}
        descriptions = admin.describe_topics(sorted(names))
        offset_specs = {
            TopicPartition(topic["name"], partition): OffsetSpec.LATEST
            for topic in descriptions
            for partition in range(len(topic["partitions"]))
        }
        end_offsets = admin.list_partition_offsets(offset_specs)
    return sum(end.offset - (committed[tp].offset if tp in committed else 0) for tp, end in end_offsets.items())


def read_last_values(cluster: Cluster, topic: str) -> dict[bytes, bytes | None]:
    """The last value of each key, as after compaction, with tombstones as None."""
    return {message.key: message.value for messages in read_topic_batches(cluster, topic) for message in messages}


def read_changelog_rows(cluster: Cluster, topics: TopicSettings) -> dict[str, bytes]:
    """The table that a worker with an empty disk would restore."""
    return _select_profile_rows(read_last_values(cluster, topics.get_name("changelog")).items())


def read_rocksdb_rows(database_directory: Path) -> dict[str, bytes]:
    """One partition's rows from the RocksDB directory of a stopped worker."""
    with rocksdict.Rdict(str(database_directory), rocksdict.Options(raw_mode=True)) as store:
        return _select_profile_rows(store.items())


def _select_profile_rows(records: Iterable[tuple[bytes, bytes | None]]) -> dict[str, bytes]:
    return {key.decode(): row for key, row in records if key < RESERVED_PREFIX and row is not None}


def read_recommendations(
    cluster: Cluster, topics: TopicSettings, stream: str = "recommendations"
) -> dict[str, list[Recommendation | None]]:
    """Each user's lists in offset order, with tombstones as None."""
    recommendations: dict[str, list[Recommendation | None]] = {}
    decode = msgspec.json.Decoder(Recommendation).decode
    for messages in read_topic_batches(cluster, topics.get_name(stream)):
        for message in messages:
            if message.key != HEARTBEAT_KEY:
                recommendations.setdefault(message.key.decode(), []).append(message.value and decode(message.value))
    return recommendations


def compute_expected_rows(events: Iterable[Event]) -> dict[str, bytes]:
    """Every user's profile row after `events`, which must have timestamps, merged as one batch."""
    batch = EventBatch()
    for event in events:
        batch.add_event(event, event.ts)
    profile_batch, _ = profile_rows.merge_batch(
        profile_rows.ProfileBatch.from_rows([None] * len(batch.user_ids)), *batch.to_arrays()
    )
    return dict(zip(batch.user_ids, profile_batch.to_rows(), strict=True))


def find_mismatched_users(actual: Mapping[str, bytes], expected: Mapping[str, bytes]) -> set[str]:
    """The users who are missing from `actual`, are unexpected in it, or have different entries."""
    mismatched = {
        user_id
        for user_id in actual.keys() & expected.keys()
        if profile_rows.get_entries(actual[user_id]).tobytes() != profile_rows.get_entries(expected[user_id]).tobytes()
    }
    return mismatched | (actual.keys() ^ expected.keys())
