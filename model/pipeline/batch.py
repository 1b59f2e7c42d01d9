"""Prepares a batch of profiles and requests for the ranking kernel, and runs it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from model.algorithms import graph, lhrm
from model.artifacts.bundle import Bundle
from model.artifacts.index import ShortlistCache
from model.artifacts.parameters import INDEX, ScorerWeights
from model.context.catalogue import Catalogue, ItemTables
from model.context.list_plans import ListPlanner
from model.context.queries import QUERY_DTYPE, Queries, apply_requests, create_default_queries
from model.context.workspace import RankingPolicy, UserBatch, Workspace
from model.explanation.hotel_terms import HotelReasonState, LiveHotelClaims
from model.features.computation import FeatureParameters
from model.pipeline.kernel import rank_users
from model.profiles import entry_format, profile_rows
from model.profiles.profile_rows import ProfileBatch
from model.profiles.vocabulary import TokenBatch, tokenize_profiles
from model.records.campaign_fold import CampaignFold
from model.records.record_types import Request
from model.records.rendering import RecommendationBatch
from model.retrieval.candidates import collect_eligible_items
from model.retrieval.similar_items import SimilarItemSearch
from model.settings import Placement, Rules


class EncodedProfiles(NamedTuple):
    """A batch of profiles with their tokens, embeddings and clusters under one model."""

    profile_batch: ProfileBatch
    tokens: TokenBatch
    embeddings: np.ndarray
    clusters: np.ndarray


class Candidates(NamedTuple):
    items: np.ndarray
    features: np.ndarray  # [candidates, FEATURE_COUNT]
    context: np.ndarray
    scores: np.ndarray
    retrieved_count: int  # the other candidates are forced items that retrieval missed


class RecommendationPipeline:
    def __init__(
        self,
        bundle: Bundle,
        rules: Rules,
        placements: Mapping[str, Placement] | None = None,
        campaigns: CampaignFold | None = None,
    ) -> None:
        self.bundle, self.rules, self.catalogue = bundle, rules, Catalogue(bundle)
        self.placements, self.campaigns = placements or {}, campaigns or CampaignFold()
        self.planner = ListPlanner(self.catalogue.attribute_index, self.placements, self.campaigns)
        self.similar_item_search = SimilarItemSearch(bundle)
        retrieval, hotel_model = bundle.retrieval, bundle.hotel_model
        self._prototypes = lhrm.PointSet.from_vectors(retrieval.prototypes)
        self._graph_prototypes = graph.build_prototype_points(bundle.graph.prototypes)
        hotel_vectors = np.array(hotel_model.item_vectors if hotel_model else np.zeros((0, 0)), np.float32, order="C")
        self._feature_parameters = FeatureParameters(
            bundle.statistics,
            bundle.graph.item_vectors,
            bundle.segment_lifts,
            bundle.booking_transitions,
            hotel_vectors,
            float(hotel_model.revisit_weight if hotel_model else 0),
            bundle.popular_item_count,
        )
        self._hotel_claims = LiveHotelClaims(hotel_model, self.catalogue)
        self._default_preferences = (
            hotel_model.compute_preferences(np.zeros((0, 2), np.int64), None, None)
            if hotel_model
            else np.zeros(0, np.float32)
        )
        self.workspace = Workspace.allocate(0, 0, 0)

    def encode_profiles(self, profile_batch: ProfileBatch) -> EncodedProfiles:
        tokens = tokenize_profiles(profile_batch, self.bundle.vocabulary)
        embeddings = lhrm.embed_users(tokens, self.bundle.user_groups.token_vectors)
        return EncodedProfiles(
            profile_batch, tokens, embeddings, lhrm.find_nearest_points(self.bundle.user_groups.centroids, embeddings)
        )

    def build_queries(
        self, user_ids: Sequence[str], profile_batch: ProfileBatch, requests: Sequence[Request] | None, now_ms: int = 0
    ) -> Queries:
        """One query per user. Without a request `ts`, `as_of` is the later of the last event and the watermark.

        Campaigns are those of the request's `ts`, or else of `now_ms`.
        """
        newest_times, has_reviews, _ = profile_rows.summarize_profiles(profile_batch)
        as_of = np.maximum(newest_times, self.bundle.manifest.trained_until or 0)
        has_new_items = len(self.catalogue.items) > len(self.bundle.items)
        records = create_default_queries(user_ids, as_of, self.rules, has_new_items)
        excluded_items = included_items = np.zeros(0, np.int64)
        has_own_preferences = has_reviews
        if requests:
            excluded_items, included_items = apply_requests(
                records, requests, self.catalogue, self.rules, self.placements
            )
            has_own_preferences = has_reviews | [bool(request.place or request.trip_type) for request in requests]
        preferences = [self._default_preferences]
        if hotel_model := self.bundle.hotel_model:
            for user_index in np.flatnonzero(has_own_preferences).tolist():
                place = self.catalogue.places.names[max(records["place"][user_index], 0)] or None
                entries = profile_rows.view_entries(
                    profile_batch.words, profile_batch.starts[user_index], profile_batch.starts[user_index + 1]
                )
                records["preference_index"][user_index] = len(preferences)
                trip_type = requests[user_index].trip_type if requests else None
                preferences.append(hotel_model.compute_preferences(entries, place, trip_type))
        queries = Queries(records, excluded_items, np.array(preferences, np.float32), included_items)
        return self.planner.apply_plans(queries, profile_batch, requests, now_ms)

    def build_feed_masks(self, profile_batch: ProfileBatch, now_ms: int) -> Queries:
        """Queries that have only the masks of each user's default feed."""
        records = np.zeros(len(profile_batch.starts) - 1, QUERY_DTYPE)
        queries = Queries(records, np.zeros(0, np.int64), np.zeros((0, 0), np.float32))
        return self.planner.apply_plans(queries, profile_batch, None, now_ms)

    def find_eligible_items(
        self, entries: np.ndarray, queries: Queries, pool: np.ndarray, limit: int
    ) -> tuple[np.ndarray, int]:
        """The first `limit` distinct items of `pool` that pass the first query's rules, and the count of items read."""
        workspace, policy = self._get_workspace(), self._build_policy(self.bundle.retrieval.candidate_limits)
        item_count, read_count = collect_eligible_items(
            np.ascontiguousarray(pool, np.int32),
            limit,
            np.array(entries),
            queries,
            self.catalogue.tables,
            policy,
            workspace,
        )
        return workspace.item_by_slot[:item_count].copy(), read_count

    def rank_batch(
        self, profiles: EncodedProfiles, queries: Queries, candidate_limits: np.ndarray
    ) -> tuple[RecommendationBatch, int]:
        """The recommendations, and the total number of candidates scored."""
        arguments = self._build_kernel_arguments(profiles, queries, candidate_limits)
        return arguments[-1], rank_users(0, len(queries.records), *arguments)

    def generate_candidates(self, profiles: EncodedProfiles, queries: Queries) -> Iterator[Candidates]:
        """Each query's candidates and features, exactly as in serving. The scorer is trained on these."""
        arguments = self._build_kernel_arguments(profiles, queries, self.bundle.retrieval.candidate_limits)
        for user_index in range(len(queries.records)):
            candidate_count, workspace = rank_users(user_index, user_index + 1, *arguments), self.workspace
            views = (
                workspace.item_by_slot[:candidate_count],
                workspace.features[:, :candidate_count].T,
                workspace.context,
                workspace.scores[:candidate_count],
            )
            yield Candidates._make([*(view.copy() for view in views), int(workspace.retrieved_count[0])])

    def fill_shortlists(self) -> None:
        retrieval = self.bundle.retrieval
        shortlists = self.bundle.get_shortlist_cache(retrieval.candidate_limits[INDEX])
        shortlists.get_table(np.arange(len(retrieval.prototypes)))

    def _get_workspace(self) -> Workspace:
        sizes = len(self.catalogue.items), len(self.catalogue.places.names), len(self.catalogue.topics.names)
        if not self.workspace.has_capacity(*sizes):
            self.workspace = Workspace.allocate(sizes[0] * 5 // 4, 2 * sizes[1], 2 * sizes[2])
        return self.workspace

    def _build_policy(self, candidate_limits: np.ndarray) -> RankingPolicy:
        return RankingPolicy(
            candidate_limits,
            self.rules.booked_days * entry_format.DAY_MS,
            self.rules.complement_days * entry_format.DAY_MS,
            float(self.rules.new_item_share),
        )

    def _build_kernel_arguments(
        self, profiles: EncodedProfiles, queries: Queries, candidate_limits: np.ndarray
    ) -> tuple[
        Queries,
        UserBatch,
        ItemTables,
        FeatureParameters,
        ScorerWeights,
        RankingPolicy,
        Workspace,
        HotelReasonState,
        RecommendationBatch,
    ]:
        bundle, catalogue = self.bundle, self.catalogue
        vectors = lhrm.compute_user_vectors(
            bundle.lhrm, bundle.user_groups, profiles.tokens, profiles.embeddings, profiles.clusters
        )
        if len(bundle.retrieval.prototypes):
            shortlists = bundle.get_shortlist_cache(candidate_limits[INDEX])
            shortlist_rows = lhrm.find_nearest_points(self._prototypes, vectors)
        else:
            shortlists = ShortlistCache(bundle.index, vectors, candidate_limits[INDEX])
            shortlist_rows = np.arange(len(vectors))
        needs_shortlist = (queries.records["place"] | queries.records["is_forced_only"]) == 0
        shortlist_table = shortlists.get_table(shortlist_rows[needs_shortlist])
        graph_vectors = graph.embed_domains(profiles.tokens, bundle.graph.token_vectors)
        users = UserBatch(
            profiles.profile_batch,
            profiles.tokens,
            profiles.clusters,
            vectors,
            shortlist_rows,
            shortlist_table,
            graph_vectors,
            graph.find_prototypes(self._graph_prototypes, graph_vectors),
            bundle.graph.shortlists,
        )

        recommendations = RecommendationBatch.allocate(len(vectors), queries.records["k"].sum())
        return (
            queries,
            users,
            catalogue.tables,
            self._feature_parameters,
            bundle.scorer_weights,
            self._build_policy(candidate_limits),
            self._get_workspace(),
            self._hotel_claims.get_state(),
            recommendations,
        )
