"""Avro, Protobuf and JSON Schema in the Confluent wire format, against Apicurio Registry."""

import io
import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID, uuid4

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from hypothesis import given
from hypothesis import strategies as st

from model.records.codec import encode_record
from model.records.record_types import Item, Location, Pick, Recommendation, Travel, User
from streams.decoding.recommendations import SCHEMAS, build_payload, build_recommendation_encoder, convert_to_json
from streams.decoding.registry.client import SCHEMA_TYPES, RegistryUnavailableError, SchemaRegistry, build_codec
from streams.local_broker.local_kafka import find_free_ports
from streams.settings import SchemaRegistrySettings
from tests.fixtures.registries import build_avro_schema, build_avro_serializer
from tests.support import http_mocks
from tests.support.http_mocks import RegistryGateway, TokenEndpoint, build_basic_authorization, serve_http
from tests.support.mapping import decode_message

TS = 1_700_000_000
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
AVRO_TRAVEL = {"stream": "travel", "format": "avro"}
EVENT_SCHEMA = build_avro_schema("Event", user_id="string", item_id="string", ts="long")
EVENT = {"user_id": "u", "item_id": "i", "ts": TS}
RECOMMENDATION = Recommendation("ada", TS * 1000, 2**60 + 1, "m", 0, [Pick("t1", 0.0, "Near"), Pick("t2", -1.25, "")])
EXTENDED_PICK = Pick("t3", 1.5, "Near", "near", {"a": "b", "c": ["d"]}, True, {"stars": 4, "rooms": [{"area": 2.5}]})
EXTENDED_RECOMMENDATION = Recommendation("cy", 0, 0, "m", 1, [EXTENDED_PICK], None, "home", ["unknown"])


@pytest.fixture
def register_schema(registry_client):
    """Returns the schema's prefix, and a reference to it under `name`."""

    def register(schema_type, schema, references=(), name=None):
        subject, text = uuid4().hex, schema if isinstance(schema, str) else json.dumps(schema)
        schema_id = registry_client.register_schema(subject, Schema(text, schema_type, list(references)))
        return b"\0" + schema_id.to_bytes(4), SchemaReference(name, subject, 1)

    return register


@pytest.fixture(scope="module")
def avro_event(registry_client):
    return build_avro_serializer(registry_client, "events", EVENT_SCHEMA)(EVENT)


def encode_avro(schema, value):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, value)
    return buffer.getvalue()


def test_every_version_of_an_avro_schema_maps_with_one_source(registry_client, registry_url):
    source = AVRO_TRAVEL | {"fields": {"item_id": "value.hotel || value.item_id"}}
    evolved_schema = build_avro_schema(
        "Event",
        note=["null", "string"],
        ts={"type": "long", "logicalType": "timestamp-micros"},
        user_id={"type": "string", "logicalType": "uuid"},
        hotel={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 0},
        action={"type": "enum", "name": "Action", "symbols": ["CLICK", "BOOK"]},
    )
    evolved = {"ts": datetime.fromtimestamp(TS, UTC), "user_id": UUID(int=1), "hotel": Decimal(70), "action": "BOOK"}
    for schema, value, expected in [
        (EVENT_SCHEMA, EVENT, Travel("u", "i", TS)),
        (evolved_schema, evolved, Travel(str(UUID(int=1)), "70", TS, "book")),
    ]:
        data = build_avro_serializer(registry_client, "evolving", schema)(value)
        assert decode_message(source, data, url=registry_url).records == [expected]


