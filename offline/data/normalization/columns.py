"""The column schema of each kind of file, and the matching of a file's names to it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from model.errors import UserError
from model.records.aliases import ENTITY_ID_FIELDS, Role, get_match_key, group_names_by_role
from model.records.record_types import ACTION_SPELLINGS, CAMPAIGN_ACTIONS
from model.storage.locations import Location
from offline.data.normalization.values import LINE_COLUMN

# Match keys, beside the aliases that topics have too.
SYNONYMS = {
    "ts": ("timestamp",),
    "lon": ("long",),
    "category": ("categoryid",),
    "text": ("reviewtext",),
    "available": ("isavailable",),
}
ROLES_BY_FIELD = {"action": (Role.ACTION,), "ts": (Role.TIME, Role.EVENT_TIME), "lat": (Role.LAT,), "lon": (Role.LON,)}
# Their records have filters and lists, and reject unknown fields.
NESTED_STREAMS = ("requests", "campaigns")
_ACTION_SPELLINGS = ACTION_SPELLINGS | {"campaigns": {action: action for action in CAMPAIGN_ACTIONS}}

NamesByField = dict[str, list[str]]
"""The names in a file that supply each field, in order of precedence."""


@dataclass(frozen=True)
class ColumnSchema:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    recommended: tuple[str, ...] = ()
    """Optional fields that most files have, perhaps under another name."""
    stream: str | None = None

    @property
    def known_names(self) -> tuple[str, ...]:
        return self.required + self.recommended + self.optional

    @property
    def is_event(self) -> bool:
        """True if unknown columns are ignored. Elsewhere they are attributes, are copied or are rejected."""
        return self.stream not in (*ENTITY_ID_FIELDS, *NESTED_STREAMS, None)

    @property
    def action_spellings(self) -> Mapping[str, str]:
        return _ACTION_SPELLINGS.get(self.stream or "", {})

    def match_names(self, names: Sequence[str]) -> NamesByField:
        """`User ID` and `userId` supply `user_id`, and `EVENT_TYPE` supplies `action`."""
        key_by_name, names_by_role = _get_match_keys(tuple(names)), group_names_by_role(tuple(names))
        names_by_field = {}
        for field in self.known_names:
            matches = [field] if field in key_by_name else []
            for key in (get_match_key(field), *SYNONYMS.get(field, ())):
                matches += [name for name in names if key_by_name[name] == key]
            # Whether the time of a user's or an item's last update applies depends on the row, so the decoder decides.
            if field != "ts" or self.stream not in ENTITY_ID_FIELDS:
                matches += [name for role in ROLES_BY_FIELD.get(field, ()) for name in names_by_role.get(role, ())]
            if matches:
                names_by_field[field] = list(dict.fromkeys(matches))
        return names_by_field

    def validate_required(self, names: Sequence[str], path: Location) -> None:
        if missing := [field for field in self.required if field not in self.match_names(names)]:
            raise UserError(
                f"{path} has no column named {' or '.join(missing)}; "
                f"rename one of {_join_names(names)}, or map it in a source"
            )

    def validate_unique(self, names: Sequence[str], path: Location) -> None:
        field_by_key = {get_match_key(field): field for field in self.known_names}
        seen_names = set()
        for name in (field_by_key.get(get_match_key(name), name) for name in names if not is_unnamed(name)):
            if name in seen_names:
                raise UserError(f"{path} has more than one column named {name!r}")
            seen_names.add(name)

    def describe_missing_fields(self, names: Sequence[str], names_by_field: NamesByField) -> str | None:
        """Name the unknown columns that may hold a missing field, such as `city` for `place` or `price_usd`."""
        matched_names = {name for matches in names_by_field.values() for name in matches}
        unknown_names = [name for name in names if name not in matched_names]
        missing = [field for field in self.recommended if field not in names_by_field]
        missing += [
            field
            for field in self.optional
            if field not in names_by_field and any(field in re.split(r"[\W_]", name.lower()) for name in unknown_names)
        ]
        if not missing or not unknown_names:
            return None
        return (
            f"has no column named {' or '.join(missing)}; "
            f"if it is among {_join_names(unknown_names)}, rename it or map it in a source"
        )


STREAM_SCHEMAS = {
    schema.stream or "": schema
    for schema in (
        ColumnSchema(("user_id", "item_id", "ts"), (), ("action", "category"), "behaviour"),
        ColumnSchema(("user_id", "ts"), ("lat", "lon", "geohash"), (), "location"),
        ColumnSchema(("user_id", "item_id", "ts"), (), ("action",), "travel"),
        ColumnSchema(("user_id", "item_id", "rating"), ("trip_type",), ("text", "ts"), "reviews"),
        ColumnSchema(("user_id",), ("ts", "deleted"), (), "users"),
        ColumnSchema(("item_id",), ("ts", "lat", "lon", "price", "available"), ("title", "topic", "place"), "items"),
        ColumnSchema(
            ("user_id",),
            (
                *("request_id", "ts", "k", "place", "topic", "max_price", "exclude", "trip_type"),
                *("near", "near.lat", "near.lon", "near.km", "filter", "placement", "include", "page", "fields"),
            ),
            stream="requests",
        ),
        ColumnSchema(
            ("campaign_id",),
            (
                *("version", "ts", "deleted", "action", "filter", "audience", "start", "end", "placements"),
                *("weight", "position", "count"),
            ),
            stream="campaigns",
        ),
    )
}
PAIR_SCHEMA = ColumnSchema(("user_id", "item_id"))


def is_unnamed(name: str) -> bool:
    """True for a blank header, a dataframe's index column, or a name that polars would parse as a pattern."""
    return name == LINE_COLUMN or re.fullmatch(r"(?s)|Unnamed: \d+|__index_level_\d+__|\*|\^.*\$", name) is not None


@lru_cache(maxsize=16)
def _get_match_keys(names: tuple[str, ...]) -> dict[str, str]:
    return {name: get_match_key(name) for name in names}


def _join_names(names: Iterable[str]) -> str:
    return repr(", ".join(names)[:200])
