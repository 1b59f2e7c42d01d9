"""What is retained and what is deleted on a broker that compacts and expires producer ids within seconds."""

import shutil
import time
from contextlib import suppress
from urllib.parse import urlencode

import msgspec
import pytest
from aiokafka import TopicPartition
from aiokafka.errors import ProducerFenced
from confluent_kafka import Producer
from kafka.admin import ConfigResource
from kafka.record import MemoryRecords

from model.records.codec import encode_record
from model.records.record_types import Behaviour, Campaign, Item, User
from offline.data.data_directory import DataDirectory
from offline.data.event_log import EventLog
from streams.archive.copying import archive_topics
from streams.decoding.messages import build_campaign_copy_key
from streams.kafka.changelog_format import EPOCH_KEY, EpochRecord
from streams.kafka.clients import Cluster
from streams.kafka.topics import HEARTBEAT_KEY, create_topics
from streams.settings import ArchiveSettings
from streams.tools.campaigns import read_campaigns
from streams.worker.state.producer import FencingToken, PartitionBatch
from tests.fixtures.brokers import make_unique_topics, read_topic, wait_until
from tests.fixtures.workers import run_with_producer, send_records, wait_until_committed
from tests.support import audit

NOW_MS = int(time.time()) * 1000
EAGER_COMPACTION = {
    "segment.ms": "1000",
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": "2000",
    "min.cleanable.dirty.ratio": "0",
    "delete.retention.ms": "500",
}


@pytest.fixture(scope="module")
def cluster(real_kafka, tmp_path_factory):
    """This broker also has Kafka's default transaction log replication factor, which one node cannot satisfy."""
    properties = {
        "log.cleaner.backoff.ms": "200",
        "producer.id.expiration.ms": "6000",
        "producer.id.expiration.check.interval.ms": "200",
        "transaction.state.log.replication.factor": "3",
    }
    with real_kafka(tmp_path_factory.mktemp("kafka"), properties=properties) as broker:
        yield Cluster(broker.address)


def alter_topics(cluster, topics, streams, configs):
    with cluster.open_admin() as admin:
        admin.alter_configs([ConfigResource("TOPIC", topics.get_name(stream), configs) for stream in streams])


def test_the_catalogue_and_campaigns_survive_partitioning_compaction_and_a_lost_disk(
    cluster, topics, start_worker, bundle, tmp_path
):
    items, topic = bundle.items[:102], topics.get_name("items")
    late_item_id, relisted_item_id = items[100].item_id, items[101].item_id
    expected = {item.item_id: False for item in items[:100]} | {late_item_id: False, relisted_item_id: True}
    send_records(cluster, topics, items)
    producer = Producer({"bootstrap.servers": cluster.broker})  # its partitioner is not Java's
    for index, item in enumerate(items[:100]):
        producer.produce(topic, None if index % 2 else encode_record(Item(item.item_id, available=False)), item.item_id)
    producer.produce(topic, None, relisted_item_id)
    producer.flush()
    time.sleep(0.01)
    send_records(
        cluster,
        topics,
        [Item(late_item_id, time.time(), available=False), Item(late_item_id, NOW_MS - 5000), Item(relisted_item_id)],
    )
    pinned_id = bundle.items[-1].item_id
    pin = Campaign("pin", 2, action="pin", filter={"field": "item_id", "eq": pinned_id})
    send_records(cluster, topics, [pin, Campaign("pin", 1, deleted=True)])

    def read_availability():
        served = worker.wait_until_ready().get_json("/v1/items?" + urlencode([("id", item_id) for item_id in expected]))
        return {item["item_id"]: item.get("available", True) for item in served}

    worker = start_worker()
    assert read_availability() == expected
    worker.wait_until(lambda: len(audit.read_last_values(cluster, topics.get_name("catalogue"))) >= len(expected))
    worker.wait_until(
        lambda: build_campaign_copy_key("pin") in audit.read_last_values(cluster, topics.get_name("campaigns"))
    )
    assert worker.stop() == 0

    def is_compacted():
        for partition in range(topics.partitions):
            producer.produce(topic, encode_record(Item("filler")), "filler", partition)
        producer.flush()
        send_records(cluster, topics, [Campaign("filler", 1, deleted=True)])
        messages = read_topic(cluster, topic)
        return (
            all(message.value for message in messages)
            and sum(message.key == b"pin" for message in read_topic(cluster, topics.get_name("campaigns"))) == 1
            and sum(message.key == late_item_id.encode() for message in messages) == 1
        )

    alter_topics(cluster, topics, ["items", "catalogue", "campaigns"], EAGER_COMPACTION)
    wait_until(is_compacted, poll_interval_s=0.5)
    shutil.rmtree(worker.state_directory)
    worker.start()
    assert read_availability() == expected
    archive_topics(cluster, topics, tmp_path / "data", ArchiveSettings())
    archived = {
        item.item_id: item.available is not False for item in EventLog.from_directory(tmp_path / "data").catalogue
    }
    assert archived == expected | {"filler": True}
    assert worker.get_json("/v1/users/anyone/recommendations")["items"][0]["item_id"] == pinned_id
    assert read_campaigns(cluster, topics).get_record("pin") == pin
    assert any(pin in records for records in DataDirectory(tmp_path / "data").read_records("campaigns"))

    def count_saved_fillers():
        saved = audit.read_last_values(cluster, topics.get_name("catalogue"))
        return sum(key.startswith(b"filler@") and value is not None for key, value in saved.items())

    send_records(cluster, topics, [Item("filler", price=1)])
    worker.wait_until(lambda: count_saved_fillers() == 1)


