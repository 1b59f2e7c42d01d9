"""Lists that are republished without a triggering event."""

import time

import msgspec

from model.artifacts.registry import Registry
from model.records.record_types import Behaviour, Item, User
from streams.kafka.changelog_format import UNCONFIRMED_KEY
from streams.kafka.partitioner import compute_partition
from tests.fixtures.workers import send_records, wait_until_committed, wait_until_swept
from tests.support import audit

NOW_S = int(time.time())


def test_withdrawals_swaps_and_rollbacks_reach_published_lists(cluster, topics, start_worker, bundle, world, tmp_path):
    registry, users = Registry(tmp_path / "models"), [f"user{index}" for index in range(3000)]
    registry.promote_version(first_version := registry.add_bundle(bundle))
    products = world.products
    events = [
        Behaviour(user, products[index % len(products)].item_id, NOW_S, "buy", products[index % len(products)].category)
        for index, user in enumerate(users)
    ]
    send_records(cluster, topics, [*events, User("gone", deleted=True)])
    worker = start_worker(models=registry.directory, worker__session_timeout_s=3)
    wait_until_committed(cluster, topics, worker)

    def read_last_lists():
        published = audit.read_recommendations(cluster, topics)
        assert not any(published["gone"])
        return {user: published[user][-1] for user in users}

    def find_users_with_item(item_id):
        return {
            user
            for user, recommendation in read_last_lists().items()
            if item_id in [pick.item_id for pick in recommendation.items]
        }

    def wait_for_model(version):
        worker.wait_until(lambda: worker.get_json("/v1/workers")[0]["model"] == version)
        wait_until_swept(worker)
        assert {recommendation.model for recommendation in read_last_lists().values()} == {version}

    before = read_last_lists()
    withdrawn, withdrawn_while_stopped = (pick.item_id for pick in before["user0"].items[-2:])
    affected = find_users_with_item(withdrawn)
    assert 0 < len(affected) < len(users)
    send_records(cluster, topics, [Item(withdrawn, available=False)])
    worker.wait_until(lambda: worker.get_metrics()["tripcast_republished_lists_total"] == len(affected))
    after = read_last_lists()
    assert {user for user in users if after[user] != before[user]} == affected and not find_users_with_item(withdrawn)
    assert all(after[user].sequence > before[user].sequence and len(after[user].items) == 20 for user in affected)

    registry.promote_version(second_version := registry.add_bundle(bundle.with_lhrm_only()))
    wait_for_model(second_version)
    registry.rollback()
    wait_for_model(first_version)

    # After a crash between a sweep step's rows and its lists, only the UNCONFIRMED_KEY record identifies the users.
    assert worker.stop() == 0

    before, affected = read_last_lists(), find_users_with_item(withdrawn_while_stopped)
    unconfirmed = min(set(users) - affected)
    with cluster.open_producer() as producer:
        value, partition = msgspec.json.encode([unconfirmed]), compute_partition(unconfirmed, topics.partitions)
        producer.send(topics.get_name("changelog"), value, UNCONFIRMED_KEY, partition=partition)
    send_records(cluster, topics, [Item(withdrawn_while_stopped, available=False)])
    worker.start()
    wait_until_swept(worker)
    after = read_last_lists()
    assert {user for user in users if after[user] != before[user]} == affected | {unconfirmed}
    assert not find_users_with_item(withdrawn_while_stopped)
