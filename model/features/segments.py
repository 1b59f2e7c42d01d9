"""Features from the user's home regions and attributes: the log lift of each candidate's place, and within it."""

import numpy as np

from model.artifacts import feature_schema as schema
from model.artifacts.parameters import LogLiftMatrix, SegmentLifts
from model.context.catalogue import PLACE
from model.context.workspace import SPARE_SLOT_COUNT, Workspace
from model.kernels.jit import jit_function, jit_inline
from model.profiles.vocabulary import ATTRIBUTE, HOME, TokenBatch

# A query without a place reads only this many entries of a row of items, whose later entries seldom reach a list.
MAX_GLOBAL_ITEM_ENTRIES = 2048


@jit_inline
def _add_item_lifts(
    out: np.ndarray, matrix: LogLiftMatrix, token: int, weight: np.float32, limit: int, slot_by_item: np.ndarray
) -> None:
    start, first_spare_slot = matrix.starts[token], len(out) - SPARE_SLOT_COUNT
    span = slice(start, min(matrix.starts[token + 1], start + limit))
    items, values = matrix.columns[span], matrix.values[span]
    for index in range(len(items)):
        slot = slot_by_item[np.uint32(items[index])]
        out[np.uint32(slot if slot >= 0 else first_spare_slot + index % SPARE_SLOT_COUNT)] += weight * values[index]


@jit_inline
def _add_place_lifts(place_lifts: np.ndarray, matrix: LogLiftMatrix, token: int, weight: np.float32) -> None:
    span = slice(matrix.starts[token], matrix.starts[token + 1])
    places, values = matrix.columns[span], matrix.values[span]
    for index in range(len(places)):
        if places[index] < len(place_lifts):
            place_lifts[np.uint32(places[index])] += weight * values[index]


@jit_function
def compute_segment_features(
    user_index: int,
    tokens: TokenBatch,
    query: np.record,
    candidate_count: int,
    lifts: SegmentLifts,
    workspace: Workspace,
) -> None:
    """The log lifts of nested regions add up to the lift over everyone. Those of attributes are averaged."""
    limit = len(lifts.items.columns) if query.place else MAX_GLOBAL_ITEM_ENTRIES
    for space, place_column, item_column in (
        (HOME, schema.REGION_PLACE_LIFT, schema.REGION_ITEM_LIFT),
        (ATTRIBUTE, schema.ATTRIBUTE_PLACE_LIFT, schema.ATTRIBUTE_ITEM_LIFT),
    ):
        offset, has_place_lifts = np.float32(0), False
        for index in range(tokens.starts[user_index], tokens.starts[user_index + 1]):
            if tokens.spaces[index] == space:
                token, weight = tokens.ids[index], np.float32(1) if space == HOME else tokens.weights[index]
                out = workspace.features[item_column]
                _add_item_lifts(out, lifts.items, token, weight, limit, workspace.slot_by_item)
                _add_place_lifts(workspace.place_lifts, lifts.places, token, weight)
                offset += weight * lifts.place_offsets[token]
                has_place_lifts |= lifts.places.starts[token + 1] > lifts.places.starts[token]
        if has_place_lifts:
            out = workspace.features[place_column]
            for slot in range(candidate_count):
                out[slot] = offset + workspace.place_lifts[np.uint32(workspace.labels[PLACE, slot])]
            workspace.place_lifts[:] = 0
