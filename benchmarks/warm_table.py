"""Fills a changelog with typical profile rows directly, which would take hours by sending events."""

import asyncio
import random
import time
from collections.abc import Sequence

import msgspec
from aiokafka import TopicPartition

from model.artifacts.bundle import Bundle
from model.engine import Engine
from model.profiles import entry_format
from model.profiles.event_batch import EventBatch
from model.records.record_types import Behaviour, Event, Location, Travel
from model.settings import Rules
from streams.kafka.changelog_format import FORMAT, LEASE_KEY, ORIGIN_KEY, LeaseRecord
from streams.kafka.clients import Cluster
from streams.kafka.partitioner import compute_partitions
from streams.kafka.record_batches import Message
from streams.settings import TopicSettings
from streams.worker.state.producer import BatchProducer, PartitionBatch

EVENTS_PER_USER = 40
_DISTINCT_PROFILE_COUNT = 2000  # enough that no block on disk holds the same row twice


def generate_event(user_id: str, item_ids: Sequence[str], rng: random.Random, ts: int) -> Event:
    draw = rng.random()
    if draw < 0.7:
        return Behaviour(user_id, f"p{rng.randrange(100_000)}", ts, category=f"c{rng.randrange(50)}")
    if draw < 0.85:
        return Location(user_id, ts, rng.uniform(20, 50), rng.uniform(0, 130))
    return Travel(user_id, rng.choice(item_ids), ts)


def generate_profile_rows(bundle: Bundle) -> list[bytes]:
    rng, now_ms, batch = random.Random(0), time.time_ns() // 1_000_000, EventBatch()
    item_ids = [item.item_id for item in bundle.items]
    for user_index in range(_DISTINCT_PROFILE_COUNT):
        for _ in range(EVENTS_PER_USER):
            batch.add_event(
                generate_event(str(user_index), item_ids, rng, now_ms - rng.randrange(90 * entry_format.DAY_MS)), now_ms
            )
    update = Engine(bundle, Rules()).update_profiles(batch, [None] * _DISTINCT_PROFILE_COUNT, now_ms // 1000)
    return update.profiles.profile_batch.to_rows()


def fill_changelog(cluster: Cluster, topics: TopicSettings, profile_rows: Sequence[bytes], user_count: int) -> None:
    """Assign `profile_rows` round-robin to users `u0` to `u<user_count - 1>`. The changelog must be empty."""
    lease_record = msgspec.json.encode(LeaseRecord(FORMAT, topics.partitions, 0))
    messages_by_partition: list[list[Message]] = [
        [(ORIGIN_KEY, topics.prefix.encode()), (LEASE_KEY, lease_record)] for _ in range(topics.partitions)
    ]
    keys = [b"u%d" % user_index for user_index in range(user_count)]
    for user_index, partition in enumerate(compute_partitions(keys, topics.partitions).tolist()):
        messages_by_partition[partition].append((keys[user_index], profile_rows[user_index % len(profile_rows)]))

    async def send_messages() -> None:
        producer, topic = (
            BatchProducer({"bootstrap_servers": cluster.broker}, "none", 120),
            topics.get_name("changelog"),
        )
        async with producer.kafka:
            await producer.send_batches(
                [
                    PartitionBatch(TopicPartition(topic, partition), messages)
                    for partition, messages in enumerate(messages_by_partition)
                ]
            )

    asyncio.run(send_messages())
