"""JSON, CSV and Snowplow messages, structured keys, and a seeded fuzz run of their parsers."""

import csv
import io
import json
import os
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.errors import UserError
from model.mapping.settings import SourceSettings
from model.mapping.text_formats import SNOWPLOW_COLUMNS, parse_csv_line
from model.records.codec import decode_record, encode_record
from model.records.record_types import Behaviour, InvalidRecordError, Location, User
from streams.decoding.messages import decode_item, decode_user
from streams.decoding.sources import SourceSet
from tests.support.mapping import NOW_MS, build_kafka_message, decode_message

TS = 1_700_000_000
FUZZ_CASE_COUNT = int(os.environ.get("FUZZ_CASES", 2000))  # for each seed message
SNOWPLOW = {"preset": "snowplow", "stream": "behaviour"}
TAOBAO = {"preset": "taobao", "stream": "behaviour"}
ECOMMERCE = "com.snowplowanalytics.snowplow.ecommerce"


def describe_json(name, data):
    return {"schema": f"iglu:{name}/jsonschema/1-0-2", "data": data}


def build_snowplow_event(action, contexts, **cells):
    """Indexes are those of the enriched TSV format."""
    line = [""] * 131
    line[0], line[5], line[15], line[124] = "shop", "unstruct", "cookie", "2023-11-14 22:13:20.000"
    line[52] = json.dumps(describe_json("com.snowplowanalytics.snowplow/contexts", contexts))
    if action:
        event = describe_json(f"{ECOMMERCE}/snowplow_ecommerce_action", {"type": action})
        line[58] = json.dumps(describe_json("com.snowplowanalytics.snowplow/unstruct_event", event))
    for name, cell in cells.items():
        line[SNOWPLOW_COLUMNS.index(name)] = cell
    return "\t".join(line).encode()


PRODUCTS = [describe_json(f"{ECOMMERCE}/product", {"id": name, "category": "skis", "price": 9}) for name in "ab"]
POSITION = describe_json("com.snowplowanalytics.snowplow/geolocation_context", {"latitude": 48.85661, "longitude": 2})


def test_snowplow_enriched_events():
    event = build_snowplow_event("transaction", [*PRODUCTS, POSITION], user_id="ada")
    assert decode_message(SNOWPLOW, event).records == [Behaviour("ada", name, TS, "buy", "skis") for name in "ab"]
    assert decode_message(SNOWPLOW | {"stream": "location"}, event).records == [Location("ada", TS, 48.85661, 2)]
    legacy_item = build_snowplow_event(None, [], event="transaction_item", ti_sku="c")
    assert decode_message(SNOWPLOW, legacy_item).records == [Behaviour("cookie", "c", TS, "buy")]
    for action, name in [("remove_from_cart", "unstruct"), (None, "page_view"), (None, "transaction")]:
        result = decode_message(SNOWPLOW, build_snowplow_event(action, PRODUCTS[:1], event=name))
        assert (result.records, result.causes, result.skipped_count) == ([], [], 1)


def test_taobao_lines():
    assert decode_message(TAOBAO, b"1,2268318,2520377,pv,1700000000\r\n").records == [
        Behaviour("1", "2268318", TS, "view", "2520377")
    ]


@pytest.mark.parametrize(
    ("source", "value", "cause"),
    [
        (TAOBAO, b"1,2,pv,1700000000", "4 cells where 5 are expected"),
        (TAOBAO, b"1,2,3,pv,5\n1,2,3,pv,6", "not one line of CSV"),
        (TAOBAO, b'1,"2,3,pv,5', "not one line of CSV"),
        (TAOBAO, b"\xff", "not UTF-8"),
        (SNOWPLOW, build_snowplow_event("transaction", [{"data": {}}]), "contexts is not self-describing JSON"),
        ({"stream": "users"}, b"null", "neither a record nor a tombstone"),
    ],
)
def test_a_malformed_message_is_rejected_with_its_cause(source, value, cause):
    assert cause in decode_message(source, value, b"key").causes[0]


def test_headers_are_text_and_a_key_that_no_path_reads_may_be_binary():
    source = {"stream": "users", "fields": {"user_id": "headers.uid"}}
    assert decode_message(source, b"{}", b"\xff", [("trace", b"\xff"), ("uid", b"ada")]).records == [User("ada")]
    assert "user_id is binary" in decode_message(source, b"{}", None, [("uid", b"\xff")]).causes[0]


@pytest.mark.parametrize(
    "key", [b"7", b'"7"', b'{"user_id": 7}', b'{"schema": {}, "payload": {"user_id": 7}}', b"Struct{user_id=7}"]
)
def test_a_tombstone_with_a_structured_key_deletes_on_a_native_topic(key):
    assert decode_user(build_kafka_message(None, key), NOW_MS) == User("7", deleted=True)
    item = decode_item(build_kafka_message(None, key.replace(b"user", b"item")), NOW_MS)
    assert (item.item_id, item.available) == ("7", False)


@pytest.mark.parametrize(
    ("key", "cause"),
    [(b'{"id": 7}', "its columns are id"), (b"\0\0\0\0\1\x0e", "binary"), (b"Struct{a=1,b=2}", "several columns")],
)
def test_a_native_tombstone_whose_key_names_no_id_is_rejected_by_name(key, cause):
    with pytest.raises(InvalidRecordError, match=cause):
        decode_user(build_kafka_message(None, key), NOW_MS)


