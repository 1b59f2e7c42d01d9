"""Decodes the topics whose message key or offset is significant, for either Kafka client.

Compaction of the items topic keeps each key's last message per partition, which is not necessarily the version that
takes precedence, and it drops tombstones. Workers therefore copy the versions that are still in effect to the catalogue
topic. There a key identifies one version, and only a worker's tombstone for that version removes it.
"""

from typing import Any

from model.mapping.debezium import unwrap_connect_json
from model.mapping.text_formats import parse_key
from model.records import fields
from model.records.codec import decode_record
from model.records.record_types import (
    MAX_AHEAD_MS,
    MAX_BYTES,
    MAX_INTERNAL_BYTES,
    Arrival,
    Campaign,
    InvalidRecordError,
    Item,
    User,
)

# On the catalogue topic, this precedes the id of an item that is known only from travel events. It is not valid UTF-8,
# so no other key starts with it.
UNLISTED_KEY_PREFIX = b"\xff"
# On the campaigns topic, this precedes the id in the key of the workers' copy of a campaign's effective record.
CAMPAIGN_COPY_PREFIX = b"__tripcast_copy__:"


def decode_user(message: Any, now_ms: int) -> User:
    """A tombstone deletes the user."""
    if message.value is None and message.key:
        return User(_decode_key(message.key, "user_id"), deleted=True)
    return decode_record("users", message.value, now_ms)


def decode_item(message: Any, now_ms: int) -> Item:
    """Decode the item and set its `arrival`. A tombstone withdraws the item."""
    if message.value is None and message.key:
        item = Item(_decode_key(message.key, "item_id"), available=False)
    else:
        item = decode_record("items", message.value, now_ms)
    return set_arrival(item, message, now_ms)


def decode_campaign(message: Any, now_ms: int) -> Campaign:
    if message.value is None:
        raise InvalidRecordError('a tombstone has no version; delete a campaign with a record that has "deleted": true')
    is_copy = (message.key or b"").startswith(CAMPAIGN_COPY_PREFIX)
    return decode_record("campaigns", message.value, now_ms, MAX_INTERNAL_BYTES if is_copy else MAX_BYTES)


def build_campaign_copy_key(campaign_id: str) -> bytes:
    return CAMPAIGN_COPY_PREFIX + campaign_id.encode()


def set_arrival(item: Item, message: Any, now_ms: int, partition_base: int = 0) -> Item:
    timestamp = max(message.timestamp or 0, 0)
    item.arrival = item.arrival or Arrival(timestamp, partition_base + message.partition, message.offset)
    if item.arrival.timestamp > now_ms + MAX_AHEAD_MS:
        raise InvalidRecordError("the record's Kafka timestamp is more than 24 hours in the future")
    return item


def _decode_key(data: bytes, field_name: str) -> str:
    """A structured key must name `field_name`: another column, such as a surrogate key, could be someone else's id."""
    try:
        key = unwrap_connect_json(parse_key(data))
        if isinstance(key, dict):
            if field_name not in key:
                raise ValueError(f"its columns are {', '.join(key)[:100]}; map one of them in a source")
            key = key[field_name]
        if type(key) not in (str, int):
            raise ValueError("it is neither a string nor an integer")
        return fields.parse_id(key, field_name)
    except ValueError as error:
        raise InvalidRecordError(
            f"the message has no value, and its key is not a valid {field_name} ({error})"
        ) from None


def decode_catalogue_record(value: bytes, now_ms: int) -> Item:
    item = decode_record("items", value, now_ms, MAX_INTERNAL_BYTES)
    if item.arrival is None:
        raise InvalidRecordError("only workers may write to this topic")
    return item


def build_catalogue_key(item: Item) -> bytes:
    assert item.arrival is not None
    return f"{item.item_id}@{item.arrival.timestamp}/{item.arrival.partition}/{item.arrival.offset}".encode()
