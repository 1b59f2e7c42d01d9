"""Computes the features of one list's candidates. Inner loops iterate over slots, so that they vectorise."""

import math
from typing import NamedTuple

import numpy as np

from model.algorithms.graph import SHOPPING_DOMAIN, SPECTRAL_RANK, TRAVEL_DOMAIN
from model.artifacts import feature_schema as schema
from model.artifacts.parameters import BookingTransitions, InteractionStatistics, ItemLiftMatrix, SegmentLifts
from model.context.catalogue import (
    FIRST_FEATURE,
    HOTEL_ROW,
    LOG_PRICE,
    MISSING_VALUE,
    PLACE,
    TOPIC,
    ItemTables,
    X,
    Y,
    Z,
)
from model.context.queries import Queries
from model.context.workspace import SPARE_SLOT_COUNT, UserBatch, Workspace
from model.features.bookings import compute_booking_features
from model.features.segments import compute_segment_features
from model.kernels.algebra import dot
from model.kernels.hash_table import lookup_index
from model.kernels.jit import jit_function, jit_inline
from model.kernels.prefetch import PREFETCH_DISTANCE, prefetch_row
from model.kernels.simd import SIMD_WIDTH, broadcast_scalar, load_vector, multiply_add, reduce_sum
from model.profiles import vocabulary
from model.profiles.entry_format import CELL, DAY_MS, REVIEW, SHOP, get_detail, get_item_key, get_kind, get_timestamp
from model.records.geo import EARTH_RADIUS_KM, compute_cell_centre
from model.retrieval.candidates import find_finest_region

RECENCY_SCALE_DAYS, SESSION_SCALE_DAYS, TRIP_PROXIMITY_KM, MAX_PROXIMITY_TRIPS = 60.0, 2.0, 5.0, 16
ONE = np.float32(1)
assert SPECTRAL_RANK == SIMD_WIDTH


class FeatureParameters(NamedTuple):
    statistics: InteractionStatistics
    graph_item_vectors: np.ndarray
    segment_lifts: SegmentLifts
    booking_transitions: BookingTransitions
    hotel_vectors: np.ndarray  # [hotels, features]
    revisit_weight: float  # log-odds of choosing a hotel again after reviewing it
    popular_item_count: int


@jit_function
def _approximate_log1p(values: np.ndarray) -> None:
    """Approximate log(1 + x) in place, with square roots, which vectorise."""
    for index in range(len(values)):
        values[index] = np.float32(4) * (np.sqrt(np.sqrt(ONE + values[index])) - ONE)


@jit_function
def _update_max_proximity(
    out: np.ndarray, numeric_columns: np.ndarray, x: float, y: float, z: float, scale_km: float
) -> None:
    """Raise `out` to each candidate's proximity, which is 1 at (x, y, z) and 1/2 at a distance of `scale_km`."""
    px, py, pz, scale = np.float32(x), np.float32(y), np.float32(z), np.float32((EARTH_RADIUS_KM / scale_km) ** 2)
    xs, ys, zs = numeric_columns[X], numeric_columns[Y], numeric_columns[Z]
    for slot in range(len(out)):
        dx, dy, dz = xs[slot] - px, ys[slot] - py, zs[slot] - pz
        squared_distance = (dx * dx + dy * dy + dz * dz) * scale
        out[slot] = max(out[slot], ONE / (ONE + squared_distance * squared_distance))


@jit_inline
def _add_lifts(
    column: int, lift_matrix: ItemLiftMatrix, matrix_row: int, weight: np.float32, workspace: Workspace
) -> None:
    out, support, slot_by_item = workspace.features[column], workspace.support[column], workspace.slot_by_item
    span = slice(lift_matrix.starts[matrix_row], lift_matrix.starts[matrix_row + 1])
    items, lifts, first_spare_slot = lift_matrix.items[span], lift_matrix.lifts[span], len(out) - SPARE_SLOT_COUNT
    # The hottest loop. Unsigned indices skip numba's negative-index check, and a branch would be mispredicted, so the
    # lifts of non-candidates are added to the spare slots.
    for index in range(len(items)):
        slot = slot_by_item[np.uint32(items[index])]
        target = np.uint32(slot if slot >= 0 else first_spare_slot + index % SPARE_SLOT_COUNT)
        out[target] += weight * abs(lifts[index])
        support[target] = max(support[target], lifts[index])


