"""Scans the table incrementally for idle users and outdated lists.

A profile row records its last list, so the scan needs no checkpoint: a new owner restarts it, and skips the lists that
the previous owner republished. It also reads every block of the table, and so detects corruption in unaccessed rows.
"""

import time
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from model.pipeline.feed_state import PUBLISH, PUBLISH_IF_DIFFERENT
from model.profiles import profile_rows
from model.profiles.profile_rows import ProfileBatch
from model.records.record_types import Campaign
from streams.worker.processing.batch import BatchContext
from streams.worker.processing.placement_feeds import count_feed_items
from streams.worker.state.changelog import PartitionLease

_MAX_ROWS_PER_STEP = 1000
_MAX_ID_BYTES_PER_STEP = 8000  # a step's user ids go into one changelog record
_MIN_PASS_INTERVAL_S, _MAX_PASS_INTERVAL_S = 1, 3600
# Items may change constantly, so passes for that cause alone take at most this fraction of the time.
_ITEM_PASS_TIME_FRACTION = 0.1
_DAY_S = 86_400


class _Revision(NamedTuple):
    """Changes whenever a published list may have become outdated."""

    models: object
    campaigns: tuple[Campaign, ...]  # those that are active
    item_change_count: int  # 0 unless a change can exclude an item from a feed


@dataclass
class SweepStep:
    partition: int
    idle_rows: dict[bytes, bytes] = field(default_factory=dict)
    feed_actions: dict[str, int] = field(default_factory=dict)
    removed_feeds: list[tuple[str, bytes]] = field(default_factory=list)  # a placement no longer pushed, and a user key
    is_last: bool = False  # of this pass over the partition


@dataclass
class _Pass:
    lease: PartitionLease
    revision: _Revision  # when the pass began
    cursor: bytes | None = b""  # None once the pass has ended
    started_at: float = field(default_factory=time.monotonic)
    duration_s: float = 0


class Sweep:
    def __init__(self, context: BatchContext) -> None:
        self._context = context
        self._idle_timeout_s = context.settings.idle_days * _DAY_S
        self._items_per_user = count_feed_items(context.models.rules, context.placement_feeds)
        self._passes: dict[int, _Pass] = {}
        self._row_limit = _MAX_ROWS_PER_STEP  # follows the rows that a step uses, since the next reads the others again

    def start_due_passes(self) -> None:
        """A pass is due on a new lease, after a change of `_Revision`, and periodically for expiry."""
        revision, now, passes = self._get_revision(), time.monotonic(), {}
        for partition, lease in self._context.leases.items():
            last_pass = self._passes.get(partition)
            if last_pass is not None and last_pass.lease is lease:
                interval_s = self._compute_interval_s(last_pass, revision)
                if last_pass.cursor is not None or now < last_pass.started_at + interval_s:
                    passes[partition] = last_pass
                    continue
            passes[partition] = _Pass(lease, revision)
        self._passes = passes

    def clear(self) -> None:
        self._passes.clear()

    @property
    def is_running(self) -> bool:
        return any(current_pass.cursor is not None for current_pass in self._passes.values())

    def count_pending_partitions(self) -> int:
        """Count the partitions that may still have an outdated list."""
        revision, leases = self._get_revision(), self._context.leases
        finished_passes = [
            sweep_pass
            for sweep_pass in self._passes.values()
            if sweep_pass.cursor is None and sweep_pass.revision == revision
        ]
        return len(leases) - sum(
            sweep_pass.lease is leases.get(sweep_pass.lease.tp.partition) for sweep_pass in finished_passes
        )

    def take_step(self, item_limit: int) -> SweepStep:
        """`item_limit` bounds the total length of the step's lists, except that one user always fits."""
        partition, current_pass = next(pair for pair in self._passes.items() if pair[1].cursor is not None)
        if unconfirmed_user_ids := current_pass.lease.unconfirmed_user_ids:
            current_pass.lease.unconfirmed_user_ids = []
            return SweepStep(partition, feed_actions=dict.fromkeys(unconfirmed_user_ids, PUBLISH))
        keys, rows = self._context.table.scan_rows(partition, current_pass.cursor or b"", self._row_limit)
        step, id_bytes = SweepStep(partition, is_last=len(keys) < self._row_limit), 0
        self._row_limit = min(2 * self._row_limit, _MAX_ROWS_PER_STEP)
        current_pass.cursor = None if step.is_last else keys[-1] + b"\0"
        is_idle, is_outdated = self._classify_rows(partition, keys, rows)
        for user_count, row_index in enumerate(np.flatnonzero(is_idle | is_outdated).tolist()):
            if id_bytes > _MAX_ID_BYTES_PER_STEP or user_count * self._items_per_user > item_limit:
                self._row_limit = min(2 * row_index, _MAX_ROWS_PER_STEP)
                current_pass.cursor, step.is_last = keys[row_index], False
                break
            id_bytes += len(keys[row_index]) + 3
            if is_idle[row_index]:
                step.idle_rows[keys[row_index]] = rows[row_index]
            else:
                step.feed_actions[keys[row_index].decode()] = PUBLISH_IF_DIFFERENT
        for placement in current_pass.lease.record.placements - self._context.placement_feeds.keys():
            feed_rows = self._context.get_feed_rows(placement, [partition] * len(keys), keys)
            step.removed_feeds += [(placement, key) for key in compress(keys, feed_rows)]
        current_pass.duration_s = time.monotonic() - current_pass.started_at
        return step

    def _get_revision(self) -> _Revision:
        follower = self._context.models.follower
        campaigns = follower.campaigns.fold.get_active(time.time_ns() // 1_000_000)
        has_filters = any(campaign.action == "block" for campaign in campaigns) or any(
            feed.placement.filter for feed in self._context.placement_feeds.values()
        )
        return _Revision(self._context.models.revision, campaigns, follower.item_change_count * has_filters)

    def _compute_interval_s(self, last_pass: _Pass, revision: _Revision) -> float:
        """Return the time from the start of `last_pass` to that of the next pass."""
        expiry_interval_s = min(self._idle_timeout_s / 4, _MAX_PASS_INTERVAL_S)
        if last_pass.revision == revision:
            return expiry_interval_s
        if (last_pass.revision.models, last_pass.revision.campaigns) != (revision.models, revision.campaigns):
            return _MIN_PASS_INTERVAL_S
        return min(max(last_pass.duration_s / _ITEM_PASS_TIME_FRACTION, _MIN_PASS_INTERVAL_S), expiry_interval_s)

    def _classify_rows(self, partition: int, keys: list[bytes], rows: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        models, now, profile_batch = self._context.models, time.time(), ProfileBatch.from_rows(rows)
        is_idle = profile_rows.get_write_time(profile_batch.headers) + 1 + self._idle_timeout_s < now
        if is_idle.any():
            is_idle &= profile_rows.summarize_profiles(profile_batch).has_events
        active_since_s = int(now - self._context.settings.republish_days * _DAY_S) + 1
        is_outdated, now_ms = np.zeros(len(keys), np.bool_), int(now * 1000)
        feeds = [
            (feed, self._context.get_feed_rows(name, [partition] * len(keys), keys))
            for name, feed in self._context.placement_feeds.items()
        ]
        for engine, indices in models.group_users_by_engine(list(map(bytes.decode, keys))):
            mask = engine.find_outdated_feeds(profile_batch, active_since_s, now_ms)
            for feed, feed_rows in feeds:
                mask |= feed.find_outdated_feeds(engine, profile_batch, feed_rows, active_since_s, now_ms)
            is_outdated[indices] = mask[indices]
        return is_idle, is_outdated
