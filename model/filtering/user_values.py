"""A user's attributes in filters: as operands of an item filter, and as the subject of an audience filter."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from model.filtering.attribute_index import MAX_USER_NUMBER, AttributeIndex
from model.filtering.values import compute_interval, compute_key
from model.kernels.jit import jit_kernel
from model.profiles.attributes import get_attribute_numbers
from model.profiles.entry_format import ATTRIBUTE, KIND_SHIFT, get_detail, get_kind, hash_attribute
from model.profiles.profile_rows import ProfileBatch, view_entries
from model.records.filters import Combination, Filter, Membership, Range, UserAttribute


class UserValues:
    def __init__(self, attribute_entries: np.ndarray) -> None:
        self._entries = attribute_entries
        self._numbers: dict[str, list[float]] = {}

    @cached_property
    def _hashes(self) -> set[int]:
        return {payload for head, payload in self._entries.tolist() if not get_detail(head)}

    def _get_numbers(self, name: str) -> list[float]:
        if name not in self._numbers:
            # A profile truncates a number after 11 digits, so rounding restores one that had up to 10.
            numbers = get_attribute_numbers(self._entries, name).tolist()
            self._numbers[name] = [float(f"{number:.10g}") for number in numbers]
        return self._numbers[name]

    def is_in_audience(self, audience: Filter) -> bool:
        if isinstance(audience, Combination):
            results = map(self.is_in_audience, audience.operands)
            return {"and": all, "or": any, "not": any}[audience.operator](results) != (audience.operator == "not")
        if isinstance(audience, Range):
            lower, upper = compute_interval(audience.bounds)  # type: ignore[arg-type]
            return any(lower <= number <= upper for number in self._get_numbers(audience.field))
        hashes, numbers = _encode_audience_values(audience)
        return not hashes.isdisjoint(self._hashes) or bool(
            numbers and not numbers.isdisjoint(self._get_numbers(audience.field))
        )

    def bind_filter(self, item_filter: Filter, index: AttributeIndex) -> Filter:
        """`item_filter` with this user's values for each `UserAttribute`. Users with equal values get equal filters."""
        if not find_user_conditions(item_filter):
            return item_filter
        if isinstance(item_filter, Combination):
            operands = tuple(self.bind_filter(operand, index) for operand in item_filter.operands)
            return Combination(item_filter.operator, operands)
        field = item_filter.field
        if isinstance(item_filter, Membership):
            assert isinstance(item_filter.values, UserAttribute)
            name = item_filter.values.name
            text_map = index.get_text_map(field, name)
            texts = [text for payload in self._hashes for text in text_map.get(payload, ())]
            numbers = [str(number) for number in self._get_numbers(name) if abs(number) < MAX_USER_NUMBER]
            return Membership(field, tuple(sorted(texts + numbers * (field != "item_id"))))
        bounds = []
        for operator, operand in item_filter.bounds:
            values = self._get_numbers(operand.name) if isinstance(operand, UserAttribute) else [operand]
            if not values:
                return Membership(field, ())
            bounds.append((operator, min(values) if operator in ("gt", "gte") else max(values)))
        return Range(field, tuple(bounds))


@lru_cache(maxsize=1024)
def find_user_conditions(item_filter: Filter) -> tuple[Membership | Range, ...]:
    """The conditions of `item_filter` that have a `UserAttribute`."""
    if isinstance(item_filter, Combination):
        return tuple(condition for operand in item_filter.operands for condition in find_user_conditions(operand))
    operands = [item_filter.values] if isinstance(item_filter, Membership) else dict(item_filter.bounds).values()
    return (item_filter,) * any(isinstance(operand, UserAttribute) for operand in operands)


@lru_cache(maxsize=1024)
def _encode_audience_values(condition: Membership) -> tuple[frozenset[int], frozenset[float]]:
    assert isinstance(condition.values, tuple)
    keys = (compute_key(condition.field, text) for text in condition.values)
    return (
        frozenset(hash_attribute(condition.field, text.lower()) for text in condition.values),
        frozenset(key for key in keys if abs(key) < MAX_USER_NUMBER),
    )


@jit_kernel
def _copy_attribute_entries(
    profile_batch: ProfileBatch, user_indices: np.ndarray, out: np.ndarray, ends: np.ndarray
) -> None:
    """The entries lose their time, so that equal attributes give equal bytes. `ends` are offsets in bytes."""
    word_count = 0
    for output_index, user_index in enumerate(user_indices):
        entries = view_entries(
            profile_batch.words, profile_batch.starts[user_index], profile_batch.starts[user_index + 1]
        )
        for index in range(len(entries)):
            if get_kind(entries[index, 0]) == ATTRIBUTE:
                out[word_count] = ATTRIBUTE << KIND_SHIFT | get_detail(entries[index, 0])
                out[word_count + 1] = entries[index, 1]
                word_count += 2
        ends[output_index + 1] = word_count * out.itemsize


def group_by_attributes(
    profile_batch: ProfileBatch, user_indices: Sequence[int]
) -> Iterator[tuple[UserValues, list[int]]]:
    """Each distinct set of attributes among the distinct `user_indices`, and its users."""
    words, ends = np.empty(len(profile_batch.words), np.int64), np.zeros(len(user_indices) + 1, np.int64)
    _copy_attribute_entries(profile_batch, np.array(user_indices, np.int64), words, ends)
    content = words[: ends[-1] // words.itemsize].tobytes()
    groups: dict[bytes, list[int]] = {}
    for user_index, (start, end) in zip(user_indices, pairwise(ends.tolist()), strict=True):
        groups.setdefault(content[start:end], []).append(user_index)
    for entry_bytes, group in groups.items():
        yield UserValues(np.frombuffer(entry_bytes, np.int64).reshape(-1, 2)), group
