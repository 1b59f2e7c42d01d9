"""Recommendations in the Confluent wire format."""

from collections.abc import Callable
from typing import Any

import msgspec

from model.records.codec import encode_record
from model.records.record_types import InvalidRecordError, Recommendation
from streams.decoding.registry.client import SchemaRegistry, get_schema_prefix

RecommendationEncoder = Callable[[Recommendation], bytes]

# These fields of a `Pick` hold any JSON. In Avro and Protobuf, each is its JSON text, under the name `<field>_json`.
_JSON_TEXT_NAMES = {"reason_params": "reason_params_json", "fields": "fields_json"}


def _build_avro_record(name: str, **types: Any) -> dict[str, Any]:
    """A tuple in `types` is a type and its default, which a reader needs for messages of an older schema."""
    fields = [
        {"name": key, "type": value[0], "default": value[1]} if type(value) is tuple else {"name": key, "type": value}
        for key, value in types.items()
    ]
    return {"type": "record", "name": name, "fields": fields}


_OPTIONAL_STRING = ["null", "string"], None
_AVRO_PICK = _build_avro_record(
    "Pick",
    item_id="string",
    score="double",
    reason="string",
    reason_code=_OPTIONAL_STRING,
    reason_params_json=_OPTIONAL_STRING,
    promoted=("boolean", False),
    fields_json=_OPTIONAL_STRING,
)
_AVRO_SCHEMA = _build_avro_record(
    "tripcast.Recommendation",
    user_id="string",
    as_of="long",
    sequence="long",
    model="string",
    cluster="int",
    items={"type": "array", "items": _AVRO_PICK},
    request_id=_OPTIONAL_STRING,
    placement=_OPTIONAL_STRING,
    unknown_ids=({"type": "array", "items": "string"}, []),
)
_PROTOBUF_SCHEMA = """syntax = "proto3";
package tripcast;

message Recommendation {
  string user_id = 1;
  int64 as_of = 2;
  int64 sequence = 3;
  string model = 4;
  int32 cluster = 5;
  repeated Pick items = 6;
  optional string request_id = 7;
  optional string placement = 8;
  repeated string unknown_ids = 9;
}

message Pick {
  string item_id = 1;
  double score = 2;
  string reason = 3;
  optional string reason_code = 4;
  optional string reason_params_json = 5;
  bool promoted = 6;
  optional string fields_json = 7;
}
"""
# Draft 7, which every registry supports.
_, _DEFINITIONS = msgspec.json.schema_components([Recommendation], ref_template="#/definitions/{name}")
_JSON_SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    **_DEFINITIONS.pop("Recommendation"),
    "definitions": _DEFINITIONS,
}
SCHEMAS = {
    "avro": msgspec.json.encode(_AVRO_SCHEMA).decode(),
    "protobuf": _PROTOBUF_SCHEMA,
    "json-schema": msgspec.json.encode(_JSON_SCHEMA).decode(),
}


def build_recommendation_encoder(registry: SchemaRegistry, list_format: str, topic: str) -> RecommendationEncoder:
    """Registers the schema of `list_format`, if it has one, under the subject `<topic>-value`."""
    if list_format == "json":
        return msgspec.json.Encoder().encode  # as `encode_record`, without a Python call per list
    prefix, codec = registry.register_schema(f"{topic}-value", list_format, SCHEMAS[list_format])
    if list_format == "json-schema":
        return lambda recommendation: prefix + encode_record(recommendation)
    return lambda recommendation: prefix + codec.encode_payload(build_payload(recommendation))


def build_payload(recommendation: Recommendation) -> dict[str, Any]:
    """`recommendation` as a value of the Avro and Protobuf schemas."""
    payload = msgspec.json.decode(encode_record(recommendation))
    for pick in payload["items"]:
        for name, text_name in _JSON_TEXT_NAMES.items():
            if name in pick:
                pick[text_name] = msgspec.json.encode(pick.pop(name)).decode()
    return payload


def convert_to_json(registry: SchemaRegistry, value: bytes) -> bytes:
    """A published recommendation as JSON. Each message shows its own format, so the format can change at any time."""
    if get_schema_prefix(value) is None:
        return value
    registry.load_schemas(registry.find_unloaded_prefixes([value]))
    try:
        payload = registry.decode_message(value)
        recommendation = msgspec.convert(payload, Recommendation, strict=False)
        recommendation.unknown_ids = recommendation.unknown_ids or None
        for pick, pick_payload in zip(recommendation.items, payload["items"], strict=True):
            for name, text_name in _JSON_TEXT_NAMES.items():
                if isinstance(text := pick_payload.get(text_name), str):
                    setattr(pick, name, msgspec.json.decode(text))
        return encode_record(recommendation)
    except (ValueError, RecursionError) as error:
        raise InvalidRecordError(f"not a recommendation: {error}") from None