@jit_function
def _compute_item_features(
    candidate_count: int, user_vector: np.ndarray, items: ItemTables, workspace: Workspace
) -> None:
    for column in range(schema.FIRST_ITEM_FEATURE):
        workspace.features[column][:candidate_count] = 0
    for column in range(schema.TRAVEL_LIFT, schema.CLUSTER_LIFT + 1):
        workspace.support[column][:candidate_count] = 0
    for slot in range(candidate_count):
        item_index = workspace.item_by_slot[slot]
        numeric_columns = items.numeric_columns[item_index]
        for column in range(FIRST_FEATURE):
            workspace.numeric_columns[column, slot] = numeric_columns[column]
        for offset in range(schema.FEATURE_COUNT - schema.FIRST_ITEM_FEATURE):
            workspace.features[schema.FIRST_ITEM_FEATURE + offset, slot] = numeric_columns[FIRST_FEATURE + offset]
        workspace.labels[PLACE, slot] = items.labels[item_index, PLACE]
        workspace.labels[TOPIC, slot] = items.labels[item_index, TOPIC]
        # Equation 4.
        workspace.features[schema.LHRM_SCORE, slot] = (
            dot(user_vector, items.vectors[item_index]) - workspace.features[schema.LHRM_ITEM_BIAS, slot]
        )


@jit_function
def _compute_lift_features(
    user_index: int, candidate_count: int, users: UserBatch, statistics: InteractionStatistics, workspace: Workspace
) -> None:
    tokens, lift_matrix, features = users.tokens, statistics.by_token, workspace.features
    popularity_bias = token_count = 0.0
    for index in range(tokens.starts[user_index], tokens.starts[user_index + 1]):
        space = tokens.spaces[index]
        if space < vocabulary.CELL or space == vocabulary.TRIP:
            column = schema.TRAVEL_LIFT if space == vocabulary.TRIP else schema.SHOPPING_LIFT
            _add_lifts(column, lift_matrix, tokens.ids[index], tokens.weights[index], workspace)
        if space < vocabulary.CELL:
            popularity_bias += statistics.token_popularity_bias[tokens.ids[index]]
            token_count += 1
    workspace.context[schema.SHOPPING_POPULARITY_BIAS] = popularity_bias / (token_count + 3)

    for space, column in ((vocabulary.HOME, schema.HOME_REGION_LIFT), (vocabulary.CURRENT, schema.CURRENT_REGION_LIFT)):
        region = find_finest_region(tokens, user_index, space, lift_matrix)
        if region >= 0:
            _add_lifts(column, lift_matrix, region, ONE, workspace)
    if tokens.starts[user_index + 1] > tokens.starts[user_index]:
        cluster, by_cluster = users.clusters[user_index], statistics.by_cluster
        for index in range(by_cluster.starts[cluster], by_cluster.starts[cluster + 1]):
            prefetch_row(statistics.group_vectors, index * (workspace.slot_by_item[by_cluster.items[index]] >= 0))
        _add_lifts(schema.CLUSTER_LIFT, by_cluster, cluster, ONE, workspace)
        for index in range(by_cluster.starts[cluster], by_cluster.starts[cluster + 1]):
            slot = workspace.slot_by_item[by_cluster.items[index]]
            if slot >= 0:
                features[schema.LHRM_SCORE, slot] = (
                    dot(users.vectors[user_index], statistics.group_vectors[index])
                    - features[schema.LHRM_ITEM_BIAS, slot]
                )
    for column in range(schema.TRAVEL_LIFT, schema.CLUSTER_LIFT + 1):
        _approximate_log1p(features[column][:candidate_count])


@jit_function
def _compute_graph_features(
    user_vectors: np.ndarray, item_vectors: np.ndarray, candidate_count: int, workspace: Workspace
) -> None:
    shopping, travel = user_vectors[SHOPPING_DOMAIN], user_vectors[TRAVEL_DOMAIN]
    for slot in range(candidate_count):
        prefetch_row(item_vectors, workspace.item_by_slot[slot + PREFETCH_DISTANCE])
        item_index = np.uint32(workspace.item_by_slot[slot])
        if item_index < len(item_vectors):
            vector = item_vectors[item_index]
            shopping_sums = travel_sums = zeros = broadcast_scalar(0)
            for start in range(SPECTRAL_RANK, len(vector), SIMD_WIDTH):
                values = load_vector(vector, start)
                shopping_sums = multiply_add(load_vector(shopping, start), values, shopping_sums)
                travel_sums = multiply_add(load_vector(travel, start), values, travel_sums)
            spectral_sums = multiply_add(load_vector(shopping, 0), load_vector(vector, 0), zeros)
            workspace.features[schema.SPECTRAL_SCORE, slot] = reduce_sum(spectral_sums)
            workspace.features[schema.SHOPPING_GRAPH_SCORE, slot] = reduce_sum(shopping_sums)
            workspace.features[schema.TRAVEL_GRAPH_SCORE, slot] = reduce_sum(travel_sums)


