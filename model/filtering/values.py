"""The values that filters compare. Each has one float key: a number or date is its own, and text has a hash."""

import math
from collections.abc import Iterable
from functools import lru_cache

from model.profiles.entry_format import hash_text
from model.records.fields import flatten_attributes, normalize_name, parse_number
from model.records.record_types import Item

# Beyond this, a float cannot distinguish integers, so such values are text. The keys of text are all above it.
MAX_NUMBER = 2.0**53
_FIRST_TEXT_KEY = 2.0**54


def list_item_values(item: Item) -> list[tuple[str, str | float]]:
    """Each field and attribute of `item` by lower-case name, with one pair per element of a list."""
    pairs = (
        ("item_id", item.item_id),
        ("ts", item.ts and item.ts / 1000),
        ("title", item.title or None),
        ("topic", item.topic),
        ("place", item.place),
        ("lat", item.lat),
        ("lon", item.lon),
        ("price", item.price),
        ("available", "false" if item.available is False else "true"),
    )
    return [*(pair for pair in pairs if pair[1] is not None), *flatten_attributes(item.attributes)]  # type: ignore[list-item]


def compute_key(field: str, value: str | float) -> float:
    if not isinstance(value, str):
        return value + 0.0  # turns -0.0 into 0.0, because keys are compared by their bits
    if field == "item_id":
        return _hash_to_key(value)
    return _compute_text_key(normalize_name(value) if field in ("place", "topic") else value.lower())


def compute_interval(bounds: Iterable[tuple[str, float]]) -> tuple[float, float]:
    """The closed interval of the numbers that satisfy all `bounds` of a `Range`."""
    lower, upper = -MAX_NUMBER, MAX_NUMBER
    for operator, bound in bounds:
        if operator in ("gt", "gte"):
            lower = max(lower, math.nextafter(bound, math.inf) if operator == "gt" else bound)
        else:
            upper = min(upper, math.nextafter(bound, -math.inf) if operator == "lt" else bound)
    return lower, upper


@lru_cache(maxsize=1 << 14)
def _compute_text_key(text: str) -> float:
    is_padded_code = len(text) > 1 and text[0] == "0" and text.isdigit()
    number = None if is_padded_code or text[:1].isalpha() else parse_number(text)
    return _hash_to_key(text) if number is None or abs(number) >= MAX_NUMBER else number + 0.0


def _hash_to_key(text: str) -> float:
    return _FIRST_TEXT_KEY + 4 * hash_text(text, 52)
