"""The engine of the worker, `recommend` and `evaluate`: updates profiles and computes recommendations."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from model.artifacts.bundle import Bundle
from model.artifacts.parameters import EXHAUSTIVE_LIMITS
from model.context.list_plans import ListPlanner
from model.context.queries import Queries
from model.explanation.reasons import build_place_reasons, build_reasons
from model.filtering.attribute_index import MAX_DISTINCT_TEXTS
from model.filtering.user_values import find_user_conditions
from model.pipeline import feed_state
from model.pipeline.batch import EncodedProfiles, RecommendationPipeline
from model.pipeline.diagnosis import ItemDiagnosis, diagnose_item
from model.pipeline.similar_lists import find_similar_items
from model.profile_view import Description, decode_events
from model.profiles import entry_format, profile_rows
from model.profiles.event_batch import EventBatch
from model.profiles.profile_rows import ProfileBatch
from model.records import geo
from model.records.campaign_fold import CampaignFold
from model.records.filters import Membership, parse_filter
from model.records.record_types import InvalidRecordError, Pick, Recommendation, RenderedRecommendation, Request
from model.records.rendering import (
    JsonFragments,
    RecommendationBatch,
    encode_field_fragments,
    encode_reason_fragments,
    render_items,
)
from model.settings import Placement, Rules, check_request, get_field_names

_MAX_BATCH_REQUESTS = 512  # bounds the memory of their masks


class ProfileUpdate(NamedTuple):
    profiles: EncodedProfiles
    changes: np.ndarray  # for each row, UNCHANGED, REFRESHED or CHANGED of `model.profiles.profile_rows`


class Engine:
    """Serves one bundle. It may be built in one thread and used in another, but is not thread-safe.

    Engines may share `campaigns`, and see its changes at once. Campaigns are judged at a request's `ts`, or else at
    `now_ms`, which defaults to the current time.
    """

    def __init__(
        self,
        bundle: Bundle,
        rules: Rules,
        placements: Mapping[str, Placement] | None = None,
        campaigns: CampaignFold | None = None,
    ) -> None:
        self.bundle, self.rules = bundle, rules
        self._pipeline = RecommendationPipeline(bundle, rules, placements, campaigns)
        self.placements, self.campaigns = self._pipeline.placements, self._pipeline.campaigns
        self.catalogue = self._pipeline.catalogue
        # It knows no placement, so a campaign of a pushed placement does not outdate the default feeds.
        self._default_planner = ListPlanner(self.catalogue.attribute_index, {}, self.campaigns)
        self.fallback_count = 0  # recommendations for users with no known token or review
        self._model_stamp = entry_format.hash_text(bundle.version)
        reasons = build_reasons(bundle.hotel_model.reasons if bundle.hotel_model else [])
        self._reason_fragments, self._reason_place_count = encode_reason_fragments(reasons), 0

    def update_profiles(self, batch: EventBatch, rows: Sequence[bytes | None], now_s: int) -> ProfileUpdate:
        """Merge `batch` into its users' profile `rows`, then embed each user and assign a cluster."""
        merged, changes = profile_rows.merge_batch(
            ProfileBatch.from_rows(rows), *batch.to_arrays(), self.bundle.width, now_s
        )
        profiles = self._pipeline.encode_profiles(merged)
        profile_rows.write_derived_fields(
            merged, self._model_stamp, profiles.tokens.current_cells, profiles.clusters, profiles.embeddings
        )
        return ProfileUpdate(profiles, changes)

    def update_feeds(
        self, user_ids: Sequence[str], profiles: EncodedProfiles, actions: np.ndarray, now_ms: int | None = None
    ) -> tuple[list[bytes], list[RenderedRecommendation]]:
        """Apply one `model.pipeline.feed_state` action per user. Returns all profile rows and the lists to publish.

        `actions` is updated in place: it is PUBLISH for the users of those lists.
        """
        now_ms = _resolve_time(now_ms)
        queries = self._pipeline.build_queries(user_ids, profiles.profile_batch, None, now_ms)
        queries.records["k"][(actions == feed_state.KEEP) | (actions == feed_state.WITHDRAW)] = 0
        recommendations, _ = self._pipeline.rank_batch(profiles, queries, self.bundle.retrieval.candidate_limits)
        item_keys = self.catalogue.get_keys(recommendations.items[: recommendations.starts[-1]])
        profile_batch = feed_state.record_lists(
            profiles.profile_batch,
            actions,
            self._build_stamps(profiles.profile_batch, now_ms),
            recommendations.starts,
            item_keys,
        )
        is_published = actions == feed_state.PUBLISH
        self._count_fallbacks(profiles, is_published)
        rendered = self._render_batch(user_ids, profiles, queries, recommendations, None)
        return profile_batch.to_rows(), list(compress(rendered, is_published.tolist()))

    def find_outdated_feeds(
        self, profile_batch: ProfileBatch, active_since_s: int, now_ms: int | None = None
    ) -> np.ndarray:
        """A mask of the users whose feed must be computed again; see `feed_state.find_outdated_lists`.

        Each row records its list's campaigns, so this needs no other state.
        """
        now_ms = _resolve_time(now_ms)
        stamps, queries = (
            self._build_stamps(profile_batch, now_ms),
            self._pipeline.build_feed_masks(profile_batch, now_ms),
        )
        return feed_state.find_outdated_lists(profile_batch, stamps, active_since_s, queries, self.catalogue.tables)

    def check_request(self, request: Request) -> None:
        """Raise InvalidRecordError if `request` is invalid under the settings, or too costly for this catalogue."""
        check_request(request, self.rules, self.placements)
        for condition in find_user_conditions(item_filter) if (item_filter := parse_filter(request.filter)) else ():
            if isinstance(condition, Membership) and self.catalogue.attribute_index.has_many_texts(condition.field):
                raise InvalidRecordError(
                    f"filter compares the field {condition.field[:64]!r} with a user's attribute, but it has more than "
                    f"{MAX_DISTINCT_TEXTS:,} distinct values; give the values, or use a placement"
                )

    def render_recommendations(
        self,
        user_ids: Sequence[str],
        rows: Sequence[bytes | None],
        requests: Sequence[Request] | None = None,
        sequence: int = 0,
        exhaustive: bool = False,
        now_ms: int | None = None,
    ) -> list[RenderedRecommendation]:
        """One recommendation per profile row, which is None for an unknown user. `exhaustive` scores every item.

        Raises InvalidRecordError for a request that fails `model.settings.check_request`.
        """
        now_ms, rendered = _resolve_time(now_ms), list[RenderedRecommendation]()
        candidate_limits = EXHAUSTIVE_LIMITS if exhaustive else self.bundle.retrieval.candidate_limits
        for request in requests or ():
            check_request(request, self.rules, self.placements)
        for start in range(0, len(rows), _MAX_BATCH_REQUESTS):
            span = slice(start, start + _MAX_BATCH_REQUESTS)
            batch_requests = requests[span] if requests else None
            profiles = self._pipeline.encode_profiles(ProfileBatch.from_rows(rows[span]))
            queries = self._pipeline.build_queries(user_ids[span], profiles.profile_batch, batch_requests, now_ms)
            recommendations, _ = self._pipeline.rank_batch(profiles, queries, candidate_limits)
            self._count_fallbacks(profiles, True)
            rendered += self._render_batch(user_ids[span], profiles, queries, recommendations, batch_requests, sequence)
        for recommendation, request in zip(rendered, requests or (), strict=False):
            recommendation.request_id, recommendation.placement = request.request_id, request.placement
            if request.include:
                recommendation.unknown_ids = self.catalogue.find_unknown_ids(request.include) or None
        return rendered

    def recommend(self, *args: Any, **kwargs: Any) -> list[Recommendation]:
        """`render_recommendations`, with the items decoded."""
        return [recommendation.decode_items() for recommendation in self.render_recommendations(*args, **kwargs)]

    def find_similar_items(
        self,
        item_id: str,
        k: int | None = None,
        request: Request | None = None,
        profile_row: bytes | None = None,
        now_ms: int | None = None,
    ) -> list[Pick]:
        """The items that are most similar to `item_id`, among those that `request` allows. Empty for an unknown item.

        `k` overrides that of `request`, whose `user_id` is not used. `profile_row` gives the user's attributes,
        bookings and dismissals.
        """
        request = request or Request("anonymous")
        request = replace(request, k=k) if k else request
        check_request(request, self.rules, self.placements)
        return find_similar_items(self._pipeline, item_id, request, profile_row, _resolve_time(now_ms))

    def diagnose_item(
        self, item_id: str, request: Request, profile_row: bytes | None, now_ms: int | None = None
    ) -> ItemDiagnosis:
        """Why `item_id` is or is not on the first page of the list for `request`."""
        check_request(request, self.rules, self.placements)
        return diagnose_item(self._pipeline, item_id, request, profile_row, _resolve_time(now_ms))

    def describe_profile(self, profile_row: bytes) -> Description:
        _, tokens, _, clusters = self._pipeline.encode_profiles(ProfileBatch.from_rows([profile_row]))
        events = decode_events(profile_rows.get_entries(profile_row), self.catalogue, self.bundle.category_names)
        return Description(
            geo.decode_cell(int(tokens.current_cells[0])) or None, int(clusters[0]), self.bundle.version, events
        )

    def is_cold(self, entries: np.ndarray) -> bool:
        """Whether the user with these entries has no travel event in the 30 days up to their list's `as_of`."""
        heads = entries[:, 0].tolist()
        times = [entry_format.get_timestamp(head) for head in heads if entry_format.is_dated(head)]
        as_of = max([*times, self.bundle.manifest.trained_until or 0])
        trips = (head for head in heads if entry_format.get_kind(head) in (entry_format.TRIP, entry_format.BOOKING))
        return all(as_of - entry_format.get_timestamp(head) >= entry_format.COLD_AFTER_MS for head in trips)

    def warm_up(self) -> None:
        """Load the kernels, fill the shortlist cache and build the indexes, so that none delays a later call."""
        self._pipeline.fill_shortlists()
        self.catalogue.warm_up()
        profiles = self.update_profiles(EventBatch(), [], 0).profiles
        self.update_feeds([], profiles, np.zeros(0, np.int8))
        self.find_outdated_feeds(profiles.profile_batch, 0)
        item_id = self.bundle.items[0].item_id
        self.find_similar_items(item_id)
        self.diagnose_item(item_id, Request("anonymous"), None)

    def _build_stamps(self, profile_batch: ProfileBatch, now_ms: int) -> np.ndarray:
        return feed_state.build_stamps(
            self._model_stamp, self._default_planner.compute_fingerprints(profile_batch, now_ms)
        )

    def _render_batch(
        self,
        user_ids: Sequence[str],
        profiles: EncodedProfiles,
        queries: Queries,
        recommendations: RecommendationBatch,
        requests: Sequence[Request] | None,
        sequence: int = 0,
    ) -> Iterator[RenderedRecommendation]:
        item_fragments = self.catalogue.json_fragments
        field_names = [get_field_names(request, self.placements) for request in requests or ()]
        if any(field_names):
            recommendations, item_fragments = encode_field_fragments(recommendations, self.catalogue.items, field_names)
        rendered_items = render_items(recommendations, item_fragments, self._get_reason_fragments())
        as_of, clusters, version = queries.records["as_of"].tolist(), profiles.clusters.tolist(), self.bundle.version
        return map(RenderedRecommendation, user_ids, as_of, repeat(sequence), repeat(version), clusters, rendered_items)

    def _count_fallbacks(self, profiles: EncodedProfiles, is_published: np.ndarray | bool) -> None:
        has_no_tokens = (np.diff(profiles.tokens.starts) == 0) & is_published
        if has_no_tokens.any():
            has_reviews = profile_rows.summarize_profiles(profiles.profile_batch).has_reviews
            self.fallback_count += int((has_no_tokens & ~has_reviews).sum())

    def _get_reason_fragments(self) -> JsonFragments:
        places = self.catalogue.places.names
        if len(places) != self._reason_place_count:
            fragments = encode_reason_fragments(build_place_reasons(places[self._reason_place_count :]))
            self._reason_fragments, self._reason_place_count = (
                self._reason_fragments.concatenate(fragments),
                len(places),
            )
        return self._reason_fragments


def _resolve_time(now_ms: int | None) -> int:
    return time.time_ns() // 1_000_000 if now_ms is None else now_ms
