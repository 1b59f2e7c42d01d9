"""The item fields that kernels read, as arrays by item index."""

import math
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from model.artifacts.stored_items import CHUNK_SIZE
from model.records import geo
from model.records.fields import normalize_name
from model.records.record_types import Item

# Columns of `numbers`, and of `labels`. The order is stored in bundles.
X, Y, Z, LOG_PRICE = range(NUMBER_COUNT := 4)
PLACE, TOPIC, AVAILABLE, HOTEL_ROW = range(LABEL_COUNT := 4)
MISSING_VALUE = 99.0  # sentinel for a missing coordinate or log price: far from every real value
UNKNOWN_LABEL = -1


class LabelEncoder:
    """Maps place or topic names to integer codes from 1. Names that normalise equally share a code."""

    def __init__(self, names: Sequence[str] = ("",)) -> None:
        """`names` are those of another encoder."""
        self.names = list(names)
        self._codes = {normalize_name(name): code for code, name in enumerate(names) if code}

    def find_code(self, name: str | None) -> int:
        return self._codes.get(normalize_name(name), UNKNOWN_LABEL) if name else 0

    def add_name(self, name: str | None) -> int:
        if name and normalize_name(name) not in self._codes:
            self._codes[normalize_name(name)] = len(self.names)
            self.names.append(name)
        return self.find_code(name)


def encode_items(
    items: Sequence[Item], places: LabelEncoder, topics: LabelEncoder
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `numbers`, the `labels` before HOTEL_ROW, and the `prices` of `EncodedItems`."""
    lat, lon, price = np.array([(item.lat, item.lon, item.price) for item in items], float).T
    numbers = np.column_stack([geo.to_unit_vectors(lat, lon), np.log1p(price)])
    labels = [(places.add_name(item.place), topics.add_name(item.topic), item.available is not False) for item in items]
    return np.nan_to_num(numbers, nan=MISSING_VALUE), np.array(labels, np.int32), np.nan_to_num(price, nan=math.inf)


class EncodedItems(NamedTuple):
    numbers: np.ndarray  # [items, NUMBER_COUNT]
    labels: np.ndarray  # [items, LABEL_COUNT]; the place or topic code 0 means none, and so does the hotel row -1
    prices: np.ndarray  # infinite where unknown, so that the item fails every `max_price` filter
    place_names: list[str]  # by code
    topic_names: list[str]
    has_only_ids: bool

    @classmethod
    def from_items(cls, items: Sequence[Item], hotel_ids: Iterable[str]) -> EncodedItems:
        numbers, prices = np.empty((len(items), NUMBER_COUNT), np.float32), np.empty(len(items))
        labels, places, topics = np.empty((len(items), LABEL_COUNT), np.int32), LabelEncoder(), LabelEncoder()
        hotel_rows = {item_id: row for row, item_id in enumerate(hotel_ids)}
        for chunk_index, chunk in enumerate(batched(items, CHUNK_SIZE, strict=False)):
            span = slice(chunk_index * CHUNK_SIZE, (chunk_index + 1) * CHUNK_SIZE)
            numbers[span], labels[span, :HOTEL_ROW], prices[span] = encode_items(chunk, places, topics)
            labels[span, HOTEL_ROW] = [hotel_rows.get(item.item_id, -1) for item in chunk]
        has_only_ids = all(item == Item(item.item_id) for item in items)
        return cls(numbers, labels, prices, places.names, topics.names, has_only_ids)
