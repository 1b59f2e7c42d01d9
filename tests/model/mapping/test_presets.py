"""Each preset, on payloads with the structure that its producer's specification gives. The values are made up."""

import pytest

from model.mapping.mapper import MappingResult
from model.records.record_types import Behaviour, Item, Location, Review, Travel, User
from tests.support.mapping import map_records, map_value

TS, ISO_TIME = 1_700_000_000, "2023-11-14T22:13:20.000Z"
PRODUCT = {"product_id": "p1", "sku": "G-1", "category": "Skis", "name": "Carver", "price": 310.5, "quantity": 1}
HOTELS = {"preset": "debezium", "stream": "items", "fields": {"item_id": "value.id", "title": "value.name"}}
CUSTOMERS = {"preset": "debezium", "stream": "users", "fields": {"user_id": "value.id", "attributes": "value"}}
HOTEL = {"id": 7, "name": "Alba", "place": "Rome", "price": 80, "updated_at": 5}


def build_track_call(event, properties, **fields):
    common = {"anonymousId": "anon", "userId": "ada", "messageId": "m1", "timestamp": ISO_TIME, "context": {}}
    return common | {"type": "track", "event": event, "properties": properties} | fields


def build_change_event(operation, before=None, after=None):
    source = {"connector": "postgresql", "ts_ms": TS * 1000 - 9, "table": "hotels"}
    return {"before": before, "after": after, "source": source, "op": operation, "ts_ms": TS * 1000}


@pytest.mark.parametrize(
    ("event", "shop_action", "travel_action"),
    [
        ("Product Viewed", "view", "click"),
        ("Product Added to Wishlist", "fav", "fav"),
        ("Product Added", "cart", "cart"),
    ],
)
def test_segment_product_events(event, shop_action, travel_action):
    call = build_track_call(event, PRODUCT)
    assert map_records({"preset": "segment", "stream": "behaviour"}, call) == [
        Behaviour("ada", "p1", TS, shop_action, "Skis")
    ]
    assert map_records({"preset": "segment", "stream": "travel"}, call) == [Travel("ada", "p1", TS, travel_action)]


def test_a_rudderstack_order_of_an_anonymous_user_gives_one_purchase_per_product():
    order = {"order_id": "o1", "total": 400, "products": [PRODUCT, {"sku": "G-2"}]}
    call = build_track_call("Order Completed", order, userId="", timestamp=None, originalTimestamp=ISO_TIME)
    assert map_records({"preset": "rudderstack", "stream": "behaviour"}, call) == [
        Behaviour("anon", "p1", TS, "buy", "Skis"),
        Behaviour("anon", "G-2", TS, "buy"),
    ]


@pytest.mark.parametrize(
    "call",
    [
        build_track_call("Product Removed", PRODUCT),
        build_track_call("Order Refunded", {"products": [PRODUCT]}),
        build_track_call("Products Searched", {"query": "skis"}),
        {"type": "identify", "userId": "ada", "traits": {"plan": "gold"}},
    ],
)
def test_other_segment_calls_are_skipped(call):
    assert map_value({"preset": "segment", "stream": "behaviour"}, call) == MappingResult(skipped_count=1)


def test_segment_locations_and_reviews():
    properties = {"product_id": "h1", "review_id": "r1", "review_body": "Quiet", "rating": "5"}
    call = build_track_call("Product Reviewed", properties)
    assert map_records({"preset": "segment", "stream": "reviews"}, call) == [Review("ada", "h1", 5, "Quiet", TS)]
    assert map_value({"preset": "segment", "stream": "location"}, call) == MappingResult(skipped_count=1)
    call["context"] = {"location": {"city": "Accra", "latitude": 5.6, "longitude": 0}}
    assert map_records({"preset": "segment", "stream": "location"}, call) == [Location("ada", TS, 5.6, 0)]


