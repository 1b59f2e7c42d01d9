import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.records.coordinates import drop_coordinates, redact_message


@pytest.mark.parametrize(
    "attributes",
    [
        {"home_lat": 48.85, "HomeLongitude": "2,35"},
        {"latE7": 488566130, "gps": "48°51'23\"N", "work.lng": 2},
        {"pin": "48.856613, 2.352222", "where": "POINT(2.352222 48.856613)", "y": -48.856613},
    ],
)
def test_attributes_that_locate_a_user_are_dropped(attributes):
    assert drop_coordinates(attributes | {"age": 7}) == {"age": 7}
    assert drop_coordinates({"trips": [attributes]}) == {"trips": [{}]}


def test_other_attributes_stay_and_a_geohash_becomes_its_cell():
    kept = {"platform": "ios 17.2.1", "salon": 1, "long_haul": True, "income": "50.000-75.000", "score": 0.25}
    assert drop_coordinates(kept | {"home_geohash": "u09tvw0f6"}) == kept | {"home_geohash": "u09tv"}


@given(st.floats(-90, 90).map("{:.7f}".format), st.sampled_from(["lat", "y", "home_lat"]), st.integers(0, 80))
def test_no_form_of_a_message_keeps_a_coordinate(degrees, name, prefix_length):
    member = f'{{"user_id": "u", "{name}": {degrees}, "note": "at {degrees}"}}'
    for text in (
        member,
        member[:prefix_length],
        json.dumps({"payload": member}),
        f"u,{degrees},1",
        f"{name}={degrees}",
    ):
        assert degrees[:-4].encode() not in redact_message(text.encode())
    assert json.loads(redact_message(member.encode()))["user_id"] == "u"


def test_a_message_without_coordinates_is_unchanged_and_a_binary_one_is_dropped():
    message = '{"user_id": "游客", "ts": "2025-06-01T10:00:07.123Z", "t": 1748772060.125, "price": 19.99}'.encode()
    assert redact_message(message) == message
    assert redact_message(b"\x00\x00\x00\x00\x01\x02u\x8b\xfd\x65\xf7\xe4\x6d\x48\x40") is None
