"""Rebuilds the lists and objects of requests and campaigns, which a table holds as text, structs or several columns."""

import re
from typing import Any

import msgspec

NEAR_FIELDS = ("lat", "lon", "km")
LIST_FIELDS = ("exclude", "include", "fields", "placements")
FILTER_FIELDS = ("filter", "audience")


def nest_fields(row: bytes) -> bytes:
    try:
        record: dict[str, Any] = msgspec.json.decode(row)
        record |= {name: _drop_null_members(record[name]) for name in FILTER_FIELDS if name in record}
    except ValueError, RecursionError:
        return row  # for the decoder to reject
    near_fields = {name: value for name in NEAR_FIELDS if (value := record.pop(f"near.{name}", None)) is not None}
    if near_fields:
        record["near"] = near_fields
    elif isinstance(near := record.get("near"), str):
        record["near"] = _parse_near(near)
    for name in LIST_FIELDS:
        if isinstance(value := record.get(name), str):
            record[name] = _parse_list(value) if value else None
        elif isinstance(value, int):
            record[name] = [value]
    return msgspec.json.encode(record)


def _drop_null_members(value: Any) -> Any:
    """A struct column gives every row the members that any row has."""
    if isinstance(value, dict):
        return {name: _drop_null_members(member) for name, member in value.items() if member is not None}
    return list(map(_drop_null_members, value)) if isinstance(value, list) else value


def _parse_near(text: str) -> object:
    """Parse JSON, or a Python dict as a dataframe writes it. Other text is passed on for the decoder to reject."""
    try:
        return msgspec.json.decode(text.replace("'", '"'))
    except msgspec.DecodeError, RecursionError:
        return text


def _parse_list(text: str) -> object:
    """Parse a JSON list, or ids separated by commas, semicolons or pipes."""
    if text.startswith("["):
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError, RecursionError:
            text = re.sub(r"['\"]\s+['\"]", ",", text.strip("[]"))
    return [item_id for token in re.split(r"[,;|]", text) if (item_id := token.strip(" '\""))]