def test_a_sources_settings_extend_its_preset():
    settings = {
        "preset": "segment",
        "stream": "travel",
        "when": "element.category == 'Hotel'",
        "fields": {"item_id": "element.sku"},
        "actions": {"Hotel Booked": "book"},
    }
    hotel = PRODUCT | {"category": "Hotel"}
    assert map_records(settings, build_track_call("Hotel Booked", hotel)) == [Travel("ada", "G-1", TS, "book")]
    assert map_records(settings, build_track_call("Product Viewed", hotel)) == [Travel("ada", "G-1", TS)]
    assert not map_records(settings, build_track_call("Product Viewed", PRODUCT))
    assert not map_records(settings, build_track_call("Product Viewed", hotel, type="page"))


def test_ga4_export_rows():
    items = [{"item_id": "p1", "item_category": "Skis"}, {"item_id": "p2", "item_category": "(not set)"}]
    row = {"event_date": "20231114", "event_timestamp": f"{TS}000123", "user_id": None, "user_pseudo_id": "11.22"}
    settings = {"preset": "ga4", "stream": "behaviour"}
    assert map_records(settings, row | {"event_name": "purchase", "items": items}) == [
        Behaviour("11.22", "p1", TS, "buy", "Skis"),
        Behaviour("11.22", "p2", TS, "buy"),
    ]
    assert map_value(settings, row | {"event_name": "page_view", "items": []}) == MappingResult(skipped_count=1)
    unnamed_item = row | {"event_name": "view_item", "items": [{"item_id": "(not set)"}]}
    assert "item_id" in map_value(settings, unnamed_item).causes[0]


@pytest.mark.parametrize(
    "event",
    [
        *(build_change_event(operation, after=HOTEL) for operation in "cru"),
        {"schema": {"type": "struct", "fields": []}, "payload": build_change_event("c", after=HOTEL)},
        HOTEL | {"__deleted": "false", "__op": "u", "__source_ts_ms": TS * 1000},
        HOTEL | {"price": {"scale": 2, "value": "H0A="}, "topic": "__debezium_unavailable_value"},
        {
            "schema": {
                "fields": [
                    {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
                ]
            },
            "payload": HOTEL | {"price": "H0A="},
        },
    ],
)
def test_every_form_of_a_debezium_change_gives_the_same_item(event):
    assert map_records(HOTELS, event, key={"id": 7}) == [Item("7", title="Alba", place="Rome", price=80)]


@pytest.mark.parametrize("key", [{"id": 7}, {"schema": {"type": "struct"}, "payload": {"id": 7}}])
@pytest.mark.parametrize(
    "event",
    [
        build_change_event("d", before={"id": 7, "name": "", "place": None}),
        build_change_event("d"),
        HOTEL | {"__deleted": "true"},
        None,
        {"schema": None, "payload": None},
    ],
)
def test_every_form_of_a_debezium_deletion_deletes_whatever_the_condition_on_the_row(event, key):
    condition = {"when": "value.place == 'Oslo'"}
    assert map_records(HOTELS | condition, event, key=key) == [Item("7", available=False)]
    (user,) = map_records(CUSTOMERS | condition, event, key=key)
    assert (user.user_id, user.deleted, user.ts in (None, TS * 1000)) == ("7", True, True)
    assert map_value({"preset": "debezium", "stream": "travel"}, event, key=key) == MappingResult(skipped_count=1)


def test_a_debezium_snapshot_is_undated_so_that_it_cannot_revive_a_deleted_user():
    row = {"id": 7, "tier": "gold", "updated_at": TS}
    assert map_records(CUSTOMERS, build_change_event("r", after=row)) == [User("7", attributes={"tier": "gold"})]
    assert map_records(CUSTOMERS, build_change_event("u", after=row)) == [User("7", TS, attributes={"tier": "gold"})]


def test_a_debezium_row_can_be_an_event():
    settings = {"preset": "debezium", "stream": "travel", "constants": {"action": "book"}}
    row = {"user_id": 1, "item_id": 7, "created_at": TS * 10**6}
    assert map_records(settings, build_change_event("c", after=row)) == [Travel("1", "7", TS, "book")]
    assert "DATE column" in map_value(settings, build_change_event("c", after=row | {"created_at": 19675})).causes[0]
    assert "truncation" in map_value(settings, build_change_event("t")).causes[0]
