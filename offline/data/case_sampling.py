"""Samples ranking cases from every shard, and loads only the events of their users."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from offline.data.cases import RankingCases, find_cases
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.execution.progress import Stage

SAMPLING = Stage("sampling cases")


class ShardSelection(NamedTuple):
    samples: list[RankingCases]
    review_indices: np.ndarray = np.zeros(0, np.int64)
    skipped_count: int = 0


class SampledCases(NamedTuple):
    """The indices in `samples` and `review_indices` refer to `log`."""

    log: EventLog
    samples: list[RankingCases]
    review_indices: np.ndarray
    skipped_count: int


class _SampledShard(NamedTuple):
    log: EventLog
    event_masks: list[np.ndarray]  # over the travel events of `log`, for each sample
    review_mask: np.ndarray
    skipped_count: int


def sample_cases(
    log: ShardedLog,
    select: Callable[..., ShardSelection],
    max_cases: int,
    *arguments: Any,
    keeps_all_users: bool = False,
) -> SampledCases:
    """Calls `select(shard, the shard's part of max_cases, *arguments)` for each shard."""
    limit = math.ceil(max_cases / len(log.shards))
    shards = log.runner.map(SAMPLING, _sample_shard, log.shards, select, (limit, *arguments), keeps_all_users)
    sampled_log = log.load_users(shards.select_field("log"))
    event_masks, review_masks, skipped_counts = zip(*(shard[1:] for shard in shards), strict=True)
    cases = find_cases(sampled_log)
    samples = [
        cases.select_rows(np.concatenate(masks)[cases.first_event_index]) for masks in zip(*event_masks, strict=True)
    ]
    return SampledCases(sampled_log, samples, np.flatnonzero(np.concatenate(review_masks)), sum(skipped_counts))


def _sample_shard(
    shard: EventLog, select: Callable[..., ShardSelection], arguments: Sequence[Any], keeps_all_users: bool
) -> _SampledShard:
    samples, review_indices, skipped_count = select(shard, *arguments)
    review_users = np.array([shard.user_index_by_id[review.user_id] for review in shard.reviews], np.int64)
    is_kept = np.full(len(shard.user_ids), keeps_all_users)
    is_kept[np.concatenate([review_users[review_indices], *(sample.user_index for sample in samples)])] = True
    kept_events = np.flatnonzero(is_kept[shard.travel_events.user_index])
    event_masks = [np.isin(kept_events, sample.first_event_index) for sample in samples]
    review_mask = np.isin(np.flatnonzero(is_kept[review_users]), review_indices)
    return _SampledShard(shard.select_users(is_kept), event_masks, review_mask, skipped_count)
