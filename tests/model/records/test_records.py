import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.records.codec import decode_record, encode_record
from model.records.record_types import MAX_BYTES, STREAMS, InvalidRecordError

NOW_MS = 1_750_000_000_000


def decode_fields(stream, **fields):
    return decode_record(
        stream, json.dumps({"user_id": "u", "item_id": "i", "ts": 1_700_000_000} | fields).encode(), NOW_MS
    )


def decode_request(**fields):
    return decode_record("requests", json.dumps({"user_id": "u"} | fields).encode(), NOW_MS)


def test_a_number_is_the_same_id_as_its_text_but_not_as_a_padded_one():
    assert decode_fields("travel", user_id=7).user_id == decode_fields("travel", user_id="7").user_id == "7"
    assert decode_fields("travel", user_id="007").user_id == "007"


@pytest.mark.parametrize(
    "ts",
    [
        1_700_000_000,
        1_700_000_000_000,
        1.7e9,
        "1700000000",
        "2023-11-14T22:13:20Z",
        "2023-11-15T06:13:20+08:00",
        "2023-11-14 22:13:20",
    ],
)
def test_every_timestamp_format_gives_the_same_milliseconds(ts):
    assert decode_fields("travel", ts=ts).ts == 1_700_000_000_000


def test_action_aliases_map_to_canonical_names():
    assert [decode_fields("travel", action=action).action for action in ("clk", "PAY", None)] == [
        "click",
        "book",
        "click",
    ]
    assert decode_fields("behaviour", action="pv").action == "view"


def test_the_papers_example_maps_to_its_cell_and_loses_its_coordinates():
    import geohash

    assert geohash.encode(31.1932993, 121.4396019, 6) == "wtw37q"
    location = decode_fields("location", lat=31.1932993, lon=121.4396019)
    assert location == decode_fields("location", geohash="WTW37Q")
    assert json.loads(encode_record(location)) == {"user_id": "u", "ts": 1_700_000_000_000, "geohash": "wtw37"}


def test_coordinates_among_a_users_attributes_are_dropped():
    user = decode_record("users", b'{"user_id": 1, "Lat": 31.19, "home": {"lon": 121.43, "city": "Shanghai"}}', NOW_MS)
    assert user.attributes == {"home": {"city": "Shanghai"}}


@pytest.mark.parametrize("lat, lon", [(90, 180), (-90, -180), (0, 0)])
def test_boundary_coordinates_are_valid(lat, lon):
    assert len(decode_fields("location", lat=lat, lon=lon).geohash) == 5


@pytest.mark.parametrize(
    "stream, fields, cause",
    [
        ("travel", {"user_id": None}, "user_id"),
        ("travel", {"user_id": ""}, "user_id is empty"),
        ("travel", {"item_id": ["a"]}, "item_id"),
        ("travel", {"item_id": "x" * 300}, "longer than"),
        ("travel", {"ts": "last week"}, "ISO 8601"),
        ("travel", {"ts": "nan"}, "NaN"),
        ("travel", {"ts": -5}, "before 1970"),
        ("travel", {"ts": NOW_MS + 2 * 86_400_000}, "future"),
        ("travel", {"ts": 10**400}, "future|range"),
        ("travel", {"action": "fly"}, "action 'fly'"),
        ("location", {"lat": 91, "lon": 0}, "lat must be"),
        ("location", {"lat": 0, "lon": 1e300}, "lon must be"),
        ("location", {"lat": "nan", "lon": 0}, "lat must be"),
        ("location", {"lat": 1}, "together"),
        ("location", {"geohash": "wtail"}, "alphabet"),
        ("location", {}, "lat and lon, or geohash"),
        ("reviews", {"rating": "inf"}, "rating"),
        ("items", {"price": -1}, "price"),
        ("users", {"tags": list(range(100))}, "attribute values"),
        ("travel", {"extra": json.loads("[" * 9 + "]" * 9)}, "nested"),
        ("travel", {"extra": "x" * MAX_BYTES}, "limit"),
    ],
)
def test_an_invalid_record_is_refused_with_its_cause(stream, fields, cause):
    with pytest.raises(InvalidRecordError, match=cause):
        decode_fields(stream, **fields)


def test_a_misspelt_filter_is_refused_by_name():
    """Gorse 834."""
    with pytest.raises(InvalidRecordError, match="max_prise"):
        decode_request(place="Rome", max_prise=100)
    with pytest.raises(InvalidRecordError, match="miles"):
        decode_request(near={"lat": 1, "lon": 1, "km": 1, "miles": 2})
    with pytest.raises(InvalidRecordError, match="k must be"):
        decode_request(k=0)


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["1e9", "2020-01-01"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@pytest.mark.parametrize("stream", STREAMS)
@given(data=st.data())
def test_no_input_crashes_the_decoder_and_accepted_records_round_trip(stream, data):
    names = STREAMS[stream].__struct_fields__
    valid = {"user_id": "u", "item_id": "i", "ts": 5, "geohash": "u4", "rating": 3}
    changes = st.dictionaries(st.sampled_from([*names, "other"]), json_values, max_size=2)
    mutated_records = changes.map(
        lambda overrides: json.dumps(
            {name: value for name, value in valid.items() if name in names} | overrides
        ).encode()
    )
    try:
        record = decode_record(stream, data.draw(mutated_records | st.binary() | st.none()), NOW_MS)
    except InvalidRecordError as error:
        assert str(error)
    else:
        assert decode_record(stream, encode_record(record), NOW_MS) == record
