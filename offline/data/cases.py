"""Ranking cases: the time of a travel event, and the items that its user interacted with from then on."""

from typing import NamedTuple

import numpy as np

from model.profiles import entry_format
from model.profiles.entry_format import COLD_AFTER_MS, DAY_MS
from offline.data.event_log import EventLog, TravelEvents

HORIZON_MS = 7 * DAY_MS
NEW, LAPSED, ACTIVE = range(3)


class RankingCases(NamedTuple):
    """One case per travel event, as columns.

    A case's relevant items are those of `travel_events[first_event_index:stop_event_index]`: the user's events within
    HORIZON_MS.
    """

    user_index: np.ndarray
    ts: np.ndarray
    status: np.ndarray
    has_shopped: np.ndarray
    first_event_index: np.ndarray
    stop_event_index: np.ndarray

    def select_rows(self, indices: np.ndarray) -> RankingCases:
        return RankingCases(*(column[indices] for column in self))

    def get_relevant_items(self, travel_events: TravelEvents) -> list[np.ndarray]:
        """Each case's relevant items, as indices into the log's catalogue."""
        return [
            np.unique(travel_events.item_index[first:stop])
            for first, stop in zip(self.first_event_index, self.stop_event_index, strict=True)
        ]


def find_cases(log: EventLog, start_ts: int = 0, end_ts: int = entry_format.TIME_MASK) -> RankingCases:
    """The cases with `start_ts <= ts < end_ts`, in time order. Their relevant events may be later than `end_ts`."""
    user_index, ts, _, _ = log.travel_events
    is_same_user = np.diff(user_index, prepend=-1) == 0
    status = np.where(is_same_user, np.where(np.diff(ts, prepend=0) >= COLD_AFTER_MS, LAPSED, ACTIVE), NEW)

    is_shopping = log.entry_kinds == entry_format.SHOP
    first_shopping_ts = np.full(len(log.user_ids), entry_format.TIME_MASK)
    np.minimum.at(first_shopping_ts, log.entry_user_indices[is_shopping], log.entry_times[is_shopping])

    # The rank of a timestamp is small enough to be packed with the user index into one sort key.
    distinct_times = np.unique(ts)
    user_offset = user_index.astype(np.int64) * (len(distinct_times) + 1)
    event_keys = user_offset + np.searchsorted(distinct_times, ts)
    stop_event_index = np.searchsorted(event_keys, user_offset + np.searchsorted(distinct_times, ts + HORIZON_MS))

    cases = RankingCases(
        user_index, ts, status, first_shopping_ts[user_index] < ts, np.arange(len(ts)), stop_event_index
    )
    indices = np.flatnonzero((ts >= start_ts) & (ts < end_ts))
    return cases.select_rows(indices[np.argsort(ts[indices], kind="stable")])
