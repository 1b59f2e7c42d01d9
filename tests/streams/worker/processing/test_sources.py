"""One worker on Apache Kafka and Apicurio Registry, with the sources of docs/sources.md. Tests use distinct users."""

import json
import random
import re
import shlex
import time
import tomllib
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from model.records.codec import encode_record
from model.records.record_types import Behaviour, Item, Location, Recommendation, Travel
from offline.data.data_directory import DataDirectory
from streams.decoding.recommendations import convert_to_json
from streams.decoding.registry.client import SchemaRegistry
from streams.kafka.topics import create_topics
from streams.settings import ALL_STREAMS, SchemaRegistrySettings
from tests.fixtures.brokers import make_unique_topics, read_topic, run_command
from tests.fixtures.harness import Harness
from tests.fixtures.registries import build_avro_schema, build_avro_serializer, create_source_topics, produce_messages
from tests.fixtures.workers import send_records, wait_until_committed, wait_until_swept
from tests.streams.web.calls import send_request
from tests.support import audit
from tests.support.http_mocks import RegistryGateway, build_basic_authorization, serve_http
from tests.support.mapping import map_records
from tests.support.workers import WorkerProcess
from tripcast.settings import Settings

PAGE = (Path(__file__).parents[4] / "docs/sources.md").read_text()
TOML_EXAMPLES, JSON_EXAMPLES, COMMAND_EXAMPLES = (
    re.findall(rf"(?s)```{language}\n(.*?)```", PAGE) for language in ("toml", "json", "sh")
)
CUSTOMER_SOURCES = """
[sources.customers]
topic = "db.public.customers"
stream = "users"
preset = "debezium"
fields = { user_id = "value.id", attributes = "value" }

[sources.homes]
topic = "db.public.customers"
stream = "location"
preset = "debezium"
when = "value.y"
fields = { user_id = "value.id", ts = "envelope.ts_ms", lat = "value.y", lon = "value.x" }
"""
# Some have the table's 4 partitions, and some do not.
PARTITION_COUNTS = {"segment.events": 4, "pings.ios": 3, "db.public.hotels": 2, "db.public.customers": 4, "orders": 1}
PING_SCHEMA = build_avro_schema(
    "Ping",
    device=build_avro_schema("Device", owner="string"),
    at={"type": "long", "logicalType": "timestamp-millis"},
    y="double",
    x="double",
)
NOW_MS, DAY_MS = int(time.time()) * 1000, 86_400_000


@dataclass
class SourceHarness(Harness):
    gateway: RegistryGateway
    env: dict[str, str]

    def produce_messages(self, topic, *messages):
        produce_messages(self.cluster, topic, messages)
        wait_until_committed(self.cluster, self.topics, self.worker, [topic])

    def run_command(self, *arguments):
        return run_command(self.cluster, self.topics, *arguments, **self.env)


@pytest.fixture(scope="module")
def harness(cluster, models_dir, registry_url, tmp_path_factory):
    directory, topics = tmp_path_factory.mktemp("sources"), make_unique_topics()
    (directory / "tripcast.toml").write_text("".join(TOML_EXAMPLES[:2]) + CUSTOMER_SOURCES)
    create_topics(cluster, topics)
    create_source_topics(cluster, PARTITION_COUNTS)
    gateway = RegistryGateway(registry_url, [build_basic_authorization("key", "registry-secret")])
    with serve_http(gateway) as url:
        settings = {"URL": url, "USERNAME": "key", "PASSWORD": "registry-secret", "TIMEOUT_S": "60"}
        env = {f"TRIPCAST_SCHEMA_REGISTRY__{name}": value for name, value in settings.items()}
        env["TRIPCAST_CONFIG"] = str(directory / "tripcast.toml")
        state_directory = directory / "state"
        with WorkerProcess(
            cluster.broker, topics, models_dir, state_directory, env, worker__list_format="avro"
        ) as worker:
            yield SourceHarness(cluster, topics, worker.wait_until_ready(), gateway, env)


@pytest.fixture(scope="module")
def encode_ping(registry_client):
    def encode(user_id, ts, lat, lon, schema=PING_SCHEMA):
        serialize = build_avro_serializer(registry_client, "pings", schema)
        return serialize({"device": {"owner": user_id}, "at": ts, "y": lat, "x": lon})

    return encode


def build_track_call(user_id, ts, event, properties):
    timestamp = datetime.fromtimestamp(ts / 1000, UTC).isoformat()
    return {"type": "track", "event": event, "userId": user_id, "timestamp": timestamp, "properties": properties}


