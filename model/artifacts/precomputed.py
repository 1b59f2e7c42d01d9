"""Stores and restores the data that depends only on a bundle, so that loading does not have to derive it."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from model.artifacts.item_columns import EncodedItems
from model.artifacts.stored_items import StoredItems
from model.filtering.attribute_index import AttributeColumn


class PrecomputedMetadata(msgspec.Struct):
    place_names: list[str]
    topic_names: list[str]
    has_only_ids: bool
    # Each field's `AttributeColumn.texts`, decoded individually so that no call holds the GIL for long.
    attribute_texts: dict[str, msgspec.Raw]


class PrecomputedData(NamedTuple):
    """The `Bundle` attributes of the same names."""

    items: StoredItems
    encoded_items: EncodedItems
    attribute_columns: dict[str, AttributeColumn]
    interaction_quantiles: np.ndarray
    shortlists: np.ndarray

    def to_arrays(self) -> dict[str, np.ndarray]:
        columns = self.attribute_columns.values()
        return {
            "items.text": self.items.text,
            "items.starts": self.items.starts,
            "items.numbers": self.encoded_items.numbers,
            "items.labels": self.encoded_items.labels,
            "items.prices": self.encoded_items.prices,
            "items.quantiles": self.interaction_quantiles,
            "attributes.starts": np.cumsum([0, *(len(column.keys) for column in columns)]),
            "attributes.items": np.concatenate([column.item_indices for column in columns]),
            "attributes.keys": np.concatenate([column.keys for column in columns]),
            "search.shortlists": self.shortlists,
        }

    def to_metadata(self) -> PrecomputedMetadata:
        texts = {
            field: msgspec.Raw(msgspec.json.encode(column.texts)) for field, column in self.attribute_columns.items()
        }
        encoded = self.encoded_items
        return PrecomputedMetadata(encoded.place_names, encoded.topic_names, encoded.has_only_ids, texts)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], metadata: PrecomputedMetadata) -> PrecomputedData:
        spans = pairwise(arrays["attributes.starts"].tolist())
        attribute_columns = {
            field: AttributeColumn(
                arrays["attributes.items"][start:end],
                arrays["attributes.keys"][start:end],
                msgspec.json.decode(texts, type=list[str] | None),
            )
            for (field, texts), (start, end) in zip(metadata.attribute_texts.items(), spans, strict=True)
        }
        encoded_items = EncodedItems(
            arrays["items.numbers"],
            arrays["items.labels"],
            arrays["items.prices"],
            metadata.place_names,
            metadata.topic_names,
            metadata.has_only_ids,
        )
        items = StoredItems(arrays["items.text"], arrays["items.starts"])
        return cls(items, encoded_items, attribute_columns, arrays["items.quantiles"], arrays["search.shortlists"])
