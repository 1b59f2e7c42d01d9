"""Events in memory, at 16 bytes each. A log can rebuild any of its users' profile rows at any time."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from model.profiles import deletion, entry_format, profile_rows
from model.profiles.event_batch import build_time_bits
from model.profiles.feedback import find_effective_trips
from model.profiles.profile_rows import ProfileBatch
from model.records.item_fold import ItemFold, assign_file_arrivals
from model.records.record_types import Event, Item, Review
from offline.data.data_directory import DataDirectory
from offline.data.entry_chunks import EntryChunk, IdDictionary, encode_dictionary
from offline.data.event_reading import EVENT_STREAMS, read_entry_chunks
from offline.data.watermark import compute_watermark, find_last_times

_ITEM_KINDS = entry_format.TRIP, entry_format.BOOKING, entry_format.REVIEW


class TravelEvents(NamedTuple):
    """The travel events that show interest and are not retracted, as columns sorted by user and then time.

    `item_index` indexes `EventLog.catalogue`, or the keys given to `EventLog.find_travel_events`.
    """

    user_index: np.ndarray
    ts: np.ndarray
    item_index: np.ndarray
    action: np.ndarray


@dataclass(frozen=True)
class EventLog:
    """User `user_ids[i]` has `entries[user_starts[i]:user_starts[i + 1]]`. Entries covered by a deletion are absent."""

    user_ids: list[str]
    user_starts: np.ndarray
    entries: np.ndarray
    items: list[Item]
    reviews: list[Review]
    item_id_by_key: dict[int, str]
    category_name_by_hash: dict[int, str]
    categories: tuple[str, ...] = ()
    # In a part of a larger log: the items that the events of the whole log refer to.
    other_item_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def from_directory(cls, data: DataDirectory | Path, categories: Collection[str] | None = None) -> EventLog:
        directory, dictionary = data if isinstance(data, DataDirectory) else DataDirectory(data), IdDictionary()
        chunk = EntryChunk.from_chunks(
            chunk
            for stream in EVENT_STREAMS
            for chunk in read_entry_chunks(
                directory.list_parts(stream), stream, categories, dictionary, directory.statistics
            )
        )
        return cls.from_chunk(chunk, dictionary, categories, directory.iterate_records("items"))

    @classmethod
    def from_records(cls, records: Iterable[Event | Item], categories: Collection[str] | None = None) -> EventLog:
        records, dictionary = list(records), IdDictionary()
        dictionary.add_records(events := [record for record in records if not isinstance(record, Item)])
        reviews = [record for record in events if isinstance(record, Review)]
        items = (record for record in records if isinstance(record, Item))
        return cls._from_entries(EntryChunk.from_records(events, categories), reviews, dictionary, categories, items)

    @classmethod
    def from_chunk(
        cls, chunk: EntryChunk, dictionary: IdDictionary, categories: Collection[str] | None, items: Iterable[Item] = ()
    ) -> EventLog:
        """`chunk` has all events of its users."""
        merged = EntryChunk.from_chunks([chunk, EntryChunk.from_records(chunk.records, categories)])
        reviews = [record for record in chunk.records if isinstance(record, Review)]
        return cls._from_entries(merged, reviews, dictionary, categories, items)

    @classmethod
    def _from_entries(
        cls,
        chunk: EntryChunk,
        reviews: list[Review],
        dictionary: IdDictionary,
        categories: Collection[str] | None,
        items: Iterable[Item],
    ) -> EventLog:
        user_ids, user_indices = encode_dictionary(chunk.user_ids)
        entries, user_starts = profile_rows.group_entries_by_user(user_indices, chunk.entries, len(user_ids))
        log = cls(
            user_ids,
            user_starts,
            entries,
            assign_file_arrivals(items),
            reviews,
            dictionary.item_id_by_key,
            dictionary.build_category_names(),
            tuple(categories or ()),
        )
        return log._drop_duplicates()._apply_deletions()

    def with_users_of(self, logs: Sequence[EventLog]) -> EventLog:
        """This log's items and dictionaries, with the events of `logs`, which have no user in common."""
        logs = list(logs)
        entry_counts = np.concatenate([[0], *(np.diff(log.user_starts) for log in logs)])
        return replace(
            self,
            user_ids=[user_id for log in logs for user_id in log.user_ids],
            user_starts=np.cumsum(entry_counts),
            entries=np.concatenate([self.entries[:0], *(log.entries for log in logs)]),
            reviews=[review for log in logs for review in log.reviews],
        )

    def __getstate__(self) -> dict[str, object]:
        """Without the cached properties."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def user_index_by_id(self) -> dict[str, int]:
        return {user_id: index for index, user_id in enumerate(self.user_ids)}

    @property
    def entry_user_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.user_ids), dtype=np.int32), np.diff(self.user_starts))

    @property
    def entry_kinds(self) -> np.ndarray:
        return entry_format.get_kind(self.entries[:, 0]).astype(np.int8)

    @property
    def entry_times(self) -> np.ndarray:
        return entry_format.get_timestamp(self.entries[:, 0])

    @cached_property
    def watermark(self) -> int | None:
        """The time of the last dated event, ignoring those from fast clocks."""
        return compute_watermark(self.find_last_times())

    def find_last_times(self) -> np.ndarray:
        is_dated = entry_format.is_dated(self.entries[:, 0]) & (self.entry_kinds != entry_format.DELETION)
        return find_last_times(self.entry_user_indices[is_dated], self.entry_times[is_dated], int(time.time() * 1000))

    def find_item_keys(self) -> np.ndarray:
        """The sorted keys of the items that travel events and reviews refer to."""
        keys = entry_format.get_item_key(self.entries[np.isin(self.entry_kinds, _ITEM_KINDS), 1])
        return np.union1d(keys, self.other_item_keys)

    @cached_property
    def catalogue(self) -> list[Item]:
        """Each item's folded records, sorted by id. An item that appears only in events has an id and nothing else."""
        referenced_ids = (self.item_id_by_key[key] for key in self.find_item_keys().tolist())
        fold = ItemFold(self.items)
        item_by_id = {item_id: fold.get_item(item_id) for item_id in fold}
        item_by_id |= {item_id: Item(item_id) for item_id in referenced_ids if item_id not in item_by_id}
        return [item_by_id[item_id] for item_id in sorted(item_by_id)]

    @cached_property
    def item_times(self) -> list[int]:
        """When each of `items` takes effect: at its `ts`, or else its arrival.

        An undated first listing describes the item for all earlier events too, as when history is loaded in bulk.
        """
        arrival_times = [item.arrival.timestamp if item.arrival else 0 for item in self.items]
        first_arrivals: dict[str, int] = {}
        for item, arrival_time in zip(self.items, arrival_times, strict=True):
            first_arrivals[item.item_id] = min(arrival_time, first_arrivals.get(item.item_id, arrival_time))
        times = []
        for item, arrival_time in zip(self.items, arrival_times, strict=True):
            is_first_listing = item.available is not False and arrival_time == first_arrivals[item.item_id]
            times.append(item.ts if item.ts is not None else 0 if is_first_listing else arrival_time)
        return times

    def iterate_catalogue_changes(self, times: Iterable[int]) -> Iterator[list[Item]]:
        """For each of the ascending `times`, the state of the items that have changed since the previous time."""
        pending = sorted(zip(self.item_times, self.items, strict=True), key=lambda pair: pair[0])[::-1]
        fold = ItemFold()
        for until_ts in times:
            changed_ids: dict[str, None] = {}
            while pending and pending[-1][0] <= until_ts:
                record = pending.pop()[1]
                fold.add_record(record)
                changed_ids[record.item_id] = None
            yield [fold.get_item(item_id) for item_id in changed_ids]

    @cached_property
    def travel_events(self) -> TravelEvents:
        return self.find_travel_events(hash_item_ids(self.catalogue))

    def find_travel_events(self, item_keys: np.ndarray) -> TravelEvents:
        """`item_keys` must include those of `find_item_keys`."""
        is_travel = find_effective_trips(self.entries, self.user_starts)
        user_index, (heads, keys) = self.entry_user_indices[is_travel], self.entries[is_travel].T
        order = np.lexsort((entry_format.get_timestamp(heads), user_index))
        key_order = np.argsort(item_keys)
        item_index = key_order[np.searchsorted(item_keys[key_order], keys[order])]
        return TravelEvents(
            user_index[order],
            entry_format.get_timestamp(heads[order]),
            item_index,
            entry_format.get_detail(heads[order]),
        )

    def truncate_at(self, ts: int) -> EventLog:
        """The log's state just before `ts`. User indices do not change."""
        truncated = self.filter_entries((self.entry_times < ts) | ~entry_format.is_dated(self.entries[:, 0]))
        items = [item for item, item_time in zip(self.items, self.item_times, strict=True) if item_time < ts]
        return replace(truncated, items=items, reviews=[review for review in self.reviews if (review.ts or 0) < ts])

    def filter_entries(self, mask: np.ndarray) -> EventLog:
        """The log with only the entries for which `mask` is true."""
        cumulative_counts = np.concatenate([[0], np.cumsum(mask)])
        return replace(self, entries=self.entries[mask], user_starts=cumulative_counts[self.user_starts])

    def select_users(self, mask: np.ndarray) -> EventLog:
        """The log of the users for whom `mask` is true."""
        if mask.all():
            return self
        log = self.filter_entries(mask[self.entry_user_indices])
        return replace(
            log,
            user_ids=list(compress(self.user_ids, mask)),
            user_starts=log.user_starts[np.append(mask, True)],
            reviews=[review for review in self.reviews if mask[self.user_index_by_id[review.user_id]]],
        )

    def build_profile_batch(self, user_indices: ArrayLike, times: ArrayLike, width: int = 0) -> ProfileBatch:
        """Each user's profile row from their events up to and including `times`. User index -1 has no events."""
        indices = np.asarray(user_indices, np.int64)
        spans = np.empty((len(indices), 3), np.int64)
        spans[:, 0], spans[:, 2] = self.user_starts[indices], times
        spans[:, 1] = np.where(indices < 0, spans[:, 0], self.user_starts[indices + 1])
        return profile_rows.merge_spans(ProfileBatch.from_rows([None] * len(indices)), self.entries, spans, width)[0]

    def build_profile_rows(self, user_indices: ArrayLike, times: ArrayLike) -> list[bytes]:
        return self.build_profile_batch(user_indices, times).to_rows()

    def _drop_duplicates(self) -> EventLog:
        """A record can be sent twice, or be both in a file and, after a replay, in the archive."""
        is_distinct = np.ones(len(self.entries) + 1, np.bool_)
        is_distinct[1:-1] = (self.entries[1:] != self.entries[:-1]).any(axis=1)
        is_distinct[self.user_starts] = True
        return self.filter_entries(is_distinct[:-1])

    def _apply_deletions(self) -> EventLog:
        """Drop the entries and reviews that deletions cover, and the AHEAD entries, which only serve to find them."""
        kinds = self.entry_kinds
        is_kept = kinds != entry_format.AHEAD
        deleted_user_indices = np.unique(self.entry_user_indices[kinds == entry_format.DELETION])
        deleted_rows = self.build_profile_rows(deleted_user_indices, entry_format.TIME_MASK)
        states = {}
        for user_index, profile_row in zip(deleted_user_indices.tolist(), deleted_rows, strict=True):
            span = slice(self.user_starts[user_index], self.user_starts[user_index + 1])
            state = states[self.user_ids[user_index]] = profile_rows.get_deletion_state(profile_row)
            is_kept[span] &= (kinds[span] == entry_format.DELETION) | ~deletion.find_covered(
                state, self.entries[span, 0]
            )
        reviews = [
            review
            for review in self.reviews
            if review.user_id not in states
            or not deletion.is_covered(states[review.user_id], build_time_bits(review.ts, 0))
        ]
        return replace(self if is_kept.all() else self.filter_entries(is_kept), reviews=reviews)


def hash_item_ids(items: Iterable[Item]) -> np.ndarray:
    return np.array([entry_format.hash_item_id(item.item_id) for item in items], np.int64)
