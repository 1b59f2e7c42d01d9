"""Item popularity and trends: counted on each shard, and computed from the sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from model.artifacts import feature_schema
from model.artifacts.parameters import MIN_REASON_USERS, BookingTransitions
from model.profiles import entry_format
from model.profiles.entry_format import DAY_MS
from offline.data.event_log import EventLog, TravelEvents
from offline.training.embeddings.skipgram import Sentences
from offline.training.merging import sum_results
from offline.training.statistics.bookings import BookingCounts, count_bookings, fit_booking_transitions
from offline.training.statistics.interactions import Interactions
from offline.training.statistics.item_order import ItemColumns, count_interactions, count_keys, find_user_item_pairs
from offline.training.statistics.item_patterns import compute_seasonality, sum_phasors

# The scorer learns a weight for each, and so the decay.
TREND_HALF_LIVES_DAYS = {feature_schema.SHORT_TREND: 12, feature_schema.TREND: 45, feature_schema.LONG_TREND: 200}
# Trends forecast the coming month: they include each place's seasonal change, shrunk by this pseudo-count and power.
YEAR_DAYS, SEASONAL_PRIOR, SEASONAL_POWER = 365.25, 40, 0.7
JOURNEY_GAP_MS = 3 * DAY_MS
# Popularity and trends are scaled by the share of an item's users who did not reject it, with this pseudo-count.
REJECTION_PRIOR = 5
_REJECTED_COLUMNS = np.array([feature_schema.POPULARITY, *TREND_HALF_LIVES_DAYS]) - feature_schema.FIRST_ITEM_FEATURE


class ItemSums(NamedTuple):
    """Sums over users, by item unless stated."""

    interaction_counts: np.ndarray  # see `count_interactions`
    interaction_weights: np.ndarray  # the column sums of `Interactions.matrix`
    user_counts: np.ndarray
    trend_counts: np.ndarray  # [half-lives, items]
    shopper_counts: np.ndarray
    journey_start_counts: np.ndarray
    day_counts: np.ndarray
    rejection_counts: np.ndarray
    seasonal_weights: np.ndarray  # [2, places]: in earlier years, before this date and in the month after it
    phasors: np.ndarray  # [seasonal periods, items]
    bookings: BookingCounts


class ShardCounts(NamedTuple):
    sums: ItemSums
    interactions: Interactions
    trips: Sentences  # each traveller's items, in time order


class ItemStatistics(NamedTuple):
    """Items are in descending order of popularity, as in the bundle."""

    interacted_item_count: int
    popular_item_count: int  # of the items with at least MIN_REASON_USERS users, and at least the median count
    popularity: np.ndarray  # [items]: the smoothed share of the interactions
    item_features: np.ndarray
    seasonality: np.ndarray
    booking_transitions: BookingTransitions

    @property
    def recent_shares(self) -> np.ndarray:
        """[items]: the geometric mean of popularity and trend, normalized."""
        columns = np.array([feature_schema.POPULARITY, feature_schema.TREND]) - feature_schema.FIRST_ITEM_FEATURE
        return special.softmax(self.item_features[:, columns].mean(axis=1, dtype=float))


def count_travel_events(shard: EventLog, columns: ItemColumns, reference_ts: int) -> ShardCounts:
    """An event's age is measured from `reference_ts`."""
    events, item_count = shard.find_travel_events(columns.keys), len(columns.keys)
    ages_days = np.maximum(reference_ts - events.ts, 0) / DAY_MS
    pairs, pair_indices = find_user_item_pairs(events, item_count)

    def sum_by_item(weights: np.ndarray) -> np.ndarray:
        """Each user counts once for an item, with the maximum of their events' `weights`."""
        max_weights = np.zeros(len(pairs))
        np.maximum.at(max_weights, pair_indices, weights)
        return np.bincount(pairs % item_count, max_weights, item_count)

    interactions = Interactions.from_events(events, ages_days, item_count)
    is_shopper = np.bincount(shard.entry_user_indices, shard.entry_kinds == entry_format.SHOP, len(shard.user_ids)) > 0
    is_user_start = np.diff(events.user_index, prepend=-1) != 0
    daily_pairs = pairs[np.unique(pair_indices << 20 | events.ts // DAY_MS) >> 20]
    trend_weights = ((1 + events.action / 2) * 0.5 ** (ages_days / days) for days in TREND_HALF_LIVES_DAYS.values())
    sums = ItemSums(
        interaction_counts=count_interactions(shard, columns),
        interaction_weights=interactions.matrix.sum(axis=0),
        user_counts=sum_by_item(np.ones(len(pair_indices))),
        trend_counts=np.array(list(map(sum_by_item, trend_weights))),
        shopper_counts=sum_by_item(is_shopper[events.user_index]),
        journey_start_counts=sum_by_item(is_user_start | (np.diff(events.ts, prepend=0) > JOURNEY_GAP_MS)),
        day_counts=np.bincount(daily_pairs % item_count, minlength=item_count),
        rejection_counts=_count_rejections(shard, columns.keys),
        seasonal_weights=_sum_seasonal_weights(events, ages_days, columns.place_codes),
        phasors=sum_phasors(events, item_count),
        bookings=count_bookings(events, columns),
    )
    trips = Sentences(events.item_index.astype(np.int32), np.append(np.flatnonzero(is_user_start), len(events.ts)))
    return ShardCounts(sums, interactions, trips)


def compute_item_statistics(shard_sums: Sequence[ItemSums], columns: ItemColumns) -> ItemStatistics:
    sums = sum_results(shard_sums)
    counts = sums.interaction_counts
    median_count = np.median(counts[counts > 0]) if counts.any() else 0
    item_features, user_counts = _compute_item_features(sums, columns.place_codes), counts + REJECTION_PRIOR
    item_features[:, _REJECTED_COLUMNS] += np.log(user_counts / (user_counts + sums.rejection_counts))[:, None]
    return ItemStatistics(
        interacted_item_count=int((counts > 0).sum()),
        popular_item_count=int((counts >= max(median_count, MIN_REASON_USERS)).sum()),
        popularity=_compute_smoothed_shares(sums.interaction_weights, 0.1),
        item_features=item_features,
        seasonality=compute_seasonality(sums.phasors, sums.user_counts, columns.lon),
        booking_transitions=fit_booking_transitions(sums.bookings),
    )


def _count_rejections(shard: EventLog, item_keys: np.ndarray) -> np.ndarray:
    """[items]: the number of users who dismissed or cancelled each."""
    mask = np.isin(shard.entry_kinds, (entry_format.DISMISSAL, entry_format.CANCELLATION))
    pairs = np.unique(np.column_stack([shard.entry_user_indices[mask], shard.entries[mask, 1]]), axis=0)
    return count_keys(pairs[:, 1], item_keys)


def _compute_smoothed_shares(counts: np.ndarray, pseudo_count: float) -> np.ndarray:
    smoothed = counts + pseudo_count
    return smoothed / smoothed.sum()


def _compute_centred_log_shares(counts: np.ndarray) -> np.ndarray:
    """Log shares minus their mean over interactions, so that scorer weights trained on less data still apply."""
    shares = _compute_smoothed_shares(counts, 0.3)
    return np.log(shares) - shares @ np.log(shares)


def _sum_seasonal_weights(events: TravelEvents, ages_days: np.ndarray, place_codes: np.ndarray) -> np.ndarray:
    years_ago, days_before = np.divmod(ages_days, YEAR_DAYS)
    days_after = (-ages_days + YEAR_DAYS / 2) % YEAR_DAYS - YEAR_DAYS / 2
    weights_before = (years_ago > 0) * 0.5 ** (
        days_before / TREND_HALF_LIVES_DAYS[feature_schema.TREND] + years_ago / 2
    )
    weights_after = (
        (ages_days > YEAR_DAYS / 2) * np.exp(-(((days_after - 15) / 25) ** 2)) * 0.5 ** (ages_days / YEAR_DAYS / 2)
    )
    event_places, place_count = place_codes[events.item_index], place_codes.max() + 1
    return np.array([np.bincount(event_places, weights, place_count) for weights in (weights_before, weights_after)])


def _compute_seasonal_factors(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """[places]: the change in each one's share in earlier years, from before this date to the month after it."""
    if before.sum() < SEASONAL_PRIOR:
        return np.ones(len(before))
    expected = before * after.sum() / before.sum()
    return ((after + SEASONAL_PRIOR) / (expected + SEASONAL_PRIOR)) ** SEASONAL_POWER


def _compute_item_features(sums: ItemSums, place_codes: np.ndarray) -> np.ndarray:
    user_counts, trend_counts = sums.user_counts, dict(zip(TREND_HALF_LIVES_DAYS, sums.trend_counts, strict=True))
    seasonal_factors = _compute_seasonal_factors(*sums.seasonal_weights)[place_codes]
    expected_shopper_counts = user_counts * sums.shopper_counts.sum() / max(user_counts.sum(), 1)
    prior_day_count = 2 * (sums.day_counts.sum() + 1) / (user_counts.sum() + 1)
    place_user_counts = np.bincount(place_codes, user_counts)

    columns = np.zeros((feature_schema.FEATURE_COUNT, len(place_codes)), np.float32)
    columns[feature_schema.POPULARITY] = _compute_centred_log_shares(user_counts)
    for column, counts in trend_counts.items():
        columns[column] = _compute_centred_log_shares(counts * seasonal_factors)
    place_trend_counts = np.bincount(place_codes, trend_counts[feature_schema.TREND] * seasonal_factors)
    columns[feature_schema.PLACE_TREND] = _compute_centred_log_shares(place_trend_counts)[place_codes]
    columns[feature_schema.SHOPPER_LIFT] = np.log((sums.shopper_counts + 2) / (expected_shopper_counts + 2))
    columns[feature_schema.JOURNEY_START_POPULARITY] = _compute_centred_log_shares(sums.journey_start_counts)
    columns[feature_schema.REPEAT_RATE] = np.log((sums.day_counts + prior_day_count) / (user_counts + 2))
    columns[feature_schema.PLACE_POPULARITY] = _compute_centred_log_shares(place_user_counts)[place_codes]
    columns[feature_schema.SHARE_OF_PLACE] = np.log((user_counts + 0.3) / (place_user_counts[place_codes] + 3))
    return np.ascontiguousarray(columns[feature_schema.FIRST_ITEM_FEATURE :].T)
