"""What users do in a place after booking an item there, by topic."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from model.artifacts.parameters import BookingTransitions, LogLiftMatrix
from model.profiles.entry_format import DAY_MS
from model.records.record_types import TRAVEL_ACTIONS
from model.settings import Rules
from offline.data.event_log import TravelEvents
from offline.training.statistics.interactions import MAX_EVENTS_PER_USER
from offline.training.statistics.item_order import ItemColumns

BOOK = TRAVEL_ACTIONS.index("book")
PRIOR_COUNT = 10  # added to a topic's observed and expected counts, and to its bookings with no repeat
MAX_EXCLUSIVE_REPEAT_RATE = 0.25


class BookingCounts(NamedTuple):
    """A follower is a later event in a booking's place. Rows of followers are the booking's topic."""

    events: sparse.csr_array  # [places, topics]
    followers_by_place: sparse.csr_array
    followers_by_topic: sparse.csr_array
    bookings: np.ndarray  # [topics]
    repeats: np.ndarray  # [topics]: the bookings that another of the same topic follows


def count_bookings(travel_events: TravelEvents, columns: ItemColumns) -> BookingCounts:
    user_indices, ts, item_indices, actions = travel_events
    place_count, topic_count = columns.place_codes.max() + 1, columns.topic_codes.max() + 1
    events = pl.DataFrame(
        {
            "user": user_indices,
            "ts": ts,
            "item": item_indices,
            "is_booking": actions == BOOK,
            "place": columns.place_codes[item_indices],
            "topic": columns.topic_codes[item_indices],
        }
    ).filter(
        pl.col("place") > 0,
        pl.col("topic") > 0,
        pl.col("ts").cum_count(reverse=True).over("user") <= MAX_EVENTS_PER_USER,
    )
    bookings = events.filter("is_booking").with_row_index("booking")
    is_in_window = (pl.col("ts_next") - pl.col("ts")).is_between(1, Rules().complement_days * DAY_MS)
    pairs = bookings.join(events, on=["user", "place"], suffix="_next").filter(
        is_in_window, pl.col("item") != pl.col("item_next")
    )

    def count_pairs(frame: pl.DataFrame, row: str, column: str, shape: tuple[int, int]) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(frame)), (frame[row].to_numpy(), frame[column].to_numpy())), shape)

    followers = pairs.unique(["booking", "item_next"])
    repeats = pairs.filter("is_booking_next", pl.col("topic") == pl.col("topic_next")).unique("booking")
    return BookingCounts(
        count_pairs(events, "place", "topic", (place_count, topic_count)),
        count_pairs(followers, "topic", "place", (topic_count, place_count)),
        count_pairs(followers, "topic", "topic_next", (topic_count, topic_count)),
        *(np.bincount(frame["topic"], minlength=topic_count) for frame in (bookings, repeats)),
    )


def fit_booking_transitions(counts: BookingCounts) -> BookingTransitions:
    """A topic's lift compares its events after a booking with its share of all events in the same places."""
    shares = sparse.diags_array(1 / np.maximum(counts.events.sum(axis=1), 1)) @ counts.events
    expected = counts.followers_by_place @ shares
    lifts = sparse.csr_array((counts.followers_by_topic / PRIOR_COUNT).log1p() - (expected / PRIOR_COUNT).log1p())
    return BookingTransitions(
        LogLiftMatrix(lifts.indptr.astype(np.int64), lifts.indices.astype(np.int32), lifts.data.astype(np.float32)),
        counts.repeats < MAX_EXCLUSIVE_REPEAT_RATE * (counts.bookings + PRIOR_COUNT),
    )