def build_change(operation, row, ts=NOW_MS):
    before, after = (row, None) if operation == "d" else (None, row)
    return {"id": row["id"]}, {"before": before, "after": after, "source": {}, "op": operation, "ts_ms": ts}


def test_the_pages_settings_are_valid_and_its_message_gives_its_records():
    settings = [Settings(**tomllib.loads(example)) for example in TOML_EXAMPLES]
    assert [example.kafka.sasl_mechanism for example in settings[2:]] == ["OAUTHBEARER", "AWS_MSK_IAM"]
    records = map_records(dict(settings[1].sources["orders"]), json.loads(JSON_EXAMPLES[0]))
    assert [json.loads(encode_record(record)) for record in records] == list(
        map(json.loads, JSON_EXAMPLES[1].splitlines())
    )


def test_segment_json_avro_locations_and_a_debezium_catalogue_give_the_same_lists_as_native_records(
    harness, cluster, topics, start_worker, world, encode_ping, registry_url, tmp_path
):
    native_worker, generator = start_worker(), random.Random(0)
    user_ids, events, calls, pings = [f"same-{index}" for index in range(30)], [], [], []
    for user_id in user_ids:
        viewed, *bought = generator.sample(world.products, 4)
        ts, lat, lon = NOW_MS - generator.randrange(1, 5) * DAY_MS, generator.uniform(35, 55), generator.uniform(0, 20)
        events += [Behaviour(user_id, viewed.item_id, ts, "view", viewed.category), Location(user_id, ts, lat, lon)]
        events += [Behaviour(user_id, product.item_id, ts + 1000, "buy", product.category) for product in bought]
        first, *others = ({"product_id": item.item_id, "category": item.category} for item in (viewed, *bought))
        calls += [
            build_track_call(user_id, ts, "Product Viewed", first),
            build_track_call(user_id, ts, "Product Removed", first),
            build_track_call(user_id, ts + 1000, "Order Completed", {"products": others}),
        ]
        pings.append((None, encode_ping(user_id, ts, lat, lon)))
    popular_items = harness.worker.get_json("/v1/users/nobody/recommendations")["items"]
    withdrawn_id, moved_id = (item["item_id"] for item in popular_items[:2])
    items = [Item(item_id, title="Alba", place="Atlantis", price=80) for item_id in (withdrawn_id, moved_id, "new")]
    changes = [
        build_change("r", {"id": item.item_id, "name": "Alba", "city": "Atlantis", "price": 80}) for item in items
    ]
    changes += [build_change("d", {"id": withdrawn_id}), ({"id": withdrawn_id}, None)]
    send_records(cluster, topics, [*items, Item(withdrawn_id, available=False)])
    harness.produce_messages("db.public.hotels", *changes)
    for worker in (native_worker.wait_until_ready(), harness.worker):
        worker.wait_until(
            lambda worker=worker: (
                [item.get("available", True) for item in worker.get_json(f"/v1/items?id={withdrawn_id}&id=new")]
                == [False, True]
            )
        )

    send_records(cluster, topics, events)
    harness.produce_messages("segment.events", *((None, call) for call in generator.sample(calls * 2, 2 * len(calls))))
    harness.produce_messages("pings.ios", *pings)
    wait_until_committed(cluster, topics, native_worker)

    registry, feeds = SchemaRegistry(SchemaRegistrySettings(url=registry_url, timeout_s=60)), []
    for worker, worker_topics, first_byte in ((native_worker, topics, b"{"), (harness.worker, harness.topics, b"\0")):
        wait_until_swept(worker)
        values = audit.read_last_values(cluster, worker_topics.get_name("recommendations"))
        assert {values[user_id.encode()][:1] for user_id in user_ids} == {first_byte}
        feed = [convert_to_json(registry, values[user_id.encode()]) for user_id in user_ids]
        feeds.append([msgspec.json.decode(value, type=Recommendation).items for value in feed])
        filtered = worker.get_json("/v1/users/same-0/recommendations?place=Atlantis")["items"]
        assert {item["item_id"] for item in filtered} == {moved_id, "new"}
    assert feeds[0] == feeds[1]
    assert len({tuple(pick.item_id for pick in picks) for picks in feeds[0]}) > len(user_ids) / 2
    harness.assert_profiles_match(events)
    assert harness.worker.get_metrics()["tripcast_skipped_records_total"] >= 2 * len(user_ids)

    assert "skipped" in harness.run_command("archive", "--data", tmp_path / "archive").stdout
    assert "nothing new" in harness.run_command("archive", "--data", tmp_path / "archive").stdout
    archive = DataDirectory(tmp_path / "archive")
    archived = [
        record for stream in ("behaviour", "location") for chunk in archive.read_records(stream) for record in chunk
    ]
    assert {encode_record(record) for record in archived if record.user_id in user_ids} == set(
        map(encode_record, events)
    )
    assert '"reason"' in harness.run_command("tail", "--no-follow", "--user", "same-0").stdout
    export = json.loads(harness.run_command("export-user", "same-0", "--data", tmp_path / "archive").stdout)
    assert export["topics"]["recommendations"] and export["archive"]["recommendations"]


