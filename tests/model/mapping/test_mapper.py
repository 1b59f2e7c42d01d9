"""Paths, constants, actions, conditions, expansion and deletions."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import ValidationError

from model.mapping.mapper import MAX_ELEMENTS, MappingResult
from model.mapping.settings import SourceSettings
from model.records.record_types import Behaviour, Item, Location, Travel, User
from tests.support.mapping import map_records, map_value

TS = 1_700_000_000
EVENT = {"user_id": "u", "item_id": "i", "ts": TS}
TRAVEL = {"stream": "travel"}
ORDERS = {"stream": "behaviour", "expand": "value.lines", "fields": {"item_id": "element.sku"}}
CUSTOMERS = {"stream": "users", "fields": {"user_id": "value.id"}}


def test_a_field_comes_from_the_value_key_headers_timestamp_or_a_constant():
    fields = {"user_id": "key", "item_id": "value.lines[-1].sku", "ts": "timestamp", "category": 'headers."x-shelf"'}
    records = map_records(
        {"stream": "behaviour", "fields": fields, "constants": {"action": "buy"}},
        {"lines": [{"sku": 6}, {"sku": 7}], "event_type": "ignored"},
        key="ada",
        headers={"x-shelf": "skis"},
        timestamp=TS * 1000,
    )
    assert records == [Behaviour("ada", "7", TS, "buy", "skis")]


def test_a_field_with_no_path_is_read_by_its_name_or_an_alias():
    value = {"uid": 0, "timestamp": TS, "latitude": 48.85, "lng": 2.35}
    assert map_records({"stream": "location", "fields": {"user_id": "value.uid"}}, value) == [
        Location("0", TS, 48.85, 2.35)
    ]


@pytest.mark.parametrize(("name", "action"), [("Reserved", "book"), (" reserved", "book"), (4, "cart"), ("fav", "fav")])
def test_action_synonyms_apply(name, action):
    settings = TRAVEL | {"actions": {"Reserved": "book", "4": "cart"}}
    assert map_records(settings, EVENT | {"event_type": name}) == [Travel("u", "i", TS, action)]


@pytest.mark.parametrize(
    "settings",
    [
        {"when": "value.site == 'b'"},
        {"actions": {"hide": "skip"}},
        {"actions": {"*": "skip"}},
        {"expand": "value.lines"},
    ],
)
def test_a_skipped_record_is_counted_and_not_validated(settings):
    assert map_value(TRAVEL | settings, {"site": "a", "action": "hide", "lines": []}) == MappingResult(skipped_count=1)


def test_each_element_is_accepted_rejected_or_skipped_on_its_own():
    lines = [{"sku": "a", "category": "skis"}, {}, {"sku": "b", "gift": True}, {"sku": "c"}]
    result = map_value(ORDERS | {"when": "!(element.gift)"}, {"user_id": "u", "ts": TS, "lines": lines})
    assert result.records == [Behaviour("u", "a", TS, category="skis"), Behaviour("u", "c", TS)]
    assert (result.skipped_count, len(result.causes)) == (1, 1)
    assert re.match("source test, element 1: .*item_id", result.causes[0])


@pytest.mark.parametrize(
    ("settings", "value", "cause"),
    [
        (TRAVEL, EVENT | {"event_type": "not_interested"}, "'not_interested' is not one of"),
        (TRAVEL, EVENT | {"action": "skip"}, "'skip' is not one of"),
        (TRAVEL, EVENT | {"detail": {"eventType": "book"}}, "value.detail.eventType"),
        (TRAVEL | {"fields": {"action": "value.knid"}}, EVENT | {"kind": "book"}, "value.knid, has no value"),
        (TRAVEL, EVENT | {"__deleted": "true"}, "`__deleted`"),
        (TRAVEL, EVENT | {"user_id": b"\x01"}, "user_id is binary"),
        (TRAVEL | {"when": "length(value.ts) > `1`"}, EVENT, "wrong type"),
        (TRAVEL, "text", "user_id"),
        ({"stream": "location"}, {"user_id": "u", "ts": "48,856614 2,352222"}, ": ts is not Unix"),
        (ORDERS, {"user_id": "u", "ts": TS}, "item_id"),
        (ORDERS, {"lines": [{}] * (MAX_ELEMENTS + 1)}, "the limit is 1,000"),
    ],
)
def test_a_record_that_would_be_misread_is_rejected_with_its_cause(settings, value, cause):
    result = map_value(settings, value)
    assert not result.records
    assert cause in result.causes[0]


def test_typed_values_equal_their_json_forms():
    value = {"user_id": UUID(int=1), "item_id": Decimal("70"), "ts": datetime.fromtimestamp(TS, UTC)}
    assert map_records(TRAVEL, value) == [Travel(str(UUID(int=1)), "70", TS)]


def test_attributes_are_only_those_that_are_mapped_and_hold_no_coordinates():
    value = {"id": 1, "age": "25-34", "x": Decimal("48.85661"), "updated_at": TS, "tripcast_received": 5}
    assert map_records(CUSTOMERS, value) == [User("1", TS)]
    settings = CUSTOMERS | {"fields": {"user_id": "value.id", "attributes": "value"}}
    assert map_records(settings, value) == [User("1", TS, attributes={"age": "25-34"})]


def test_a_deletion_flag_with_no_path_deletes():
    assert map_records(CUSTOMERS, {"id": 1, "__deleted": "true", "updated_at": TS}) == [User("1", deleted=True)]


def test_a_mapped_deletion_is_not_dated_by_the_rows_last_update():
    settings = CUSTOMERS | {"fields": {"user_id": "value.id", "deleted": "value.state == 'closed'"}}
    assert map_records(settings, {"id": 1, "state": "closed", "updated_at": TS}) == [User("1", deleted=True)]


def test_a_tombstone_deletes_only_if_the_id_is_read_from_its_key():
    conditional = CUSTOMERS | {"when": "value.country == 'FR'"}
    assert map_records(conditional, None, key={"id": 7}) == [User("7", deleted=True)]
    assert map_records({"stream": "items"}, None, key="h1") == [Item("h1", available=False)]
    assert map_records(CUSTOMERS | {"fields": {"user_id": "value.id || key"}}, None, key="7")[0].deleted
    for key in ({"row": 7}, "7", None):
        assert "the deletion has no user_id" in map_value(CUSTOMERS, None, key=key).causes[0]
    assert map_value(TRAVEL, None, key="u") == MappingResult(skipped_count=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fields": {"user_id": "userId"}}, "write value.userId for a field"),
        ({"when": 'value.type == "track"'}, "'track' for a string"),
        ({"when": "value.type = 1"}, "not valid JMESPath"),
        ({"when": "eval(value.code)"}, "unknown function eval"),
        ({"when": "length(value, key)"}, "length takes 1"),
        ({"fields": {"userid": "value.a"}}, "travel has no field 'userid'"),
        ({"fields": {"item_id": "element.a"}}, "only after expand"),
        ({"fields": {"ts": "timestamp"}, "constants": {"ts": 1}}, "both fields and constants"),
        ({"actions": {"a": "buy"}}, "action 'buy' is not one of"),
        ({"topic": "a", "pattern": "b"}, "not both"),
        ({"pattern": "("}, "not a regular expression"),
        ({"topic": "a", "format": "csv"}, "columns"),
        ({"preset": "segmnt"}, "is not one of segment"),
        ({"preset": "taobao"}, "stream must be one of behaviour"),
    ],
)
def test_invalid_settings_are_rejected_with_their_cause(settings, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        SourceSettings(**TRAVEL | settings)
