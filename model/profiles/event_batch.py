"""Converts records to entries, indexed by user, for merging into profiles."""

from collections.abc import Collection, Iterable

import numpy as np

from model.profiles import deletion, entry_format
from model.profiles.attributes import encode_attributes
from model.profiles.entry_format import KIND_SHIFT, TIME_SHIFT
from model.profiles.review_text import hash_review_words
from model.records.geo import encode_cell
from model.records.record_types import SHOP_ACTIONS, TRAVEL_ACTIONS, Behaviour, Event, Location, Review, Travel, User

_SHOP_HEADS: dict[str | None, int] = {
    name: entry_format.SHOP << KIND_SHIFT | action_index for action_index, name in enumerate(SHOP_ACTIONS)
}
_TRAVEL_KINDS = {"book": entry_format.BOOKING, "dismiss": entry_format.DISMISSAL, "cancel": entry_format.CANCELLATION}
_TRAVEL_HEADS: dict[str | None, int] = {
    name: _TRAVEL_KINDS.get(name, entry_format.TRIP) << KIND_SHIFT | action_index
    for action_index, name in enumerate(TRAVEL_ACTIONS)
}
_CELL_HEAD, _AHEAD_HEAD = entry_format.CELL << KIND_SHIFT, entry_format.AHEAD << KIND_SHIFT


class EventBatch:
    """The events of one batch. With `categories`, shopping events of any other named category are filtered out."""

    def __init__(self, categories: Collection[str] | None = None) -> None:
        self._categories = frozenset(map(entry_format.hash_category, categories or ()))
        self._index_by_user: dict[str, int] = {}
        self._words: list[int] = []  # user index, head, payload, user index, ...

    @property
    def user_ids(self) -> list[str]:
        """The users in this batch, in order of first appearance."""
        return list(self._index_by_user)

    def add_user(self, user_id: str) -> int:
        """The index of `user_id` in `user_ids`, to which a new id is appended."""
        return self._index_by_user.setdefault(user_id, len(self._index_by_user))

    def add_event(self, record: Event, arrival_ms: int) -> bool:
        """Add one event, timestamped `arrival_ms` if it has no `ts`. False if the category filter rejects it."""
        if type(record) is Behaviour:
            category = entry_format.hash_category(record.category) if record.category else 0
            if category and self._categories and category not in self._categories:
                return False
            head = _SHOP_HEADS[record.action] | record.ts << TIME_SHIFT
            payload = category << 32 | entry_format.hash_product_id(record.item_id)
        elif type(record) is Location:
            head, payload = _CELL_HEAD | record.ts << TIME_SHIFT, encode_cell(record.geohash)
        elif type(record) is Travel:
            head = _TRAVEL_HEADS[record.action] | record.ts << TIME_SHIFT
            payload = entry_format.hash_item_id(record.item_id)
        else:
            assert isinstance(record, Review | User)
            user_index = self.add_user(record.user_id)
            for entry in _build_entries(record, min(max(arrival_ms, 0), entry_format.TIME_MASK)):
                self._words.extend((user_index, *entry))
            return True
        user_index = self._index_by_user.setdefault(record.user_id, len(self._index_by_user))
        self._words += user_index, head, payload
        if record.ts > arrival_ms:
            self._words.extend((user_index, *build_ahead_entry(record.ts, arrival_ms)))
        return True

    def to_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's index in `user_ids` [n], and the entries [n, 2], in order of arrival."""
        table = np.fromiter(self._words, np.int64, len(self._words)).reshape(-1, 3)
        return table[:, 0].copy(), table[:, 1:].copy()


def build_ahead_entry(ts: int, arrival_ms: int) -> tuple[int, int]:
    """The entry that marks an event dated ahead of its arrival."""
    return _AHEAD_HEAD | ts << TIME_SHIFT, -arrival_ms


def build_deletion_entries(ts: int, arrival_ms: int, erased_timestamps: Iterable[int]) -> list[tuple[int, int]]:
    erased = ((_AHEAD_HEAD | timestamp << TIME_SHIFT | deletion.ERASED, 0) for timestamp in erased_timestamps)
    return [(entry_format.DELETION << KIND_SHIFT | ts << TIME_SHIFT, -arrival_ms), *erased]


def build_time_bits(ts: int | None, arrival_ms: int) -> int:
    """The time and the undated flag, as a head holds them."""
    return arrival_ms << TIME_SHIFT | entry_format.UNDATED if ts is None else ts << TIME_SHIFT


def _build_entries(record: Review | User, arrival_ms: int) -> list[tuple[int, int]]:
    if isinstance(record, Review):
        parts = _split_review(record)
    else:
        arrival_ms = arrival_ms if record.received is None else record.received
        if record.deleted:
            ts = arrival_ms if record.ts is None else record.ts
            return build_deletion_entries(ts, arrival_ms, record.erased_timestamps or ())
        parts = [(entry_format.ATTRIBUTE, *part) for part in encode_attributes(record.attributes)]
    time_bits = build_time_bits(record.ts, arrival_ms)
    entries = [(kind << KIND_SHIFT | time_bits | detail, payload) for kind, detail, payload in parts]
    if record.ts is not None and record.ts > arrival_ms:
        entries.append(build_ahead_entry(record.ts, arrival_ms))
    return entries


def _split_review(review: Review) -> list[tuple[int, int, int]]:
    """The kind, detail and payload of each entry of a review."""
    trip_type_hash = entry_format.hash_trip_type(review.trip_type)
    payload = trip_type_hash << entry_format.KEY_BITS | entry_format.hash_item_id(review.item_id)
    words = hash_review_words(review.text) if review.text else []
    triples = zip(words[::3], [*words[1::3], 0], [*words[2::3], 0], strict=False)
    packed = [
        (entry_format.WORDS, 0, first | second << entry_format.WORD_BITS | third << 2 * entry_format.WORD_BITS)
        for first, second, third in triples
    ]
    return [(entry_format.REVIEW, round(review.rating * 100), payload), *packed]