def test_an_avro_reference_resolves(register_schema, registry_url):
    point = build_avro_schema("geo.Point", y="double", x="double")
    _, reference = register_schema("AVRO", point, name="geo.Point")
    prefix, _ = register_schema("AVRO", build_avro_schema("Ping", user_id="string", at="geo.Point"), [reference])
    data = encode_avro(build_avro_schema("Ping", user_id="string", at=point), {"user_id": "u", "at": {"y": 1, "x": 2}})
    fields = {"lat": "value.at.y", "lon": "value.at.x", "ts": "timestamp"}
    source = {"stream": "location", "format": "avro", "fields": fields}
    result = decode_message(source, prefix + data, url=registry_url, timestamp=TS * 1000)
    assert result.records == [Location("u", TS, 1, 2)]


def test_a_tombstone_with_an_avro_key_deletes(registry_client, registry_url):
    key = build_avro_serializer(registry_client, "customers", build_avro_schema("Key", id="int"), "key")({"id": 7})
    source = {"stream": "users", "format": "avro", "preset": "debezium", "fields": {"user_id": "value.id"}}
    assert decode_message(source, None, key, url=registry_url).records == [User("7", deleted=True)]


def test_a_nested_protobuf_message_keeps_its_zero_values(register_schema, registry_url):
    point = 'syntax = "proto3"; package geo; message Point { double y = 1; double x = 2; }'
    schema = """syntax = "proto3"; package shop;
        import "geo/point.proto"; import "google/protobuf/timestamp.proto";
        message Other {}
        message Outer {
          map<string, string> labels = 1;
          message Hotel { int64 item_id = 1; geo.Point at = 2; bool available = 3; google.protobuf.Timestamp ts = 4; }
        }"""
    _, reference = register_schema("PROTOBUF", point, name="geo/point.proto")
    prefix, _ = register_schema("PROTOBUF", schema, [reference])
    indexes = bytes([4, 2, 0])  # [1, 0], in zigzag varints after their count
    payload = bytes.fromhex("0807 1209 110000000000000040 2206 0880e2cfaa06")  # 7, {x: 2}, TS
    source = {"stream": "items", "format": "protobuf", "fields": {"lat": "value.at.y", "lon": "value.at.x"}}
    (item,) = decode_message(source, prefix + indexes + payload, url=registry_url).records
    item.arrival = None
    assert item == Item("7", TS, lat=0, lon=2, available=False)


def test_protobuf_may_import_confluents_and_googles_types_but_no_file_outside_its_references():
    imports = 'import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/type/latlng.proto";'
    codec = build_codec("PROTOBUF", f'syntax = "proto3"; {imports} message M {{ google.type.LatLng at = 1; }}', {})
    assert codec.decode_payload(b"\0\x0a\x00") == {"at": {"latitude": 0, "longitude": 0}}
    with pytest.raises(ValueError, match="not a relative path"):
        build_codec("PROTOBUF", "", {"../other.proto": ""})


def test_json_is_validated_against_its_schema_and_the_cause_has_no_value(register_schema, registry_url):
    _, reference = register_schema("JSON", DRAFT_7 | {"type": "integer"}, name="time.json")
    prefix, _ = register_schema("JSON", DRAFT_7 | {"properties": {"ts": {"$ref": "time.json"}}}, [reference])
    source = {"stream": "travel", "format": "json-schema"}
    valid, invalid = (
        decode_message(source, prefix + json.dumps(EVENT | {"ts": ts}).encode(), url=registry_url)
        for ts in (TS, "private")
    )
    assert valid.records == [Travel("u", "i", TS)]
    assert "violates its schema" in invalid.causes[0] and "private" not in invalid.causes[0]


def test_a_schema_guid_in_a_header_is_resolved(avro_event):
    guid = uuid4()

    def handle_request(method, path, headers, body):  # Apicurio Registry has no GUIDs.
        assert path == f"/schemas/guids/{guid}"
        return 200, {"schema": json.dumps(EVENT_SCHEMA), "guid": str(guid)}

    with serve_http(handle_request) as url:
        headers = [("__value_schema_id", b"\1" + guid.bytes)]
        assert decode_message(AVRO_TRAVEL, avro_event[5:], headers=headers, url=url).records == [Travel("u", "i", TS)]


