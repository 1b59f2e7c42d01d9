"""Entries: the 16 bytes that a profile stores per event. They hold stable hashes, never a model's indices.

An entry is two int64 words, a head and a payload. The head is kind, time, an "undated" flag and a detail, in that
order from the top, so sorting heads sorts by kind and then by time.

| kind | detail | payload |
|---|---|---|
| SHOP | action | category hash (31 bits, 0 for none), item hash (32 bits) |
| CELL | | the geohash, see `model.records.geo` |
| TRIP, BOOKING, DISMISSAL, CANCELLATION | action | item key (48 bits) |
| REVIEW | rating x 100 | trip type hash (15 bits, 0 for none), item key |
| WORDS | | three word hashes of 21 bits (0 for none), timed like their review |
| ATTRIBUTE | 0 | hash of name and value (0 marks a record with no attributes) |
| ATTRIBUTE | part of the name's hash | a number or date, and the rest of that hash; see `model.profiles.attributes` |
| AHEAD | 1 if erased | minus the event's arrival time; 0 if erased. See `model.profiles.deletion` |
| DELETION | | minus the deletion's arrival time |

The accessors work on a word or on an array of them, inside kernels and outside.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from numba.extending import register_jitable
from xxhash import xxh3_64_intdigest

from model.records.fields import normalize_name
from model.records.record_types import SHOP_ACTIONS

DAY_MS = 86_400_000
COLD_AFTER_MS = 30 * DAY_MS  # the paper's rule: a user with no travel event for this long is cold
KIND_SHIFT, TIME_SHIFT, UNDATED = 59, 17, 1 << 16
KEY_BITS, WORD_BITS = 48, 21
KEY_MASK = (1 << KEY_BITS) - 1
TIME_MASK = (1 << 42) - 1


# What a long-term tier groups entries by. Shopping with no category is grouped by product.
BY_PAYLOAD, BY_CATEGORY, BY_DAY = range(3)
PURCHASE = SHOP_ACTIONS.index("buy")


class LongTermTier(NamedTuple):
    """Keeps the newest entry of each of `limit` groups, among the entries whose detail is at least `min_detail`."""

    limit: int
    grouping: int
    min_detail: int = 0


class EntryKind(NamedTuple):
    """Which entries of one kind a row keeps. Separate limits stop location pings from evicting the rest."""

    name: str
    recent_limit: int  # the newest entries
    tiers: tuple[LongTermTier, ...] = ()


# A kind's index is stored in rows, so a new kind goes last. Merging, expiry and deletion need no other change.
ENTRY_KINDS = (
    EntryKind("shopping", 32, (LongTermTier(48, BY_CATEGORY, PURCHASE), LongTermTier(16, BY_CATEGORY))),
    EntryKind("cell", 16, (LongTermTier(32, BY_DAY),)),  # the home cell must outlast a trip
    EntryKind("travel", 48),
    EntryKind("booking", 16, (LongTermTier(1024, BY_PAYLOAD),)),  # a booked item must stay out of lists
    EntryKind("review", 16),
    EntryKind("review words", 64),
    EntryKind("attribute", 128),  # a numeric value has two entries
    EntryKind("dismissal", 0, (LongTermTier(1024, BY_PAYLOAD),)),
    EntryKind("cancellation", 0, (LongTermTier(1024, BY_PAYLOAD),)),
)
SHOP, CELL, TRIP, BOOKING, REVIEW, WORDS, ATTRIBUTE, DISMISSAL, CANCELLATION = range(len(ENTRY_KINDS))
# Deletion state has the two highest values, so that a merge reads it before any event.
AHEAD, DELETION = 14, 15
assert len(ENTRY_KINDS) <= AHEAD


@register_jitable
def get_kind(head: Any) -> Any:
    return head >> KIND_SHIFT


@register_jitable
def get_timestamp(head: Any) -> Any:
    return (head >> TIME_SHIFT) & TIME_MASK


@register_jitable
def is_dated(head: Any) -> Any:
    """False if the record had no `ts`, in which case the timestamp is its arrival time."""
    return (head & UNDATED) == 0


@register_jitable
def get_detail(head: Any) -> Any:
    return head & 0xFFFF


@register_jitable
def get_item_key(payload: Any) -> Any:
    return payload & KEY_MASK


@register_jitable
def get_product_hash(payload: Any) -> Any:
    return payload & 0xFFFFFFFF


@register_jitable
def get_category_hash(payload: Any) -> Any:
    return payload >> 32


def get_rating(head: Any) -> Any:
    return get_detail(head) / 100


def get_trip_type_hash(payload: Any) -> Any:
    return payload >> KEY_BITS


def get_word_hashes(payloads: Any) -> Any:
    """[n] payloads -> [n, 3] word hashes."""
    return (payloads[:, None] >> (0, WORD_BITS, 2 * WORD_BITS)) & ((1 << WORD_BITS) - 1)


def hash_text(text: str, bits: int = 63) -> int:
    """A hash of `bits` bits that is stable across runs and machines, and never 0."""
    return xxh3_64_intdigest(text.encode()) >> (64 - bits) or 1


def hash_item_id(item_id: str) -> int:
    return hash_text(item_id, KEY_BITS)


def hash_product_id(item_id: str) -> int:
    return hash_text(item_id, 32)


@lru_cache(maxsize=1 << 14)
def hash_category(category: str) -> int:
    return hash_text(normalize_name(category), 31)


def hash_trip_type(trip_type: str | None) -> int:
    return hash_text(normalize_name(trip_type), 15) if trip_type else 0


def hash_attribute(name: str, value: str) -> int:
    return hash_text(f"{name}={value}", 60)
