"""JSON Schemas of the records, generated from their types. `python -m streams.web.schemas schemas` writes them.

An input schema describes what `codec.decode_record` accepts, which is more than the types declare: ids may be numbers,
numbers may be strings, and null is equivalent to an omitted field.
"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from model.records import fields, filters, record_types

Schema = dict[str, Any]
OUTPUT_TYPES = {
    "recommendations": record_types.Recommendation,
    "feeds": record_types.Recommendation,
    "responses": record_types.Recommendation,
    "dead-letter": record_types.DeadLetter,
}
_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_JSON_TYPES = {
    inspect.DictType: "object",
    inspect.ListType: "array",
    inspect.StructType: "object",
    inspect.BoolType: "boolean",
    inspect.StrType: "string",
    inspect.FloatType: "number",
    inspect.IntType: "integer",
    inspect.NoneType: "null",
}
_NUMBER_PATTERN = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_NULL_PATTERN = "[Nn][Uu][Ll][Ll]"
_UNSET: Schema = {"type": ["null", "string"], "pattern": f"^{_NULL_PATTERN}$"}
_ID: Schema = {"minLength": 1, "maxLength": fields.MAX_ID_LENGTH}
_LABEL: Schema = {"maxLength": fields.MAX_ID_LENGTH}
_PRICE: Schema = {"minimum": 0, "maximum": 1e15}
_ID_LIST: Schema = {"items": {"type": ["string", "integer"], **_ID}}
_RANK: Schema = {"minimum": 1, "maximum": record_types.MAX_K}
_TIME_FIELDS, _FILTER_FIELDS = ("ts", "start", "end"), ("filter", "audience")
_TIMESTAMP_DESCRIPTION = "Unix time in s, ms, µs or ns, or ISO 8601 (UTC unless it names a zone)"
_TIMESTAMP_RANGES = [
    {"minimum": minimum, "maximum": fields.MAX_TIMESTAMP_MS * 1000**exponent}
    for exponent, minimum in enumerate((0, fields.MIN_MICROSECOND_TIMESTAMP, fields.MIN_NANOSECOND_TIMESTAMP))
]
_FIELD_CONSTRAINTS: dict[str, Schema] = {
    "user_id": _ID,
    "item_id": _ID,
    "campaign_id": _ID,
    "placement": _LABEL,
    "category": _LABEL,
    "topic": _LABEL,
    "place": _LABEL,
    "trip_type": _LABEL,
    "request_id": _LABEL,
    "ts": {"anyOf": _TIMESTAMP_RANGES, "description": f"{_TIMESTAMP_DESCRIPTION}; at most 24 hours ahead."},
    "start": {"anyOf": _TIMESTAMP_RANGES, "description": f"{_TIMESTAMP_DESCRIPTION}."},
    "end": {
        "anyOf": _TIMESTAMP_RANGES,
        "exclusiveMinimum": 0,
        "description": f"{_TIMESTAMP_DESCRIPTION}; after `start`.",
    },
    "lat": {"minimum": -90, "maximum": 90},
    "lon": {"minimum": -180, "maximum": 180},
    "km": {"minimum": 0, "maximum": 100_000},
    "rating": {"minimum": 0, "maximum": record_types.MAX_RATING},
    "price": _PRICE,
    "max_price": _PRICE,
    "k": _RANK,
    "exclude": _ID_LIST,
    "include": _ID_LIST | {"maxItems": record_types.MAX_INCLUDED_IDS},
    "page": {"minimum": 1, "maximum": record_types.MAX_PAGED_ITEMS},
    "fields": {"items": {"type": "string", **_ID}, "maxItems": record_types.MAX_ITEM_FIELDS},
    "version": {"minimum": 0, "maximum": 2**53},
    "placements": _ID_LIST | {"maxItems": record_types.MAX_CAMPAIGN_PLACEMENTS},
    "weight": {"minimum": 0.001, "maximum": record_types.MAX_BOOST_WEIGHT},
    "position": _RANK,
    "count": _RANK,
}
_ACTION_SPELLINGS: dict[type, dict[str, str]] = {
    record_types.Behaviour: record_types.SHOP_SPELLINGS,
    record_types.Travel: record_types.TRAVEL_SPELLINGS,
    record_types.Campaign: {action: action for action in record_types.CAMPAIGN_ACTIONS},
}
_OPENAPI_PREFIX, _FILE_PREFIX = "#/components/schemas/", "#/$defs/"


def build_schema_ref(stream: str) -> Schema:
    """A `$ref` to the input schema of `stream`, for use inside the OpenAPI document."""
    return {"$ref": _OPENAPI_PREFIX + stream}


def build_input_schema(stream: str) -> Schema:
    record_type = record_types.STREAMS[stream]
    return {
        "title": stream,
        "description": record_type.__doc__,
        "type": "object",
        **_build_object_schema(inspect.type_info(record_type)),
    }


def build_filter_schemas() -> dict[str, Schema]:
    """The recursive schemas that the fields `filter` and `audience` refer to, by name."""
    user_attribute = _build_closed_object({"user": {"type": "string", **_ID}})
    return {
        "filter": _build_filter_schema("filter", [user_attribute]),
        "audience": _build_filter_schema("audience", []),
    }


def render_schema_files() -> dict[str, bytes]:
    schemas = {stream: build_input_schema(stream) for stream in record_types.STREAMS}
    for schema in schemas.values():
        if definitions := {
            name: value for name, value in build_filter_schemas().items() if name in schema["properties"]
        }:
            schema["$defs"] = definitions
    schemas |= {stream: msgspec.json.schema(record_type) for stream, record_type in OUTPUT_TYPES.items()}
    return {f"{stream}.schema.json": _render_schema_file(schema) for stream, schema in schemas.items()}


def _render_schema_file(schema: Schema) -> bytes:
    content = msgspec.json.encode({"$schema": _DIALECT} | schema).decode().replace(_OPENAPI_PREFIX, _FILE_PREFIX)
    return msgspec.json.format(content).encode() + b"\n"


def _build_closed_object(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _build_filter_schema(name: str, extra_operands: list[Schema]) -> Schema:
    field, value = {"field": {"type": "string", **_ID}}, {"type": ["string", "number", "boolean"]}
    values = {"type": "array", "items": value, "maxItems": filters.MAX_FILTER_VALUES}
    bound = {"type": ["number", "string"], "pattern": "[0-9]", "description": "A number or an ISO 8601 date."}
    bounds = dict.fromkeys(filters.RANGE_OPERATORS, {"anyOf": [bound, *extra_operands]})
    operands = {"type": "array", "items": build_schema_ref(name), "minItems": 1}
    return {
        "description": f"At most {filters.MAX_FILTER_DEPTH} levels and {filters.MAX_FILTER_CONDITIONS} conditions.",
        "anyOf": [
            _build_closed_object(field | {"eq": {"anyOf": [value, *extra_operands]}}),
            _build_closed_object(field | {"in": {"anyOf": [values, *extra_operands]}}),
            _build_closed_object(field | bounds) | {"required": ["field"], "minProperties": 2},
            _build_closed_object({"and": operands}),
            _build_closed_object({"or": operands}),
            _build_closed_object({"not": build_schema_ref(name)}),
        ],
    }


def _build_object_schema(struct: inspect.Type) -> Schema:
    assert isinstance(struct, inspect.StructType)
    # On the wire, attributes are additional top-level fields.
    public_fields = [
        field
        for field in struct.fields
        if field.name != "attributes" and not field.encode_name.startswith(record_types.INTERNAL_PREFIX)
    ]
    schema: Schema = {
        "properties": {field.name: _build_field_schema(struct.cls, field) for field in public_fields},
        "required": [field.name for field in public_fields if field.required],
        "additionalProperties": not struct.forbid_unknown_fields,
    }
    if struct.cls in (record_types.Location, record_types.Item):
        schema["anyOf"] = _build_coordinate_schemas(is_required=struct.cls is record_types.Location)
    if struct.cls is record_types.Campaign:
        schema["allOf"] = _build_campaign_constraints()
    return schema


def _build_campaign_constraints() -> list[Schema]:
    def require_fields(**schemas: Schema) -> Schema:
        return {"required": list(schemas), "properties": schemas}

    def require_action(action: str) -> Schema:
        return require_fields(action={"type": "string", "pattern": _build_case_insensitive_pattern([action])})

    has_value: Schema = {"not": {"enum": [None, ""]}}
    is_true = {"anyOf": [{"enum": [True, 1, "1"]}, {"type": "string", "pattern": "^[Tt]"}]}
    return [
        {"anyOf": [require_fields(version={"not": _UNSET}), require_fields(ts=has_value)]},
        {"anyOf": [require_fields(action=has_value, filter=has_value), require_fields(deleted=is_true)]},
        {"anyOf": [require_action("boost"), {"properties": {"weight": _UNSET}}]},
        {"anyOf": [require_action("pin"), {"properties": {"position": _UNSET, "count": _UNSET}}]},
    ]


def _build_field_schema(record_type: type, field: inspect.Field) -> Schema:
    options = field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,)
    types = [
        name
        for inspect_type, name in _JSON_TYPES.items()
        if any(isinstance(option, inspect_type) for option in options)
    ]
    schema: Schema = {"type": types, **_FIELD_CONSTRAINTS.get(field.name, {})}
    if field.name in _FILTER_FIELDS:
        text = {"type": ["string", "null"], "pattern": r"^$|^\s*\{", "description": "The filter as JSON text."}
        return schema | {"anyOf": [build_schema_ref(field.name), text]}
    if "object" in types:
        schema |= _build_object_schema(options[0])
    if field.name == "action":
        spellings = _ACTION_SPELLINGS[record_type]
        schema |= {
            "pattern": rf"^(\s*({_build_case_insensitive_pattern(spellings)})\s*)?$",
            "examples": list(spellings),
        }
    elif field.name in _TIME_FIELDS:
        schema["pattern"] = "[0-9]" if field.required else "^$|[0-9]"
    elif "string" not in types:
        pattern_by_type = {
            "number": _NUMBER_PATTERN,
            "integer": _NUMBER_PATTERN,
            "boolean": _build_case_insensitive_pattern(["true", "false", "0", "1"]),
        }
        patterns = [pattern for name, pattern in (pattern_by_type | {"null": _NULL_PATTERN}).items() if name in types]
        schema |= {"type": [*types, "string"], "pattern": f"^({'|'.join(patterns)})$"}
        if "boolean" in types:
            schema |= {"type": [*types, "string", "integer"], "minimum": 0, "maximum": 1}
    return schema


def _build_coordinate_schemas(is_required: bool) -> list[Schema]:
    """lat and lon are both set or both unset. If `is_required`, a record without them needs a geohash."""
    both = {"required": ["lat", "lon"], "properties": {"lat": {"not": _UNSET}, "lon": {"not": _UNSET}}}
    neither: Schema = {"properties": {"lat": _UNSET, "lon": _UNSET}}
    if is_required:
        alphabet = "".join(sorted(set(fields.GEOHASH_ALPHABET + fields.GEOHASH_ALPHABET.upper())))
        neither["required"] = ["geohash"]
        neither["properties"]["geohash"] = {"type": "string", "pattern": rf"^\s*[{alphabet}]{{1,22}}\s*$"}
    return [both, neither]


def _build_case_insensitive_pattern(words: Iterable[str]) -> str:
    """JSON Schema patterns have no case-insensitive flag."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", "|".join(words))


if __name__ == "__main__":
    for name, content in render_schema_files().items():
        (Path(sys.argv[1]) / name).write_bytes(content)
