"""Default source settings for well-known producers, by stream. A source's own settings override them key by key."""

from typing import Any

SKIP = "skip"
OTHER_ACTIONS = "*"

Preset = dict[str, dict[str, Any]]


def _build_event_presets(
    settings: dict[str, Any], fields: dict[str, str], category: str, actions: dict[str, str]
) -> Preset:
    """`actions` are those of the behaviour stream. A tracker also sends other events, which are skipped."""
    actions = actions | {OTHER_ACTIONS: SKIP}
    travel_actions = {name: {"view": "click", "buy": "book"}.get(action, action) for name, action in actions.items()}
    return {
        "behaviour": settings | {"fields": fields | {"category": category}, "actions": actions},
        "travel": settings | {"fields": fields, "actions": travel_actions},
    }


def _build_location_preset(settings: dict[str, Any], fields: dict[str, str], position: str) -> Preset:
    coordinates = {"lat": f"{position}.latitude", "lon": f"{position}.longitude"}
    return {"location": settings | {"when": f"{coordinates['lat']} != `null`", "fields": fields | coordinates}}


_SEGMENT_FIELDS = {"user_id": "value.userId || value.anonymousId", "ts": "value.timestamp || value.originalTimestamp"}
_SEGMENT: Preset = {
    **_build_event_presets(
        {"when": "value.type == 'track'", "expand": "value.properties.products || value.properties"},
        _SEGMENT_FIELDS | {"item_id": "element.product_id || element.sku", "action": "value.event"},
        "element.category",
        {
            "Product Clicked": "view",
            "Product Viewed": "view",
            "Product Added to Wishlist": "fav",
            "Product Added": "cart",
            "Wishlist Product Added to Cart": "cart",
            "Order Completed": "buy",
        },
    ),
    **_build_location_preset({}, _SEGMENT_FIELDS, "value.context.location"),
    "reviews": {
        "when": "value.event == 'Product Reviewed'",
        "fields": _SEGMENT_FIELDS
        | {
            "item_id": "value.properties.product_id",
            "rating": "value.properties.rating",
            "text": "value.properties.review_body",
        },
    },
}

_SNOWPLOW_FIELDS = {
    "user_id": "value.user_id || value.domain_userid",
    "ts": "value.derived_tstamp || value.collector_tstamp",
}
_SNOWPLOW_ACTION = "value.unstruct_event_com_snowplowanalytics_snowplow_ecommerce_snowplow_ecommerce_action_1.type"
_SNOWPLOW: Preset = {
    **_build_event_presets(
        {
            "format": "snowplow",
            "when": "value.event != 'transaction'",  # the legacy header of `transaction_item` events
            "expand": "value.contexts_com_snowplowanalytics_snowplow_ecommerce_product_1",
        },
        _SNOWPLOW_FIELDS | {"item_id": "element.id || value.ti_sku", "action": f"{_SNOWPLOW_ACTION} || value.event"},
        "element.category || value.ti_category",
        {
            "list_click": "view",
            "product_view": "view",
            "add_to_cart": "cart",
            "transaction": "buy",
            "transaction_item": "buy",
        },
    ),
    **_build_location_preset(
        {"format": "snowplow"},
        _SNOWPLOW_FIELDS,
        "value.contexts_com_snowplowanalytics_snowplow_geolocation_context_1[0]",
    ),
}


def _exclude_not_set(path: str) -> str:
    """GA4 exports a missing item field as `(not set)`."""
    return f"{path} != '(not set)' && {path} || `null`"


_GA4 = _build_event_presets(
    {"expand": "value.items"},
    {
        "user_id": "value.user_id || value.user_pseudo_id",
        "item_id": _exclude_not_set("element.item_id"),
        "ts": "value.event_timestamp",
        "action": "value.event_name",
    },
    _exclude_not_set("element.item_category"),
    {"select_item": "view", "view_item": "view", "add_to_wishlist": "fav", "add_to_cart": "cart", "purchase": "buy"},
)

PRESETS: dict[str, Preset] = {
    "segment": _SEGMENT,
    "rudderstack": _SEGMENT,  # Its e-commerce specification has the same events and properties.
    "snowplow": _SNOWPLOW,
    "ga4": _GA4,
    "debezium": {stream: {} for stream in ("behaviour", "location", "travel", "reviews", "users", "items")},
    "taobao": {"behaviour": {"format": "csv", "columns": ("user_id", "item_id", "category", "action", "ts")}},
}