def test_idle_partitions_compact_deleted_records_and_stay_fenced(cluster, start_worker):
    topics = make_unique_topics(partitions=1)
    create_topics(cluster, topics)
    alter_topics(
        cluster, topics, ["changelog", "recommendations", "feeds"], EAGER_COMPACTION | {"delete.retention.ms": "600000"}
    )
    worker = start_worker(topics=topics, placements='{"home": {"push": true}}')
    send_records(cluster, topics, [Behaviour("quiet", "p", NOW_MS)])
    wait_until_committed(cluster, topics, worker)
    send_records(cluster, topics, [User("quiet", deleted=True)])
    wait_until_committed(cluster, topics, worker)
    deleted_at = time.monotonic()

    def count_copies(stream):
        return sum(message.key.endswith(b"quiet") for message in read_topic(cluster, topics.get_name(stream)))

    worker.wait_until(lambda: list(map(count_copies, ("changelog", "recommendations", "feeds"))) == [2, 1, 1])
    assert audit.read_last_values(cluster, topics.get_name("feeds")) == {b"home:quiet": None, HEARTBEAT_KEY: None}
    assert audit.read_last_values(cluster, topics.get_name("recommendations")) == {b"quiet": None, HEARTBEAT_KEY: None}

    time.sleep(max(deleted_at + 8 - time.monotonic(), 0))  # beyond producer.id.expiration.ms
    epoch = msgspec.json.decode(
        audit.read_last_values(cluster, topics.get_name("changelog"))[EPOCH_KEY], type=EpochRecord
    )

    async def write_as_previous_owner(producer):
        for stream in ("changelog", "recommendations", "feeds"):
            fencing_token = FencingToken(epoch.producer_id, epoch.epoch - 1)
            with pytest.raises(ProducerFenced):
                await producer.send_batches(
                    [PartitionBatch(TopicPartition(topics.get_name(stream), 0), [(b"quiet", b"stale")], fencing_token)]
                )

    run_with_producer(cluster, write_as_previous_owner)


def test_an_emptied_control_batch_blocks_neither_the_worker_nor_the_archive(real_kafka, start_worker, tmp_path):
    with real_kafka(tmp_path / "kafka", properties={"log.cleaner.backoff.ms": "200"}) as broker:
        cluster, topics = Cluster(broker.address), make_unique_topics(partitions=1)
        create_topics(cluster, topics)
        alter_topics(cluster, topics, ["items"], EAGER_COMPACTION)
        options = {"bootstrap.servers": broker.address, "transactional.id": "catalogue-export", "log_level": 0}
        producer = Producer(options)
        producer.init_transactions()
        producer.begin_transaction()
        producer.produce(topics.get_name("items"), encode_record(Item("a", price=1)), "a")
        producer.flush()
        # A new instance aborts that transaction with a higher epoch, whose marker the cleaner keeps as an empty batch.
        Producer(options).init_transactions()

        def has_empty_control_batch():
            send_records(cluster, topics, [Item("a", price=2)])
            segment = tmp_path / "kafka" / "data" / f"{topics.get_name('items')}-0" / f"{0:020}.log"
            with suppress(FileNotFoundError):  # the cleaner is replacing it
                batches = MemoryRecords(segment.read_bytes())
                return any(batch.is_control_batch and not list(batch) for batch in iter(batches.next_batch, None))

        wait_until(has_empty_control_batch, poll_interval_s=0.5)
        worker = start_worker(broker=broker.address, topics=topics).wait_until_ready()
        assert worker.get_json("/v1/items?id=a") == [{"item_id": "a", "price": 2}]
        wait_until_committed(cluster, topics, worker)
        assert archive_topics(cluster, topics, tmp_path / "data", ArchiveSettings()).copied_counts["items"]
