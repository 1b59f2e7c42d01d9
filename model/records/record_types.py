"""The records on topics and in files.

Constructing a record normalises it: ids become strings, `ts` becomes Unix milliseconds and coordinates become a cell.
"""

from typing import TYPE_CHECKING, Annotated, Any

import geohash
import msgspec
from msgspec import Meta, Struct, field

from model.records import fields
from model.records.coordinates import CELL_LENGTH, drop_coordinates, redact_text
from model.records.filters import validate_filter

MAX_BYTES = 65_536
MAX_INTERNAL_BYTES = 8 * MAX_BYTES  # encoding an accepted record again can lengthen it
MAX_DEPTH = 8
MAX_K = 500
MAX_INCLUDED_IDS = 1_000
MAX_PAGED_ITEMS = 1_000  # a page must start within this many items
MAX_ITEM_FIELDS = 32
MAX_BOOST_WEIGHT = 100
MAX_CAMPAIGN_PLACEMENTS = 64
MAX_RATING = 100
# A timestamp further ahead would remain the newest of its kind, and so never be evicted from the profile.
MAX_AHEAD_MS = 24 * 3_600_000

SHOP_ACTIONS = ("view", "fav", "cart", "buy")
TRAVEL_ACTIONS = ("click", "fav", "cart", "book", "dismiss", "cancel")
CAMPAIGN_ACTIONS = ("boost", "bury", "pin", "block")
SHOP_SPELLINGS = {name: name for name in SHOP_ACTIONS} | {"pv": "view"}
TRAVEL_SPELLINGS = {name: name for name in TRAVEL_ACTIONS} | {"clk": "click", "pay": "book"}
ACTION_SPELLINGS = {"behaviour": SHOP_SPELLINGS, "travel": TRAVEL_SPELLINGS}

# The archive writes fields with this prefix, so that its records mean the same when they are read or replayed.
INTERNAL_PREFIX = "tripcast_"
Milliseconds = Annotated[int, Meta(ge=0, le=fields.MAX_TIMESTAMP_MS)]

if TYPE_CHECKING:  # the types after `__post_init__`
    Id = str
    Time = int
    FilterObject = dict[str, Any]
else:  # the types accepted on the wire
    Id = str | int
    Time = int | float | str
    FilterObject = dict[str, Any] | str  # a URL or a CSV cell holds JSON text


class InvalidRecordError(Exception):
    """A record that fails validation. The message is `cause`, with any coordinates redacted."""

    def __init__(self, cause: str) -> None:
        super().__init__(redact_text(cause))


class Record(Struct, omit_defaults=True, gc=False):
    """Leaves unset fields out of the JSON. Records hold no cycles, so the garbage collector can skip them."""


class Behaviour(Record):
    """A user's interaction with a product in the shop."""

    user_id: Id
    item_id: Id
    ts: Time
    action: str | None = None
    category: Id | None = None

    def __post_init__(self) -> None:
        self.user_id = fields.parse_id(self.user_id, "user_id")
        self.item_id = fields.parse_id(self.item_id, "item_id")
        self.ts = fields.parse_timestamp_ms(self.ts)
        self.action = fields.parse_action(self.action, SHOP_SPELLINGS, "view")
        self.category = fields.parse_optional_id(self.category, "category")


class Location(Record):
    """A user's device location: `lat` and `lon`, or `geohash`."""

    user_id: Id
    ts: Time
    lat: float | None = None
    lon: float | None = None
    geohash: str | None = None

    def __post_init__(self) -> None:
        self.user_id = fields.parse_id(self.user_id, "user_id")
        self.ts = fields.parse_timestamp_ms(self.ts)
        if self.lat is not None or self.lon is not None:
            fields.check_coordinates(self.lat, self.lon)
            # The library refuses the pole itself.
            self.geohash = geohash.encode(min(self.lat or 0.0, 89.999999), self.lon, CELL_LENGTH)
            self.lat = self.lon = None
        elif self.geohash is None:
            raise ValueError("a location needs lat and lon, or geohash")
        else:
            self.geohash = fields.parse_geohash(self.geohash)


class Travel(Record):
    """A user's interaction with an item on the travel site."""

    user_id: Id
    item_id: Id
    ts: Time
    action: str | None = None

    def __post_init__(self) -> None:
        self.user_id = fields.parse_id(self.user_id, "user_id")
        self.item_id = fields.parse_id(self.item_id, "item_id")
        self.ts = fields.parse_timestamp_ms(self.ts)
        self.action = fields.parse_action(self.action, TRAVEL_SPELLINGS, "click")