@jit_function
def _compute_location_features(home_cell: int, current_cell: int, candidate_count: int, workspace: Workspace) -> None:
    workspace.context[schema.HAS_CELL] = home_cell != 0
    if home_cell:
        x, y, z = compute_cell_centre(home_cell)
        for column, scale_km in (
            (schema.HOME_PROXIMITY_100_KM, 100.0),
            (schema.HOME_PROXIMITY_400_KM, 400.0),
            (schema.HOME_PROXIMITY_1600_KM, 1600.0),
        ):
            _update_max_proximity(
                workspace.features[column][:candidate_count], workspace.numeric_columns, x, y, z, scale_km
            )
        if current_cell != home_cell:
            x, y, z = compute_cell_centre(current_cell)
        proximities = workspace.features[schema.CURRENT_CELL_PROXIMITY][:candidate_count]
        _update_max_proximity(proximities, workspace.numeric_columns, x, y, z, 200.0)


@jit_function
def _compute_trip_features(
    entries: np.ndarray, as_of: int, candidate_count: int, items: ItemTables, workspace: Workspace
) -> None:
    features, place_totals, topic_totals = workspace.features, workspace.place_totals, workspace.topic_totals
    trip_count = priced_count = 0
    days_since_travel, days_since_activity, popularity_sum, log_price_sum = 365.0, 365.0, 0.0, 0.0
    for index in range(len(entries)):
        head, item_index = entries[index, 0], workspace.trip_items[index]
        age_days = max(as_of - get_timestamp(head), 0) / DAY_MS
        if get_kind(head) == SHOP or get_kind(head) == CELL:
            days_since_activity = min(days_since_activity, age_days)
        if item_index < 0:
            continue
        recency = (1 + get_detail(head) / 2) / (1 + age_days / RECENCY_SCALE_DAYS)
        session_weight = 1 / (1 + (age_days / SESSION_SCALE_DAYS) ** 2)
        slot = workspace.slot_by_item[item_index]
        place = items.labels[item_index, PLACE]
        numeric_columns = items.numeric_columns[item_index]
        if slot >= 0:
            features[schema.ITEM_SEEN, slot] = 1
            features[schema.ITEM_RECENCY, slot] += recency
            features[schema.ITEM_IN_SESSION, slot] = max(features[schema.ITEM_IN_SESSION, slot], session_weight)
        day = get_timestamp(head) // DAY_MS + 1
        if place and place_totals[place, 3] != day:  # a place counts once a day
            place_totals[place, 0], place_totals[place, 3] = 1, day
            place_totals[place, 1] += recency
            place_totals[place, 2] = max(place_totals[place, 2], session_weight)
        topic_totals[items.labels[item_index, TOPIC]] += items.labels[item_index, TOPIC] != 0
        if numeric_columns[X] != MISSING_VALUE and trip_count < MAX_PROXIMITY_TRIPS:
            _update_max_proximity(
                features[schema.TRIP_PROXIMITY][:candidate_count],
                workspace.numeric_columns,
                numeric_columns[X],
                numeric_columns[Y],
                numeric_columns[Z],
                TRIP_PROXIMITY_KM,
            )
        if numeric_columns[LOG_PRICE] != MISSING_VALUE:
            log_price_sum, priced_count = log_price_sum + numeric_columns[LOG_PRICE], priced_count + 1
        trip_count += 1
        days_since_travel = min(days_since_travel, age_days)
        popularity_sum += numeric_columns[FIRST_FEATURE]

    workspace.context[schema.TRAVEL_EVENT_COUNT] = math.log1p(trip_count)
    workspace.context[schema.DAYS_SINCE_TRAVEL] = math.log1p(days_since_travel)
    workspace.context[schema.TRAVEL_POPULARITY_BIAS] = popularity_sum / (trip_count + 3)
    workspace.context[schema.ACTIVITY_RECENCY] = 1 / (1 + 2 * days_since_activity)
    if not trip_count:
        return
    for slot in range(candidate_count):
        place = workspace.labels[PLACE, slot]
        features[schema.PLACE_SEEN, slot] = place_totals[place, 0]
        features[schema.PLACE_RECENCY, slot] = place_totals[place, 1]
        features[schema.PLACE_IN_SESSION, slot] = place_totals[place, 2]
        features[schema.TOPIC_SHARE, slot] = topic_totals[workspace.labels[TOPIC, slot]] / (trip_count + 2)
    if priced_count:
        for slot in range(candidate_count):
            features[schema.PRICE_SIMILARITY, slot] = 1 / (
                1 + 4 * (workspace.numeric_columns[LOG_PRICE, slot] - log_price_sum / priced_count) ** 2
            )
    _approximate_log1p(features[schema.ITEM_RECENCY][:candidate_count])
    _approximate_log1p(features[schema.PLACE_RECENCY][:candidate_count])
    for index in range(len(entries)):
        if workspace.trip_items[index] >= 0:
            place_totals[items.labels[workspace.trip_items[index], PLACE]][:] = 0
            topic_totals[items.labels[workspace.trip_items[index], TOPIC]] = 0


