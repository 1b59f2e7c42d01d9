"""Small message size limits, expensive requests, input lost to retention and a corrupt disk."""

import time

import msgspec
import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource

from model.records.codec import encode_record
from model.records.record_types import Behaviour, DeadLetter, Item, Request
from streams.kafka.partitioner import compute_partition
from streams.settings import ALL_STREAMS
from tests.fixtures.brokers import read_topic
from tests.fixtures.workers import send_records, wait_until_committed, wait_until_swept
from tests.support import audit

NOW_S = int(time.time())


@pytest.mark.parametrize("is_known_at_start", [True, False])
def test_a_small_max_message_bytes_is_respected(cluster, topics, start_worker, is_known_at_start):
    worker = None if is_known_at_start else start_worker().wait_until_ready()
    with cluster.open_producer() as producer, cluster.open_admin() as admin:
        limit_config = {"max.message.bytes": "20000"}
        admin.alter_configs(
            [
                ConfigResource("TOPIC", topics.get_name(stream), limit_config)
                for stream in set(ALL_STREAMS) - {"location"}
            ]
        )
        producer.send(topics.get_name("location"), b"x" * 60_000)
    events = [Behaviour(f"user{index}", f"p{index}", NOW_S) for index in range(3000)]
    send_records(cluster, topics, [*events, Request("user0", "too long", k=500), Request("user0", "short")])
    wait_until_committed(cluster, topics, worker := worker or start_worker())

    assert not audit.find_mismatched_users(
        audit.read_changelog_rows(cluster, topics), audit.compute_expected_rows(events)
    )
    assert len(audit.read_recommendations(cluster, topics)) == len(events)
    assert {response.request_id for response in audit.read_recommendations(cluster, topics, "responses")["user0"]} == {
        "short"
    }
    messages = read_topic(cluster, topics.get_name("dead-letter"))
    causes = {msgspec.json.decode(message.value, type=DeadLetter).cause for message in messages}
    assert len(causes) == 2 and any("max.message.bytes" in cause for cause in causes)
    assert ("reacquiring the partition leases" in worker.log) != is_known_at_start


def test_a_burst_of_expensive_requests_neither_evicts_the_worker_nor_blocks_events(cluster, topics, start_worker):
    send_records(cluster, topics, [Item(f"hotel {index}", place="Megacity") for index in range(40_000)])
    worker = start_worker(worker__session_timeout_s=3).wait_until_ready()
    wait_until_committed(cluster, topics, worker)
    memory_before = worker.get_metrics()["process_resident_memory_bytes"]
    send_records(cluster, topics, [Request(f"user{index}", k=500, place="Megacity") for index in range(100_000)])
    worker.wait_until(lambda: worker.get_metrics()["tripcast_requests_total"] > 100)
    send_records(cluster, topics, [Behaviour("shopper", "p", NOW_S)])
    worker.wait_until(lambda: worker.get_metrics()["tripcast_events_total"] == 1)
    assert worker.get_metrics()["tripcast_requests_total"] < 4000  # one batch, if bounded by count alone
    time.sleep(4)  # beyond the session timeout
    assert worker.log.count("assigned partitions") == 1 and worker.is_ready()
    assert worker.get_metrics()["process_resident_memory_bytes"] < memory_before + (200 << 20)
    assert audit.count_uncommitted(cluster, topics) >= 100_000 - worker.get_metrics()["tripcast_requests_total"]


def test_input_lost_to_retention_is_reported_and_flipped_bits_are_repaired(cluster, topics, start_worker):
    events = [Behaviour(f"user{index}", f"p{index}", NOW_S) for index in range(2000)]
    send_records(cluster, topics, events)
    worker = start_worker()
    wait_until_committed(cluster, topics, worker)
    assert worker.stop() == 0

    topic, partition = topics.get_name("behaviour"), compute_partition("late", topics.partitions)
    with cluster.open_producer() as producer, cluster.open_admin() as admin:
        for index in range(10):
            last_metadata = producer.send(
                topic, encode_record(Behaviour("late", f"p{index}", NOW_S)), partition=partition
            ).get()
        admin.delete_records({TopicPartition(topic, partition): last_metadata.offset - 2})
    for file in worker.state_directory.rglob("*.sst"):
        content = bytearray(file.read_bytes())
        content[len(content) // 3] ^= 0x55
        file.write_bytes(content)

    worker.start()
    worker.wait_until(lambda: worker.log.count("corrupt on disk, so it will be rebuilt") >= topics.partitions)
    wait_until_swept(worker)
    wait_until_committed(cluster, topics, worker)
    assert f"removed 7 offsets of {topic} partition {partition}" in worker.log
    assert worker.get_metrics()["tripcast_skipped_offsets_total"] == 7
    assert worker.stop() == 0 and "Traceback" not in worker.log
    rows = {
        user: row
        for path in worker.state_directory.rglob("profiles-*.db")
        for user, row in audit.read_rocksdb_rows(path).items()
    }
    assert not audit.find_mismatched_users(
        rows, audit.compute_expected_rows([*events, *(Behaviour("late", f"p{index}", NOW_S) for index in (7, 8, 9))])
    )
