"""Renders recommended items as JSON from pre-encoded fragments. An object per item would cost 20% more."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from model.kernels.jit import jit_inline, jit_kernel
from model.kernels.memory import copy_array
from model.records.record_types import Item

DECIMALS = 4
_MAX_SCORE_LENGTH = 12
_PROMOTED = np.frombuffer(b',"promoted":true', np.uint8)
_MINUS, _POINT, _ZERO, _COMMA, _OPEN, _CLOSE = b"-.0,[]"
_ITEM_FIELDS = frozenset(Item.__struct_fields__) - {"attributes", "arrival"}


class RecommendationBatch(NamedTuple):
    """List `n` is `starts[n]:starts[n + 1]` of the other arrays."""

    starts: np.ndarray
    items: np.ndarray
    scores: np.ndarray  # fixed point, with DECIMALS decimal places
    reasons: np.ndarray
    is_promoted: np.ndarray

    @classmethod
    def allocate(cls, list_count: int, item_count: int) -> RecommendationBatch:
        return cls(np.zeros(list_count + 1, np.int64), *np.zeros((4, item_count), np.int64))


class Reason(msgspec.Struct, omit_defaults=True, gc=False):
    """The fields of a `Pick` that explain it."""

    text: str = msgspec.field(name="reason")
    code: str = msgspec.field(name="reason_code")
    params: dict[str, str | list[str]] | None = msgspec.field(default=None, name="reason_params")


class JsonFragments(NamedTuple):
    """Fragment `n` is `text[starts[n]:starts[n + 1]]`."""

    text: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_parts(cls, parts: Iterable[bytes]) -> JsonFragments:
        text, starts = bytearray(), [0]
        for part in parts:
            text += part
            starts.append(len(text))
        return cls(np.frombuffer(text, np.uint8), np.array(starts))

    def concatenate(self, other: JsonFragments) -> JsonFragments:
        return JsonFragments(
            np.append(self.text, other.text), np.append(self.starts, other.starts[1:] + len(self.text))
        )

    def count_bytes(self, indices: np.ndarray) -> int:
        return _count_bytes(self.starts, indices)


@jit_kernel
def _count_bytes(starts: np.ndarray, indices: np.ndarray) -> int:
    total = 0
    for index in indices:
        total += starts[index + 1] - starts[index]
    return total


def encode_item_fragments(item_ids: Iterable[str]) -> JsonFragments:
    """The JSON that precedes the score in a `Pick`."""
    return JsonFragments.from_parts(b'{"item_id":%b,"score":' % msgspec.json.encode(item_id) for item_id in item_ids)


def encode_reason_fragments(reasons: Iterable[Reason]) -> JsonFragments:
    """The JSON that follows the score in a `Pick`."""
    return JsonFragments.from_parts(b"," + msgspec.json.encode(reason)[1:] for reason in reasons)


def select_item_fields(item: Item, names: Sequence[str]) -> dict[str, Any]:
    """The fields and attributes of `item` that `names` select, in any letter case, under those names."""
    selected = {}
    for name in names:
        key = name.lower()
        value = getattr(item, key) if key in _ITEM_FIELDS else _find_attribute(item.attributes, key)
        if value is not None:
            selected[name] = value
    return selected


def _find_attribute(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [found for member in value if (found := _find_attribute(member, path)) is not None] or None
    for name, member in value.items() if isinstance(value, dict) else ():
        if (key := name.lower()) == path:
            return member
        if path.startswith(key + ".") and (found := _find_attribute(member, path[len(key) + 1 :])) is not None:
            return found
    return None


def encode_field_fragments(
    recommendations: RecommendationBatch, items: Sequence[Item], field_names: Sequence[tuple[str, ...]]
) -> tuple[RecommendationBatch, JsonFragments]:
    """Item fragments with each list's `field_names`, and `recommendations` with indices into them."""
    code_by_names: dict[tuple[str, ...], int] = {}
    codes = [code_by_names.setdefault(names, len(code_by_names)) for names in field_names]
    selections = list(code_by_names)
    keys = recommendations.items[: recommendations.starts[-1]] | np.repeat(codes, np.diff(recommendations.starts)) << 32

    def encode_fragment(key: int) -> bytes:
        item = items[key & 0xFFFFFFFF]
        members: dict[str, Any] = {"item_id": item.item_id}
        if names := selections[key >> 32]:
            members["fields"] = select_item_fields(item, names)
        return msgspec.json.encode(members)[:-1] + b',"score":'

    distinct_keys, fragment_indices = np.unique(keys, return_inverse=True)
    fragments = JsonFragments.from_parts(map(encode_fragment, distinct_keys.tolist()))
    return recommendations._replace(items=fragment_indices), fragments


@jit_inline
def _write_fragment(fragments: JsonFragments, index: int, out: np.ndarray, offset: int) -> int:
    return copy_array(fragments.text[fragments.starts[index] : fragments.starts[index + 1]], out, offset)


@jit_inline
def _write_digits(number: np.uint32, out: np.ndarray) -> None:
    for index in range(len(out) - 1, -1, -1):
        number, digit = divmod(number, np.uint32(10))
        out[index] = _ZERO + digit


@jit_inline
def _write_score(score: int, out: np.ndarray, offset: int) -> int:
    out[offset] = _MINUS
    offset += score < 0
    whole, fraction = divmod(np.uint32(abs(score)), np.uint32(10**DECIMALS))
    digit_count, limit = 1, 10
    while whole >= limit:
        digit_count, limit = digit_count + 1, 10 * limit
    _write_digits(whole, out[offset : offset + digit_count])
    out[offset + digit_count] = _POINT
    _write_digits(fraction, out[offset + digit_count + 1 :][:DECIMALS])
    return offset + digit_count + 1 + DECIMALS


@jit_kernel
def _write_lists(
    recommendations: RecommendationBatch,
    item_fragments: JsonFragments,
    reason_fragments: JsonFragments,
    out: np.ndarray,
    ends: np.ndarray,
) -> None:
    offset = 0
    for list_index in range(len(recommendations.starts) - 1):
        out[offset] = _OPEN
        for index in range(recommendations.starts[list_index], recommendations.starts[list_index + 1]):
            offset = _write_fragment(item_fragments, recommendations.items[index], out, offset + 1)
            offset = _write_score(recommendations.scores[index], out, offset)
            if recommendations.is_promoted[index]:
                offset = copy_array(_PROMOTED, out, offset)
            offset = _write_fragment(reason_fragments, recommendations.reasons[index], out, offset)
            out[offset] = _COMMA
        # In a non-empty list, the closing bracket replaces the last comma.
        offset += recommendations.starts[list_index] == recommendations.starts[list_index + 1]
        out[offset] = _CLOSE
        ends[list_index + 1] = offset = offset + 1


def render_items(
    recommendations: RecommendationBatch, item_fragments: JsonFragments, reason_fragments: JsonFragments
) -> list[msgspec.Raw]:
    """Each list's items, as the JSON of a `list[Pick]`."""
    item_count, ends = recommendations.starts[-1], np.zeros_like(recommendations.starts)
    capacity = (
        item_fragments.count_bytes(recommendations.items[:item_count])
        + reason_fragments.count_bytes(recommendations.reasons[:item_count])
        + _MAX_SCORE_LENGTH * item_count
        + len(_PROMOTED) * recommendations.is_promoted[:item_count].sum()
    )
    out = np.empty(capacity + 2 * len(ends), np.uint8)
    _write_lists(recommendations, item_fragments, reason_fragments, out, ends)
    text = out.data
    return [msgspec.Raw(text[start:end]) for start, end in pairwise(ends.tolist())]
