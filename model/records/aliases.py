"""Fields that carry a record's action, time, deletion or coordinates under another name.

Ignoring such a field would turn a booking into a click, or keep a deleted user. Each is mapped, or rejected by name.
"""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from model.records import fields
from model.records.record_types import ACTION_SPELLINGS, INTERNAL_PREFIX


class Role(Enum):
    ACTION = auto()
    POSSIBLE_ACTION = auto()  # a generic name, which holds the action only if its value is one
    ACTION_FLAG = auto()
    TIME = auto()
    EVENT_TIME = auto()  # on a user or an item, these names are ordinary attributes
    DELETED = auto()
    DELETED_AT = auto()
    OPERATION = auto()
    LAT = auto()
    LON = auto()


# Match keys. Of two fields with one role, the one that is listed first takes precedence.
_KEYS_BY_ROLE = {
    Role.ACTION: "action actiontype actionname eventtype eventname eventaction event behaviortype behaviourtype"
    " behavior behaviour btag interactiontype interaction feedbacktype activitytype verb",
    Role.POSSIBLE_ACTION: "type kind activity feedback status",
    Role.ACTION_FLAG: "isbooking isbooked booked ispurchase purchased bought notinterested disliked cancelled canceled"
    " refunded",
    Role.TIME: "ts timestamp eventtime eventtimestamp eventts occurredat sourcetsms tsms updatedat modifiedat"
    " lastmodified",
    Role.EVENT_TIME: "time datetime createdat unixreviewtime reviewtime reviewdate date",
    Role.DELETED: "deleted isdeleted fivetrandeleted",
    Role.DELETED_AT: "deletedat",
    Role.OPERATION: "op",
    Role.LAT: "latitude",
    Role.LON: "longitude lng",
}
_ROLE_BY_KEY = {key: role for role, keys in _KEYS_BY_ROLE.items() for key in keys.split()}
_RANK_BY_KEY = {key: rank for rank, key in enumerate(_ROLE_BY_KEY)}
# Values that identify a generic field, such as `type`, as the action.
_ACTION_KEYS = {
    *(spelling for spellings in ACTION_SPELLINGS.values() for spelling in spellings),
    *("booked", "booking", "purchase", "purchased", "order", "addtocart", "removefromcart", "wishlist", "favorite"),
    *("favourite", "like", "dislike", "notinterested", "impression", "cancel", "cancelled", "canceled", "refund"),
}
_FLAG_BY_SPELLING = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0", "", "none", "null"), False
)
_CHANGE_TIME_KEYS = ("sourcetsms", "tsms")
_UPDATE_TIME_KEYS = ("updatedat", "modifiedat", "lastmodified")
ENTITY_ID_FIELDS = {"users": "user_id", "items": "item_id"}
"""The streams whose records can be deleted, and the field that identifies one."""
DELETION_FIELDS = {"users": {"deleted": True}, "items": {"available": False}}
DELETION_ROLES = (Role.DELETED, Role.DELETED_AT, Role.OPERATION)

NamesByRole = Mapping[Role, tuple[str, ...]]


def get_match_key(name: str) -> str:
    """`Event Type`, `eventType` and `EVENT_TYPE` have the same key."""
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(maxsize=256)
def group_names_by_role(names: tuple[str, ...]) -> NamesByRole:
    """The `names` that have a role, in order of precedence."""
    keys = {name: key for name in names if (key := get_match_key(name)) in _ROLE_BY_KEY}
    names_by_role: dict[Role, tuple[str, ...]] = {}
    for name in sorted(keys, key=lambda name: (_RANK_BY_KEY[keys[name]], name)):
        role = _ROLE_BY_KEY[keys[name]]
        names_by_role[role] = (*names_by_role.get(role, ()), name)
    return names_by_role


