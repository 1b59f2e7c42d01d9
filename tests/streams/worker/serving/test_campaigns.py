"""Campaigns, and requests with filters and placements, on two workers that serve a live model and a challenger."""

import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.request import Request as HttpRequest
from urllib.request import urlopen

import msgspec
import polars as pl
import pytest

from model.artifacts.registry import Registry, is_in_challenger_arm
from model.errors import UserError
from model.records.codec import decode_record, encode_record
from model.records.record_types import Behaviour, Campaign, DeadLetter, Request, User
from streams.kafka.clients import Cluster
from streams.kafka.partitioner import compute_partition
from streams.kafka.topics import create_topics
from streams.settings import INTERNAL_STREAMS, OUTPUT_STREAMS, TopicSettings
from streams.tools.campaigns import read_campaigns
from tests.fixtures.brokers import make_unique_topics, read_topic, run_command
from tests.fixtures.placements import build_engine, compute_expected_lists, read_last_lists
from tests.fixtures.workers import send_records, wait_until_committed
from tests.support import audit
from tests.support.cli import run_tripcast
from tests.support.workers import WorkerProcess

NOW_S = int(time.time())
USER_IDS = [f"user{index}" for index in range(40)]
PLACEMENTS = {"search": {"k": 5, "fields": ["title"]}}


def make_campaign(campaign_id, version, action, item, **fields):
    return Campaign(campaign_id, version, action=action, filter={"field": "item_id", "eq": item.item_id}, **fields)


@dataclass
class Harness:
    cluster: Cluster
    topics: TopicSettings
    registry: Registry
    workers: list[WorkerProcess]
    rows: dict[str, bytes]
    first_lists: dict

    def produce_raw(self, stream, *messages):
        """Each message is a partition, a key and a value."""
        with self.cluster.open_producer() as producer:
            for partition, key, value in messages:
                producer.send(self.topics.get_name(stream), value, key, partition=partition)
        wait_until_committed(self.cluster, self.topics, self.workers[0])

    def run_command(self, *arguments):
        return run_command(self.cluster, self.topics, *arguments, TRIPCAST_PLACEMENTS=json.dumps(PLACEMENTS))

    def read_dead_letters(self, stream):
        messages = read_topic(self.cluster, self.topics.get_name("dead-letter"))
        dead_letters = (msgspec.json.decode(message.value, type=DeadLetter) for message in messages)
        return [dead_letter for dead_letter in dead_letters if dead_letter.topic == self.topics.get_name(stream)]

    def build_engines(self):
        """The live model's and the challenger's, with the campaigns that are on the topic."""
        pointer, campaigns = self.registry.read_pointer(), read_campaigns(self.cluster, self.topics)
        versions = pointer.live, pointer.challenger
        return [build_engine(self.registry.load_bundle(version), PLACEMENTS, campaigns) for version in versions]

    def wait_for_feeds(self):
        """Wait until the default feeds are those of the current campaigns, and return their item ids by user."""
        pointer, arms = (
            self.registry.read_pointer(),
            [compute_expected_lists(engine, self.rows) for engine in self.build_engines()],
        )
        expected = {user_id: arms[is_in_challenger_arm(user_id, pointer)][user_id] for user_id in USER_IDS}
        assert len({feed.model for feed in expected.values()}) == 2
        self.workers[0].wait_until(lambda: read_last_lists(self.cluster, self.topics, "recommendations") == expected)
        return {user_id: [pick.item_id for pick in feed.items] for user_id, feed in expected.items()}


