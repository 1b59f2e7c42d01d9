"""The placements' pushed feeds, on Apache Kafka."""

import json
import time

import msgspec
from kafka.admin import ConfigResource, NewPartitions
from msgspec.structs import replace

from model.artifacts.registry import Registry
from model.records.record_types import Behaviour, Campaign, Item, User
from streams.kafka.changelog_format import FEED_ROW_PREFIX, UNCONFIRMED_KEY
from streams.kafka.partitioner import compute_partition
from tests.fixtures.brokers import read_topic, run_command
from tests.fixtures.placements import build_engine, compute_expected_lists, read_last_lists
from tests.fixtures.workers import send_records, wait_until_committed, wait_until_swept
from tests.support import audit

NOW_S = int(time.time())
USER_IDS = [f"user:{index}" for index in range(60)]
HOME = {"k": 4, "push": True, "fields": ["title", "description"]}
EMAIL = {"k": 3, "push": True, "filter": {"field": "price", "gte": 100}}


def make_events(world, user_ids=USER_IDS):
    products = zip(user_ids, world.products, strict=False)
    return [Behaviour(user_id, product.item_id, NOW_S, "buy", product.category) for user_id, product in products]


def read_retained_keys(cluster, topics, stream, prefix=b""):
    """The keys, after `prefix`, that have a value on any partition once the topic is compacted."""
    messages = read_topic(cluster, topics.get_name(stream))
    values = {(message.partition, message.key): message.value for message in messages}
    return {key.removeprefix(prefix).decode() for (_, key), value in values.items() if value and key.startswith(prefix)}


def assert_only_retained(cluster, topics, placements, user_ids):
    expected_keys = {f"{name}:{user_id}" for name in placements for user_id in user_ids}
    assert read_retained_keys(cluster, topics, "feeds") == expected_keys
    assert read_retained_keys(cluster, topics, "changelog", FEED_ROW_PREFIX) == expected_keys


def test_pushed_feeds_follow_events_items_campaigns_and_swaps(cluster, topics, start_worker, bundle, world, tmp_path):
    registry, placements = Registry(tmp_path / "models"), {"home": HOME, "email": EMAIL, "search": {}}
    registry.promote_version(registry.add_bundle(bundle))
    engine, events = build_engine(registry.load_live_bundle(), placements), make_events(world)
    rows = audit.compute_expected_rows(events)
    with cluster.open_admin() as admin:
        admin.alter_configs([ConfigResource("TOPIC", topics.get_name("feeds"), {"max.message.bytes": "30000"})])
    send_records(cluster, topics, events)
    worker = start_worker(models=registry.directory, placements=json.dumps(placements))
    wait_until_committed(cluster, topics, worker)

    def compute_expected():
        return compute_expected_lists(engine, rows, "home") | compute_expected_lists(engine, rows, "email")

    def read_feeds():
        return read_last_lists(cluster, topics, "feeds")

    def find_keys_with_item(item_id):
        return {key for key, feed in read_feeds().items() if item_id in [pick.item_id for pick in feed.items]}

    assert read_feeds() == compute_expected()
    assert read_last_lists(cluster, topics, "recommendations") == compute_expected_lists(engine, rows)
    for message in read_topic(cluster, topics.get_name("feeds")):
        assert message.partition == compute_partition(json.loads(message.value)["user_id"], topics.partitions)

    # Neither item is on a default feed, so only the placement's own rows can show that these lists are outdated.
    default_ids = {pick.item_id for feed in compute_expected_lists(engine, rows).values() for pick in feed.items}
    unlisted_items = [item for item in bundle.items if item.item_id not in default_ids and (item.price or 0) >= 100]
    withdrawn, repriced = unlisted_items[:2]
    item_filter = {"field": "item_id", "in": [withdrawn.item_id, repriced.item_id]}
    pin = Campaign("pin", 1, action="pin", count=2, filter=item_filter, placements=["email"])
    engine.campaigns.add_record(pin)
    send_records(cluster, topics, [pin])
    worker.wait_until(lambda: read_feeds() == compute_expected())
    assert find_keys_with_item(withdrawn.item_id) == {f"email:{user_id}" for user_id in USER_IDS}
    for change in (replace(withdrawn, available=False), replace(repriced, price=99)):
        assert find_keys_with_item(change.item_id)
        send_records(cluster, topics, [change])
        worker.wait_until(lambda change=change: not find_keys_with_item(change.item_id))
    published = audit.read_recommendations(cluster, topics, "feeds")
    assert {len(lists) for key, lists in published.items() if key.startswith("home:")} == {1}

    registry.promote_version(registry.add_bundle(bundle.with_lhrm_only()))
    engine = build_engine(registry.load_live_bundle(), placements, [pin])
    engine.catalogue.upsert_items([replace(withdrawn, available=False), replace(repriced, price=99)])
    worker.wait_until(lambda: read_feeds() == compute_expected())

    oversized = Item("long", attributes={"description": "x" * 40_000})
    send_records(cluster, topics, [oversized])
    worker.wait_until(lambda: worker.get_json("/v1/items?id=long"))
    send_records(cluster, topics, [Campaign("long", 1, action="pin", filter={"field": "item_id", "eq": "long"})])
    worker.wait_until(lambda: worker.get_metrics()["tripcast_oversized_lists_total"] == len(USER_IDS))
    assert read_feeds().keys() == {f"email:{user_id}" for user_id in USER_IDS}
    assert worker.log.count("exceeds the feeds topic's max.message.bytes") == 1 and worker.is_ready()