def test_an_unreachable_registry_pauses_only_its_partitions_and_rejects_nothing(harness, encode_ping):
    new_schema = PING_SCHEMA | {"fields": [*PING_SCHEMA["fields"], {"name": "m", "type": "int", "default": 0}]}
    pings = [(b"key", encode_ping("paused", NOW_MS - index * DAY_MS, 40 + index, 5, new_schema)) for index in range(3)]
    dead_letters, harness.gateway.is_available = harness.read_dead_letters(), False
    try:
        produce_messages(harness.cluster, "pings.ios", pings)
        harness.worker.wait_until(lambda: b"input is paused" in harness.worker.get("/ready")[1])
        call = build_track_call("not-paused", NOW_MS, "Product Viewed", {"sku": "p1"})
        harness.produce_messages("segment.events", (None, call))
        assert audit.count_uncommitted(harness.cluster, harness.topics, ["pings.ios"]) == len(pings)
    finally:
        harness.gateway.is_available = True
    harness.produce_messages("pings.ios")
    harness.worker.wait_until_ready()
    locations = [Location("paused", NOW_MS - index * DAY_MS, 40 + index, 5) for index in range(3)]
    harness.assert_profiles_match([*locations, Behaviour("not-paused", "p1", NOW_MS)])
    assert harness.read_dead_letters() == dead_letters
    assert "registry-secret" not in harness.worker.log


def test_no_exact_coordinate_reaches_a_topic_or_the_log(harness, encode_ping):
    lat, lon = 48.856614, 2.352222
    harness.produce_messages(
        "db.public.customers",
        build_change("c", {"id": "private", "y": lat, "x": lon, "tier": "gold"}),
        build_change("c", {"id": "private", "y": 488566140, "x": 23522220}, ts="soon"),
        (None, b"48,856614;2,352222"),
    )
    harness.produce_messages("pings.ios", (None, encode_ping("private", NOW_MS, lat, lon)[:-1]))
    assert [letter.value for letter in harness.read_dead_letters()] == [None] * 3
    assert harness.worker.get_json("/v1/users/private")["cell"] == "u09tv"
    messages = (
        message for name in ALL_STREAMS for message in read_topic(harness.cluster, harness.topics.get_name(name))
    )
    assert not re.search("856614|352222", harness.worker.log)
    assert not [message for message in messages if re.search(rb"856614|352222", message.value or b"")]


def test_a_deletion_erases_expanded_records_and_a_replay_or_snapshot_restores_none(harness):
    order = build_track_call("erased", NOW_MS - DAY_MS, "Order Completed", {"products": [{"sku": "a"}, {"sku": "b"}]})
    harness.produce_messages("segment.events", (None, order))
    assert harness.worker.get("/v1/users/erased")[0] == 200
    harness.produce_messages("db.public.customers", ({"id": "erased"}, None))
    harness.produce_messages("segment.events", (None, order))
    harness.produce_messages(
        "db.public.customers", build_change("r", {"id": "erased", "tier": "gold"}, NOW_MS + DAY_MS)
    )
    assert harness.worker.get("/v1/users/erased")[0] == 404
    assert audit.read_last_values(harness.cluster, harness.topics.get_name("recommendations"))[b"erased"] is None


def test_an_invalid_element_gets_one_dead_letter_and_the_others_apply(harness):
    lines = [{"hotel": "h1", "kind": "stay"}, {"hotel": "h2", "kind": "gift"}, {"kind": "stay"}]
    order = {"status": "paid", "paid_at": NOW_MS, "customer": {"id": "partial"}, "lines": lines}
    harness.produce_messages("orders", (None, order))
    harness.assert_profiles_match([Travel("partial", "h1", NOW_MS, "book")])
    (letter,) = (letter for letter in harness.read_dead_letters() if letter.topic == "orders")
    assert re.fullmatch(r"source orders, element 1: action 'gift' .* \(and 1 more\)", letter.cause)