@pytest.fixture(scope="module")
def harness(cluster, bundle, world, tmp_path_factory):
    directory, topics = tmp_path_factory.mktemp("campaigns"), make_unique_topics()
    with cluster.open_admin() as admin:
        options = {"num_partitions": 3, "configs": {"cleanup.policy": "compact"}}
        admin.create_topics({topics.get_name("campaigns"): options}, wait_for_metadata=True)
    create_topics(cluster, topics)
    registry = Registry(directory / "models")
    registry.promote_version(registry.add_bundle(bundle))
    registry.set_challenger(registry.add_bundle(bundle.with_lhrm_only()), 0.5)
    events = [User(user_id, NOW_S, attributes={"tier": "gold"}) for user_id in USER_IDS[:10]]
    for user_id, product in zip(USER_IDS, world.products, strict=False):
        events.append(Behaviour(user_id, product.item_id, NOW_S, "buy", product.category))
    # The effective version is behind more records than a worker reads at once.
    backlog = [make_campaign("first", version, "pin", bundle.items[-1 - version % 2]) for version in range(2001)]
    send_records(cluster, topics, [*backlog, *events])
    with ExitStack() as stack:
        workers = [
            stack.enter_context(
                WorkerProcess(
                    cluster.broker, topics, registry.directory, directory / name, placements=json.dumps(PLACEMENTS)
                )
            )
            for name in ("a", "b")
        ]
        for worker in workers:
            worker.wait_until(lambda worker=worker: worker.get_metrics()["tripcast_partitions"] == 2)
        wait_until_committed(cluster, topics, workers[0])
        first_lists = audit.read_recommendations(cluster, topics)
        yield Harness(cluster, topics, registry, workers, audit.compute_expected_rows(events), first_lists)


def test_no_list_is_published_before_the_campaigns_are_read(harness, bundle):
    first_picks = [feed.items[0] for lists in harness.first_lists.values() for feed in lists]
    assert {(pick.item_id, pick.promoted) for pick in first_picks} == {(bundle.items[-1].item_id, True)}
    assert harness.first_lists.keys() == set(USER_IDS)


def test_the_highest_version_applies_from_any_partition_and_invalid_records_are_dead_lettered_once(harness, bundle):
    popular, other = bundle.items[:2]
    assert any(popular.item_id in item_ids for item_ids in harness.wait_for_feeds().values())
    harness.produce_raw(
        "campaigns",
        (2, b"any key", encode_record(make_campaign("block", 3, "block", popular))),
        (0, b"block", encode_record(make_campaign("block", 2, "block", other))),
        (1, b"block", encode_record(Campaign("block", 1, deleted=True))),
        (1, b"block", None),
        (2, b"block", b'{"campaign_id": "block", "version": 9, "action": "block", "filter": {"field": "a", "is": 1}}'),
    )
    feeds = harness.wait_for_feeds()
    assert not any(popular.item_id in item_ids for item_ids in feeds.values())
    assert any(other.item_id in item_ids for item_ids in feeds.values())
    tombstone, malformed = sorted(harness.read_dead_letters("campaigns"), key=lambda dead_letter: dead_letter.partition)
    assert "a tombstone has no version" in tombstone.cause and "filter.is is not an operator" in malformed.cause


def test_a_period_starts_and_ends_with_no_record_and_only_its_audience_gets_new_lists(harness, bundle):
    item, cluster, topics = bundle.items[-3], harness.cluster, harness.topics
    harness.wait_for_feeds()
    list_counts = {user_id: len(lists) for user_id, lists in audit.read_recommendations(cluster, topics).items()}

    def read_new_lists():
        published = audit.read_recommendations(cluster, topics)
        return {user_id: new for user_id in USER_IDS if (new := published[user_id][list_counts[user_id] :])}

    def wait_for_second_items(is_pinned):
        def has_expected_items():
            new_lists = read_new_lists()
            return len(new_lists) >= 10 and all(
                (lists[-1].items[1].item_id == item.item_id) == is_pinned for lists in new_lists.values()
            )

        harness.workers[0].wait_until(has_expected_items)

    period = {"start": time.time() + 1, "audience": {"field": "tier", "eq": "gold"}, "position": 2}
    send_records(cluster, topics, [make_campaign("sale", 1, "pin", item, **period)])
    wait_for_second_items(is_pinned=True)
    send_records(cluster, topics, [make_campaign("sale", 2, "pin", item, end=time.time() + 2, **period)])
    wait_for_second_items(is_pinned=False)
    assert read_new_lists().keys() == set(USER_IDS[:10])
    assert not read_topic(cluster, topics.get_name("feeds"))


