"""The conversion of messages to archive rows, and the columns of each stream's parts."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import polars as pl
from kafka.consumer.fetcher import ConsumerRecord

from model.records.codec import decode_record
from model.records.record_types import INTERNAL_PREFIX, Arrival, InvalidRecordError, Item, Review, User
from streams.decoding.messages import (
    UNLISTED_KEY_PREFIX,
    decode_campaign,
    decode_catalogue_record,
    decode_item,
    decode_user,
)
from streams.decoding.recommendations import convert_to_json
from streams.decoding.registry.client import SchemaRegistry
from streams.settings import BROADCAST_STREAMS, LIST_STREAMS

RECOMMENDATIONS = "recommendations"
ATTRIBUTES = "attributes_json"
RECEIVED, UNDATED, ERASED_TIMESTAMPS, ARRIVAL = (
    INTERNAL_PREFIX + name for name in ("received", "undated", "erased_timestamps", "arrival")
)
_TIMESTAMP = pl.Datetime("ms", "UTC")
_TEXT, _NUMBER, _INTEGERS = pl.String, pl.Float64, pl.List(pl.Int64)

# Maps each source topic's stream to the archive stream that stores it. Users come first, so that deleted users' events
# are never written. Requests are excluded: training does not use them, and `near` holds coordinates.
STREAM_BY_SOURCE = {
    **{stream: stream for stream in ("users", "behaviour", "location", "travel", "reviews", *BROADCAST_STREAMS)},
    "catalogue": "items",
    **dict.fromkeys(LIST_STREAMS, RECOMMENDATIONS),
}
SCHEMAS: dict[str, dict[str, Any]] = {
    "users": {
        "user_id": _TEXT,
        "ts": _TIMESTAMP,
        "deleted": pl.Boolean,
        ATTRIBUTES: _TEXT,
        RECEIVED: pl.Int64,
        ERASED_TIMESTAMPS: _INTEGERS,
    },
    "behaviour": {
        "user_id": _TEXT,
        "item_id": _TEXT,
        "ts": _TIMESTAMP,
        "action": _TEXT,
        "category": _TEXT,
        RECEIVED: pl.Int64,
    },
    "location": {"user_id": _TEXT, "ts": _TIMESTAMP, "geohash": _TEXT, RECEIVED: pl.Int64},
    "travel": {"user_id": _TEXT, "item_id": _TEXT, "ts": _TIMESTAMP, "action": _TEXT, RECEIVED: pl.Int64},
    "reviews": {
        "user_id": _TEXT,
        "item_id": _TEXT,
        "rating": _NUMBER,
        "text": _TEXT,
        "ts": _TIMESTAMP,
        "trip_type": _TEXT,
        RECEIVED: pl.Int64,
        UNDATED: pl.Boolean,
    },
    "items": {
        "item_id": _TEXT,
        "ts": _TIMESTAMP,
        "title": _TEXT,
        "topic": _TEXT,
        "place": _TEXT,
        "lat": _NUMBER,
        "lon": _NUMBER,
        "price": _NUMBER,
        "available": pl.Boolean,
        ATTRIBUTES: _TEXT,
        ARRIVAL: _INTEGERS,
    },
    "campaigns": {
        "campaign_id": _TEXT,
        "version": pl.Int64,
        "ts": _TIMESTAMP,
        "deleted": pl.Boolean,
        "action": _TEXT,
        "filter": _TEXT,
        "audience": _TEXT,
        "start": _TIMESTAMP,
        "end": _TIMESTAMP,
        "placements": pl.List(_TEXT),
        "weight": _NUMBER,
        "position": pl.Int64,
        "count": pl.Int64,
    },
    RECOMMENDATIONS: {
        "user_id": _TEXT,
        "request_id": _TEXT,
        "model": _TEXT,
        "as_of": pl.Int64,
        "sequence": pl.Int64,
        "published": pl.Int64,
        "item_ids": pl.List(_TEXT),
        "placement": _TEXT,
        "promoted_ids": pl.List(_TEXT),
        "reason_codes": pl.List(_TEXT),
    },
}
USER_STREAMS = tuple(stream for stream in SCHEMAS if stream not in BROADCAST_STREAMS)


class ReceivedRecord(NamedTuple):
    """A decoded record, and the message metadata that the archive stores."""

    record: Any
    timestamp: int
    is_undated: bool = False


class _PublishedItem(msgspec.Struct, gc=False):
    item_id: str
    reason_code: str | None = None
    promoted: bool = False


class PublishedRecommendation(msgspec.Struct, gc=False):
    """A recommendation without its scores, reason texts and item fields."""

    user_id: str
    model: str
    as_of: int
    sequence: int
    items: list[_PublishedItem]
    request_id: str | None = None
    placement: str | None = None
    published: int = 0

    @property
    def item_ids(self) -> list[str]:
        return [item.item_id for item in self.items]

    @property
    def promoted_ids(self) -> list[str]:
        return [item.item_id for item in self.items if item.promoted]

    @property
    def reason_codes(self) -> list[str | None]:
        return [item.reason_code for item in self.items]


_RECOMMENDATION_DECODER = msgspec.json.Decoder(PublishedRecommendation)


def decode_message(
    source: str, message: ConsumerRecord, arrival_ms: int, now_ms: int, registry: SchemaRegistry
) -> ReceivedRecord | None:
    """None for a tombstone that needs no record. Raises InvalidRecordError for what the worker rejects too."""
    if source in (*LIST_STREAMS, "catalogue") and message.value is None:
        return None
    if source in LIST_STREAMS:
        return ReceivedRecord(_decode_recommendation(convert_to_json(registry, message.value), arrival_ms), arrival_ms)
    if source == "catalogue":
        if (message.key or b"").startswith(UNLISTED_KEY_PREFIX):  # the travel event is archived
            return None
        return ReceivedRecord(decode_catalogue_record(message.value, now_ms), arrival_ms)
    if source == "items":
        return ReceivedRecord(decode_item(message, now_ms), arrival_ms)
    if source == "campaigns":
        return ReceivedRecord(decode_campaign(message, now_ms), arrival_ms)
    record = decode_user(message, now_ms) if source == "users" else decode_record(source, message.value, now_ms)
    return build_received_record(record, arrival_ms)


def build_received_record(record: Any, arrival_ms: int) -> ReceivedRecord:
    if isinstance(record, Item):
        return ReceivedRecord(record, arrival_ms)
    if isinstance(record, User) and record.received is not None:  # replayed from an archive
        arrival_ms = record.received
    is_undated = record.ts is None
    # An undated deletion would also erase every event that the user sends after it.
    if is_undated and (isinstance(record, Review) or record.deleted):
        record.ts = arrival_ms
    return ReceivedRecord(record, arrival_ms, is_undated)


def build_data_frame(stream: str, received_records: Sequence[ReceivedRecord]) -> pl.DataFrame:
    records = [received.record for received in received_records]
    message_getters = {RECEIVED: attrgetter("timestamp"), UNDATED: attrgetter("is_undated")}
    record_getters: dict[str, Callable[[Any], Any]] = {
        ATTRIBUTES: _encode_attributes,
        ERASED_TIMESTAMPS: attrgetter("erased_timestamps"),
        ARRIVAL: _encode_arrival,
        "filter": lambda campaign: _encode_object(campaign.filter),
        "audience": lambda campaign: _encode_object(campaign.audience),
    }
    columns = {
        name: list(
            map(message_getters[name], received_records)
            if name in message_getters
            else map(record_getters.get(name, attrgetter(name)), records)
        )
        for name in SCHEMAS[stream]
    }
    return pl.DataFrame(columns, schema=SCHEMAS[stream])


def read_items(rows: pl.DataFrame) -> Iterator[Item]:
    """Yield each row as an Item with only the fields that `ItemFold` compares."""
    for item_id, ts, available, arrival in rows.select(
        "item_id", pl.col("ts").dt.epoch("ms"), "available", ARRIVAL
    ).iter_rows():
        item = Item(item_id, available=available, arrival=arrival and Arrival(*arrival))
        item.ts = ts
        yield item


def _encode_arrival(item: Item) -> list[int] | None:
    return list(msgspec.structs.astuple(item.arrival)) if item.arrival else None


def _encode_attributes(record: User | Item) -> str | None:
    """One column, because attributes may have any names, and a different type in each record."""
    return _encode_object(record.attributes)


def _encode_object(value: dict[str, Any] | None) -> str | None:
    return msgspec.json.encode(value).decode() if value else None


def _decode_recommendation(value: bytes, arrival_ms: int) -> PublishedRecommendation:
    try:
        recommendation = _RECOMMENDATION_DECODER.decode(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRecordError(f"not a recommendation: {error}") from None
    recommendation.published = arrival_ms
    return recommendation