def test_http_ingestion_applies_the_same_mapping(harness):
    def post_calls(*calls, source="shop"):
        return send_request(harness.worker.url, f"/v1/sources/{source}", list(calls))

    order = build_track_call("posted", NOW_MS, "Order Completed", {"products": [{"sku": "a"}, {"sku": "b"}]})
    invalid = build_track_call("posted", NOW_MS, "Product Viewed", {})
    assert "message 1: source shop" in post_calls(order | {"properties": {"sku": "c"}}, invalid).json["error"]
    assert post_calls(order, source="other").status == 404
    assert post_calls(order, {"type": "page"}).json == {"accepted": 2, "skipped": 1}
    wait_until_committed(harness.cluster, harness.topics, harness.worker)
    harness.assert_profiles_match([Behaviour("posted", item_id, NOW_MS, "buy") for item_id in "ab"])


def test_the_pages_commands_run_and_check_commits_nothing(harness, topics):
    messages = [
        build_track_call("checked", NOW_MS, "Product Viewed", {"sku": "p1", "brand": "Acme"}) | {"lat": 48.856614},
        build_track_call("checked", NOW_MS, "Product Viewed", {"name": "no id"}),
        {"type": "page"},
    ]
    produce_messages(harness.cluster, "segment.events", [(b"key", message) for message in messages])
    check, script = (
        run_command(harness.cluster, topics, *shlex.split(command)[1:], *options, **harness.env)
        for command, options in zip(COMMAND_EXAMPLES, (("--sample", 3, "--examples", 20), ()), strict=True)
    )
    assert check.exit_code == 1
    for expected in (
        r"shop: segment.events -> behaviour; \d+ messages",
        r'"brand":"Acme".*\n  mapped   {"user_id":"checked","item_id":"p1"',
        r'"no id".*\n  refused  .*item_id',
        r'"page".*\n  skipped',
        r"ignored: element.brand, value.lat\n",
    ):
        assert re.search(expected, check.stdout), check.stdout
    assert "48.856" not in check.stdout
    with harness.cluster.open_admin() as admin:
        assert not admin.list_group_offsets(topics.prefix)[topics.prefix]
    assert "--operation Read --topic segment.events\n" in script.stdout
    assert script.stdout.count("kafka-topics.sh") == len(ALL_STREAMS)


def test_two_workers_read_new_topics_that_match_a_pattern_and_a_changed_mapping_replaces_the_catalogue(
    cluster, topics, start_worker
):
    def start_mapped_worker(name, price_path):
        hotels = {"pattern": f"{topics.prefix}-hotels", "stream": "items", "fields": {"price": price_path}}
        trips = {"pattern": f"{topics.prefix}-trips-.*", "stream": "travel"}
        return start_worker(name, sources=json.dumps({"hotels": hotels, "trips": trips}))

    def wait_until_price_is(worker, price):
        def read_prices():
            values = audit.read_last_values(cluster, topics.get_name("catalogue")).values()
            return [item["price"] for item in (*worker.get_json("/v1/items?id=new"), *map(json.loads, values))]

        worker.wait_until_ready().wait_until(lambda: read_prices() == [price, price])

    workers = [start_mapped_worker(name, "value.net") for name in ("first", "second")]
    for worker in workers:
        worker.wait_until_ready()
    partition_counts = {
        f"{topics.prefix}-{name}": count for name, count in (("hotels", 1), ("trips-a", 4), ("trips-b", 3))
    }
    create_source_topics(cluster, partition_counts)
    hotel_topic, *trip_topics = partition_counts
    produce_messages(cluster, hotel_topic, [(None, {"item_id": "new", "net": 80, "gross": 96})])
    events = [Travel(f"u{index}", topic, NOW_MS) for topic in trip_topics for index in range(30)]
    for topic in trip_topics:
        produce_messages(cluster, topic, [(None, encode_record(event)) for event in events if event.item_id == topic])
    wait_until_committed(cluster, topics, workers[0], partition_counts)
    assert not audit.find_mismatched_users(
        audit.read_changelog_rows(cluster, topics), audit.compute_expected_rows(events)
    )
    for worker in workers:
        wait_until_price_is(worker, 80)
    assert [worker.stop() for worker in workers] == [0, 0]
    wait_until_price_is(start_mapped_worker("first", "value.gross"), 96)
