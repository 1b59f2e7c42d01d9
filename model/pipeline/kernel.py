"""The ranking kernel. For each user: retrieve candidates, compute features, score, rerank and explain."""

import numpy as np

from model.artifacts.feature_schema import TRAVEL_EVENT_COUNT
from model.artifacts.parameters import InteractionStatistics, ScorerWeights
from model.context.catalogue import ItemTables
from model.context.queries import Queries
from model.context.workspace import EXCLUDED, FREE, RankingPolicy, UserBatch, Workspace
from model.explanation.hotel_terms import HotelReasonState, prepare_hotel_reasons
from model.explanation.reasons import get_token_kind_bits, select_reason
from model.features.computation import FeatureParameters, compute_features
from model.kernels.jit import jit_function, jit_kernel
from model.kernels.prefetch import prefetch
from model.profiles.profile_rows import view_entries
from model.ranking.scorer import score_candidates, select_head
from model.records.rendering import RecommendationBatch
from model.reranking.complements import promote_complements
from model.reranking.promotions import apply_boosts
from model.reranking.selection import quantize_score, select_page
from model.retrieval.candidates import prefetch_trip_items, release_slots, retrieve_candidates


@jit_function
def _prefetch_user_data(user_index: int, users: UserBatch, statistics: InteractionStatistics) -> None:
    """Prefetch the shortlists and lift matrix rows of this user, and the row offsets of the next user."""
    tokens, lift_matrix, by_cluster = users.tokens, statistics.by_token, statistics.by_cluster
    prefetch(users.shortlists, users.shortlist_rows[user_index] * users.shortlists.shape[1])
    prefetch(users.graph_shortlists, users.graph_shortlist_rows[user_index] * users.graph_shortlists.shape[1])
    prefetch(by_cluster.items, by_cluster.starts[users.clusters[user_index]])
    for index in range(tokens.starts[user_index], tokens.starts[user_index + 1]):
        start = lift_matrix.starts[np.uint32(tokens.ids[index])]
        prefetch(lift_matrix.items, start)
        prefetch(lift_matrix.lifts, start)
    for index in range(tokens.starts[user_index + 1], tokens.starts[min(user_index + 2, len(tokens.home_cells))]):
        prefetch(lift_matrix.starts, tokens.ids[index])
        prefetch(statistics.token_popularity_bias, tokens.ids[index])


@jit_kernel
def rank_users(
    first_user: int,
    end_user: int,
    queries: Queries,
    users: UserBatch,
    items: ItemTables,
    parameters: FeatureParameters,
    scorer_weights: ScorerWeights,
    policy: RankingPolicy,
    workspace: Workspace,
    hotel_state: HotelReasonState,
    recommendations: RecommendationBatch,
) -> int:
    """Fill `recommendations` for the users `first_user:end_user`, and return the total candidate count.

    The last user's candidates remain in `workspace`.
    """
    scored_count = 0
    for user_index in range(first_user, end_user):
        query, start = queries.records[user_index], recommendations.starts[user_index]
        if not query.k:  # no list is due for this user
            recommendations.starts[user_index + 1] = start
            continue
        entries = view_entries(
            users.profile_batch.words,
            users.profile_batch.starts[user_index],
            users.profile_batch.starts[user_index + 1],
        )
        prefetch_trip_items(entries, items)
        _prefetch_user_data(user_index, users, parameters.statistics)
        token_kind_bits = get_token_kind_bits(users.tokens, user_index)
        preferences, slots = queries.preferences[query.preference_index], recommendations.items[start:]
        candidate_count = list_length = first_page_length = head = 0
        # Page 1 is the list without paging. A later page is selected from deeper candidates, without page 1's items.
        for is_later_page in range(1 + (query.page_index > 0)):
            if is_later_page:
                release_slots(candidate_count, workspace)
                first_page_length = list_length
                for index in range(first_page_length):
                    workspace.first_page[index] = workspace.item_by_slot[slots[index]]
                    workspace.slot_by_item[workspace.first_page[index]] = EXCLUDED
            candidate_count, new_item_count = retrieve_candidates(
                user_index, entries, not is_later_page, queries, users, items, parameters.statistics, policy, workspace
            )
            compute_features(user_index, entries, candidate_count, queries, users, items, parameters, workspace)
            head = select_head(query.place != 0, workspace.context[TRAVEL_EVENT_COUNT] > 0)
            score_candidates(scorer_weights, head, candidate_count, workspace)
            promote_complements(candidate_count, items, workspace)
            apply_boosts(candidate_count, query, queries, workspace)
            list_length = select_page(
                candidate_count, new_item_count, not is_later_page, query, queries, workspace, slots
            )
        for index in range(first_page_length):
            workspace.slot_by_item[workspace.first_page[index]] = FREE

        prepare_hotel_reasons(entries, candidate_count, items, parameters.hotel_vectors, workspace, hotel_state)
        for index in range(start, start + list_length):
            slot = recommendations.items[index]
            recommendations.reasons[index] = select_reason(
                slot,
                token_kind_bits,
                preferences,
                hotel_state,
                scorer_weights,
                head,
                items,
                parameters,
                workspace,
            )
            recommendations.items[index] = workspace.item_by_slot[slot]
            recommendations.scores[index] = quantize_score(workspace.scores[slot])
            recommendations.is_promoted[index] = workspace.is_promoted[slot]
        recommendations.starts[user_index + 1] = start + list_length
        release_slots(candidate_count, workspace)
        scored_count += candidate_count
    return scored_count