class Review(Record):
    """A user's rating of a hotel, with optional review text."""

    user_id: Id
    item_id: Id
    rating: float
    text: str | None = None
    ts: Time | None = None
    trip_type: Id | None = None

    def __post_init__(self) -> None:
        self.user_id = fields.parse_id(self.user_id, "user_id")
        self.item_id = fields.parse_id(self.item_id, "item_id")
        fields.check_range(self.rating, "rating", 0, MAX_RATING)
        self.ts = _parse_optional_timestamp(self.ts)
        self.trip_type = fields.parse_optional_id(self.trip_type, "trip_type")


class User(Record):
    """A user's attributes, which replace all earlier ones, or with `deleted` the deletion of the user."""

    user_id: Id
    ts: Time | None = None
    deleted: bool | None = None
    attributes: dict[str, Any] = {}
    received: Milliseconds | None = field(default=None, name=f"{INTERNAL_PREFIX}received")
    erased_timestamps: list[Milliseconds] | None = field(default=None, name=f"{INTERNAL_PREFIX}erased_timestamps")

    def __post_init__(self) -> None:
        self.user_id = fields.parse_id(self.user_id, "user_id")
        self.ts = _parse_optional_timestamp(self.ts)
        self.attributes = {} if self.deleted else _validate_attributes(drop_coordinates(self.attributes))


class Arrival(Struct, array_like=True, frozen=True, gc=False):
    """An item record's Kafka timestamp, partition and offset."""

    timestamp: Milliseconds
    partition: int
    offset: int


class Item(Record):
    """A catalogue item, which replaces the previous record with its `item_id`."""

    item_id: Id
    ts: Time | None = None
    title: Id | None = None
    topic: Id | None = None
    place: Id | None = None
    lat: float | None = None
    lon: float | None = None
    price: float | None = None
    available: bool | None = None
    attributes: dict[str, Any] = {}
    arrival: Arrival | None = field(default=None, name=f"{INTERNAL_PREFIX}arrival")

    def __post_init__(self) -> None:
        self.item_id = fields.parse_id(self.item_id, "item_id")
        self.ts = _parse_optional_timestamp(self.ts)
        self.title = None if self.title is None else str(self.title)
        self.topic = fields.parse_optional_id(self.topic, "topic")
        self.place = fields.parse_optional_id(self.place, "place")
        if self.lat is not None or self.lon is not None:
            fields.check_coordinates(self.lat, self.lon)
        if self.price is not None:
            fields.check_range(self.price, "price", 0, 1e15)
        self.attributes = _validate_attributes(self.attributes)


class Near(Record, forbid_unknown_fields=True):
    """A radius filter: within `km` of `lat` and `lon`."""

    lat: float
    lon: float
    km: float

    def __post_init__(self) -> None:
        fields.check_coordinates(self.lat, self.lon)
        fields.check_range(self.km, "km", 0, 100_000)


class Request(Record, forbid_unknown_fields=True):
    """A request for one recommendation list. An item must pass every given filter."""

    user_id: Id
    request_id: Id | None = None
    ts: Time | None = None
    k: int | None = None
    place: Id | None = None
    topic: Id | None = None
    max_price: float | None = None
    near: Near | None = None
    exclude: list[Id] | None = None
    trip_type: Id | None = None
    filter: FilterObject | None = None
    placement: Id | None = None
    include: list[Id] | None = None
    page: int | None = None
    fields: list[str] | None = None

    def __post_init__(self) -> None:
        self.user_id = fields.parse_id(self.user_id, "user_id")
        self.request_id = fields.parse_optional_id(self.request_id, "request_id")
        self.ts = _parse_optional_timestamp(self.ts)
        self.place = fields.parse_optional_id(self.place, "place")
        self.topic = fields.parse_optional_id(self.topic, "topic")
        self.trip_type = fields.parse_optional_id(self.trip_type, "trip_type")
        if self.k is not None:
            fields.check_range(self.k, "k", 1, MAX_K)
        if self.max_price is not None:
            fields.check_range(self.max_price, "max_price", 0, 1e15)
        if self.exclude:
            self.exclude = [fields.parse_id(item_id, "an id in exclude") for item_id in self.exclude]
        self.filter = validate_filter(self.filter)
        self.placement = fields.parse_optional_id(self.placement, "placement")
        self.include = _parse_ids(self.include, "include", MAX_INCLUDED_IDS)
        self.fields = _parse_ids(self.fields, "fields", MAX_ITEM_FIELDS)
        if self.page is not None:
            fields.check_range(self.page, "page", 1, MAX_PAGED_ITEMS)


