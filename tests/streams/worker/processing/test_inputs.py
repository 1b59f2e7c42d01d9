"""One worker on Apache Kafka, with input from several producer clients. Each test uses distinct user ids."""

import random

from confluent_kafka import Producer

from model.engine import Engine
from model.records.codec import encode_record
from model.records.record_types import Behaviour, Item, Location, Request, Travel, User
from model.settings import Rules
from streams.kafka.partitioner import compute_partition
from tests.fixtures.brokers import read_topic
from tests.fixtures.harness import DAY_MS, NOW_MS, make_behaviour_events
from tests.fixtures.workers import send_records, wait_until_committed, wait_until_swept
from tests.support import audit

EXPECTED_DEAD_LETTER_VALUES = {
    "not valid JSON": None,
    "lat": b'{"user_id": "x", "ts": 1, "lat": null, "lon": null}',
    "lon": b'{"user_id": "x", "ts": 1, "lat": null, "lon": null}',
}


def test_a_first_event_of_any_kind_or_none_gives_k_items(harness):
    """Gorse 67."""
    harness.send_records(
        Behaviour("only-shops", "unheard-of", NOW_MS),
        Location("only-moves", NOW_MS, 48.85, 2.35),
        User("only-attributes", attributes={"age": "25-34"}),
        Request("nothing", request_id="r1", k=7),
    )
    published = audit.read_recommendations(harness.cluster, harness.topics)
    for user in ("only-shops", "only-moves", "only-attributes"):
        (recommendation,) = published[user]
        assert len({pick.item_id for pick in recommendation.items}) == Rules().k
        assert all(pick.reason for pick in recommendation.items)
    assert [
        (recommendation.request_id, len(recommendation.items)) for recommendation in harness.read_responses("nothing")
    ] == [("r1", 7)]


def test_a_batch_gives_one_list_and_a_duplicate_gives_none(harness, bundle):
    events = make_behaviour_events("twice", 10)
    harness.send_records(*events)
    harness.send_records(*events)
    (recommendation,) = harness.read_lists("twice")
    assert [recommendation] == Engine(bundle, Rules()).recommend(
        ["twice"], [audit.compute_expected_rows(events)["twice"]], None, recommendation.sequence
    )


def test_responses_have_a_separate_topic_and_never_replace_a_feed_or_a_tombstone(harness):
    harness.send_records(*make_behaviour_events("asks", 1), User("asks-after-leaving", deleted=True))
    harness.send_records(
        Request("asks", request_id="a"), Request("asks", "b", place="nowhere"), Request("asks-after-leaving")
    )
    (feed,), responses = harness.read_lists("asks"), harness.read_responses("asks")
    assert [(response.request_id, len(response.items)) for response in responses] == [("a", Rules().k), ("b", 0)]
    assert feed.sequence < responses[0].sequence < responses[1].sequence < 2**53
    assert harness.read_lists("asks-after-leaving") == [None] and len(harness.read_responses("asks-after-leaving")) == 1


