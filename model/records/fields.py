"""Parsers for single fields: ids, timestamps, actions, coordinates and free-form attributes.

Each function returns the canonical value or raises ValueError with the cause. No message repeats a coordinate,
because causes are logged.
"""

import math
import re
import unicodedata
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from model.records.coordinates import CELL_LENGTH

MAX_ID_LENGTH = 256
MAX_ATTRIBUTES = 64
# Seconds reach this number in the year 5138 and milliseconds passed it in 1973, so it distinguishes the units.
MIN_MILLISECOND_TIMESTAMP = 10**11
MIN_MICROSECOND_TIMESTAMP = 10**14
MIN_NANOSECOND_TIMESTAMP = 10**17
MAX_TIMESTAMP_MS = 2**42 - 1
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
GEOHASH_ALPHABET = "0123456789bcdefghjkmnpqrstuvwxyz"


def parse_id(value: str | int, name: str) -> str:
    text = str(value)
    if not 0 < len(text) <= MAX_ID_LENGTH:
        raise ValueError(f"{name} is longer than {MAX_ID_LENGTH} characters" if text else f"{name} is empty")
    return text


def parse_optional_id(value: str | int | None, name: str) -> str | None:
    """An optional id, for which the empty string means None."""
    return None if value is None or value == "" else parse_id(value, name)


@lru_cache(maxsize=1 << 14)
def normalize_name(name: str | None) -> str:
    """The canonical form of a place, topic or category name: NFKC, case-folded, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", name or "").casefold().split())


def parse_timestamp_ms(value: float | str) -> int:
    """A Unix time, whose magnitude gives its unit, or ISO 8601 (UTC unless it says otherwise) as Unix milliseconds."""
    if type(value) is int and MIN_MILLISECOND_TIMESTAMP <= value <= MAX_TIMESTAMP_MS:
        return value
    if isinstance(value, str):
        if ":" in value:  # avoids the cost of an exception
            return _validate_timestamp(_parse_iso_seconds(value) * 1000)
        try:
            value = int(value) if value.isdecimal() else float(value)
        except ValueError:
            return _validate_timestamp(_parse_iso_seconds(str(value)) * 1000)
    if value < MIN_MILLISECOND_TIMESTAMP:
        if value < 10**8 and _COMPACT_DATE.fullmatch(str(value)):
            raise ValueError(f"ts {value} looks like a date, not Unix seconds; write it as YYYY-MM-DD")
        return _validate_timestamp(value * 1000)
    if value < MIN_MICROSECOND_TIMESTAMP:
        return _validate_timestamp(value)
    return _validate_timestamp(value // 1000 if value < MIN_NANOSECOND_TIMESTAMP else min(value, 10**19) // 10**6)


def _parse_iso_seconds(text: str) -> float:
    try:
        parsed = datetime.fromisoformat(text.strip().removesuffix(" UTC"))  # BigQuery writes that suffix
    except ValueError:
        raise ValueError(f"ts {text[:40]!r} is not Unix seconds, Unix milliseconds or ISO 8601") from None
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def _validate_timestamp(value: float) -> int:
    if 0 <= value <= MAX_TIMESTAMP_MS:
        return round(value)
    raise ValueError("ts is in the far future" if value > 0 else "ts is before 1970" if value < 0 else "ts is NaN")


def parse_number(text: str) -> float | None:
    """A finite number, or an ISO 8601 date or time (UTC unless it says otherwise) as Unix seconds. Otherwise None."""
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        pass
    try:
        return _parse_iso_seconds(text.upper())
    except ValueError:
        return None


def parse_action(value: str | None, aliases: dict[str, str], default: str, name: str = "action") -> str:
    if not value:
        return default
    action = aliases.get(value) or aliases.get(value.strip().lower())
    if action is None:
        raise ValueError(f"{name} {value[:40]!r} is not one of {', '.join(aliases)}")
    return action


def check_range(value: float, name: str, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise ValueError(f"{name} must be a number from {minimum:g} to {maximum:g}")


def check_coordinates(lat: float | None, lon: float | None) -> None:
    if lat is None or lon is None:
        raise ValueError("lat and lon must come together")
    check_range(lat, "lat", -90, 90)
    check_range(lon, "lon", -180, 180)


def parse_geohash(text: str) -> str:
    """The geohash `text`, truncated to the paper's five characters. A shorter one is valid: it identifies a region."""
    geohash = text.strip().lower()
    if not 0 < len(geohash) <= 22 or geohash.strip(GEOHASH_ALPHABET):
        raise ValueError("geohash must be 1 to 22 letters of the geohash alphabet")
    return geohash[:CELL_LENGTH]


def format_value(value: Any) -> str:
    """An attribute's value as text. 7, 7.0 and "7" are equal."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def flatten_attributes(attributes: dict[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """`attributes` as (name, value) strings, one per list element. Both are in lower case."""
    pairs = []
    for name, values in attributes.items():
        full_name = prefix + name.lower()
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, dict):
                pairs += flatten_attributes(value, full_name + ".")
            elif value is not None and value != "":
                pairs.append((full_name, format_value(value).lower()))
    return pairs
