"""Computes one batch: merges events into profile rows and ranks their lists. Nothing here awaits or writes."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, filterfalse

import numpy as np

from model.engine import Engine, ProfileUpdate
from model.pipeline.feed_state import KEEP, PUBLISH, PUBLISH_IF_DIFFERENT, WITHDRAW
from model.profiles import profile_rows
from model.profiles.event_batch import EventBatch
from model.records.record_types import RenderedRecommendation, Request, Travel
from streams.decoding.recommendations import RecommendationEncoder
from streams.kafka.changelog_format import FEED_ROW_PREFIX
from streams.kafka.feed_keys import build_feed_key
from streams.kafka.partitioner import compute_partitions
from streams.kafka.record_batches import Message
from streams.settings import FEED_STREAMS, WorkerSettings
from streams.worker.processing.placement_feeds import PlacementFeed
from streams.worker.processing.routing import DecodedFetch
from streams.worker.processing.throttle import OutputThrottle
from streams.worker.serving.models import ModelManager
from streams.worker.state.changelog import PartitionLease
from streams.worker.state.table import ProfileTable

Changes = dict[int, dict[bytes, bytes | None]]  # changelog records, by table partition and key


@dataclass
class BatchContext:
    """The state shared by all batches."""

    table: ProfileTable
    models: ModelManager
    leases: Mapping[int, PartitionLease]
    throttle: OutputThrottle
    settings: WorkerSettings
    categories: Collection[str] | None
    partition_counts: Mapping[str, int]  # by stream
    encoders: Mapping[str, RecommendationEncoder]  # by stream
    placement_feeds: Mapping[str, PlacementFeed]  # by name
    unacknowledged_changes: Changes = field(default_factory=dict)  # of the batch that is being written

    @property
    def table_partition_count(self) -> int:
        return self.partition_counts["changelog"]

    def get_rows(self, table_partitions: Sequence[int], keys: list[bytes]) -> list[bytes | None]:
        """Return the rows as the table will hold them once the broker has acknowledged the previous batch."""
        rows = self.table.get_rows(table_partitions, keys)
        return _overlay_changes(self.unacknowledged_changes, table_partitions, keys, rows)

    def get_feed_rows(self, placement: str, table_partitions: Sequence[int], keys: list[bytes]) -> list[bytes | None]:
        """Return the rows that record the last list of `placement` for the users with `keys`."""
        prefix = FEED_ROW_PREFIX + build_feed_key(placement, b"")
        return self.get_rows(table_partitions, [prefix + key for key in keys])


@dataclass
class Batch:
    context: BatchContext
    number: int
    changes_by_partition: Changes = field(default_factory=lambda: defaultdict(dict))
    # Lists and tombstones, by stream, then by table partition and partition of that stream's topic.
    feed_messages: dict[str, dict[tuple[int, int], list[Message]]] = field(
        default_factory=lambda: {stream: defaultdict(list) for stream in FEED_STREAMS}
    )
    applied_count: int = 0
    list_count: int = 0
    fallback_count: int = 0
    held_back_count: int = 0
    oversized_count: int = 0

    def expire_users(self, partition: int, idle_rows: Mapping[bytes, bytes]) -> None:
        for key, profile_row in idle_rows.items():
            self.changes_by_partition[partition][key] = profile_rows.expire_row(profile_row)
            self._emit_tombstones(key, partition, include_current=True)

    def withdraw_placement_feed(self, placement: str, key: bytes, table_partition: int) -> None:
        feed_key = build_feed_key(placement, key)
        self.changes_by_partition[table_partition][FEED_ROW_PREFIX + feed_key] = None
        self._emit_stream_tombstones("feeds", feed_key, key, table_partition, include_current=True)

    def process_events(self, fetches: Iterable[DecodedFetch], due_actions: Mapping[str, int]) -> None:
        """Merge the events and update their users' feeds. `due_actions` apply to users with or without events."""
        fetches = sorted(fetches, key=lambda fetch: fetch.tp.partition)  # fewer calls to RocksDB
        events = list(chain.from_iterable(fetch.events for fetch in fetches))
        timestamps = list(chain.from_iterable(fetch.timestamps for fetch in fetches))
        replayed_partitions = [fetch.tp.partition for fetch in fetches if fetch.is_replay and fetch.events]
        deleted_user_ids = {user_id for fetch in fetches for user_id in fetch.deleted_user_ids}
        due_actions = {**due_actions, **dict.fromkeys(deleted_user_ids, PUBLISH_IF_DIFFERENT)}
        user_ids = [*(event.user_id for event in events), *due_actions]
        for engine, indices in self.context.models.group_users_by_engine(user_ids) if user_ids else ():
            if engine.catalogue.is_defined_by_events:
                item_ids = (event.item_id for event in events if type(event) is Travel)
                self.context.models.follower.add_unlisted_items(filterfalse(engine.catalogue.is_trained, item_ids))
            event_batch = EventBatch(self.context.categories)
            event_count = len(events)
            self.applied_count += sum(
                [event_batch.add_event(events[index], timestamps[index]) for index in indices if index < event_count]
            )
            due_indices = (index for index in indices if index >= event_count) if due_actions else ()
            due_by_index = {
                event_batch.add_user(user_ids[index]): due_actions[user_ids[index]] for index in due_indices
            }
            self._update_arm(engine, event_batch, due_by_index, replayed_partitions, deleted_user_ids)

    def process_requests(self, requests: Sequence[Request]) -> list[tuple[int, Message]]:
        """Return a partition of the responses topic and a message for each of `requests`, in order."""
        user_ids = [request.user_id for request in requests]
        keys, table_partitions = self._locate_users(user_ids)
        stored_rows, responses = self._read_rows(keys, table_partitions), dict[int, RenderedRecommendation]()
        for engine, indices in self.context.models.group_users_by_engine(user_ids):
            previous_fallback_count = engine.fallback_count
            recommendations = engine.render_recommendations(
                [user_ids[index] for index in indices],
                [stored_rows[index] for index in indices],
                [requests[index] for index in indices],
            )
            responses.update(zip(indices, recommendations, strict=True))
            self.fallback_count += engine.fallback_count - previous_fallback_count
        values = self._encode_recommendations(
            "responses", [responses[index] for index in range(len(user_ids))], table_partitions
        )
        target_partitions = self._compute_target_partitions("responses", keys, table_partitions)
        return list(zip(target_partitions, zip(keys, values, strict=True), strict=True))

    def _update_arm(
        self,
        engine: Engine,
        event_batch: EventBatch,
        due_by_index: dict[int, int],
        replayed_partitions: list[int],
        deleted_user_ids: set[str],
    ) -> None:
        user_ids = event_batch.user_ids
        if not user_ids:
            return
        keys, table_partitions = self._locate_users(user_ids)
        stored_rows = self._read_rows(keys, table_partitions)
        update = engine.update_profiles(event_batch, stored_rows, int(time.time()))
        is_replayed = (
            np.isin(table_partitions, replayed_partitions) if replayed_partitions else np.zeros(len(keys), bool)
        )
        actions = self._choose_actions(engine, user_ids, update, due_by_index, is_replayed)
        requested_count, previous_fallback_count = np.count_nonzero(actions), engine.fallback_count
        requested_actions, now_ms = actions.copy(), time.time_ns() // 1_000_000
        updated_rows, recommendations = engine.update_feeds(user_ids, update.profiles, actions, now_ms)
        for feed in self.context.placement_feeds.values():
            self._update_placement_feed(feed, engine, user_ids, updated_rows, requested_actions, now_ms)
        self.fallback_count += engine.fallback_count - previous_fallback_count
        self.held_back_count += int(requested_count - np.count_nonzero(actions))

        is_written = update.changes != profile_rows.UNCHANGED
        for index in np.flatnonzero(~is_written & (actions != KEEP)).tolist():
            is_written[index] = stored_rows[index] is not None
        for partition, key, row in compress(
            zip(table_partitions, keys, updated_rows, strict=True), is_written.tolist()
        ):
            self.changes_by_partition[partition][key] = row
        for index in np.flatnonzero(actions == WITHDRAW).tolist():
            self._emit_tombstones(keys[index], table_partitions[index], include_current=True)
        for index in due_by_index:
            if user_ids[index] in deleted_user_ids and actions[index] != WITHDRAW:
                self._emit_tombstones(keys[index], table_partitions[index], include_current=False)
        if len(recommendations) < len(user_ids):
            is_published = (actions == PUBLISH).tolist()
            keys, table_partitions = list(compress(keys, is_published)), list(compress(table_partitions, is_published))
        target_partitions = self._compute_target_partitions("recommendations", keys, table_partitions)
        values = self._encode_recommendations("recommendations", recommendations, table_partitions)
        messages = self.feed_messages["recommendations"]
        for table_partition, target_partition, key, value in zip(
            table_partitions, target_partitions, keys, values, strict=True
        ):
            messages[table_partition, target_partition].append((key, value))

    def _update_placement_feed(
        self,
        feed: PlacementFeed,
        engine: Engine,
        user_ids: list[str],
        rows: list[bytes],
        actions: np.ndarray,
        now_ms: int,
    ) -> None:
        """`actions` are those requested for the default feed. `_emit_tombstones` applies WITHDRAW."""
        indices = np.flatnonzero((actions == PUBLISH) | (actions == PUBLISH_IF_DIFFERENT)).tolist()
        if not indices:
            return
        user_ids, rows = [user_ids[index] for index in indices], [rows[index] for index in indices]
        keys, table_partitions = self._locate_users(user_ids)
        feed_rows = self.context.get_feed_rows(feed.name, table_partitions, keys)
        updates = feed.update_feeds(engine, user_ids, rows, feed_rows, actions[indices], now_ms)
        self.held_back_count += len(indices) - len(updates)
        target_partitions = self._compute_target_partitions("feeds", keys, table_partitions)
        values = self._encode_recommendations(
            "feeds",
            [update.recommendation for update in updates],
            [table_partitions[update.user_index] for update in updates],
        )
        for (index, feed_row, _), value in zip(updates, values, strict=True):
            feed_key = build_feed_key(feed.name, keys[index])
            self.changes_by_partition[table_partitions[index]][FEED_ROW_PREFIX + feed_key] = feed_row
            self.feed_messages["feeds"][table_partitions[index], target_partitions[index]].append((feed_key, value))

    def _choose_actions(
        self,
        engine: Engine,
        user_ids: list[str],
        update: ProfileUpdate,
        due_by_index: dict[int, int],
        is_replayed: np.ndarray,
    ) -> np.ndarray:
        """Return a `model.pipeline.feed_state` action for each user."""
        settings, profile_batch = self.context.settings, update.profiles.profile_batch
        action_on_change = PUBLISH_IF_DIFFERENT if settings.skip_unchanged else PUBLISH
        actions = np.array([KEEP, PUBLISH_IF_DIFFERENT, action_on_change], np.int8)[update.changes]
        actions[is_replayed] = PUBLISH  # an earlier attempt may have stored the row without publishing its list
        for index, action in due_by_index.items():
            actions[index] = max(actions[index], action)

        has_events = profile_rows.summarize_profiles(profile_batch).has_events
        is_eligible = has_events.copy()
        if settings.cold_only:
            for index in np.flatnonzero(has_events & (actions != KEEP)).tolist():
                is_eligible[index] = engine.is_cold(
                    profile_rows.view_entries(
                        profile_batch.words, profile_batch.starts[index], profile_batch.starts[index + 1]
                    )
                )
        may_have_list = (profile_rows.get_list_size(profile_batch.headers) > 0) | is_replayed
        may_have_list |= ~has_events & ((update.changes == profile_rows.CHANGED) | (actions == PUBLISH))
        is_ineligible = ~is_eligible & (actions != KEEP)
        actions[is_ineligible] = np.where(may_have_list[is_ineligible], WITHDRAW, KEEP)

        if settings.min_interval_s:
            now = time.monotonic()
            for index in np.flatnonzero(is_eligible & (actions != KEEP)).tolist():
                if index not in due_by_index and not self.context.throttle.admit_user(
                    user_ids[index], int(actions[index]), self.number, now
                ):
                    actions[index] = KEEP
                    self.held_back_count += 1
        return actions

    def _encode_recommendations(
        self, stream: str, recommendations: list[RenderedRecommendation], table_partitions: list[int]
    ) -> list[bytes]:
        leases = self.context.leases
        for recommendation, table_partition in zip(recommendations, table_partitions, strict=True):
            lease = leases[table_partition]
            recommendation.sequence = lease.sequence = lease.sequence + 1
        self.list_count += len(recommendations)
        return list(map(self.context.encoders[stream], recommendations))

    def _emit_tombstones(self, key: bytes, table_partition: int, include_current: bool) -> None:
        """Withdraw a user's lists of every feed. Without `include_current`, only those that no new list replaces."""
        self._emit_stream_tombstones("recommendations", key, key, table_partition, include_current)
        for placement in self.context.leases[table_partition].record.placements:
            if include_current or placement not in self.context.placement_feeds:
                self.withdraw_placement_feed(placement, key, table_partition)
            else:
                self._emit_stream_tombstones("feeds", build_feed_key(placement, key), key, table_partition, False)

    def _emit_stream_tombstones(
        self, stream: str, key: bytes, user_key: bytes, table_partition: int, include_current: bool
    ) -> None:
        """After partitions are added to the topic of `stream`, a user's earlier lists are on another partition."""
        partition_counts = [
            self.context.partition_counts[stream],
            *self.context.leases[table_partition].record.get_partition_counts(stream),
        ]
        current_partition, *previous_partitions = dict.fromkeys(
            int(compute_partitions([user_key], count)[0]) for count in partition_counts
        )
        for target_partition in [current_partition, *previous_partitions] if include_current else previous_partitions:
            self.feed_messages[stream][table_partition, target_partition].append((key, None))

    def _locate_users(self, user_ids: list[str]) -> tuple[list[bytes], list[int]]:
        keys = list(map(str.encode, user_ids))
        return keys, compute_partitions(keys, self.context.table_partition_count).tolist()

    def _compute_target_partitions(self, stream: str, keys: list[bytes], table_partitions: list[int]) -> list[int]:
        count = self.context.partition_counts[stream]
        is_copartitioned = count == self.context.table_partition_count
        return table_partitions if is_copartitioned else compute_partitions(keys, count).tolist()

    def _read_rows(self, keys: list[bytes], table_partitions: list[int]) -> list[bytes | None]:
        """Overlay this batch's own changes, which reach the table only after the broker acknowledges them."""
        rows = self.context.get_rows(table_partitions, keys)
        return _overlay_changes(self.changes_by_partition, table_partitions, keys, rows)


def _overlay_changes(
    changes: Changes, table_partitions: Sequence[int], keys: list[bytes], rows: list[bytes | None]
) -> list[bytes | None]:
    if not changes:
        return rows
    return [
        changes[partition].get(key, row) if partition in changes else row
        for partition, key, row in zip(table_partitions, keys, rows, strict=True)
    ]