def resolve_aliases(stream: str, row: dict[str, Any]) -> None:
    """Rename the aliases in `row` to the fields of `stream`. Raises ValueError, which names the alias."""
    names_by_role = group_names_by_role(tuple(row))
    # The archive and the catalogue topic hold records that are already resolved.
    if row.get(f"{INTERNAL_PREFIX}arrival") is not None or row.get(f"{INTERNAL_PREFIX}received") is not None:
        return
    if stream in ACTION_SPELLINGS and not row.get("action") and (name := find_action_name(row, names_by_role)):
        row["action"] = fields.parse_action(str(row[name]), ACTION_SPELLINGS[stream], "", name)
    deletion_name = find_deletion_name(stream, row, names_by_role)
    if deletion_name and is_row_deletion(deletion_name):
        row.pop("ts", None)
    if row.get("ts") in (None, "") and (name := find_time_name(stream, row, names_by_role, deletion_name)):
        row["ts"] = _validate_time(name, row.pop(name))
    if stream in ENTITY_ID_FIELDS:
        for name in (*names_by_role.get(Role.DELETED, ()), *names_by_role.get(Role.DELETED_AT, ())):
            if name not in DELETION_FIELDS[stream]:
                row.pop(name, None)
        if deletion_name and deletion_name not in DELETION_FIELDS[stream]:
            row |= DELETION_FIELDS[stream]
    if stream in ("location", "items") and row.get("lat") is None and row.get("lon") is None:
        for field_name, role in (("lat", Role.LAT), ("lon", Role.LON)):
            if name := _find_set_name(row, names_by_role.get(role, ())):
                row[field_name] = row.pop(name)


def find_action_name(row: Mapping[str, Any], names_by_role: NamesByRole) -> str | None:
    """The name of the field that holds the action. Raises ValueError if a flag implies the action instead."""
    if name := _find_set_name(row, names_by_role.get(Role.ACTION, ())):
        return name
    for name in names_by_role.get(Role.POSSIBLE_ACTION, ()):
        if isinstance(row[name], str) and get_match_key(row[name]) in _ACTION_KEYS:
            return name
    for name in names_by_role.get(Role.ACTION_FLAG, ()):
        if _parse_flag(name, row[name]):
            raise ValueError(f"the record has no action, but `{name}` implies one; send action, or map it in a source")
    return None


def find_time_name(
    stream: str, row: Mapping[str, Any], names_by_role: NamesByRole, deletion_name: str | None
) -> str | None:
    """A deletion never takes the time of the row's last update, because the user's later events would survive it."""
    names: Iterable[str] = names_by_role.get(Role.TIME, ())
    if deletion_name in names_by_role.get(Role.DELETED_AT, ()):
        return deletion_name
    if deletion_name and is_row_deletion(deletion_name):
        names = (name for name in names if get_match_key(name) in _CHANGE_TIME_KEYS)
    elif deletion_name:
        names = (name for name in names if get_match_key(name) not in _UPDATE_TIME_KEYS)
    elif stream not in ENTITY_ID_FIELDS:
        names = (*names, *names_by_role.get(Role.EVENT_TIME, ()))
    return _find_set_name(row, names)


def find_deletion_name(stream: str, row: Mapping[str, Any], names_by_role: NamesByRole) -> str | None:
    """The name of a field that marks `row` as deleted. Raises ValueError if `stream` has no deletions."""
    names = [name for name in names_by_role.get(Role.DELETED, ()) if _parse_flag(name, row[name])]
    for name in names_by_role.get(Role.DELETED_AT, ()):
        if row[name] and fields.parse_timestamp_ms(_validate_time(name, row[name])):
            names.append(name)
    names += [name for name in names_by_role.get(Role.OPERATION, ()) if row[name] in ("d", "D", "delete")]
    if names and stream not in ENTITY_ID_FIELDS:
        raise ValueError(f"`{names[0]}` marks the record as deleted, but a {stream} record cannot be retracted")
    return names[0] if names else None


def is_row_deletion(deletion_name: str) -> bool:
    """Whether change data capture set this field. The row's own columns then date from before the deletion."""
    return deletion_name.startswith("_") or get_match_key(deletion_name) == "op"


def _find_set_name(row: Mapping[str, Any], names: Iterable[str]) -> str | None:
    return next((name for name in names if row.get(name) not in (None, "")), None)


def _parse_flag(name: str, value: object) -> bool:
    flag = _FLAG_BY_SPELLING.get(str(value).strip().lower())
    if flag is None:
        raise ValueError(f"`{name}` must be true or false")
    return flag


def _validate_time(name: str, value: object) -> float | str:
    time_value = value if isinstance(value, int | float) and not isinstance(value, bool) else str(value)
    try:
        fields.parse_timestamp_ms(time_value)
    except ValueError as error:
        raise ValueError(f"`{name}` holds a time, but {error}") from None
    return time_value