def test_pushed_feeds_survive_changes_of_settings_and_partitions_and_are_erased(
    cluster, topics, start_worker, bundle, models_dir, world
):
    events, (deleted_id, unconfirmed_id, *_) = make_events(world), USER_IDS
    rows = audit.compute_expected_rows(events)
    send_records(cluster, topics, events)
    worker = start_worker(placements=json.dumps({"home": HOME, "email": EMAIL, "old": EMAIL}))
    wait_until_committed(cluster, topics, worker)
    assert worker.stop() == 0

    arguments = "export-user", deleted_id, "--models", models_dir
    export = json.loads(run_command(cluster, topics, *arguments).stdout)
    assert export["profile"]["last_placement_lists"] == {
        feed["placement"]: [pick["item_id"] for pick in feed["items"]] for feed in export["topics"]["feeds"]
    }
    assert export["profile"]["last_placement_lists"].keys() == {"home", "email", "old"}
    tail_lines = run_command(cluster, topics, "tail", "feeds", "--no-follow", "--user", deleted_id).stdout.splitlines()
    assert list(map(json.loads, tail_lines)) == export["topics"]["feeds"]

    # As after a crash between a sweep step's rows and its lists.
    with cluster.open_producer() as producer, cluster.open_admin() as admin:
        partition = compute_partition(unconfirmed_id, topics.partitions)
        producer.send(
            topics.get_name("changelog"), msgspec.json.encode([unconfirmed_id]), UNCONFIRMED_KEY, partition=partition
        )
        admin.create_partitions({topics.get_name("feeds"): NewPartitions(5)})
    assert f"of {len(USER_IDS)} rows" in run_command(cluster, topics, "repartition", "--partitions", 7).stdout
    placements = {"home": HOME | {"k": 2}, "email": EMAIL, "new": {"push": True}}
    worker = start_worker(placements=json.dumps(placements))
    wait_until_swept(worker)
    engine, published = build_engine(bundle, placements), {}
    for message in read_topic(cluster, topics.get_name("feeds")):
        if message.value:
            published.setdefault(message.key.decode(), []).append(json.loads(message.value))
    for name in placements:
        for key, expected in compute_expected_lists(engine, rows, name).items():
            newest = max(published[key], key=lambda feed: feed["sequence"])
            assert newest | {"sequence": 0} == json.loads(msgspec.json.encode(expected))
    assert {key for key in published if key.startswith("email:") and len(published[key]) > 1} == {
        f"email:{unconfirmed_id}"
    }
    assert_only_retained(cluster, topics, placements, USER_IDS)

    # As after a crash between a list and its feed row, so that only the lease record names the removed placement.
    with cluster.open_producer() as producer:
        partition = compute_partition(deleted_id, topics.partitions)
        producer.send(topics.get_name("feeds"), b"{}", f"old:{deleted_id}".encode(), partition=partition)
    deleted_ids = USER_IDS[:30]
    send_records(cluster, topics, [User(user_id, deleted=True) for user_id in deleted_ids])
    wait_until_committed(cluster, topics, worker)
    assert_only_retained(cluster, topics, placements, USER_IDS[30:])
