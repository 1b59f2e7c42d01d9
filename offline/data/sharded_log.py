"""An event log that is split by user, so that a task holds one shard in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from model.records.record_types import Item, Review
from offline.data.entry_chunks import find_shard_indices
from offline.data.event_log import EventLog
from offline.data.watermark import compute_watermark
from offline.execution.progress import Stage
from offline.execution.results import InMemory, Result, ResultSequence
from offline.execution.runner import StageRunner

SUMMARIZING, FILTERING = Stage("summarizing the shards"), Stage("filtering the events")


class LogSummary(NamedTuple):
    user_count: int
    entry_count: int
    travel_times: np.ndarray  # sorted
    review_times: np.ndarray  # sorted; 0 for an undated review
    last_times: np.ndarray  # of each user
    item_keys: np.ndarray

    @property
    def is_trainable(self) -> bool:
        return bool(len(self.travel_times) or len(self.review_times))


@dataclass(frozen=True)
class ShardedLog:
    """Each shard is a uniform sample of the users. A shard has no item records, and `item_log` has no users."""

    runner: StageRunner
    shards: ResultSequence[EventLog]
    item_log: Result[EventLog]

    @classmethod
    def from_log(cls, log: EventLog, shard_count: int = 1, runner: StageRunner | None = None) -> ShardedLog:
        shard_indices = find_shard_indices(pl.Series(log.user_ids, dtype=pl.String), shard_count)
        shards = [InMemory(drop_items(log.select_users(shard_indices == index))) for index in range(shard_count)]
        return cls(runner or StageRunner(), ResultSequence(shards), InMemory(log.with_users_of([])))

    @cached_property
    def summary(self) -> LogSummary:
        return self.runner.load(self._summary)

    @cached_property
    def watermark(self) -> int | None:
        return compute_watermark(self.summary.last_times)

    @cached_property
    def catalogue(self) -> Result[list[Item]]:
        return self.runner.reduce(SUMMARIZING, _build_catalogue, self.item_log, self.summary.item_keys)

    @cached_property
    def _summary(self) -> Result[LogSummary]:
        return self.runner.reduce(SUMMARIZING, _merge_summaries, self.runner.map(SUMMARIZING, _summarize, self.shards))

    def collect_reviews(self) -> Result[list[Review]]:
        return self.runner.reduce(SUMMARIZING, _collect_reviews, self.shards)

    def transform_shards(self, function: Callable[..., EventLog], *arguments: Any) -> ShardedLog:
        return replace(self, shards=self.runner.map(FILTERING, function, self.shards, *arguments))

    def truncate_at(self, ts: int) -> ShardedLog:
        """The log's state just before `ts`."""
        return self.with_shards_before(self.runner.map(FILTERING, EventLog.truncate_at, self.shards, ts), ts)

    def with_shards_before(self, shards: ResultSequence[EventLog], ts: int) -> ShardedLog:
        """`shards`, with the item records that took effect before `ts`."""
        return ShardedLog(self.runner, shards, self.runner.reduce(FILTERING, EventLog.truncate_at, self.item_log, ts))

    def load_users(self, shards: ResultSequence[EventLog]) -> EventLog:
        """One log in the driver's memory, with the users of `shards` and the whole log's catalogue."""
        self.runner.wait_for(shards)
        return replace(self.runner.load(self.item_log), other_item_keys=self.summary.item_keys).with_users_of(shards)


def drop_items(log: EventLog) -> EventLog:
    """`log` without item records, and with only the ids that its events refer to."""
    item_id_by_key = {key: log.item_id_by_key[key] for key in log.find_item_keys().tolist()}
    return replace(log, items=[], item_id_by_key=item_id_by_key, category_name_by_hash={})


def _summarize(shard: EventLog) -> LogSummary:
    item_keys, review_times = shard.find_item_keys(), np.array([review.ts or 0 for review in shard.reviews], np.int64)
    travel_times = shard.find_travel_events(item_keys).ts
    return LogSummary(
        len(shard.user_ids), len(shard.entries), travel_times, review_times, shard.find_last_times(), item_keys
    )


def _merge_summaries(summaries: Sequence[LogSummary]) -> LogSummary:
    user_counts, entry_counts, *arrays = zip(*summaries, strict=True)
    travel_times, review_times, last_times, item_keys = (np.sort(np.concatenate(parts)) for parts in arrays)
    return LogSummary(sum(user_counts), sum(entry_counts), travel_times, review_times, last_times, np.unique(item_keys))


def _build_catalogue(item_log: EventLog, item_keys: np.ndarray) -> list[Item]:
    return replace(item_log, other_item_keys=item_keys).catalogue


def _collect_reviews(shards: Sequence[EventLog]) -> list[Review]:
    return [review for shard in shards for review in shard.reviews]