class Campaign(Record, forbid_unknown_fields=True):
    """Boosts, buries, pins or blocks the items that match `filter`. The highest `version`, then `ts`, is in effect."""

    campaign_id: Id
    version: int | None = None
    ts: Time | None = None
    deleted: bool | None = None
    action: str | None = None
    filter: FilterObject | None = None
    audience: FilterObject | None = None
    start: Time | None = None
    end: Time | None = None
    placements: list[Id] | None = None
    weight: float | None = None
    position: int | None = None
    count: int | None = None

    def __post_init__(self) -> None:
        self.campaign_id = fields.parse_id(self.campaign_id, "campaign_id")
        self.ts = _parse_optional_timestamp(self.ts)
        if self.version is not None:
            fields.check_range(self.version, "version", 0, 2**53)
        elif self.ts is None:
            raise ValueError("a campaign needs version or ts, which orders its records")
        self.action = fields.parse_action(self.action, {name: name for name in CAMPAIGN_ACTIONS}, "") or None
        self.filter, self.audience = validate_filter(self.filter), validate_filter(self.audience, "audience")
        if not self.deleted and (self.action is None or self.filter is None):
            raise ValueError("a campaign needs action and filter, unless it is deleted")
        self.start, self.end = _parse_period_bound(self.start, "start"), _parse_period_bound(self.end, "end")
        if self.end is not None and self.end <= (self.start or 0):
            raise ValueError("end must be after start")
        self.placements = _parse_ids(self.placements, "placements", MAX_CAMPAIGN_PLACEMENTS) or None
        for name, action, minimum, maximum in (
            ("weight", "boost", 0.001, MAX_BOOST_WEIGHT),
            ("position", "pin", 1, MAX_K),
            ("count", "pin", 1, MAX_K),
        ):
            if (value := getattr(self, name)) is not None:
                if self.action != action:
                    raise ValueError(f"{name} applies only to the action {action}")
                fields.check_range(value, name, minimum, maximum)


class Pick(Record):
    """One recommended item."""

    item_id: str
    score: float
    reason: str
    reason_code: str | None = None  # None only in a list that release 0.1.0 published
    reason_params: dict[str, str | list[str]] | None = None
    promoted: bool = False
    fields: dict[str, Any] | None = None


class Recommendation(Record):
    """One list. Of a user's lists, the one with the highest `sequence` is the newest."""

    user_id: str
    as_of: int
    sequence: int
    model: str
    cluster: int
    items: list[Pick]
    request_id: str | None = None
    placement: str | None = None
    unknown_ids: list[str] | None = None  # those of the request's `include` that are not in the catalogue


class RenderedRecommendation(Recommendation):
    """A recommendation whose items are already encoded as JSON."""

    items: msgspec.Raw  # type: ignore[assignment]

    def decode_items(self) -> Recommendation:
        return _RECOMMENDATION_DECODER.decode(msgspec.json.encode(self))


class DeadLetter(Record):
    """A rejected record: its topic, partition, offset, cause, and value without coordinates (base64 in JSON)."""

    topic: str
    partition: int
    offset: int
    cause: str
    value: bytes | None


Event = Behaviour | Location | Travel | Review | User
Input = Event | Item | Request | Campaign
STREAMS: dict[str, type[Input]] = {
    "behaviour": Behaviour,
    "location": Location,
    "travel": Travel,
    "reviews": Review,
    "users": User,
    "items": Item,
    "requests": Request,
    "campaigns": Campaign,
}
_RECOMMENDATION_DECODER = msgspec.json.Decoder(Recommendation)


def _parse_optional_timestamp(value: float | str | None) -> int | None:
    return None if value is None or value == "" else fields.parse_timestamp_ms(value)


def _parse_period_bound(value: float | str | None, name: str) -> int | None:
    try:
        return _parse_optional_timestamp(value)
    except ValueError as error:
        raise ValueError(name + str(error).removeprefix("ts")) from None


def _parse_ids(values: list[str] | None, name: str, max_count: int) -> list[str] | None:
    if values is not None and len(values) > max_count:
        raise ValueError(f"{name} has {len(values):,} entries; the limit is {max_count:,}")
    return values and [fields.parse_id(value, f"an entry of {name}") for value in values]


def _validate_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    if attributes and len(fields.flatten_attributes(attributes)) > fields.MAX_ATTRIBUTES:
        raise ValueError(f"the record has more than {fields.MAX_ATTRIBUTES} attribute values")
    return attributes