@jit_function
def _compute_seasonality_features(
    as_of: int, candidate_count: int, seasonality: np.ndarray, workspace: Workspace
) -> None:
    for period_index, period_ms in enumerate(schema.SEASONAL_PERIODS_MS):
        angle = 2 * math.pi * (as_of % period_ms) / period_ms
        cosine = math.cos(angle)
        sine = math.sin(angle)
        out = workspace.features[schema.DAILY_SEASONALITY + period_index]
        for slot in range(candidate_count):
            item_index = workspace.item_by_slot[slot]
            if item_index < len(seasonality):
                out[slot] = (
                    cosine * seasonality[item_index, 2 * period_index]
                    + sine * seasonality[item_index, 2 * period_index + 1]
                )


@jit_function
def _compute_hotel_features(
    entries: np.ndarray,
    preferences: np.ndarray,
    candidate_count: int,
    items: ItemTables,
    parameters: FeatureParameters,
    workspace: Workspace,
) -> None:
    out = workspace.features[schema.GLOHOREC_SCORE]
    for index in range(len(entries)):
        item_index = (
            lookup_index(items.index_by_key, get_item_key(entries[index, 1]))
            if get_kind(entries[index, 0]) == REVIEW
            else -1
        )
        if item_index >= 0 and workspace.slot_by_item[item_index] >= 0:
            out[workspace.slot_by_item[item_index]] = parameters.revisit_weight
    for slot in range(candidate_count):
        hotel_index = items.labels[workspace.item_by_slot[slot], HOTEL_ROW]
        if hotel_index >= 0:
            workspace.features[schema.IS_HOTEL, slot] = 1
            out[slot] += dot(preferences, parameters.hotel_vectors[hotel_index])


@jit_function
def compute_features(
    user_index: int,
    entries: np.ndarray,
    candidate_count: int,
    queries: Queries,
    users: UserBatch,
    items: ItemTables,
    parameters: FeatureParameters,
    workspace: Workspace,
) -> None:
    """Fill `workspace.features` and `workspace.context` for the retrieved candidates."""
    query = queries.records[user_index]
    _compute_item_features(candidate_count, users.vectors[user_index], items, workspace)
    _compute_lift_features(user_index, candidate_count, users, parameters.statistics, workspace)
    if parameters.graph_item_vectors.shape[1]:
        _compute_graph_features(
            users.graph_vectors[user_index], parameters.graph_item_vectors, candidate_count, workspace
        )
    compute_segment_features(user_index, users.tokens, query, candidate_count, parameters.segment_lifts, workspace)
    compute_booking_features(candidate_count, items, parameters.booking_transitions, workspace)
    _compute_location_features(
        users.tokens.home_cells[user_index], users.tokens.current_cells[user_index], candidate_count, workspace
    )
    _compute_trip_features(entries, query.as_of, candidate_count, items, workspace)
    if query.is_timed:
        _compute_seasonality_features(query.as_of, candidate_count, parameters.statistics.seasonality, workspace)
    if len(parameters.hotel_vectors):
        _compute_hotel_features(
            entries, queries.preferences[query.preference_index], candidate_count, items, parameters, workspace
        )
