"""The scorer: a linear model of the features, plus a small hidden layer for their interactions with the context."""

import numpy as np

from model.artifacts.feature_schema import FEATURE_COUNT, FIRST_ITEM_FEATURE, GLOHOREC_SCORE, REGION_ITEM_LIFT
from model.artifacts.parameters import (
    GLOBAL_HEAD,
    HIDDEN_UNIT_COUNT,
    ITEM_FEATURE_COUNT,
    LOWER,
    NEVER_GLOBAL_HEAD,
    NEVER_PLACE_HEAD,
    PLACE_HEAD,
    UPPER,
    ScorerWeights,
)
from model.context.workspace import Workspace
from model.kernels.algebra import dot
from model.kernels.jit import jit_function, jit_inline
from model.kernels.simd import SIMD_WIDTH, broadcast_scalar, load_vector, multiply_add, select_maximum, store_vector

# Gradients are needed only for features that can be a reason, all of which are in the first SIMD vector.
assert max(GLOHOREC_SCORE, REGION_ITEM_LIFT) < SIMD_WIDTH <= FEATURE_COUNT and HIDDEN_UNIT_COUNT % 4 == 0


@jit_inline
def select_head(has_place: bool, has_travelled: bool) -> int:
    if has_travelled:
        return PLACE_HEAD if has_place else GLOBAL_HEAD
    return NEVER_PLACE_HEAD if has_place else NEVER_GLOBAL_HEAD


@jit_inline
def _find_active_features(candidate_count: int, workspace: Workspace) -> int:
    """Fill `workspace.active_features` with the columns that have a nonzero value, and return their count."""
    active_count = 0
    for feature in range(FEATURE_COUNT):
        values = workspace.features[feature]
        is_active = values[0] != 0
        for slot in range(0 if is_active else candidate_count):
            is_active |= values[slot] != 0
        workspace.active_features[active_count] = feature
        active_count += int(is_active)
    return active_count


@jit_inline
def _compute_four_activations(
    weights: np.ndarray, unit: int, start: int, active_features: np.ndarray, workspace: Workspace
) -> None:
    """Hidden units `unit` to `unit + 3` for one SIMD vector of slots. The sums share loads and stay in registers."""
    a, b = broadcast_scalar(workspace.context_biases[unit]), broadcast_scalar(workspace.context_biases[unit + 1])
    c, d = broadcast_scalar(workspace.context_biases[unit + 2]), broadcast_scalar(workspace.context_biases[unit + 3])
    for feature in active_features:
        values = load_vector(workspace.features[feature], start)
        a = multiply_add(broadcast_scalar(weights[unit, feature]), values, a)
        b = multiply_add(broadcast_scalar(weights[unit + 1, feature]), values, b)
        c = multiply_add(broadcast_scalar(weights[unit + 2, feature]), values, c)
        d = multiply_add(broadcast_scalar(weights[unit + 3, feature]), values, d)
    for offset, sums in enumerate((a, b, c, d)):
        store_vector(workspace.activations[unit + offset], start, select_maximum(sums, broadcast_scalar(0)))


@jit_function
def score_candidates(scorer_weights: ScorerWeights, head: int, candidate_count: int, workspace: Workspace) -> None:
    for column in range(ITEM_FEATURE_COUNT):
        values = workspace.features[FIRST_ITEM_FEATURE + column]
        lower, upper = scorer_weights.bounds[head, LOWER, column], scorer_weights.bounds[head, UPPER, column]
        for slot in range(candidate_count):
            values[slot] = min(max(values[slot], lower), upper)
    for unit in range(HIDDEN_UNIT_COUNT):
        workspace.context_biases[unit] = scorer_weights.bias[head, unit] + dot(
            scorer_weights.context[head, unit], workspace.context
        )
    active_features = workspace.active_features[: _find_active_features(candidate_count, workspace)]
    for start in range(0, candidate_count, SIMD_WIDTH):
        for unit in range(0, HIDDEN_UNIT_COUNT, 4):
            _compute_four_activations(scorer_weights.hidden[head], unit, start, active_features, workspace)
        total = broadcast_scalar(0)
        for feature in active_features:
            total = multiply_add(
                broadcast_scalar(scorer_weights.linear[head, feature]),
                load_vector(workspace.features[feature], start),
                total,
            )
        for unit in range(HIDDEN_UNIT_COUNT):
            total = multiply_add(
                broadcast_scalar(scorer_weights.output[head, unit]),
                load_vector(workspace.activations[unit], start),
                total,
            )
        store_vector(workspace.scores, start, total)


@jit_inline
def compute_gradients(scorer_weights: ScorerWeights, head: int, slot: int, workspace: Workspace) -> None:
    """Fill `workspace.gradients` with the gradient of the score in `slot` with respect to the features."""
    total = load_vector(scorer_weights.linear[head], 0)
    for unit in range(HIDDEN_UNIT_COUNT):
        weight = scorer_weights.output[head, unit] * np.float32(workspace.activations[unit, slot] > 0)
        total = multiply_add(broadcast_scalar(weight), load_vector(scorer_weights.hidden[head, unit], 0), total)
    store_vector(workspace.gradients, 0, total)
