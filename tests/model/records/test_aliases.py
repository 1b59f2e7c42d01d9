"""A field that evidently carries the action, time or deletion is mapped, or rejected by name."""

import json

import pytest

from model.records.codec import decode_record, encode_record
from model.records.record_types import InvalidRecordError, Item, Review, Travel, User

NOW_MS, TS = 1_750_000_000_000, 1_700_000_000
EVENT = {"user_id": "u", "item_id": "i", "ts": TS}
REVIEW = {"user_id": "u", "item_id": "i", "rating": 4}


def decode_fields(stream, fields):
    return decode_record(stream, json.dumps(fields).encode(), NOW_MS)


@pytest.mark.parametrize(
    ("stream", "fields", "expected"),
    [
        *(
            ("travel", EVENT | {name: "Book"}, Travel("u", "i", TS, "book"))
            for name in ("event_type", "eventType", "EVENT_TYPE", "Action", "event", "behavior_type", "type")
        ),
        ("travel", EVENT | {"action": None, "event_type": "pay"}, Travel("u", "i", TS, "book")),
        ("travel", EVENT | {"action": "fav", "event_type": "impression"}, Travel("u", "i", TS, "fav")),
        ("travel", EVENT | {"type": "hotel", "page": "book", "is_booking": 0}, Travel("u", "i", TS)),
        ("travel", EVENT | {"__deleted": "false", "time": "soon"}, Travel("u", "i", TS)),
        ("travel", {"user_id": "u", "item_id": "i", "eventTime": TS}, Travel("u", "i", TS)),
        ("reviews", REVIEW | {"created_at": TS}, Review("u", "i", 4, ts=TS)),
        ("users", {"user_id": "u", "timestamp": TS, "age": 3}, User("u", TS, attributes={"age": 3})),
        ("users", {"user_id": "u", "created_at": TS}, User("u", attributes={"created_at": TS})),
        ("users", {"user_id": "u", "__deleted": "false"}, User("u")),
        ("users", {"user_id": "u", "__deleted": "true", "ts": 5, "age": 3}, User("u", deleted=True)),
        ("users", {"user_id": "u", "__deleted": True, "__ts_ms": TS * 1000}, User("u", TS, deleted=True)),
        ("users", {"user_id": "u", "deleted": True, "updated_at": 5}, User("u", deleted=True)),
        ("users", {"user_id": "u", "isDeleted": 1, "timestamp": TS}, User("u", TS, deleted=True)),
        ("users", {"user_id": "u", "deleted_at": TS, "updated_at": 5}, User("u", TS, deleted=True)),
        ("users", {"user_id": "u", "deleted_at": None}, User("u")),
        ("items", {"item_id": "i", "__deleted": "true", "available": True}, Item("i", available=False)),
        ("items", {"item_id": "i", "deleted": True}, Item("i", available=False)),
        ("items", {"item_id": "i", "latitude": 1, "longitude": 2}, Item("i", lat=1, lon=2)),
        ("items", {"item_id": "i", "time": "2 hours"}, Item("i", attributes={"time": "2 hours"})),
    ],
)
def test_an_alias_is_mapped(stream, fields, expected):
    assert decode_fields(stream, fields) == expected
    assert decode_record(stream, encode_record(expected), NOW_MS) == expected


@pytest.mark.parametrize(
    ("stream", "fields", "name"),
    [
        ("travel", EVENT | {"event_type": "not_interested"}, "event_type 'not_interested'"),
        ("travel", EVENT | {"type": "not_interested"}, "type 'not_interested'"),
        ("travel", EVENT | {"not_interested": True}, "`not_interested`"),
        ("travel", EVENT | {"is_booking": 1}, "`is_booking`"),
        ("behaviour", EVENT | {"behavior_type": 4}, "behavior_type '4'"),
        ("travel", EVENT | {"action": "book", "__deleted": "true"}, "`__deleted`"),
        ("reviews", REVIEW | {"timestamp": "yesterday"}, "`timestamp`"),
        ("users", {"user_id": "u", "__deleted": "maybe"}, "`__deleted`"),
        ("travel", EVENT | {"ts": 20230528}, "looks like a date"),
    ],
)
def test_an_alias_that_cannot_be_mapped_is_rejected_by_name(stream, fields, name):
    with pytest.raises(InvalidRecordError, match=name):
        decode_fields(stream, fields)


def test_the_result_does_not_depend_on_earlier_records():
    for _ in range(2):
        assert decode_fields("travel", EVENT | {"session": "s", 'a"b': 1}) == Travel("u", "i", TS)
        assert decode_fields("travel", EVENT | {"session": "s"}) == Travel("u", "i", TS)
        assert decode_fields("travel", EVENT | {"session": "s", "type": "hotel"}).action == "click"
        assert decode_fields("travel", EVENT | {"session": "s", "type": "book"}).action == "book"
        with pytest.raises(InvalidRecordError, match="nested"):
            decode_fields("travel", EVENT | {"session": json.loads("[" * 9 + "]" * 9)})


def test_a_stored_record_keeps_attributes_that_are_named_like_aliases():
    item = decode_fields("items", {"item_id": "i", "updated_at": "often", "tripcast_arrival": [1, 0, 0]})
    assert item.attributes == {"updated_at": "often"}


@pytest.mark.parametrize("ts", [TS * 10**6, str(TS * 10**6), TS * 10**9, "2023-11-14 22:13:20.000000 UTC"])
def test_microseconds_nanoseconds_and_a_utc_suffix_are_read(ts):
    assert decode_fields("travel", EVENT | {"ts": ts}).ts == TS * 1000
