"""Events as profile entries, in arrival order: the unit in which files are read and then partitioned by user."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import polars as pl

from model.kernels.jit import jit_kernel
from model.profiles import entry_format
from model.profiles.event_batch import EventBatch
from model.records.record_types import Behaviour, Event, Review, Travel, User


@dataclass
class IdDictionary:
    """The texts of the hashes in entries."""

    item_id_by_key: dict[int, str] = field(default_factory=dict)
    category_names: set[str] = field(default_factory=set)

    def add_item_ids(self, item_ids: Iterable[str]) -> None:
        self.item_id_by_key.update((entry_format.hash_item_id(item_id), item_id) for item_id in set(item_ids))

    def add_records(self, records: Sequence[Event]) -> None:
        self.add_item_ids(record.item_id for record in records if isinstance(record, Travel | Review))
        self.category_names.update(
            record.category for record in records if type(record) is Behaviour and record.category
        )

    def add_dictionary(self, other: IdDictionary) -> None:
        self.item_id_by_key |= other.item_id_by_key
        self.category_names |= other.category_names

    def build_category_names(self) -> dict[int, str]:
        return {entry_format.hash_category(name): name for name in sorted(self.category_names)}


class EntryChunk(NamedTuple):
    """`entries[i]` belongs to the user `user_ids[i]`.

    `records` are not converted yet: the entries of an undated review or user record depend on the user's earlier ones.
    """

    user_ids: pl.Series
    entries: np.ndarray
    records: Sequence[Review | User] = ()

    @classmethod
    def from_records(cls, records: Iterable[Event], categories: Collection[str] | None) -> EntryChunk:
        """Undated records precede all others, in file order, and dated ones count as arriving now.

        An undated deletion also arrives now, so it covers all of the user's records.
        """
        batch, undated_arrivals, now_ms = EventBatch(categories), count(1), int(time.time() * 1000)
        described_user_ids = set()
        for record in records:
            if type(record) is User and record.deleted:
                batch.add_event(record, now_ms if record.ts is None else record.ts)
                continue
            if type(record) is User:
                if record.ts is None and record.user_id not in described_user_ids:
                    record.received = None  # first attributes also describe the user for earlier events
                described_user_ids.add(record.user_id)
            batch.add_event(record, next(undated_arrivals) if record.ts is None else now_ms)
        user_indices, entries = batch.to_arrays()
        return cls(pl.Series(batch.user_ids, dtype=pl.String).gather(user_indices), entries)

    @classmethod
    def from_deferred_records(cls, records: Sequence[Review | User]) -> EntryChunk:
        return cls(pl.Series(dtype=pl.String), np.zeros((0, 2), np.int64), records)

    @classmethod
    def from_chunks(cls, chunks: Iterable[EntryChunk]) -> EntryChunk:
        user_ids, entries, record_lists = zip(cls.from_deferred_records([]), *chunks, strict=True)
        return cls(pl.concat(user_ids), np.concatenate(entries), list(chain(*record_lists)))

    @property
    def event_count(self) -> int:
        return len(self.entries) + len(self.records)

    def split_by_user(self, shard_count: int) -> list[EntryChunk]:
        """One chunk for each shard, in the same order."""
        record_ids = pl.Series([record.user_id for record in self.records], dtype=pl.String)
        groups = (
            _group_indices(find_shard_indices(ids, shard_count), shard_count) for ids in (self.user_ids, record_ids)
        )
        return [
            EntryChunk(self.user_ids.gather(entries), self.entries[entries], [self.records[index] for index in records])
            for entries, records in zip(*groups, strict=True)
        ]


def encode_dictionary(column: pl.Series) -> tuple[list[str], np.ndarray]:
    """The distinct texts in order of first appearance, and each row's index among them."""
    distinct = column.unique(maintain_order=True)
    return distinct.to_list(), column.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).to_numpy()


def find_shard_indices(user_ids: pl.Series, shard_count: int) -> np.ndarray:
    """Each shard is a uniform sample of the users. The hash of polars may differ between the nodes of a cluster."""
    content, hashes = np.frombuffer(user_ids.str.join("").item().encode(), np.uint8), np.empty(len(user_ids), np.uint64)
    _hash_texts(content, np.cumsum(user_ids.str.len_bytes().to_numpy(), dtype=np.int64), hashes)
    return ((hashes >> 32) * shard_count >> 32).astype(np.min_scalar_type(shard_count))


@jit_kernel
def _hash_texts(content: np.ndarray, ends: np.ndarray, hashes: np.ndarray) -> None:
    """FNV-1a, and then one more multiplication, which carries the last byte into the high bits."""
    start = 0
    for index in range(len(ends)):
        value = np.uint64(0xCBF29CE484222325)
        for byte in content[start : ends[index]]:
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[index], start = (value ^ value >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15), ends[index]


def _group_indices(shard_indices: np.ndarray, shard_count: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(shard_indices, minlength=shard_count))
    return np.split(np.argsort(shard_indices, kind="stable"), ends[:-1])
