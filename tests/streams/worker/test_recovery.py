"""Recovery from a lost disk, a lost changelog and a broker outage."""

import contextlib
import shutil
import time

from kafka import TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import PolicyViolationError

from model.records.record_types import Behaviour, User
from streams.kafka.clients import Cluster
from streams.kafka.topics import create_topics
from tests.fixtures.brokers import make_unique_topics, wait_until
from tests.fixtures.workers import send_records, wait_until_committed
from tests.support import audit


def make_events_for_day(day):
    return [Behaviour(f"u{index}", f"p{day}", 1_700_000_000 + day * 86_400) for index in range(200)]


def assert_profiles_match(cluster, topics, events):
    assert not audit.find_mismatched_users(
        audit.read_changelog_rows(cluster, topics), audit.compute_expected_rows(events)
    )


def test_the_table_recovers_from_a_lost_disk_and_a_lost_changelog(cluster, topics, start_worker):
    """faust-streaming 596, then 158 and 176. One test, because each part needs the previous part's state."""
    changelog, events = topics.get_name("changelog"), [*make_events_for_day(0), User("u0", 1_750_000_000, deleted=True)]

    def restart_with_events(new_events):
        events.extend(new_events)
        send_records(cluster, topics, new_events)
        worker.start()
        wait_until_committed(cluster, topics, worker.wait_until_ready())
        assert_profiles_match(cluster, topics, events)

    send_records(cluster, topics, events)
    worker = start_worker(worker__session_timeout_s=3)
    wait_until_committed(cluster, topics, worker)
    worker.kill()

    shutil.rmtree(worker.state_directory)
    restart_with_events(make_events_for_day(1))
    assert worker.get_metrics()["tripcast_events_total"] == 200
    assert worker.stop() == 0

    with cluster.open_admin() as admin:
        admin.delete_topics([changelog])
        wait_until(lambda: changelog not in admin.list_topics())
    restart_with_events(make_events_for_day(2))
    assert "belongs to another changelog" in worker.log
    assert audit.read_recommendations(cluster, topics)["u0"][-1] is None
    for lists in audit.read_recommendations(cluster, topics).values():
        sequences = [recommendation.sequence for recommendation in lists if recommendation]
        assert sequences == sorted(set(sequences))
    assert worker.stop() == 0

    with cluster.open_admin() as admin:
        admin.alter_configs([ConfigResource("TOPIC", changelog, {"cleanup.policy": "delete"})])
        wait_until(lambda: try_delete_records(admin, changelog))
    worker.start()
    assert len(worker.wait_until_ready().get_json("/v1/users/u1")["events"]) == 3
    assert "this disk still has them" in worker.log
    assert worker.stop() == 0

    shutil.rmtree(worker.state_directory)
    worker.start()
    assert worker.process.wait(120) == 2
    assert worker.log.splitlines()[-1].startswith(f"error: partition 0 of {changelog} has lost its first records")


def try_delete_records(admin, topic):
    with contextlib.suppress(PolicyViolationError):  # the new policy applies asynchronously
        return admin.delete_records({TopicPartition(topic, 0): 10})


def test_readiness_fails_during_a_broker_outage_and_processing_resumes_after_it(real_kafka, start_worker, tmp_path):
    """faust-streaming 523. With a 3 s session, this outage exceeds every timeout, as 60 s does with the defaults."""
    with real_kafka(tmp_path / "kafka") as kafka:
        cluster, topics = Cluster(kafka.address), make_unique_topics(partitions=2)
        create_topics(cluster, topics)
        worker = start_worker(broker=kafka.address, topics=topics, worker__session_timeout_s=3).wait_until_ready()
        worker.suspend()
        send_records(cluster, topics, make_events_for_day(0))
        kafka.stop()
        worker.resume()
        worker.wait_until(lambda: b"the broker is not responding" in worker.get("/ready")[1])
        time.sleep(5)
        assert [worker.get(path)[0] for path in ("/live", "/ready", "/v1/users/u1")] == [200, 503, 503]
        kafka.start()
        send_records(cluster, topics, make_events_for_day(1))
        wait_until_committed(cluster, topics, worker.wait_until_ready())
        assert_profiles_match(cluster, topics, make_events_for_day(0) + make_events_for_day(1))
