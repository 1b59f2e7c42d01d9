"""Evaluates a filter on the whole catalogue, from one sparse column of keys per field, to a bitset of items."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from itertools import batched
from typing import NamedTuple

import numpy as np

from model.filtering.values import compute_interval, compute_key, list_item_values
from model.kernels import hash_table
from model.kernels.bitset import WORD_BITS, count_words, has_bit
from model.kernels.hash_table import lookup_index
from model.kernels.jit import jit_kernel
from model.kernels.prefetch import grow_array
from model.profiles.entry_format import hash_attribute
from model.records.filters import Combination, Filter, Membership, Range
from model.records.record_types import Item

# A profile holds only hashes of text, so a comparison with it hashes each distinct text of the item field. A column
# keeps up to this many for that purpose. With more, the first such comparison scans the items.
MAX_DISTINCT_TEXTS = 10_000
# A profile's numbers are exact below this magnitude. Greater ones are compared as text.
MAX_USER_NUMBER = 1e10
_MAX_CACHED_CONDITIONS, _MAX_CACHED_TEXT_MAPS = 512, 32
_MAX_SCANNED_KEYS = 4  # a vectorised pass per key is faster than a hash table up to here
_CHUNK_SIZE = 2_000


@jit_kernel
def _test_interval(lower: float, upper: float, keys: np.ndarray, is_match: np.ndarray) -> None:
    for index in range(len(keys)):
        is_match[index] |= (keys[index] >= lower) & (keys[index] <= upper)


@jit_kernel
def _test_table(table: np.ndarray, key_bits: np.ndarray, is_match: np.ndarray) -> None:
    for index in range(len(key_bits)):
        is_match[index] = lookup_index(table, key_bits[index] + 1) >= 0


@jit_kernel
def _add_matches(item_indices: np.ndarray, is_match: np.ndarray, out: np.ndarray) -> None:
    """Neighbouring entries mostly share a word of the bitset `out`, so it is kept in a register."""
    word_index = word = 0
    for index in range(len(item_indices)):
        if item_indices[index] >> 6 != word_index:
            out[word_index] |= word
            word_index, word = item_indices[index] >> 6, 0
        word |= int(is_match[index]) << (item_indices[index] & 63)
    out[word_index] |= word


@jit_kernel
def _remove_entries(removed_items: np.ndarray, item_indices: np.ndarray, keys: np.ndarray) -> int:
    """Remove the entries of the bitset `removed_items` by moving the last ones there. Returns the new entry count."""
    entry_count = len(keys)
    for index in range(len(keys) - 1, -1, -1):
        if has_bit(removed_items, item_indices[index]):
            entry_count -= 1
            item_indices[index], keys[index] = item_indices[entry_count], keys[entry_count]
    return entry_count


class _Matcher:
    """Tests keys against one condition."""

    def __init__(self, condition: Membership | Range) -> None:
        self._intervals: list[tuple[float, float]] = []
        self._table: np.ndarray | None = None
        if isinstance(condition, Range):
            self._intervals.append(compute_interval(condition.bounds))  # type: ignore[arg-type]
            return
        assert isinstance(condition.values, tuple)
        keys = [compute_key(condition.field, value) for value in condition.values]
        if len(keys) <= _MAX_SCANNED_KEYS:
            self._intervals += zip(keys, keys, strict=True)
        else:  # the table reserves the key 0, and is sparse so that the branch on a collision is predictable
            self._table = hash_table.build_table(np.array(keys).view(np.int64) + 1, 8 * len(keys))

    def add_matches(self, item_indices: np.ndarray, keys: np.ndarray, out: np.ndarray) -> None:
        is_match = np.zeros(len(keys), np.uint8)
        for lower, upper in self._intervals:
            _test_interval(lower, upper, keys, is_match)
        if self._table is not None:
            _test_table(self._table, keys.view(np.int64), is_match)
        _add_matches(item_indices, is_match, out)


class AttributeColumn(NamedTuple):
    """One field of a bundle's items, with one entry per item and value."""

    item_indices: np.ndarray
    keys: np.ndarray
    texts: list[str] | None  # None if there are more than MAX_DISTINCT_TEXTS


class CacheKeys(NamedTuple):
    """What an `AttributeIndex` has cached."""

    conditions: Sequence[Membership | Range] = ()
    text_maps: Sequence[tuple[str, str]] = ()