def test_the_command_applies_lists_and_deletes_campaigns(harness, bundle, tmp_path):
    item, path = bundle.items[-4], tmp_path / "campaigns.jsonl"
    campaign = make_campaign("command", 2, "pin", item, position=3)

    def apply_records(*records):
        path.write_bytes(
            b"\n".join(record if isinstance(record, bytes) else encode_record(record) for record in records)
        )
        return harness.run_command("campaigns", "apply", path)

    def list_campaigns(*options):
        lines = harness.run_command("campaigns", "list", *options).stdout.splitlines()
        return {(record := decode_record("campaigns", line.encode(), 0)).campaign_id: record for line in lines}

    with pytest.raises(UserError, match="nothing was applied: .* 1 invalid rows"):
        apply_records(campaign, b'{"campaign_id": "incomplete", "version": 1}')
    assert "command" not in list_campaigns()
    future = make_campaign("future", 1, "bury", item, start=NOW_S + 10**7, placements=["typo"])
    result = apply_records(campaign, future)
    assert result.stdout == "command: applied\nfuture: applied\n" and "no placement 'typo'" in result.stderr
    assert apply_records(campaign).stdout == "command: unchanged\n"
    with pytest.raises(UserError, match="'command' is at version 2"):
        apply_records(make_campaign("command", 2, "boost", item))
    assert list_campaigns()["command"] == campaign
    assert list_campaigns().keys() - list_campaigns("--active").keys() >= {"future"}
    assert {item_ids[2] for item_ids in harness.wait_for_feeds().values()} == {item.item_id}

    harness.run_command("campaigns", "delete", "command")
    assert "command" not in list_campaigns()
    assert item.item_id not in {item_ids[2] for item_ids in harness.wait_for_feeds().values()}
    with pytest.raises(UserError, match="is deleted at version 2"):
        apply_records(campaign)
    with pytest.raises(UserError, match="no campaign 'unknown'"):
        harness.run_command("campaigns", "delete", "unknown")
    tail_lines = harness.run_command("tail", "campaigns", "--no-follow").stdout.splitlines()
    assert sum('"campaign_id":"command"' in line for line in tail_lines) == 2  # not the workers' copies


def test_a_campaign_that_is_written_over_http_reaches_the_other_worker(harness, bundle):
    body = json.dumps({"action": "bury", "filter": {"field": "item_id", "eq": bundle.items[2].item_id}}).encode()
    url = f"{harness.workers[0].url}/v1/campaigns/http"
    with urlopen(HttpRequest(url, body, {"Content-Type": "application/json"}, method="PUT")) as response:
        written = json.load(response)
    other_worker = harness.workers[1]
    assert other_worker.wait_until(lambda: other_worker.get_json("/v1/campaigns/http").get("campaign")) == written


