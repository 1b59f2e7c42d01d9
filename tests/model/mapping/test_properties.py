"""Seeded property tests of paths and mappings."""

import json

import jmespath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model.mapping.paths import compile_path
from model.mapping.presets import PRESETS
from model.records.codec import decode_record, encode_record
from model.records.record_types import InvalidRecordError
from tests.support.mapping import NOW_MS, map_value

scalars = st.sampled_from([None, True, False, 0, 1, 0.0, 1.5, "", "a", "0", 1_700_000_000, "book", "d", 10**30])


def build_json_values(names):
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=5), max_leaves=12
    )


expressions = st.recursive(
    st.sampled_from(["value", "value.a", "value.b", "value.a.b", "value.a[0].b", "value[*].a", "key", "'a'", "`0`"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["||", "&&", "==", "!="]), inner)
        | st.builds(
            "({} {} {})".format, inner, st.sampled_from(["==", "!="]), st.sampled_from(["'a'", "`null`", "`1`"])
        )
        | st.builds("!({})".format, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(expressions, build_json_values(st.sampled_from("ab")), scalars)
def test_a_compiled_path_equals_the_librarys_interpreter(expression, value, key):
    message = {"value": value, "key": key}
    assert repr(compile_path(expression).evaluate(message)) == repr(jmespath.search(expression, message))


ids = st.text(max_size=4) | st.integers() | st.none()
times = st.integers(-1, 2 * 10**12) | st.datetimes().map(str) | st.none()
degrees = st.floats(-200, 200) | st.none()
EVENT_FIELDS = {"user_id": ids, "item_id": ids, "ts": times}
FIELDS_BY_STREAM = {
    "behaviour": EVENT_FIELDS | {"action": st.sampled_from(["pv", "BUY", "book"]), "category": ids},
    "travel": EVENT_FIELDS | {"action": st.sampled_from(["clk", "Book", "buy"])},
    "location": {"user_id": ids, "ts": times, "lat": degrees, "lon": degrees},
    "reviews": EVENT_FIELDS | {"rating": degrees, "text": st.text(max_size=4)},
    "users": {"user_id": ids, "ts": times, "deleted": st.booleans()},
    "items": {"item_id": ids, "ts": times, "price": degrees, "available": st.booleans()},
}


@pytest.mark.parametrize("stream", FIELDS_BY_STREAM)
@settings(max_examples=40)
@given(data=st.data())
def test_a_restructured_message_maps_to_exactly_its_native_records(stream, data):
    rows = data.draw(st.lists(st.fixed_dictionaries(FIELDS_BY_STREAM[stream]), min_size=1, max_size=3))
    names = list(FIELDS_BY_STREAM[stream])
    aliases = dict(zip(names, data.draw(st.permutations("abcdef")), strict=False))
    source = {
        "stream": stream,
        "expand": "value.batch",
        "fields": {name: f"element.data.{alias}" for name, alias in aliases.items()},
    }
    result = map_value(source, {"batch": [{"data": {aliases[name]: row[name] for name in names}} for row in rows]})
    expected = []
    for row in rows:
        try:
            expected.append(decode_record(stream, json.dumps(row).encode(), NOW_MS))
        except InvalidRecordError:
            continue
    assert (result.records, len(result.causes), result.skipped_count) == (expected, len(rows) - len(expected), 0)


SIGNIFICANT_NAMES = [
    *("id", "user_id", "item_id", "ts", "type", "event", "event_name", "userId", "timestamp", "properties"),
    *("products", "items", "op", "after", "before", "source", "schema", "payload", "fields", "scale", "value"),
    *("__deleted", "__op", "deleted_at", "lat", "rating", "context"),
]
payloads = build_json_values(st.sampled_from(SIGNIFICANT_NAMES))


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"rudderstack"}))
@given(data=st.data(), value=payloads, key=payloads)
def test_any_value_is_accepted_rejected_or_counted_as_skipped(preset, data, value, key):
    stream = data.draw(st.sampled_from(sorted(PRESETS[preset])))
    result = map_value({"preset": preset, "stream": stream}, value, key=key)
    assert result.records or result.causes or result.skipped_count
    assert [decode_record(stream, encode_record(record), NOW_MS) for record in result.records] == result.records
