"""A bundle's items as encoded rows, and their lookup by id. Neither needs a Python object per item."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import batched, pairwise
from typing import Annotated, Any, overload

import msgspec
import numpy as np

from model.profiles.entry_format import hash_item_id
from model.records.fields import MAX_ID_LENGTH, MAX_TIMESTAMP_MS, flatten_attributes
from model.records.record_types import Item
from model.records.rendering import JsonFragments, encode_item_fragments

CHUNK_SIZE = 2_000  # NumPy holds the GIL while it converts a list, which blocks a worker's other threads
_MAX_SHALLOW_ROW_BYTES = 1_000  # a shorter row cannot nest deeply enough to reach the recursion limit
_Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)]
_Timestamp = Annotated[int, msgspec.Meta(ge=0, le=MAX_TIMESTAMP_MS)]
_Number = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)] | float
# The fields of an `Item` but `arrival`, by position.
_Row = tuple[
    _Id,
    _Timestamp | None,
    str | None,
    _Id | None,
    _Id | None,
    _Number | None,
    _Number | None,
    _Number | None,
    bool | None,
    dict[str, Any],
]
_decode_row = msgspec.json.Decoder(_Row).decode
_TEMPLATE = Item("-")


@dataclass(frozen=True, eq=False)
class StoredItems(Sequence[Item]):
    """Item `n` is decoded on access, from the JSON array `text[starts[n]:starts[n + 1]]`."""

    text: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_items(cls, items: Iterable[Item]) -> StoredItems:
        rows = (msgspec.json.encode(msgspec.structs.astuple(item)[:-1]) for item in items)
        return cls(*_join_fragments(map(JsonFragments.from_parts, batched(rows, CHUNK_SIZE, strict=False))))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        selected = range(len(self.starts) - 1)[index]
        if isinstance(selected, range):
            return [self[item_index] for item_index in selected]
        starts = self.starts.data
        return _decode_item(self.text.data[starts[selected] : starts[selected + 1]])

    def __iter__(self) -> Iterator[Item]:
        text = self.text.data
        return (_decode_item(text[start:end]) for start, end in pairwise(self.starts.data))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def read_ids(self) -> Iterator[str]:
        """Raises ValueError at a row that is not an item."""
        text = self.text.data
        for item_index, (start, end) in enumerate(pairwise(self.starts.data)):
            try:
                row = _decode_row(text[start:end])
                if end - start > _MAX_SHALLOW_ROW_BYTES:
                    flatten_attributes(row[-1])
            except (ValueError, RecursionError) as error:
                raise ValueError(f"items.text has an invalid row at index {item_index}: {error}") from None
            yield row[0]


def _decode_item(row: memoryview) -> Item:
    """Bypasses the constructor, which would infer the unit of `ts` again."""
    item = copy(_TEMPLATE)
    (
        item.item_id,
        item.ts,
        item.title,
        item.topic,
        item.place,
        item.lat,
        item.lon,
        item.price,
        item.available,
        item.attributes,
    ) = _decode_row(row)
    return item


def _join_fragments(chunks: Iterable[JsonFragments]) -> JsonFragments:
    texts, lengths = [np.zeros(0, np.uint8)], [np.zeros(1, np.int64)]
    for text, starts in chunks:
        texts.append(text[: starts[-1]])
        lengths.append(np.diff(starts))
    return JsonFragments(np.concatenate(texts), np.concatenate(lengths).cumsum())


class ItemIds:
    """The keys and JSON fragments of the ids of `items`. Raises ValueError if an id is repeated."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        item_ids = items.read_ids() if isinstance(items, StoredItems) else (item.item_id for item in items)
        keys, fragments = [np.zeros(0, np.int64)], []
        for chunk in batched(item_ids, CHUNK_SIZE, strict=False):
            keys.append(np.array([hash_item_id(item_id) for item_id in chunk], np.int64))
            fragments.append(encode_item_fragments(chunk))
        self.keys, self.json_fragments = np.concatenate(keys), _join_fragments(fragments)
        order = np.argsort(self.keys)
        sorted_keys = self.keys[order]
        self._order, self._sorted_keys = order.data, sorted_keys.data
        for item_index in order[1:][sorted_keys[1:] == sorted_keys[:-1]].tolist():
            if self.find_index(item_id := items[item_index].item_id) != item_index:
                raise ValueError(f"the items have the item_id {item_id!r} more than once")

    def find_index(self, item_id: str) -> int | None:
        key = hash_item_id(item_id)
        for rank in range(bisect_left(self._sorted_keys, key), len(self._order)):
            if self._sorted_keys[rank] != key:
                break
            if self._items[self._order[rank]].item_id == item_id:  # two ids may have the same key
                return self._order[rank]
        return None
