"""Adds partitions to the table's topics, and moves each profile row to its user's new partition.

Every step is idempotent. Workers reject the changelog until the last step, so an interrupted run can simply be rerun.
"""

import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import batched
from typing import NamedTuple

import msgspec
from kafka.admin import NewPartitions

from model.errors import UserError
from model.profiles import profile_rows
from streams.kafka import changelog_format
from streams.kafka.changelog_format import (
    FEED_ROW_PREFIX,
    FORMAT,
    LEASE_KEY,
    ORIGIN_KEY,
    RESERVED_PREFIX,
    UNCONFIRMED_KEY,
    LeaseRecord,
)
from streams.kafka.clients import Cluster
from streams.kafka.feed_keys import parse_feed_key
from streams.kafka.partitioner import compute_partitions
from streams.kafka.sender import open_producer, wait_for_deliveries
from streams.kafka.topics import create_topics, get_stream_partition_counts
from streams.settings import ALL_STREAMS, USER_INPUT_STREAMS, TopicSettings
from streams.tools.tail import read_topic_batches

_CHUNK_SIZE = 5000
_METADATA_TIMEOUT_S = 60

Record = tuple[int, bytes, bytes | None]  # partition, key, value


class RepartitionReport(NamedTuple):
    row_count: int
    moved_count: int
    grown_topics: list[str]


def repartition_table(
    cluster: Cluster, topics: TopicSettings, partition_count: int, on_progress: Callable[[str], None]
) -> RepartitionReport:
    changelog = topics.get_name("changelog")
    get_stream_partition_counts(cluster, topics, required=["changelog"])
    create_topics(cluster, topics)
    current_counts = get_stream_partition_counts(cluster, topics, required=ALL_STREAMS)
    if partition_count < (min_partition_count := max(current_counts["changelog"], current_counts["forwarded"])):
        raise UserError(
            f"--partitions must be at least {min_partition_count}: Kafka cannot remove a topic's partitions"
        )
    _check_workers_stopped(cluster, topics)
    # An unnamed SQLite database is backed by a temporary file, so memory use does not grow with the table.
    with closing(sqlite3.connect("")) as database:
        on_progress(f"reading {changelog}")
        _load_changelog(cluster, changelog, database)
        lease_records = [
            changelog_format.decode_lease_record(value, changelog) for _, value in _select_by_key(database, LEASE_KEY)
        ]
        table_partition_count = min(
            (lease_record.partitions for lease_record in lease_records), default=current_counts["changelog"]
        )
        grown_topics = _add_partitions(cluster, topics, current_counts, table_partition_count, partition_count)
        feed_partition_counts = {
            count
            for lease_record in lease_records
            for count in changelog_format.collect_feed_partition_counts(lease_record, current_counts["recommendations"])
        }
        with open_producer(cluster, topics) as producer:

            def write_records(records: Iterable[Record]) -> None:
                for chunk in batched(records, _CHUNK_SIZE, strict=False):
                    futures = [
                        producer.send(changelog, value, key, partition=partition) for partition, key, value in chunk
                    ]
                    wait_for_deliveries(producer, futures)

            initialized_partitions = {partition for partition, _ in _select_by_key(database, ORIGIN_KEY)}
            new_partitions = sorted(set(range(partition_count)) - initialized_partitions)
            write_records((partition, ORIGIN_KEY, secrets.token_hex(16).encode()) for partition in new_partitions)
            sequence_limit = max((lease_record.sequence_limit for lease_record in lease_records), default=0)
            lease_record = LeaseRecord(
                FORMAT, table_partition_count, sequence_limit, sorted(feed_partition_counts), time.time()
            )
            for previous in lease_records:
                lease_record.add_placements(previous.placements, previous.placement_partition_counts)
            write_records(
                (partition, LEASE_KEY, msgspec.json.encode(lease_record))
                for partition in new_partitions
                if lease_records
            )
            on_progress("moving rows")
            row_count, moved_count = _move_rows(database, partition_count, write_records)
            _move_unconfirmed_users(database, partition_count, write_records)
            _check_workers_stopped(cluster, topics)
            lease_record.partitions = partition_count
            write_records(
                (partition, LEASE_KEY, msgspec.json.encode(lease_record))
                for partition in range(partition_count)
                if lease_records
            )
    return RepartitionReport(row_count, moved_count, grown_topics)


def _check_workers_stopped(cluster: Cluster, topics: TopicSettings) -> None:
    with cluster.open_admin() as admin:
        members = admin.describe_groups([topics.prefix])[topics.prefix]["members"]
    if members:
        raise UserError(f"the group {topics.prefix} has {len(members)} running workers; stop them first")


