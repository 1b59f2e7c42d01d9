"""The published schemas are current, and agree with the decoder on what the wire accepts."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from model.records import codec, record_types
from streams.web.schemas import render_schema_files

SCHEMAS_DIRECTORY = Path(__file__).parents[3] / "schemas"
VALID_RECORDS = {
    "behaviour": [{"user_id": "u", "item_id": "i", "ts": 1}],
    "location": [{"user_id": "u", "ts": 1, "lat": 1, "lon": 1}, {"user_id": "u", "ts": 1, "geohash": "wtw37"}],
    "travel": [{"user_id": "u", "item_id": "i", "ts": 1}],
    "reviews": [{"user_id": "u", "item_id": "i", "rating": 4}],
    "users": [{"user_id": "u"}],
    "items": [{"item_id": "i"}, {"item_id": "i", "lat": 1, "lon": 1}],
    "requests": [{"user_id": "u"}],
    "campaigns": [
        {"campaign_id": "c", "version": 1, "action": "pin", "filter": {"field": "f", "eq": 1}},
        {"campaign_id": "c", "ts": 1, "action": "boost", "filter": {"field": "f", "eq": 1}, "weight": 2},
        {"campaign_id": "c", "version": 1, "deleted": True},
    ],
}
CONDITIONS = [
    {"field": "f"} | operands
    for operands in (
        *({"eq": True}, {"eq": None}, {"eq": [1]}, {"in": [1, "a"]}, {"in": []}, {"in": 1}, {"in": [[1]]}, {}),
        *({"gt": 1, "lte": "2027-01-01"}, {"gt": "x"}, {"gt": True}, {"eq": 1, "gt": 1}, {"like": 1}),
        *({"eq": {"user": "a"}}, {"in": {"user": "a"}}, {"lt": {"user": "a"}}, {"eq": {"user": 1}}, {"eq": {}}),
    )
]
CIRCLE = {"lat": 1, "lon": "2", "km": 3.5}
VALUES = [
    *(None, True, False, -181, -91, -1, 0, 1, 2, 2.5, 90, 91, 101, 181, 500, 501, 1_700_000_000, 5e15),
    *("", "null", "1", "x", "x" * 256, "x" * 257, "TRUE", "false", "nan", "inf", "WTW37Q", "wtwa", "2021-05-03T10:00Z"),
    *("pv", " Buy ", "pay", "book", "cart"),
    *([], ["a", 7], [""], [None], {}, CIRCLE, CIRCLE | {"km": -1}, CIRCLE | {"miles": 1}, {"lat": 1, "lon": 2}),
]
# Only for requests and campaigns. In other streams, some exceed limits that a schema does not have.
FILTER_STREAM_VALUES = [
    *("Pin", "block", 1001, ["a"], ["a"] * 33, ["a"] * 65, ["a"] * 1001),
    *CONDITIONS,
    *({"and": [{"or": [{"not": condition}]}]} for condition in CONDITIONS),
    *({"and": []}, {"not": []}, {"and": CONDITIONS[:1], "or": CONDITIONS[:1]}, json.dumps(CONDITIONS[0])),
]


def load_validator(stream):
    return Draft202012Validator(json.loads((SCHEMAS_DIRECTORY / f"{stream}.schema.json").read_bytes()))


def decode_or_none(stream, record):
    try:
        # With the clock far ahead, no timestamp is rejected as future, which a schema cannot check.
        return codec.decode_record(stream, json.dumps(record).encode(), now_ms=2**43)
    except record_types.InvalidRecordError:
        return None


def test_the_committed_schemas_are_those_of_the_record_types():
    committed = {file.name: file.read_bytes() for file in SCHEMAS_DIRECTORY.glob("*.json")}
    assert committed == render_schema_files(), "run `python -m streams.web.schemas schemas`"
    for schema in committed.values():
        Draft202012Validator.check_schema(json.loads(schema))


@pytest.mark.parametrize("stream", record_types.STREAMS)
def test_schema_and_decoder_agree_on_every_field_with_every_kind_of_value(stream):
    schema = load_validator(stream)
    names = [*record_types.STREAMS[stream].__struct_fields__, "unknown_field"]
    cases = [
        {name: value for name, value in record.items() if name != omitted}
        for record in VALID_RECORDS[stream]
        for omitted in names
    ]
    values = VALUES + FILTER_STREAM_VALUES * ("filter" in names)
    cases += [record | {name: value} for record in VALID_RECORDS[stream] for name in names for value in values]
    # The one difference: a schema cannot parse a timestamp string, so it accepts any string that contains a digit.
    cases = [case for case in cases if "WTW37Q" not in map(case.get, ("ts", "start", "end"))]
    results = [(case, decode_or_none(stream, case) is not None) for case in cases]
    assert [case for case, accepted in results if schema.is_valid(case) != accepted] == []
    assert {accepted for _, accepted in results} == {True, False}


@pytest.mark.parametrize("stream", record_types.STREAMS)
def test_encoded_records_conform_to_the_schema(stream):
    for record in VALID_RECORDS[stream]:
        load_validator(stream).validate(json.loads(codec.encode_record(decode_or_none(stream, record))))


@pytest.mark.parametrize("value", [b"\xff junk", None])
def test_dead_letters_conform_to_their_schema(value):
    dead_letter = json.loads(codec.encode_record(record_types.DeadLetter("tripcast.travel", 0, 7, "not JSON", value)))
    load_validator("dead-letter").validate(dead_letter)
    assert not load_validator("dead-letter").is_valid(dead_letter | {"offset": "7"})