def test_locations_in_one_cell_publish_one_list_until_the_user_moves(harness):
    start_ms = (NOW_MS // DAY_MS - 1) * DAY_MS  # a ping on another UTC day would change the list
    for minute in range(30):
        previous_count = harness.get_counter("events")
        send_records(harness.cluster, harness.topics, [Location("pings", start_ms + minute * 60_000, 48.8566, 2.3522)])
        harness.worker.wait_until(lambda previous_count=previous_count: harness.get_counter("events") > previous_count)
    assert len(harness.read_lists("pings")) == 1
    harness.send_records(Location("pings", NOW_MS, 35.68, 139.69))
    assert [recommendation.as_of for recommendation in harness.read_lists("pings")] == [start_ms, NOW_MS]


def test_invalid_records_between_valid_ones_go_to_the_dead_letter_topic(harness):
    """kafka-python 1141 and Faust 439."""
    valid_events = [Location("amid-junk", NOW_MS - index * DAY_MS, 31.2, 121.4 + index) for index in range(2)]
    cause_by_invalid_value = {
        b"\xff\x00junk": "not valid JSON",
        None: "no value",
        b'{"user_id": [], "ts": 1, "geohash": "wtw37"}': "user_id",
        b'{"user_id": "x", "ts": 1, "lat": "NaN", "lon": 1}': "lat",
        b'{"user_id": "x", "ts": 1, "lat": 1, "lon": 1e300}': "lon",
        b'{"user_id": "x", "ts": 4000000000, "geohash": "wtw37"}': "future",
        b"[" * 30_000: "nested",
        b"x" * 1_000_000: "limit",
    }
    values, partition = (
        [encode_record(valid_events[0]), *cause_by_invalid_value, encode_record(valid_events[1])],
        compute_partition("amid-junk", 4),
    )
    harness.produce_raw("location", [{"value": value, "partition": partition} for value in values])

    harness.assert_profiles_match(valid_events)
    dead_letters = [
        dead_letter
        for dead_letter in harness.read_dead_letters()
        if dead_letter.topic == harness.topics.get_name("location")
    ]
    originals = {
        message.offset: message.value
        for message in read_topic(harness.cluster, dead_letters[0].topic)
        if message.partition == partition
    }
    for dead_letter, (value, cause) in zip(dead_letters, cause_by_invalid_value.items(), strict=True):
        assert cause in dead_letter.cause
        assert (dead_letter.partition, originals[dead_letter.offset]) == (partition, value)
        assert dead_letter.value == EXPECTED_DEAD_LETTER_VALUES.get(cause, value and value[:600_000])
    assert harness.worker.get_metrics()["tripcast_lag"] == 0


def test_an_undated_record_cannot_take_a_far_future_time_from_kafka(harness):
    harness.produce_raw("users", [{"value": b'{"user_id": "pinned", "age": 1}', "timestamp": NOW_MS + 30 * DAY_MS}])
    assert "pinned" not in audit.read_changelog_rows(harness.cluster, harness.topics)
    assert "Kafka timestamp" in harness.read_dead_letters()[-1].cause


def test_any_key_codec_order_or_partition_count_gives_one_profile(harness, bundle):
    """kafka-python 2300, and Metarank 580."""
    events = [event for index in range(5) for event in make_behaviour_events(f"scattered{index}", 20)]
    random.Random(1).shuffle(events)
    for index, codec in enumerate(("gzip", "snappy", "lz4", "zstd")):
        keys = (
            [None, b"something else", None, None]
            if index % 2
            else [event.user_id.encode() for event in events[index::4]]
        )
        messages = [
            {"value": encode_record(event), "key": keys[event_index % len(keys)]}
            for event_index, event in enumerate(events[index::4])
        ]
        harness.produce_raw("behaviour", messages, **{"compression.type": codec, "sticky.partitioning.linger.ms": 0})
    trips = [Travel(f"scattered{index}", bundle.items[index].item_id, NOW_MS) for index in range(5)]
    harness.send_records(*trips)
    harness.assert_profiles_match(events + trips)


def test_only_mispartitioned_records_are_forwarded(harness):
    before = harness.get_counter("forwarded")
    harness.send_records(*[event for index in range(20) for event in make_behaviour_events(f"well-keyed{index}", 3)])
    assert harness.get_counter("forwarded") == before
    wrong_partition = (compute_partition("astray", 4) + 1) % 4
    harness.produce_raw(
        "requests", [{"value": encode_record(Request("astray", request_id="r")), "partition": wrong_partition}]
    )
    assert harness.get_counter("forwarded") == before + 1
    assert [recommendation.request_id for recommendation in harness.read_responses("astray")] == ["r"]


def test_a_forwarded_undated_record_keeps_its_kafka_timestamp(harness):
    table_partition = compute_partition("ages", 4)
    older = {
        "value": b'{"user_id": "ages", "age": "old"}',
        "timestamp": NOW_MS - DAY_MS,
        "partition": (table_partition + 1) % 4,
    }
    harness.produce_raw(
        "users", [{"value": b'{"user_id": "ages", "age": "new"}', "timestamp": NOW_MS, "partition": table_partition}]
    )
    row = audit.read_changelog_rows(harness.cluster, harness.topics)["ages"]
    harness.produce_raw("users", [older])
    assert audit.read_changelog_rows(harness.cluster, harness.topics)["ages"] == row


def test_aborted_transactions_are_ignored_and_commits_advance_past_them(harness):
    """Faust 401."""
    events = make_behaviour_events("transacts", 9)
    producer = Producer({"bootstrap.servers": harness.cluster.broker, "transactional.id": harness.topics.prefix})
    producer.init_transactions()
    for start, end_transaction in enumerate(
        (producer.abort_transaction, producer.commit_transaction, producer.abort_transaction)
    ):
        producer.begin_transaction()
        for event in events[start::3]:
            producer.produce(
                harness.topics.get_name("behaviour"), encode_record(event), partition=compute_partition("transacts", 4)
            )
        producer.flush()
        end_transaction()
    wait_until_committed(harness.cluster, harness.topics, harness.worker)
    harness.assert_profiles_match(events[1::3])


def test_a_profile_row_stays_bounded_under_100000_events_of_one_user(harness):
    """Metarank 1543."""
    events = [Behaviour("flood", f"p{index}", NOW_MS - index * 1000) for index in range(100_000)]
    harness.produce_raw(
        "behaviour", [{"value": encode_record(event), "partition": compute_partition("flood", 4)} for event in events]
    )
    harness.assert_profiles_match(events)
    assert len(audit.read_changelog_rows(harness.cluster, harness.topics)["flood"]) < 1000


def test_the_catalogue_follows_the_items_topic(harness):
    """Gorse 764 and Annoy 403."""

    def get_recommended_ids(query=""):
        return [
            pick["item_id"] for pick in harness.worker.get_json(f"/v1/users/browser/recommendations{query}")["items"]
        ]

    first, second = get_recommended_ids()[:2]
    harness.send_records(Item(first, available=False), Item("brand-new", place="Atlantis"))
    harness.produce_raw("items", [{"key": second, "value": None}, {"key": "broken", "value": b'{"price": -1}'}])
    harness.worker.wait_until(
        lambda: {first, second}.isdisjoint(get_recommended_ids()) and get_recommended_ids("?place=Atlantis")
    )
    harness.send_records(*make_behaviour_events("browser", 1))
    (recommendation,) = harness.read_lists("browser")
    assert len(recommendation.items) == Rules().k
    assert {first, second}.isdisjoint(pick.item_id for pick in recommendation.items)
    assert get_recommended_ids("?place=Atlantis") == ["brand-new"]
    assert (
        sum(dead_letter.topic == harness.topics.get_name("items") for dead_letter in harness.read_dead_letters()) == 1
    )


def test_counters_increase_by_the_processed_records(harness, bundle):
    wait_until_swept(harness.worker)
    before = harness.worker.get_metrics()
    harness.send_records(*make_behaviour_events("counted", 3), Request("unknown-to-all"))
    harness.produce_raw("users", [{"value": b"junk"}])
    after = harness.worker.get_metrics()
    expected_deltas = {"events_total": 3, "lists_total": 2, "fallback_lists_total": None, "dead_letters_total": 1}
    for name, expected_delta in (expected_deltas | {"delay_seconds_count": 3, "requests_total": 1}).items():
        actual_delta = after[f"tripcast_{name}"] - before[f"tripcast_{name}"]
        assert actual_delta == expected_delta if expected_delta else actual_delta >= 1, name
    assert 0 < after["tripcast_model_age_seconds"] < 3600
    assert f'role="live",version="{bundle.version}"'.encode() in harness.worker.get("/metrics")[1]
    assert harness.worker.get("/table/")[0] == 404
