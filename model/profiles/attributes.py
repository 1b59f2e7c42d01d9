"""A user's attributes in a profile: a hash of each name and value, and the value itself if it is a number or a date."""

from typing import Any

import numpy as np

from model.profiles.entry_format import ATTRIBUTE, get_detail, get_kind, hash_attribute, hash_text
from model.records.fields import flatten_attributes, parse_number

# A numeric entry's payload is a float64 whose low bits hold part of the name's hash. Its detail holds the rest.
_NAME_BITS = 15
_NAME_MASK = (1 << _NAME_BITS) - 1


def quantize_numbers(values: Any) -> np.ndarray:
    """`values` with the 11 significant digits that a profile stores. Apply it to what is compared with those."""
    return (np.asarray(values, np.float64).view(np.int64) & ~_NAME_MASK).view(np.float64)


def _hash_name(name: str) -> tuple[int, int]:
    """The detail, which is never 0, and the payload's low bits."""
    name_hash = hash_text(name, 30)
    return name_hash >> _NAME_BITS | 1 << 15, name_hash & _NAME_MASK


def encode_attributes(attributes: dict[str, Any]) -> list[tuple[int, int]]:
    """The detail and payload of each entry of a `users` record."""
    parts = []
    for name, text in flatten_attributes(attributes):
        parts.append((0, hash_attribute(name, text)))
        if (number := parse_number(text)) is not None:
            detail, name_bits = _hash_name(name)
            parts.append((detail, int(quantize_numbers(number).view(np.int64)) | name_bits))
    return parts or [(0, 0)]


def is_attribute_hash(heads: np.ndarray) -> np.ndarray:
    return (get_kind(heads) == ATTRIBUTE) & (get_detail(heads) == 0)


def has_attribute(entries: np.ndarray, name: str, text: str) -> bool:
    """Whether the profile has this pair, in the form that `flatten_attributes` gives."""
    return hash_attribute(name, text) in entries[is_attribute_hash(entries[:, 0]), 1]


def get_attribute_numbers(entries: np.ndarray, name: str | None = None) -> np.ndarray:
    """The numbers and dates of the attribute `name`, which is in lower case, or of all attributes."""
    heads, payloads = entries.T
    mask = (get_kind(heads) == ATTRIBUTE) & (get_detail(heads) != 0)
    if name is not None:
        detail, name_bits = _hash_name(name)
        mask &= (get_detail(heads) == detail) & (payloads & _NAME_MASK == name_bits)
    return (payloads[mask] & ~_NAME_MASK).view(np.float64)
