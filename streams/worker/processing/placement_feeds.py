"""Computes the placements' pushed feeds, and finds the outdated ones.

Each user's last list of a placement is recorded in a feed row: a profile row with no entries, under a key of its own.
So `model.pipeline.feed_state` applies to it as it does to the default feed.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from model.context.list_plans import FINGERPRINT_BITS, ListPlanner
from model.context.queries import QUERY_DTYPE, Queries
from model.engine import Engine
from model.pipeline import feed_state
from model.profiles import profile_rows
from model.profiles.entry_format import hash_text
from model.profiles.profile_rows import ProfileBatch
from model.records.record_types import RenderedRecommendation, Request
from model.settings import Placement, Rules


class _ListedItem(msgspec.Struct, gc=False):
    item_id: str


_decode_listed_items = msgspec.json.Decoder(list[_ListedItem]).decode


class FeedUpdate(NamedTuple):
    """A list to publish, and the feed row that records it."""

    user_index: int
    feed_row: bytes
    recommendation: RenderedRecommendation


class PlacementFeed:
    def __init__(self, name: str, placement: Placement) -> None:
        self.name, self.placement = name, placement
        settings_text = msgspec.json.encode(placement.model_dump(exclude_defaults=True), order="sorted").decode()
        self._fingerprint = hash_text(settings_text, FINGERPRINT_BITS)
        self._planners: WeakKeyDictionary[Engine, ListPlanner] = WeakKeyDictionary()

    def update_feeds(
        self,
        engine: Engine,
        user_ids: Sequence[str],
        rows: Sequence[bytes],
        feed_rows: Sequence[bytes | None],
        actions: np.ndarray,
        now_ms: int,
    ) -> list[FeedUpdate]:
        """`rows` are the users' profile rows, and each of `actions` is PUBLISH or PUBLISH_IF_DIFFERENT."""
        requests = [Request(user_id, placement=self.name) for user_id in user_ids]
        recommendations = engine.render_recommendations(user_ids, rows, requests, now_ms=now_ms)
        item_lists = [_decode_listed_items(recommendation.items) for recommendation in recommendations]
        item_indices = engine.catalogue.find_indices([item.item_id for item in chain.from_iterable(item_lists)])
        actions = actions.copy()
        updated_rows = feed_state.record_lists(
            ProfileBatch.from_rows(feed_rows),
            actions,
            self._build_stamps(engine, ProfileBatch.from_rows(rows), now_ms),
            np.cumsum([0, *map(len, item_lists)]),
            engine.catalogue.get_keys(np.array(item_indices, np.int64)),
        ).to_rows()
        published_indices = np.flatnonzero(actions == feed_state.PUBLISH).tolist()
        return [FeedUpdate(index, updated_rows[index], recommendations[index]) for index in published_indices]

    def find_outdated_feeds(
        self,
        engine: Engine,
        profile_batch: ProfileBatch,
        feed_rows: Sequence[bytes | None],
        active_since_s: int,
        now_ms: int,
    ) -> np.ndarray:
        """As `Engine.find_outdated_feeds`. A missing list is outdated too, if its user has a default feed."""
        feed_batch = ProfileBatch.from_rows(feed_rows)
        write_times = profile_rows.get_write_time(profile_batch.headers)
        feed_batch.words[feed_batch.starts[:-1]] |= write_times << profile_rows.WRITE_TIME_SHIFT
        queries = self._get_planner(engine).apply_plans(
            Queries(np.zeros(len(feed_rows), QUERY_DTYPE), np.zeros(0, np.int64), np.zeros((0, 0), np.float32)),
            profile_batch,
            [Request("anonymous", placement=self.name)] * len(feed_rows),
            now_ms,
        )
        stamps = self._build_stamps(engine, profile_batch, now_ms)
        has_list, has_default_list = (
            profile_rows.get_list_size(batch.headers) > 0 for batch in (feed_batch, profile_batch)
        )
        is_outdated = feed_state.find_outdated_lists(
            feed_batch, stamps, active_since_s, queries, engine.catalogue.tables
        )
        return is_outdated | (has_default_list & ~has_list)

    def _build_stamps(self, engine: Engine, profile_batch: ProfileBatch, now_ms: int) -> np.ndarray:
        """A change of the placement's settings outdates a list as a change of its campaigns does."""
        fingerprints = self._get_planner(engine).compute_fingerprints(profile_batch, now_ms)
        return feed_state.build_stamps(hash_text(engine.bundle.version), fingerprints ^ self._fingerprint)

    def _get_planner(self, engine: Engine) -> ListPlanner:
        """Unlike the engine's own, its fingerprints omit the campaigns of the other placements."""
        if engine not in self._planners:
            index = engine.catalogue.attribute_index
            self._planners[engine] = ListPlanner(index, {self.name: self.placement}, engine.campaigns)
        return self._planners[engine]


def build_placement_feeds(placements: Mapping[str, Placement]) -> dict[str, PlacementFeed]:
    return {name: PlacementFeed(name, placement) for name, placement in placements.items() if placement.push}


def count_feed_items(rules: Rules, feeds: Mapping[str, PlacementFeed]) -> int:
    """The size of all of one user's feeds, in items. Each item field counts as one more item."""
    return rules.k + sum((feed.placement.k or rules.k) * (1 + len(feed.placement.fields)) for feed in feeds.values())