class _Column:
    """One entry per item and value, in no order."""

    def __init__(self) -> None:
        self._item_indices, self._keys, self._entry_count = np.empty(0, np.int32), np.empty(0), 0
        self.texts: set[str] | None = set()  # may hold former values too; None once they are too many
        self.keeps_all_texts = False

    def get_entries(self, first_entry: int = 0) -> tuple[np.ndarray, np.ndarray]:
        return self._item_indices[first_entry : self._entry_count], self._keys[first_entry : self._entry_count]

    def remove_items(self, removed_items: np.ndarray) -> None:
        self._entry_count = _remove_entries(removed_items, *self.get_entries())

    def append_entries(
        self, item_indices: Sequence[int] | np.ndarray, keys: Sequence[float] | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        first_entry, self._entry_count = self._entry_count, self._entry_count + len(keys)
        if self._entry_count > len(self._keys):
            capacity = self._entry_count * 5 // 4
            self._item_indices, self._keys = grow_array(self._item_indices, capacity), grow_array(self._keys, capacity)
        entries = self.get_entries(first_entry)
        entries[0][:], entries[1][:] = item_indices, keys
        return entries


class AttributeIndex:
    """Indexes `items`, a list that its owner changes in place and reports to `update_items`.

    `get_columns` returns the columns of `items` as they are now. It is called on first use, because training and
    evaluation need none. The bitsets of recent conditions are cached, and an update patches them, so that many
    campaigns cost no more after a catalogue change than before it.
    """

    def __init__(self, items: Sequence[Item], get_columns: Callable[[], Mapping[str, AttributeColumn]]) -> None:
        self._items, self._get_columns, self._is_built = items, get_columns, False
        self._deferred_updates: dict[int, Item | None] = {}
        self._columns: dict[str, _Column] = defaultdict(_Column)
        self._word_count = count_words(len(items))
        self._conditions: OrderedDict[Membership | Range, tuple[_Matcher, np.ndarray]] = OrderedDict()
        self._text_maps: OrderedDict[tuple[str, str], dict[int, set[str]]] = OrderedDict()

    def build_columns(self) -> None:
        if not self._is_built:
            self._is_built = True
            for field, (item_indices, keys, texts) in self._get_columns().items():
                self._columns[field].append_entries(item_indices, keys)
                self._columns[field].texts = None if texts is None else set(texts)
            while updates := self._deferred_updates:
                self.update_items(dict(updates.popitem() for _ in range(min(len(updates), _CHUNK_SIZE))))

    def get_cache_keys(self) -> CacheKeys:
        return CacheKeys(list(self._conditions), list(self._text_maps))

    def fill_caches(self, keys: CacheKeys) -> None:
        for condition in keys.conditions:
            self.match_items(condition)
        for field, attribute_name in keys.text_maps:
            self.get_text_map(field, attribute_name)

    def __del__(self) -> None:
        """Freeing a large dict in one call would hold the GIL, and block a worker's other threads."""
        for text_map in self._text_maps.values():
            while text_map:
                text_map.popitem()

    def warm_up(self) -> None:
        """Build the columns and load the kernels."""
        self.build_columns()
        for condition in (Range("", ()), Membership("", ("",) * (_MAX_SCANNED_KEYS + 1))):
            self.match_items(condition)
        _Column().remove_items(self.create_bitset())

    def compute_share(self, bitset: np.ndarray) -> float:
        """The fraction of the items that are in `bitset`, whose bits after the last item are arbitrary."""
        word_count, bit_count = divmod(len(self._items), WORD_BITS)
        last_word = int(bitset[word_count]) & (1 << bit_count) - 1
        return (int(np.bitwise_count(bitset[:word_count].view(np.uint64)).sum()) + last_word.bit_count()) / len(
            self._items
        )

    def create_bitset(self) -> np.ndarray:
        """An empty bitset of the length that `match_items` returns."""
        self.build_columns()
        return np.zeros(self._word_count, np.int64)

    def update_items(self, previous_items: Mapping[int, Item | None]) -> None:
        """Index the changed items, given their previous versions by item index. Only changed fields are rewritten."""
        if not self._is_built:
            for item_index, previous_item in previous_items.items():
                self._deferred_updates.setdefault(item_index, previous_item)
            return
        if count_words(len(self._items)) > self._word_count:
            self._word_count = count_words(len(self._items) * 9 // 8)
            for condition, (matcher, matches) in list(self._conditions.items()):
                self._conditions[condition] = matcher, np.pad(matches, (0, self._word_count - len(matches)))
        removed_indices: dict[str, list[int]] = defaultdict(list)
        added_entries: dict[str, list[tuple[int, str | float]]] = defaultdict(list)
        for item_index, previous_item in previous_items.items():
            pairs = list_item_values(self._items[item_index])
            if previous_item is not None:
                changed_fields = {field for field, _ in set(pairs) ^ set(list_item_values(previous_item))}
                pairs = [pair for pair in pairs if pair[0] in changed_fields]
                for field in changed_fields:
                    removed_indices[field].append(item_index)
            for field, value in pairs:
                added_entries[field].append((item_index, value))
        conditions_by_field = defaultdict(list)
        for condition, cached in self._conditions.items():
            conditions_by_field[condition.field].append(cached)
        for field, item_indices in removed_indices.items():
            self._remove_values(field, item_indices, conditions_by_field[field])
        for field, entries in added_entries.items():
            self._add_values(field, entries, conditions_by_field[field])

    def match_items(self, item_filter: Filter) -> np.ndarray:
        """The bitset of the items that match `item_filter`, which has no `UserAttribute`. Do not modify or keep it."""
        if isinstance(item_filter, Combination):
            operands = map(self.match_items, item_filter.operands)
            if item_filter.operator == "not":
                return ~next(operands)
            return reduce(np.bitwise_and if item_filter.operator == "and" else np.bitwise_or, operands)
        if item_filter not in self._conditions:
            matcher, matches = _Matcher(item_filter), self.create_bitset()
            matcher.add_matches(*(self._columns.get(item_filter.field) or _Column()).get_entries(), matches)
            self._conditions[item_filter] = matcher, matches
            if len(self._conditions) > _MAX_CACHED_CONDITIONS:
                self._conditions.popitem(last=False)
        self._conditions.move_to_end(item_filter)
        return self._conditions[item_filter][1]

    def has_many_texts(self, field: str) -> bool:
        """Whether `field` has had more than MAX_DISTINCT_TEXTS distinct texts, which makes `get_text_map` slow."""
        self.build_columns()
        column = self._columns.get(field)
        return column is not None and (column.texts is None or len(column.texts) > MAX_DISTINCT_TEXTS)

    def get_text_map(self, field: str, attribute_name: str) -> Mapping[int, set[str]]:
        """The texts of `field`, by the hash that a profile holds for each as a value of `attribute_name`."""
        self.build_columns()
        if (field, attribute_name) not in self._text_maps:
            column = self._columns.get(field) or _Column()
            if column.texts is None:
                values = [value for item in self._items for name, value in list_item_values(item) if name == field]
                column.texts = _select_texts(values, [compute_key(field, value) for value in values])
                column.keeps_all_texts = True
            self._text_maps[field, attribute_name] = {}
            _add_texts(self._text_maps[field, attribute_name], attribute_name, column.texts)
            if len(self._text_maps) > _MAX_CACHED_TEXT_MAPS:
                self._text_maps.popitem(last=False)
        self._text_maps.move_to_end((field, attribute_name))
        return self._text_maps[field, attribute_name]

    def _remove_values(self, field: str, item_indices: list[int], cached: list[tuple[_Matcher, np.ndarray]]) -> None:
        removed_items = self.create_bitset()
        _add_matches(np.array(item_indices, np.int32), np.ones(len(item_indices), np.uint8), removed_items)
        self._columns[field].remove_items(removed_items)
        for _, matches in cached:
            matches &= ~removed_items

    def _add_values(
        self, field: str, entries: list[tuple[int, str | float]], cached: list[tuple[_Matcher, np.ndarray]]
    ) -> None:
        column, (item_indices, values) = self._columns[field], zip(*entries, strict=True)
        keys = [compute_key(field, value) for value in values]
        new_entries = column.append_entries(item_indices, keys)
        for matcher, matches in cached:
            matcher.add_matches(*new_entries, matches)
        text_maps = [(name, text_map) for (other, name), text_map in self._text_maps.items() if other == field]
        if column.texts is not None or text_maps:
            texts = _select_texts(values, keys)
            for attribute_name, text_map in text_maps:
                _add_texts(text_map, attribute_name, texts)
            if column.texts is not None:
                column.texts |= texts
                if len(column.texts) > MAX_DISTINCT_TEXTS and not column.keeps_all_texts:
                    column.texts = None


def build_attribute_columns(items: Sequence[Item]) -> dict[str, AttributeColumn]:
    index = AttributeIndex(items, dict)
    index.build_columns()
    for item_indices in batched(range(len(items)), _CHUNK_SIZE, strict=False):
        index.update_items(dict.fromkeys(item_indices))
    return {
        field: AttributeColumn(*column.get_entries(), None if column.texts is None else sorted(column.texts))
        for field, column in index._columns.items()
    }


def _select_texts(values: Sequence[str | float], keys: Sequence[float]) -> set[str]:
    pairs = zip(values, keys, strict=True)
    return {value for value, key in pairs if abs(key) >= MAX_USER_NUMBER and isinstance(value, str)}


def _add_texts(text_map: dict[int, set[str]], attribute_name: str, texts: Collection[str]) -> None:
    for text in texts:
        text_map.setdefault(hash_attribute(attribute_name, text.lower()), set()).add(text)
