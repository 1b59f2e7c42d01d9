"""Selects each item's reason: a feature that raised its score. Personal and specific reasons take precedence."""

from collections.abc import Iterable, Sequence

import numpy as np

from model.algorithms.glohorec.hotel_claims import WORD_MASK_BITS, select_words
from model.algorithms.glohorec.hotel_reasons import join_words
from model.artifacts import feature_schema as schema
from model.artifacts.parameters import GLOBAL_HEAD, ScorerWeights
from model.context.catalogue import HOTEL_ROW, PLACE, ItemTables
from model.context.workspace import Workspace
from model.explanation.hotel_terms import HotelReasonState, get_hotel_reason
from model.features.computation import FeatureParameters
from model.kernels.jit import jit_inline
from model.profiles import vocabulary
from model.profiles.vocabulary import TokenBatch
from model.ranking.scorer import compute_gradients
from model.records.rendering import Reason

# Sites translate by code, so a code and its parameters never change.
_FEATURE_CODES = {
    schema.ITEM_RECENCY: "seen_item",
    schema.PLACE_RECENCY: "seen_place",
    schema.TRAVEL_LIFT: "similar_trips",
    schema.SHOPPING_LIFT: "similar_shoppers",
    schema.HOME_REGION_LIFT: "home_region",
    schema.CURRENT_REGION_LIFT: "current_region",
    schema.CLUSTER_LIFT: "similar_users",
}
_GENERAL_REASONS = (
    Reason("Popular with travellers", "popular"),
    Reason("Available in the catalogue", "available"),
    Reason("New in the catalogue", "new"),
)
POPULAR, AVAILABLE, NEW = range(schema.LHRM_SCORE, schema.LHRM_SCORE + 3)
# LHRM's reason names only the kinds of token that the user has, with one bit per kind.
_TOKEN_KIND_NAMES = ("shopping", "location", "earlier trips", "profile")
_TOKEN_KIND_BIT_BY_SPACE = (1, 1, 2, 2, 2, 4, 8)
FIRST_LHRM_REASON, FIRST_HOTEL_REASON = NEW + 1, NEW + 1 + 2 ** len(_TOKEN_KIND_NAMES)
# A lift of 1 after the log1p approximation. Only a higher lift can be a reason.
NEUTRAL_LIFT = 4 * (2**0.25 - 1)
MIN_CONTRIBUTION = 0.05
# LHRM's contribution is discounted, since its reason is the least specific and uses the same data as the others.
LHRM_DISCOUNT = 0.2
assert len(_TOKEN_KIND_BIT_BY_SPACE) == vocabulary.SPACE_COUNT


def build_reasons(hotel_reasons: Sequence[Reason]) -> list[Reason]:
    """The reason at each index that `select_reason` can return, up to those of `build_place_reasons`."""
    reasons = [
        Reason(str(schema.FEATURES[column].reason), _FEATURE_CODES[column]) for column in range(schema.LHRM_SCORE)
    ]
    reasons += _GENERAL_REASONS
    for bits in range(2 ** len(_TOKEN_KIND_NAMES)):
        text = "Suits your " + join_words(select_words(_TOKEN_KIND_NAMES, bits))
        reasons.append(
            Reason(text, "suits_you")
        )  # the most frequent reason: parameters would add half to a list's size
    return [*reasons, *hotel_reasons]


def build_place_reasons(places: Iterable[str]) -> list[Reason]:
    code = _FEATURE_CODES[schema.PLACE_RECENCY]
    return [Reason(f"You showed interest in {place}", code, {"place": place}) for place in places]


@jit_inline
def get_token_kind_bits(tokens: TokenBatch, user_index: int) -> int:
    bits = 0
    for index in range(tokens.starts[user_index], tokens.starts[user_index + 1]):
        bits |= _TOKEN_KIND_BIT_BY_SPACE[tokens.spaces[index]]
    return bits


@jit_inline
def _compute_contribution(column: int, slot: int, token_kind_bits: int, head: int, workspace: Workspace) -> float:
    """The part of the score that the reason of `column` accounts for, or 0 if that reason would not be true."""
    features, gradients = workspace.features, workspace.gradients
    value = features[column, slot] - (NEUTRAL_LIFT if schema.HOME_REGION_LIFT <= column <= schema.CLUSTER_LIFT else 0)
    contribution = max(value, 0) * gradients[column]
    if column == schema.LHRM_SCORE:
        for graph_column in (schema.SHOPPING_GRAPH_SCORE, schema.TRAVEL_GRAPH_SCORE):
            contribution += max(features[graph_column, slot], 0) * gradients[graph_column]
        return contribution * (token_kind_bits != 0)
    if column == schema.HOME_REGION_LIFT and value > 0:
        for region_column in (schema.REGION_PLACE_LIFT, schema.REGION_ITEM_LIFT):
            contribution += features[region_column, slot] * gradients[region_column]
    if column >= schema.TRAVEL_LIFT:
        return contribution * (workspace.support[column, slot] > 0)
    return contribution * (column != schema.PLACE_RECENCY or head == GLOBAL_HEAD)


@jit_inline
def select_reason(
    slot: int,
    token_kind_bits: int,
    preferences: np.ndarray,
    hotel_state: HotelReasonState,
    scorer_weights: ScorerWeights,
    head: int,
    items: ItemTables,
    parameters: FeatureParameters,
    workspace: Workspace,
) -> int:
    """The index of the reason for `slot`. A feature's contribution is its value times the score's gradient."""
    item_index = workspace.item_by_slot[slot]
    if workspace.features[schema.ITEM_SEEN, slot]:
        return schema.ITEM_RECENCY
    if item_index >= items.trained_item_count:
        return NEW
    reason, max_contribution = POPULAR if item_index < parameters.popular_item_count else AVAILABLE, MIN_CONTRIBUTION
    compute_gradients(scorer_weights, head, slot, workspace)
    for column in range(schema.EXPLAINABLE_FEATURE_COUNT):
        contribution = _compute_contribution(column, slot, token_kind_bits, head, workspace)
        contribution = (
            min(contribution, max(LHRM_DISCOUNT * contribution, 1.02 * MIN_CONTRIBUTION))
            if column == schema.LHRM_SCORE
            else contribution
        )
        reason = column if contribution > max_contribution else reason
        max_contribution = max(contribution, max_contribution)
    if max_contribution > MIN_CONTRIBUTION and reason == schema.LHRM_SCORE:
        reason = FIRST_LHRM_REASON + token_kind_bits
    elif reason == schema.PLACE_RECENCY:
        reason = FIRST_HOTEL_REASON + (len(preferences) << WORD_MASK_BITS) + items.labels[item_index, PLACE]
    hotel_index = items.labels[item_index, HOTEL_ROW]
    if hotel_index >= 0:
        weight = max(workspace.gradients[schema.GLOHOREC_SCORE], 0)
        for term in range(len(preferences)):
            contribution = (
                weight
                * preferences[term]
                * (parameters.hotel_vectors[hotel_index, term] - hotel_state.mean_vector[term])
            )
            # The first and last terms are plain popularity, which is the reason only if no other qualifies.
            contribution = (
                min(contribution, 1.01 * MIN_CONTRIBUTION)
                if term == 0 or term == len(preferences) - 1
                else contribution
            )
            if contribution > max_contribution:
                code = get_hotel_reason(hotel_state, hotel_index, term)
                if code >= 0:
                    reason, max_contribution = FIRST_HOTEL_REASON + code, contribution
    return reason
