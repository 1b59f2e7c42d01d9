"""Each item's seasonality, and its distance from its users' homes."""

import numpy as np

from model.artifacts.feature_schema import SEASONAL_PERIODS_MS
from model.profiles.entry_format import DAY_MS
from model.records import geo
from offline.data.event_log import TravelEvents
from offline.training.statistics.item_order import ItemColumns, compute_event_weights

# A pseudo-count of users that shrinks an item with few users towards the global mean or the mean of its place.
PRIOR_USER_COUNT = 3.0
DISTANCE_OFFSET_KM = 30


def sum_phasors(events: TravelEvents, item_count: int) -> np.ndarray:
    """[periods, items]: the sum over each item's users of the mean phasor of their events."""
    weights, sums = compute_event_weights(events, item_count), []
    for period_ms in SEASONAL_PERIODS_MS:
        phasors = weights * np.exp(2j * np.pi * (events.ts % period_ms) / period_ms)
        real, imaginary = (np.bincount(events.item_index, part, item_count) for part in (phasors.real, phasors.imag))
        sums.append(real + 1j * imaginary)
    return np.array(sums)


def compute_seasonality(phasor_sums: np.ndarray, user_counts: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """[items, 2 * len(SEASONAL_PERIODS_MS)]: the mean cosine and sine of each period's phase at the item's events."""
    utc_offsets_ms, columns = np.nan_to_num(lon) / 360 * DAY_MS, []  # of solar time
    for period_ms, sums in zip(SEASONAL_PERIODS_MS, phasor_sums, strict=True):
        local_rotations = np.exp(2j * np.pi * utc_offsets_ms / period_ms)
        # The mean over all items, at the same local time.
        prior_means = sums @ local_rotations / (user_counts.sum() + PRIOR_USER_COUNT) / local_rotations
        means = (sums + PRIOR_USER_COUNT * prior_means) / (user_counts + PRIOR_USER_COUNT)
        columns += [means.real, means.imag]
    return np.column_stack(columns).astype(np.float32)


def sum_travel_distances(events: TravelEvents, home_cells: np.ndarray, columns: ItemColumns) -> np.ndarray:
    """[2, items]: each item's users with a known distance from home, and the sum of their log distances in km.

    `home_cells` is aligned with `events`.
    """
    cells, cell_indices = np.unique(home_cells, return_inverse=True)
    centres = np.array([geo.compute_cell_centre(cell) if cell else [np.nan] * 3 for cell in cells.tolist()])
    chords = centres.reshape(-1, 3)[cell_indices] - geo.to_unit_vectors(columns.lat, columns.lon)[events.item_index]
    distances = np.log(np.linalg.norm(chords, axis=1) * geo.EARTH_RADIUS_KM + DISTANCE_OFFSET_KM)
    weights = compute_event_weights(events, len(columns.keys)) * np.isfinite(distances)
    terms = weights, weights * np.nan_to_num(distances)
    return np.array([np.bincount(events.item_index, values, len(columns.keys)) for values in terms])


def compute_travel_distances(distance_sums: np.ndarray, place_codes: np.ndarray) -> np.ndarray:
    """[items]: the mean log distance from the homes of each item's users, minus the global mean."""
    user_counts, totals = distance_sums
    excess = totals - user_counts * totals.sum() / max(user_counts.sum(), 1e-9)
    place_means = np.bincount(place_codes, excess) / (np.bincount(place_codes, user_counts) + PRIOR_USER_COUNT)
    return (excess + PRIOR_USER_COUNT * place_means[place_codes]) / (user_counts + PRIOR_USER_COUNT)
