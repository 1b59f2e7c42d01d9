"""The order of a model's items, most popular first, and their fields as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.artifacts.item_columns import LabelEncoder
from model.kernels.hash_table import find_index
from model.profiles import entry_format
from model.profiles import vocabulary as spaces
from model.profiles.vocabulary import SPACE_SHIFT, Vocabulary
from model.records.record_types import Item
from offline.data.event_log import EventLog, TravelEvents, hash_item_ids
from offline.training.merging import sum_results


class ItemColumns(NamedTuple):
    """What a shard's task needs of the items. Arrays load much faster than records."""

    keys: np.ndarray
    place_codes: np.ndarray  # as the catalogue assigns them; 0 for none
    topic_codes: np.ndarray
    lat: np.ndarray  # NaN for none
    lon: np.ndarray

    @classmethod
    def from_items(cls, items: list[Item]) -> ItemColumns:
        places = np.array(list(map(LabelEncoder().add_name, (item.place for item in items))))
        topics = np.array(list(map(LabelEncoder().add_name, (item.topic for item in items))))
        return cls(hash_item_ids(items), places, topics, *np.array([(item.lat, item.lon) for item in items], float).T)

    def find_tokens(self, vocabulary: Vocabulary) -> np.ndarray:
        """Each item's token, or -1."""
        return np.array([find_index(vocabulary.table, spaces.TRIP << SPACE_SHIFT | key) for key in self.keys.tolist()])


def find_user_item_pairs(events: TravelEvents, item_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of `user_index * item_count + item_index`, and each event's index among them."""
    return np.unique(events.user_index.astype(np.int64) * item_count + events.item_index, return_inverse=True)


def compute_event_weights(events: TravelEvents, item_count: int) -> np.ndarray:
    """The weights of one user's events on one item sum to 1."""
    _, pair_indices = find_user_item_pairs(events, item_count)
    return 1 / np.bincount(pair_indices)[pair_indices]


def count_keys(keys: np.ndarray, item_keys: np.ndarray) -> np.ndarray:
    """[items]: the occurrences of each of `item_keys` in `keys`."""
    keys = np.sort(keys)
    return np.searchsorted(keys, item_keys, "right") - np.searchsorted(keys, item_keys)


def count_interactions(shard: EventLog, columns: ItemColumns) -> np.ndarray:
    """[items]: the users with a travel event on each item, plus its reviews."""
    item_count = len(columns.keys)
    pairs, _ = find_user_item_pairs(shard.find_travel_events(columns.keys), item_count)
    reviewed_keys = np.array([entry_format.hash_item_id(review.item_id) for review in shard.reviews], np.int64)
    return np.bincount(pairs % item_count, minlength=item_count) + count_keys(reviewed_keys, columns.keys)


def sort_items(catalogue: list[Item], interaction_counts: Sequence[np.ndarray]) -> list[Item]:
    return [catalogue[index] for index in np.argsort(-sum_results(interaction_counts), kind="stable")]