def test_invalid_requests_are_dead_lettered_by_name_and_a_filters_coordinates_are_never_stored(harness):
    conditions = [{"field": "lat", "gte": 1.23}, {"field": "homeLonE7", "lt": 1214396019}]
    valid = {"user_id": "private", "filter": {"or": conditions}}
    invalid_requests = [
        {"user_id": "private", "placement": "typo"},
        {"user_id": "private", "filter": {"and": [{"field": "stars", "gte": "many"}]}},
        {"user_id": "private", "page": 100},
        valid | {"k": 0},
        valid | {"filter": json.dumps(valid["filter"]), "placement": "typo"},
        {"user_id": "private", "filter": {"field": "geo_hash", "eq": "wtw37qt8p"}, "k": 0},
    ]
    values = [
        *(json.dumps(request).encode() for request in (valid, *invalid_requests)),
        json.dumps(valid).encode()[:-2],
    ]
    partition = (compute_partition("private", harness.topics.partitions) + 1) % harness.topics.partitions
    harness.produce_raw("requests", *((partition, None, value) for value in values))

    (response,) = audit.read_recommendations(harness.cluster, harness.topics, "responses")["private"]
    assert len(response.items) == 20
    dead_letters = harness.read_dead_letters("requests")
    assert [dead_letter.value for dead_letter in dead_letters] == [*values[1:4], None, None, None, None]
    assert dead_letters[0].cause == "unknown placement 'typo'; choose from search"
    assert "filter.and[0].gte must be a number" in dead_letters[1].cause and "page 100" in dead_letters[2].cause
    written = [dead_letter.cause.encode() for dead_letter in dead_letters] + [
        worker.log.encode() for worker in harness.workers
    ]
    for stream in (*OUTPUT_STREAMS, *INTERNAL_STREAMS):
        written += [message.value or b"" for message in read_topic(harness.cluster, harness.topics.get_name(stream))]
    assert not any(text in value for value in written for text in (b"1214396019", b'"gte":1.23', b"wtw37q"))


def test_recommend_on_an_archive_agrees_with_the_workers_and_replay_restores_the_campaigns(
    harness, bundle, topics, tmp_path
):
    cluster, pointer, data = harness.cluster, harness.registry.read_pointer(), tmp_path / "data"
    fields = {
        "audience": {"field": "tier", "eq": "gold"},
        "placements": ["search"],
        "start": NOW_S - 5,
        "end": NOW_S + 10**6,
    }
    boost = make_campaign("boost", None, "boost", bundle.items[-5], ts=NOW_S, weight=50.5, **fields)
    send_records(cluster, harness.topics, [boost, make_campaign("last", 1, "pin", bundle.items[-6], position=4)])
    harness.wait_for_feeds()
    user_id = next(user_id for user_id in USER_IDS[:10] if not is_in_challenger_arm(user_id, pointer))
    requests = [
        Request(user_id, "0", placement="search"),
        Request(user_id, "1", k=7, page=3, filter={"field": "price", "lt": 500}),
        Request(user_id, "2", include=["unknown", *(item.item_id for item in bundle.items[5:30])], fields=["price"]),
    ]
    send_records(cluster, harness.topics, requests)
    wait_until_committed(cluster, harness.topics, harness.workers[0])
    responses = audit.read_recommendations(cluster, harness.topics, "responses")[user_id]
    assert bundle.items[-5].item_id in [pick.item_id for pick in responses[0].items if pick.promoted]
    assert responses[2].unknown_ids == ["unknown"]

    harness.run_command("archive", "--data", data)
    assert "campaigns" not in harness.run_command("archive", "--data", data).stdout
    assert not pl.read_parquet(data / "campaigns").is_duplicated().any()
    (row,) = pl.read_parquet(data / "recommendations").filter(request_id="0", user_id=user_id).iter_rows(named=True)
    assert (row["placement"], row["reason_codes"]) == ("search", [pick.reason_code for pick in responses[0].items])
    assert row["promoted_ids"] == [pick.item_id for pick in responses[0].items if pick.promoted]

    (tmp_path / "requests.jsonl").write_bytes(b"\n".join(map(encode_record, requests)))
    arguments = "--data", data, "--models", harness.registry.directory, "--requests", tmp_path / "requests.jsonl"
    run_tripcast("recommend", *arguments, "--out", tmp_path / "out.jsonl", TRIPCAST_PLACEMENTS=json.dumps(PLACEMENTS))
    expected_lines = [encode_record(msgspec.structs.replace(response, sequence=0)) for response in responses]
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())) == list(
        map(json.loads, expected_lines)
    )

    run_command(cluster, topics, "replay", "--data", data, "--stream", "campaigns")
    assert list(read_campaigns(cluster, topics)) == list(read_campaigns(cluster, harness.topics))
