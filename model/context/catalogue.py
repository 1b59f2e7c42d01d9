"""The recommendable items: those of the bundle, overlaid with later updates from the items topic."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np

from model.artifacts.bundle import Bundle
from model.artifacts.feature_schema import FEATURE_COUNT, FIRST_ITEM_FEATURE
from model.artifacts.item_columns import (
    AVAILABLE,
    HOTEL_ROW,
    LOG_PRICE,
    MISSING_VALUE,
    NUMBER_COUNT,
    PLACE,
    TOPIC,
    UNKNOWN_LABEL,
    LabelEncoder,
    X,
    Y,
    Z,
    encode_items,
)
from model.filtering.attribute_index import AttributeIndex
from model.kernels import hash_table
from model.kernels.jit import jit_kernel, jit_view
from model.kernels.prefetch import allocate_array, grow_array
from model.profiles import entry_format
from model.records.record_types import Item
from model.records.rendering import JsonFragments, encode_item_fragments

# Kernels import the columns of `ItemTables` from here.
__all__ = ["AVAILABLE", "HOTEL_ROW", "LOG_PRICE", "MISSING_VALUE", "PLACE", "TOPIC", "UNKNOWN_LABEL", "X", "Y", "Z"]

FIRST_FEATURE = NUMBER_COUNT  # of `numeric_columns`, which occupy one cache line per item
_END_FEATURE = FIRST_FEATURE + FEATURE_COUNT - FIRST_ITEM_FEATURE
_NUMERIC_COLUMN_COUNT = -(-_END_FEATURE // 16) * 16
_MAX_CACHED_ITEMS = 1 << 14


class ItemTables(NamedTuple):
    """Arrays by item index: the bundle's items by descending popularity, then newer items.

    The place or topic code 0 means none.
    """

    numeric_columns: np.ndarray
    labels: np.ndarray
    prices: np.ndarray  # infinite where unknown, so that the item fails every `max_price` filter
    vectors: np.ndarray
    index_by_key: np.ndarray
    pools: np.ndarray  # all listed items' indices, then those of each place; independent of arrival order
    pool_starts: np.ndarray  # pool 0 holds all items, and pool p those of place p
    trained_item_count: int


@jit_view
def get_pool(items: ItemTables, place: int) -> np.ndarray:
    return items.pools[items.pool_starts[place] : items.pool_starts[place + 1]]


@jit_kernel
def _fill_place_pools(labels: np.ndarray, pools: np.ndarray, pool_starts: np.ndarray) -> None:
    """A stable counting sort of pool 0 by place. `pool_starts` has the size of pool 0 at index 1, and zeros."""
    listed_count = pool_starts[1]
    for item_index in pools[:listed_count]:
        pool_starts[labels[item_index, PLACE] + 1] += labels[item_index, PLACE] != 0
    end = listed_count
    for place in range(1, len(pool_starts) - 1):
        pool_starts[place + 1], end = end, end + pool_starts[place + 1]
    for item_index in pools[:listed_count]:
        place = labels[item_index, PLACE]
        if place:
            pools[pool_starts[place + 1]] = item_index
            pool_starts[place + 1] += 1


def _build_pools(labels: np.ndarray, item_indices: np.ndarray, place_count: int) -> tuple[np.ndarray, np.ndarray]:
    """`ItemTables.pools` and `pool_starts` of `item_indices` alone."""
    pools, pool_starts = np.tile(item_indices.astype(np.int32), 2), np.zeros(place_count + 1, np.int64)
    pool_starts[1] = len(item_indices)
    _fill_place_pools(labels, pools, pool_starts)
    return pools, pool_starts


@jit_kernel
def _copy_pools(pools: np.ndarray, pool_starts: np.ndarray, out: np.ndarray, out_starts: np.ndarray) -> None:
    for place in range(len(pool_starts) - 1):
        source, target = pools[pool_starts[place] : pool_starts[place + 1]], out[out_starts[place] :]
        for index in range(len(source)):
            target[index] = source[index]


def _add_headroom(size: int) -> int:
    return size + size // 4


class _LiveItems(Sequence[Item]):
    """The bundle's items with their later versions, then the new items."""

    def __init__(self, trained_items: Sequence[Item]) -> None:
        self._trained_items, self._trained_count = trained_items, len(trained_items)
        self.get_trained_item = lru_cache(_MAX_CACHED_ITEMS)(trained_items.__getitem__)
        self.changed_items: dict[int, Item] = {}
        self.new_items: list[Item] = []

    def __len__(self) -> int:
        return self._trained_count + len(self.new_items)

    def __getitem__(self, index: Any) -> Any:
        item_index = range(len(self))[index]
        if isinstance(item_index, range):
            return [self[member] for member in item_index]
        if item_index >= self._trained_count:
            return self.new_items[item_index - self._trained_count]
        return self.changed_items.get(item_index) or self.get_trained_item(item_index)

    def __iter__(self) -> Iterator[Item]:
        return chain(starmap(self.changed_items.get, enumerate(self._trained_items)), self.new_items)

    def __setitem__(self, item_index: int, item: Item) -> None:
        if item_index >= self._trained_count:
            self.new_items[item_index - self._trained_count] = item
        else:
            self.changed_items[item_index] = item

    def __del__(self) -> None:
        """Freeing a large container in one call would hold the GIL, and block a worker's other threads."""
        while self.changed_items:
            self.changed_items.popitem()
        while self.new_items:
            self.new_items.pop()


