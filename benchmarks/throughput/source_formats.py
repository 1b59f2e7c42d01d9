"""The workload's events in producers' own formats, with the sources that map them back. Keys stay the user's id."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

import msgspec
import polars as pl

from streams.decoding.registry.client import SchemaRegistry
from streams.settings import SchemaRegistrySettings
from tests.fixtures.registries import build_avro_schema

_SEGMENT_EVENTS = {
    **dict.fromkeys(("view", "pv", "click"), "Product Viewed"),
    **dict.fromkeys(("buy", "book"), "Order Completed"),
    "fav": "Product Added to Wishlist",
    "cart": "Product Added",
}
_SEGMENT_CONTEXT = {
    "library": {"name": "analytics.js", "version": "next-1.81.0"},
    "locale": "en-GB",
    "page": {"path": "/product", "referrer": "", "title": "Product", "url": "https://shop.example.com/product"},
    "userAgent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36",
}
# The Avro name and type of each native field.
_AVRO_COMMON = {"user_id": ("customer", "string"), "ts": ("at", {"type": "long", "logicalType": "timestamp-millis"})}
_AVRO_TRAVEL = _AVRO_COMMON | {"item_id": ("product", "string"), "action": ("kind", "string")}
_AVRO_FIELDS = {
    "behaviour": _AVRO_TRAVEL | {"category": ("department", ["null", "string"])},
    "location": _AVRO_COMMON | {"lat": ("y", "double"), "lon": ("x", "double")},
    "travel": _AVRO_TRAVEL,
}


@dataclass(frozen=True)
class SourceFormat:
    messages: pl.DataFrame
    settings: dict[str, dict]  # by stream
    registry_url: str = ""

    def build_environment(self, topics: dict[str, str]) -> dict[str, str]:
        sources = {
            stream: self.settings[stream] | {"stream": stream, "topic": topic} for stream, topic in topics.items()
        }
        return {"TRIPCAST_SOURCES": json.dumps(sources), "TRIPCAST_SCHEMA_REGISTRY__URL": self.registry_url}


def build_segment_format(native_messages: pl.DataFrame) -> SourceFormat:
    settings = {stream: {"preset": "segment"} for stream in _AVRO_FIELDS}
    return SourceFormat(_convert_values(native_messages, _encode_track_call), settings)


def build_avro_format(native_messages: pl.DataFrame, registry_url: str) -> SourceFormat:
    registry = SchemaRegistry(SchemaRegistrySettings(url=registry_url, timeout_s=60))
    codecs = {
        stream: registry.register_schema(stream, "avro", json.dumps(build_avro_schema(stream, **dict(fields.values()))))
        for stream, fields in _AVRO_FIELDS.items()
    }

    def encode_event(stream: str, event: dict) -> bytes:
        prefix, codec = codecs[stream]
        return prefix + codec.encode_payload({alias: event[name] for name, (alias, _) in _AVRO_FIELDS[stream].items()})

    settings = {
        stream: {"format": "avro", "fields": {name: f"value.{alias}" for name, (alias, _) in fields.items()}}
        for stream, fields in _AVRO_FIELDS.items()
    }
    return SourceFormat(_convert_values(native_messages, encode_event), settings, registry_url)


def _convert_values(messages: pl.DataFrame, encode_event: Callable[[str, dict], bytes]) -> pl.DataFrame:
    rows = messages.select("stream", "value").iter_rows()
    return messages.with_columns(
        value=pl.Series([encode_event(stream, msgspec.json.decode(value)) for stream, value in rows])
    )


def _encode_track_call(stream: str, event: dict) -> bytes:
    timestamp = datetime.fromtimestamp(event["ts"] / 1000, UTC)
    call = {
        "type": "track",
        "messageId": UUID(int=event["ts"]),
        "anonymousId": UUID(int=0),
        "userId": event["user_id"],
        "timestamp": timestamp,
        "receivedAt": timestamp,
        "context": _SEGMENT_CONTEXT,
    }
    if stream == "location":
        context = _SEGMENT_CONTEXT | {"location": {"latitude": event["lat"], "longitude": event["lon"]}}
        return msgspec.json.encode(call | {"event": "Application Opened", "properties": {}, "context": context})
    name = _SEGMENT_EVENTS[event["action"]]
    product = {"product_id": event["item_id"], "category": event.get("category"), "name": "Product", "price": 18.99}
    properties = {"order_id": "o1", "total": 18.99, "products": [product]} if name == "Order Completed" else product
    return msgspec.json.encode(call | {"event": name, "properties": properties})
