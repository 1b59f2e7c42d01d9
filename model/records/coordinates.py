"""Detects a user's exact coordinates in free-form attributes and rejected input, so that they are never stored."""

import re
from functools import lru_cache
from typing import Any

CELL_LENGTH = 5
_COORDINATE_WORD = re.compile(
    r"lat|lon|lng|coords?|gps|(geo)?lat(lon|long|lng)|(lon|lng)lat|.*(l(at|ong)itude|coordinate)s?"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Four decimals of a degree are 11 m. No category needs that many, whatever its name.
_EXACT_DEGREES = re.compile(r"(?<![\d.])\d{1,3}\.\d{4}")
_DECIMAL = re.compile(r"(?<![\d.])(?<!\d:)(\d{1,3}\.\d)\d{2,}")
# A name and its scalar or flat array, in JSON that may be malformed, or nested in a JSON string.
_MEMBER = re.compile(
    r"""(?<![\w-])([\w-]{3,64})(\\*["']?\s{0,8}[:=]\s{0,8})"""
    r"""((\\*["'])[^"'\\]{0,64}(?:\4)?|\[[^\]\[{]{0,256}\]?|[-+]?\d[\d.eE+-]*)"""
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


@lru_cache(maxsize=1024)
def is_coordinate_name(name: str) -> bool:
    """True for `lat`, `home_lat`, `homeLatitude` or `latE7`; false for `platform` or `salon`."""
    return any(_COORDINATE_WORD.fullmatch(word.lower()) for word in _WORD.findall(name))


def _is_geohash_name(name: str) -> bool:
    return "geohash" in name.lower().replace("_", "")


def drop_coordinates(value: Any) -> Any:
    """Attributes without those that are named like a coordinate or hold one. A geohash is truncated to its cell."""
    if isinstance(value, dict):
        filtered = {
            name: member[:CELL_LENGTH] if _is_geohash_name(name) and isinstance(member, str) else member
            for name, member in value.items()
            if not is_coordinate_name(name)
        }
        return {name: cleaned for name, member in filtered.items() if (cleaned := drop_coordinates(member)) is not None}
    if isinstance(value, list):
        return [cleaned for member in value if (cleaned := drop_coordinates(member)) is not None]
    return None if isinstance(value, float | str) and _EXACT_DEGREES.search(str(value)) else value


def redact_text(text: str) -> str:
    """`text` with null for each value named like a coordinate, and one decimal (11 km) in any other possible degree."""
    return _DECIMAL.sub(r"\1", _MEMBER.sub(_redact_member, text))


def redact_message(value: bytes | None) -> bytes | None:
    """`redact_text` of a message. None for one that is not UTF-8 text, in which coordinates cannot be found."""
    try:
        text = None if value is None else value.decode()
    except UnicodeDecodeError:
        return None
    return None if text is None or _CONTROL_CHARACTER.search(text) else redact_text(text).encode()


def _redact_member(member: re.Match[str]) -> str:
    name, separator, value, quote = member.groups()
    if is_coordinate_name(name):
        return f"{name}{separator}null"
    if quote and _is_geohash_name(name):
        return f"{name}{separator}{quote}{value.strip(quote)[:CELL_LENGTH]}{quote}"
    return member[0]
