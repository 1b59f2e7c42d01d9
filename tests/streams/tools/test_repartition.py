import time

import pytest
from kafka.admin import NewPartitions

from model.errors import UserError
from model.profiles import profile_rows
from model.records.record_types import Behaviour, User
from streams.kafka.partitioner import compute_partition
from streams.kafka.topics import get_stream_partition_counts
from streams.tools import repartition
from tests.fixtures.brokers import read_topic, run_command
from tests.fixtures.workers import send_records, wait_until_committed
from tests.support import audit

NOW = int(time.time())
USERS = [f"user{index}" for index in range(300)]


def make_behaviour_events(product, users=USERS, ts=NOW):
    return [Behaviour(user, product, ts) for user in users]


def test_repartitioning_keeps_profiles_and_deletions_even_if_it_is_interrupted(
    cluster, topics, start_worker, monkeypatch
):
    events = [*make_behaviour_events("first"), *(User(user, NOW + 1, deleted=True) for user in USERS[:50])]
    send_records(cluster, topics, events)
    worker = start_worker()
    wait_until_committed(cluster, topics, worker)
    with pytest.raises(UserError, match="running workers"):
        run_command(cluster, topics, "repartition", "--partitions", 7)
    assert worker.stop() == 0
    with pytest.raises(UserError, match="at least 4"):
        run_command(cluster, topics, "repartition", "--partitions", 3)
    send_records(cluster, topics, unconsumed_events := make_behaviour_events("unread"))

    def crash_after_some_moves(table, key, row):
        if key > b"user2":
            raise KeyboardInterrupt
        return row

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(repartition, "_CHUNK_SIZE", 20)
        patches.setattr(repartition, "_merge_copies", crash_after_some_moves)
        repartition.repartition_table(cluster, topics, 7, print)
    worker.start()
    assert worker.process.wait(120) == 2 and "tripcast repartition --partitions 7" in worker.log
    assert "of 300 rows" in run_command(cluster, topics, "repartition", "--partitions", 7).stdout
    assert [get_stream_partition_counts(cluster, topics)[stream] for stream in ("changelog", "travel", "items")] == [
        7,
        7,
        4,
    ]
    with cluster.open_admin() as admin:
        admin.create_partitions({topics.get_name("recommendations"): NewPartitions(7)})

    worker.start()
    later_events = [
        *make_behaviour_events("first"),
        *make_behaviour_events("later"),
        *(User(user, NOW + 1, deleted=True) for user in USERS[50:100]),
    ]
    wait_until_committed(cluster, topics, worker)
    send_records(cluster, topics, later_events)
    wait_until_committed(cluster, topics, worker)
    assert worker.get_metrics()["tripcast_events_total"] == len(unconsumed_events) + len(later_events)

    def read_live_records(stream):
        last_values = {
            (message.partition, message.key): message.value for message in read_topic(cluster, topics.get_name(stream))
        }
        return {
            (partition, key.decode()): value
            for (partition, key), value in last_values.items()
            if value and key[0] < 255
        }

    rows = read_live_records("changelog")
    assert rows.keys() == {(compute_partition(user, 7), user) for user in USERS}
    assert not audit.find_mismatched_users(
        {user: row for (_, user), row in rows.items()},
        audit.compute_expected_rows(events + unconsumed_events + later_events),
    )
    assert {user for (_, user), row in rows.items() if profile_rows.is_erased(row)} == set(USERS[:100])
    recommendations = read_live_records("recommendations")
    assert {user for _, user in recommendations} == set(USERS[100:])
    for user in USERS[100:]:
        assert (compute_partition(user, 7), user) in recommendations