class Catalogue:
    """Its arrays are copies of the bundle's, with room for new items so that adding one copies nothing."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._trained_count = bundle, len(bundle.items)
        encoded, item_ids, capacity = bundle.encoded_items, bundle.item_ids, _add_headroom(len(bundle.items))
        self.places, self.topics = LabelEncoder(encoded.place_names), LabelEncoder(encoded.topic_names)
        self.items = _LiveItems(bundle.items)
        self._find_trained_index = lru_cache(_MAX_CACHED_ITEMS)(item_ids.find_index)
        self._new_index_by_id: dict[str, int] = {}
        self._keys, self._labels, self._prices = (
            grow_array(array, capacity) for array in (item_ids.keys, encoded.labels, encoded.prices)
        )
        self.json_fragments = JsonFragments(
            *(grow_array(array, _add_headroom(len(array))) for array in item_ids.json_fragments)
        )
        self._numeric_columns = allocate_array((capacity, _NUMERIC_COLUMN_COUNT), np.float32)
        self._numeric_columns[: self._trained_count, :FIRST_FEATURE] = encoded.numbers
        self._numeric_columns[: self._trained_count, FIRST_FEATURE:_END_FEATURE] = bundle.item_features
        self._vectors = bundle.item_vectors  # until `_grow_vectors`
        self._index_by_key = hash_table.build_table(item_ids.keys, capacity)
        self._tables: ItemTables | None = None
        self._trained_pools: tuple[np.ndarray, np.ndarray] | None = None  # kept, so that a new item needs no sort
        self.revision = 0  # incremented by every change, for the caches of derived data
        # By place code, the last revision that changed the price, availability, topic or place of a hotel or
        # a new item there.
        self.place_revisions = np.zeros(len(self.places.names), np.int64)
        self.topic_revision = 0  # the last revision that changed the topic of a trained item
        self.attribute_index = AttributeIndex(self.items, lambda: bundle.attribute_columns)
        # Without item records, training takes the catalogue from the travel events, and so must serving.
        self.is_defined_by_events = encoded.has_only_ids
        self.unlisted_indices: set[int] = set()

    def warm_up(self) -> None:
        """Do now what would otherwise delay the first filter or the first new item."""
        self.attribute_index.warm_up()
        self._grow_vectors()
        self._bundle.new_item_encoder.encode_item(self.items[0])

    def find_index(self, item_id: str) -> int | None:
        return self._new_index_by_id.get(item_id) or self._find_trained_index(item_id)

    def find_indices(self, item_ids: Iterable[str]) -> list[int]:
        """The indices of the known ones of `item_ids`."""
        return [item_index for item_index in map(self.find_index, item_ids) if item_index is not None]

    def find_unknown_ids(self, item_ids: Iterable[str]) -> list[str]:
        return [item_id for item_id in dict.fromkeys(item_ids) if self.find_index(item_id) is None]

    def get_keys(self, item_indices: np.ndarray) -> np.ndarray:
        return self._keys[item_indices]

    def find_item(self, item_id: str) -> Item | None:
        item_index = self.find_index(item_id)
        return None if item_index is None else self.items[item_index]

    def find_item_by_key(self, key: int) -> Item | None:
        item_index = hash_table.find_index(self._index_by_key, key)
        return None if item_index < 0 else self.items[item_index]

    def is_trained(self, item_id: str) -> bool:
        return item_id not in self._new_index_by_id and self._find_trained_index(item_id) is not None

    def add_unlisted_items(self, item_ids: Iterable[str]) -> None:
        """Add the unknown ones of `item_ids` from travel events, if `is_defined_by_events`.

        They are in no pool, so until the next model only the users who have an event on one can get it.
        """
        if self.is_defined_by_events:
            first_index = len(self.items)
            self.upsert_items([Item(item_id) for item_id in set(item_ids) if self.find_index(item_id) is None])
            self.unlisted_indices.update(range(first_index, len(self.items)))

    def upsert_items(self, items: Iterable[Item]) -> None:
        """Insert or update `items`, as resolved by an `ItemFold`. The bundle's version wins if its `ts` is later."""
        previous_items: dict[int, Item | None] = {}
        previous_count = len(self.items)
        for item in items:
            item_index = self.find_index(item.item_id)
            if item_index is not None and item_index < self._trained_count and item.ts is not None:
                trained_item = self.items.get_trained_item(item_index)
                item = trained_item if item.ts < (trained_item.ts or 0) else item
            if item_index is None:
                item_index = self._new_index_by_id[item.item_id] = len(self.items)
                previous_items[item_index] = None
                self.items.new_items.append(item)
            elif item_index in self.unlisted_indices:
                self.unlisted_indices.remove(item_index)
                self._tables = None
            elif self.items[item_index] == item:
                continue
            previous_items.setdefault(item_index, self.items[item_index])
            self.items[item_index] = item
        if not previous_items:
            return
        self.revision += 1
        if len(self.items) > previous_count:
            self._register_new_items(previous_count)
        item_indices = np.fromiter(previous_items, np.int64, len(previous_items))
        previous_labels, previous_prices = self._labels[item_indices], self._prices[item_indices]
        self._write_columns(item_indices, [self.items[item_index] for item_index in previous_items])
        self._record_changes(item_indices, previous_labels, previous_prices)
        self.attribute_index.update_items(previous_items)
        for item_index in item_indices[item_indices >= len(self._bundle.items)].tolist():
            self._vectors[item_index], features = self._bundle.new_item_encoder.encode_item(self.items[item_index])
            self._numeric_columns[item_index, FIRST_FEATURE : FIRST_FEATURE + len(features)] = features

    @property
    def tables(self) -> ItemTables:
        if self._tables is None:
            trained_count = len(self._bundle.items)
            new_indices = np.setdiff1d(np.arange(trained_count, len(self.items)), list(self.unlisted_indices))
            place_count = len(self.places.names)
            self._trained_pools = self._trained_pools or _build_pools(
                self._labels, np.arange(trained_count), place_count
            )
            trained_pools, trained_starts = self._trained_pools
            trained_starts = np.pad(trained_starts, (0, place_count + 1 - len(trained_starts)), mode="edge")
            new_pools, new_starts = _build_pools(
                self._labels, new_indices[np.argsort(self._keys[new_indices])], place_count
            )
            pool_starts = trained_starts + new_starts
            pools = np.empty(pool_starts[-1], np.int32)
            _copy_pools(trained_pools, trained_starts, pools, pool_starts)
            _copy_pools(new_pools, new_starts, pools, trained_starts[1:] + new_starts[:-1])
            arrays = self._numeric_columns, self._labels, self._prices, self._vectors, self._index_by_key
            self._tables = ItemTables(*arrays, pools, pool_starts, trained_count)
        return self._tables

    def _record_changes(
        self, item_indices: np.ndarray, previous_labels: np.ndarray, previous_prices: np.ndarray
    ) -> None:
        labels, is_trained = self._labels[item_indices], item_indices < len(self._bundle.items)
        is_changed = labels != previous_labels
        if is_changed[:, PLACE].any():
            self._tables = None
        if is_changed[is_trained, PLACE].any():
            self._trained_pools = None
        if is_changed[is_trained, TOPIC].any():
            self.topic_revision = self.revision
        self.place_revisions = np.pad(self.place_revisions, (0, len(self.places.names) - len(self.place_revisions)))
        rows = is_changed.any(axis=1) | (self._prices[item_indices] != previous_prices)
        rows &= ~is_trained | (labels[:, HOTEL_ROW] >= 0)
        places = np.concatenate([labels[rows, PLACE], previous_labels[rows, PLACE]])
        self.place_revisions[places[places >= 0]] = self.revision

    def _register_new_items(self, first_index: int) -> None:
        """Grow the arrays for the new items from `first_index` on, and index their keys."""
        item_count = len(self.items)
        if item_count > len(self._keys):
            capacity = _add_headroom(item_count)
            self._keys, self._numeric_columns, self._labels, self._prices = (
                grow_array(array, capacity) for array in (self._keys, self._numeric_columns, self._labels, self._prices)
            )
            self._index_by_key = hash_table.build_table(self._keys[:first_index], capacity)
        self._grow_vectors()
        item_ids = [item.item_id for item in self.items[first_index:]]
        self._write_fragments(first_index, encode_item_fragments(item_ids))
        self._keys[first_index:item_count] = list(map(entry_format.hash_item_id, item_ids))
        hash_table.insert_keys(self._index_by_key, self._keys[first_index:item_count], first_index)
        self._labels[first_index:item_count] = -1
        self._tables = None

    def _grow_vectors(self) -> None:
        if len(self._vectors) < len(self._keys):
            self._vectors, self._tables = grow_array(self._vectors, len(self._keys)), None

    def _write_fragments(self, first_index: int, added: JsonFragments) -> None:
        def write_part(array: np.ndarray, offset: int, part: np.ndarray) -> np.ndarray:
            end = offset + len(part)
            array = array if end <= len(array) else grow_array(array, _add_headroom(end))
            array[offset:end] = part
            return array

        text, starts = self.json_fragments
        self.json_fragments = JsonFragments(
            write_part(text, starts[first_index], added.text),
            write_part(starts, first_index, added.starts + starts[first_index]),
        )

    def _write_columns(self, item_indices: np.ndarray, items: list[Item]) -> None:
        (
            self._numeric_columns[item_indices, :FIRST_FEATURE],
            self._labels[item_indices, :HOTEL_ROW],
            self._prices[item_indices],
        ) = encode_items(items, self.places, self.topics)