def test_an_invalid_message_is_rejected_with_its_cause(avro_event, registry_url, monkeypatch):
    monkeypatch.setattr("streams.decoding.registry.client.RETRY_INTERVAL_S", 0)
    for data, cause in [
        (json.dumps(EVENT).encode(), "not in the Confluent wire format"),
        (b"", "not in the Confluent wire format"),
        (avro_event[:-1], "not valid Avro"),
        (avro_event + b"\0", "trailing bytes"),
        (b"\0\0\1\0\0", "no schema with the message's id"),
        (b"\0\xff\xff\xff\xff", "no schema with the message's id"),
        (b"\1" * 20, "no schema with the message's id"),
    ]:
        assert cause in decode_message(AVRO_TRAVEL, data, url=registry_url).causes[0]
    assert "set the source's format" in decode_message({"stream": "travel"}, avro_event).causes[0]


def test_a_registry_that_gives_no_definite_answer_rejects_no_message(avro_event, registry_url):
    with serve_http(RegistryGateway(registry_url, [])) as gateway_url:
        wrong_path = registry_url.replace("ccompat", "other")
        for url in (f"http://127.0.0.1:{find_free_ports(1)[0]}", wrong_path, gateway_url):
            with pytest.raises(RegistryUnavailableError, match=url):
                decode_message(AVRO_TRAVEL, avro_event, url=url)


def test_each_kind_of_registry_authentication(avro_event, registry_url):
    endpoint = TokenEndpoint()
    gateway = RegistryGateway(registry_url, [build_basic_authorization("key", "se:cret"), "Bearer fixed"])

    def issue_token(*request):
        response = endpoint(*request)
        gateway.authorizations.append(f"Bearer {endpoint.tokens[-1]}")
        return response

    with serve_http(gateway) as url, serve_http(issue_token) as token_url:
        client = {"oauth_client_id": http_mocks.CLIENT_ID, "oauth_client_secret": http_mocks.CLIENT_SECRET}
        for credentials in (
            {"username": "key", "password": "se:cret"},
            {"token": "fixed"},
            {"oauth_token_url": token_url, **client},
        ):
            assert decode_message(AVRO_TRAVEL, avro_event, url=url, **credentials).records


@pytest.mark.parametrize("list_format", ["json", *SCHEMAS])
def test_a_published_list_converts_back_to_its_json(list_format, registry_url):
    writer, reader = (SchemaRegistry(SchemaRegistrySettings(url=registry_url, timeout_s=60)) for _ in range(2))
    encode = build_recommendation_encoder(writer, list_format, f"lists-{list_format}")
    for recommendation in (RECOMMENDATION, Recommendation("bo", 0, 0, "m", 1, [], "r1"), EXTENDED_RECOMMENDATION):
        assert convert_to_json(reader, encode(recommendation)) == encode_record(recommendation)


def test_a_deeply_nested_avro_message_is_rejected():
    codec = build_codec("AVRO", json.dumps(build_avro_schema("list.Node", next=["null", "list.Node"])), {})
    assert codec.decode_payload(b"\2\0") == {"next": {"next": None}}
    with pytest.raises(ValueError, match="RecursionError"):
        codec.decode_payload(b"\2" * 500_000 + b"\0")


@pytest.mark.parametrize("schema_format", SCHEMAS)
def test_a_corrupt_payload_raises_only_a_value_error(schema_format):
    codec = build_codec(SCHEMA_TYPES[schema_format], SCHEMAS[schema_format], {})
    payload = codec.encode_payload(build_payload(EXTENDED_RECOMMENDATION))

    @given(st.integers(0, len(payload)), st.integers(0, 3), st.binary(max_size=10))
    def decode_mutation(start, length, replacement):
        with suppress(ValueError):
            assert isinstance(codec.decode_payload(payload[:start] + replacement + payload[start + length :]), dict)

    decode_mutation()