def test_an_item_that_is_twice_in_one_message_takes_its_last_record():
    value = b'[{"item_id": "a", "price": 1}, {"item_id": "b"}, {"item_id": "a", "price": 2}]'
    records = decode_message({"stream": "items", "expand": "value"}, value).records
    assert [(item.item_id, item.price) for item in records] == [("a", 2), ("b", None)]


def test_a_pattern_matches_whole_names_but_never_tripcasts_or_kafkas_topics():
    sources = SourceSet({"all": SourceSettings(stream="travel", pattern=".*s")})
    assert list(sources.build_decoders(["clicks", "clicks.v2", "tripcast.users", "__consumer_offsets"])) == ["clicks"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"topic": "tripcast.travel"}, "one of Tripcast's own topics"),
        ({"topic": "other"}, "other, which is missing"),
        ({"topic": "clicks", "format": "avro"}, "needs schema_registry.url"),
        ({"pattern": "c.*", "format": "snowplow"}, "read clicks in different formats"),
    ],
)
def test_sources_that_cannot_work_are_rejected_at_startup(settings, message):
    sources = {"a": SourceSettings(stream="travel", topic="clicks"), "b": SourceSettings(stream="travel", **settings)}
    with pytest.raises(UserError, match=message):
        SourceSet(sources).build_decoders(["clicks"])


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")), min_size=2, max_size=4))
def test_a_csv_line_is_read_as_it_was_written(cells):
    columns, buffer = list(map(str, range(len(cells)))), io.StringIO()
    csv.writer(buffer).writerow(cells)
    parsed = parse_csv_line(buffer.getvalue().encode(), columns, ",")
    assert [parsed.get(column, "") for column in columns] == cells


DECIMAL_FIELD = {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
DEBEZIUM_EVENT = {
    "schema": {"fields": [{"field": "after", "fields": [DECIMAL_FIELD]}]},
    "payload": {"op": "u", "after": {"id": 7, "price": "H0A=", "x": {"scale": 5, "value": "SoyN"}}, "ts_ms": TS},
}
DEBEZIUM_FIELDS = {"user_id": "value.id", "attributes": "value"}
FUZZ_SEEDS = {
    "taobao": (TAOBAO, b'1,"22",25,pv,1700000000', None),
    "snowplow": (SNOWPLOW, build_snowplow_event("add_to_cart", [*PRODUCTS, POSITION]), None),
    "debezium": ({"preset": "debezium", "stream": "users", "fields": DEBEZIUM_FIELDS}, DEBEZIUM_EVENT, {"id": 7}),
    "json-key": ({"stream": "users"}, None, {"schema": {"fields": []}, "payload": {"user_id": 7}}),
    "struct-key": ({"stream": "items"}, None, b"Struct{item_id=7}"),
    "aliases": ({"stream": "reviews"}, {"user_id": 1, "item_id": 2, "rating": 3, "date": TS, "deleted_at": 0}, None),
    "location": (
        {"stream": "location"},
        {"user_id": 1, "time": "2023-11-14 22:13 UTC", "lat": 48.85661, "lng": 2},
        None,
    ),
}
FUZZ_TOKENS = [
    *(bytes([byte]) for byte in b'\0\t\n\r"\\,:=-.{}[]0\xff'),
    b"null",
    b"true",
    b"1e999",
    b"9" * 5000,
    b"[" * 5000,
]


def mutate_bytes(generator, data):
    if data is None:
        return None
    data = bytearray(data if isinstance(data, bytes) else json.dumps(data).encode())
    for _ in range(generator.randint(0, 3)):
        start, other = generator.randrange(len(data) + 1), generator.randrange(len(data) + 1)
        replacement = generator.choice(
            [b"", generator.choice(FUZZ_TOKENS), data[other : other + generator.randint(1, 9)]]
        )
        data[start : start + generator.choice([0, 1, 1, 4, 12])] = replacement
    return bytes(data)


@pytest.mark.parametrize("name", FUZZ_SEEDS)
def test_no_mutation_crashes_a_parser_or_is_dropped_without_a_count(name):
    settings, value, key = FUZZ_SEEDS[name]
    stream, generator, accepted_count = settings["stream"], random.Random(name), 0
    decoder = SourceSet({name: SourceSettings(topic="t", **settings)}).build_decoders(["t"])["t"]
    for _ in range(FUZZ_CASE_COUNT):
        message = build_kafka_message(mutate_bytes(generator, value), mutate_bytes(generator, key))
        result = decoder.decode_message(message, NOW_MS)
        assert result.records or result.causes or result.skipped_count, message
        encoded_records = list(map(encode_record, result.records))
        assert [decode_record(stream, encoded, NOW_MS) for encoded in encoded_records] == result.records, message
        assert not any("48.856" in cause for cause in result.causes), message
        accepted_count += bool(result.records)
        with suppress(InvalidRecordError):
            decode_user(message, NOW_MS) if value is None else decode_record(stream, message.value, NOW_MS)
    assert 0.1 < accepted_count / FUZZ_CASE_COUNT < 0.95