def _load_changelog(cluster: Cluster, topic: str, database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE rows (key BLOB, partition INTEGER, value BLOB, PRIMARY KEY (key, partition))")
    initialized_partitions = set()
    for messages in read_topic_batches(cluster, topic):
        if (partition := messages[0].partition) not in initialized_partitions and messages[0].key != ORIGIN_KEY:
            raise UserError(f"partition {partition} of {topic} has lost its first records, so its rows are incomplete")
        initialized_partitions.add(partition)
        records = ((message.key, message.partition, message.value) for message in messages)
        database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", records)
    database.execute("DELETE FROM rows WHERE value IS NULL")


def _select_by_key(database: sqlite3.Connection, key: bytes) -> list[tuple[int, bytes]]:
    return database.execute("SELECT partition, value FROM rows WHERE key = ?", (key,)).fetchall()


def _add_partitions(
    cluster: Cluster,
    topics: TopicSettings,
    current_counts: dict[str, int],
    table_partition_count: int,
    partition_count: int,
) -> list[str]:
    """Input topics with a custom name or partition count may have another owner, so they are not altered.

    Workers forward their records instead.
    """
    default_inputs = [
        stream
        for stream in USER_INPUT_STREAMS
        if getattr(topics, stream) is None and current_counts[stream] == table_partition_count
    ]
    streams = [
        stream for stream in ("changelog", "forwarded", *default_inputs) if current_counts[stream] < partition_count
    ]
    if streams:
        with cluster.open_admin() as admin:
            admin.create_partitions({topics.get_name(stream): NewPartitions(partition_count) for stream in streams})
    deadline = time.monotonic() + _METADATA_TIMEOUT_S
    while get_stream_partition_counts(cluster, topics)["changelog"] < partition_count:
        if time.monotonic() > deadline:
            raise UserError(f"Kafka did not report the new partitions within {_METADATA_TIMEOUT_S} s; run this again")
        time.sleep(0.2)
    return list(map(topics.get_name, streams))


def _move_rows(
    database: sqlite3.Connection, partition_count: int, write_records: Callable[[Iterable[Record]], None]
) -> tuple[int, int]:
    """Return the user count and the move count. A row is deleted from its old partition after the new one has it."""
    moved_count = 0
    cursor = database.execute(
        "SELECT partition, key, value FROM rows WHERE key < ? OR key BETWEEN ? AND ? ORDER BY key",
        (RESERVED_PREFIX, FEED_ROW_PREFIX, FEED_ROW_PREFIX + b"\xff"),
    )
    while chunk := cursor.fetchmany(_CHUNK_SIZE):
        user_keys = [
            key if key < RESERVED_PREFIX else parse_feed_key(key.removeprefix(FEED_ROW_PREFIX))[1]
            for _, key, _ in chunk
        ]
        targets = compute_partitions(user_keys, partition_count).tolist()
        moves = [
            (source, target, key, profile_row)
            for (source, key, profile_row), target in zip(chunk, targets, strict=True)
            if source != target
        ]
        write_records((target, key, _merge_copies(database, key, profile_row)) for _, target, key, profile_row in moves)
        write_records((source, key, None) for source, _, key, _ in moves)
        moved_count += sum(key < RESERVED_PREFIX for _, _, key, _ in moves)
    (row_count,) = database.execute("SELECT COUNT(DISTINCT key) FROM rows WHERE key < ?", (RESERVED_PREFIX,)).fetchone()
    return row_count, moved_count


def _merge_copies(database: sqlite3.Connection, key: bytes, profile_row: bytes) -> bytes:
    """If partitions were added manually, a worker may have created a second row for the user."""
    for _, other_row in _select_by_key(database, key):
        if other_row != profile_row:
            profile_row = profile_rows.merge_entries(
                profile_row, profile_rows.get_stored_entries(other_row), int(time.time())
            )
    return profile_row


def _move_unconfirmed_users(
    database: sqlite3.Connection, partition_count: int, write_records: Callable[[Iterable[Record]], None]
) -> None:
    stored_records = _select_by_key(database, UNCONFIRMED_KEY)
    user_ids = sorted({user_id for _, value in stored_records for user_id in msgspec.json.decode(value)})
    by_partition: dict[int, list[str]] = {}
    for user_id, target in zip(
        user_ids, compute_partitions(list(map(str.encode, user_ids)), partition_count).tolist(), strict=True
    ):
        by_partition.setdefault(target, []).append(user_id)
    write_records(
        (partition, UNCONFIRMED_KEY, msgspec.json.encode(partition_user_ids))
        for partition, partition_user_ids in by_partition.items()
    )
    write_records(
        (partition, UNCONFIRMED_KEY, None) for partition, _ in stored_records if partition not in by_partition
    )
