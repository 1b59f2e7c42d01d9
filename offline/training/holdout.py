"""Splits a log into training data and later validation cases, for users who have travelled and who have not."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from model.profiles import entry_format
from model.profiles.profile_rows import ProfileBatch
from model.profiles.vocabulary import TokenBatch, Vocabulary, tokenize_profiles
from model.records.record_types import Item
from offline.data.cases import ACTIVE, HORIZON_MS, LAPSED, NEW, RankingCases, find_cases
from offline.data.event_log import EventLog

MAX_NEVER_CASES, MAX_LAPSED_CASES, MAX_ACTIVE_CASES = 12_000, 3_000, 1_500
# With fewer real first trips than this, travellers whose history is hidden make up the difference. They are at most
# this share of the travellers with other events, since the validation model must train without them.
TARGET_NEVER_CASES, MAX_HIDDEN_SHARE = 4_000, 0.25
MAX_CASES_PER_HIDDEN_USER = 4
_TRAVEL_KINDS = (
    entry_format.TRIP,
    entry_format.BOOKING,
    entry_format.REVIEW,
    entry_format.WORDS,
    entry_format.DISMISSAL,
    entry_format.CANCELLATION,
)


class CaseSample(NamedTuple):
    cases: RankingCases
    profile_batch: ProfileBatch  # each case's profile just before it
    relevant_items: list[list[Item]]
    first_items: list[Item]  # of each case's own event

    @classmethod
    def from_shards(cls, samples: Sequence[CaseSample], catalogue: list[Item]) -> CaseSample:
        """A shard knows only its items' ids, and `catalogue` has their fields."""
        cases, profile_batches, relevant_lists, first_lists = zip(*samples, strict=True)
        item_by_id = {item.item_id: item for item in catalogue}
        return cls(
            RankingCases(*map(np.concatenate, zip(*cases, strict=True))),
            ProfileBatch.from_rows([row for batch in profile_batches for row in batch.to_rows()]),
            [[item_by_id[item.item_id] for item in items] for lists in relevant_lists for items in lists],
            [item_by_id[item.item_id] for items in first_lists for item in items],
        )


class Holdout(NamedTuple):
    training_log: EventLog
    travelled: CaseSample
    never: CaseSample


def hide_travel(log: EventLog, is_hidden: np.ndarray) -> EventLog:
    """`log` without the travel events and reviews of the users for whom `is_hidden` is true."""
    reviews = [review for review in log.reviews if not is_hidden[log.user_index_by_id[review.user_id]]]
    is_removed = np.isin(log.entry_kinds, _TRAVEL_KINDS) & is_hidden[log.entry_user_indices]
    return replace(log.filter_entries(~is_removed), reviews=reviews)


def hold_out_cases(log: EventLog, start_ts: int, end_ts: int, seed: int, shard_count: int = 1) -> Holdout:
    """The cases from `start_ts` to `end_ts`, and the log before them without the travel events of hidden users.

    `log` is one of `shard_count` shards, which divide the limits on cases equally.
    """
    max_never, max_lapsed, max_active, target_never = (
        math.ceil(count / shard_count)
        for count in (MAX_NEVER_CASES, MAX_LAPSED_CASES, MAX_ACTIVE_CASES, TARGET_NEVER_CASES)
    )
    rng, cases = np.random.default_rng([seed, start_ts]), find_cases(log, start_ts, end_ts)
    cases = cases.select_rows(rng.permutation(len(cases.ts)))
    is_source = np.isin(log.entry_kinds, (entry_format.SHOP, entry_format.CELL)) & (log.entry_times < start_ts)
    has_source = np.bincount(log.entry_user_indices, is_source, len(log.user_ids)) > 0

    # A hidden user's cases are a week apart, since each one's relevant items are those of the following week.
    is_eligible = (
        has_source[cases.user_index]
        & (cases.status != NEW)
        & (rng.random(len(log.user_ids)) < MAX_HIDDEN_SHARE)[cases.user_index]
    )
    is_week_start = np.diff(log.travel_events.ts, prepend=0)[cases.first_event_index] >= HORIZON_MS
    eligible = np.flatnonzero(is_eligible & is_week_start)
    eligible = eligible[np.argsort(rng.permutation(len(log.user_ids))[cases.user_index[eligible]], kind="stable")]
    is_same_user = cases.user_index[eligible] == np.roll(cases.user_index[eligible], MAX_CASES_PER_HIDDEN_USER)
    first_trips = np.flatnonzero(cases.status == NEW)[:max_never]
    missing_count = target_never - (cases.has_shopped | has_source[cases.user_index])[first_trips].sum()
    stand_ins = eligible[~is_same_user][: max(missing_count, 0) * (len(first_trips) < max_never)]

    is_hidden = np.zeros(len(log.user_ids), np.bool_)
    is_hidden[cases.user_index[stand_ins]] = True
    visible_log = hide_travel(log, is_hidden)
    is_visible = ~is_hidden[cases.user_index]
    lapsed = np.flatnonzero(is_visible & (cases.status == LAPSED))[:max_lapsed]
    active = np.flatnonzero(is_visible & (cases.status == ACTIVE))[:max_active]

    def build_sample(indices: np.ndarray) -> CaseSample:
        selected = cases.select_rows(np.sort(indices))
        return CaseSample(
            selected,
            visible_log.build_profile_batch(selected.user_index, selected.ts - 1),
            [[log.catalogue[index] for index in indices] for indices in selected.get_relevant_items(log.travel_events)],
            [log.catalogue[index] for index in log.travel_events.item_index[selected.first_event_index]],
        )

    travelled, never = build_sample(np.append(lapsed, active)), build_sample(np.append(first_trips, stand_ins))
    never.cases.status[:] = NEW
    return Holdout(visible_log.truncate_at(start_ts), travelled, never)


class TokenizedCases(NamedTuple):
    """The cases whose item a model knows: their users' tokens, and the items' indices in the model."""

    tokens: TokenBatch
    item_indices: np.ndarray


def tokenize_cases(vocabulary: Vocabulary, items: list[Item], *samples: CaseSample) -> TokenizedCases:
    index_by_id = {item.item_id: index for index, item in enumerate(items)}
    pairs = [
        (profile_row, index_by_id[item.item_id])
        for sample in samples
        for profile_row, item in zip(sample.profile_batch.to_rows(), sample.first_items, strict=True)
        if item.item_id in index_by_id
    ]
    tokens = tokenize_profiles(ProfileBatch.from_rows([profile_row for profile_row, _ in pairs]), vocabulary)
    return TokenizedCases(tokens, np.array([item_index for _, item_index in pairs], np.int64))
