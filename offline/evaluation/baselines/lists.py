"""Turns a baseline's scores into top-k lists, under the same exclusion rules as the engine."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
from scipy import sparse

from model.profiles.entry_format import DAY_MS, DISMISSAL, TIME_MASK, get_timestamp, hash_item_id
from model.records.record_types import TRAVEL_ACTIONS
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.evaluation.baselines.ranker import BaselineRanker
from offline.evaluation.histories import EventTable, Histories
from offline.evaluation.labelled_requests import HoldoutPeriod, LabelledRequests, RankedLists

MAX_SCORES_PER_CHUNK = 4_000_000


class BaselineRunner:
    """Runs any baseline on one period. Holds the training histories, and each request's history and exclusions."""

    def __init__(self, period: HoldoutPeriod, rules: Rules) -> None:
        self.period = period
        events = EventTable(period.log)
        self.training: Histories = events.build_training_histories(period.start_ts)
        visitor_counts = self.training.count_events("trips").minimum(1).sum(axis=0)
        self._items_by_popularity = np.argsort(-visitor_counts, kind="stable")
        self._item_ids = np.array([item.item_id for item in period.log.catalogue], object)
        items_by_place = defaultdict(list)
        for item_index in self._items_by_popularity:
            items_by_place[period.log.catalogue[item_index].place].append(item_index)
        self._items_by_place = {place: np.array(item_indices) for place, item_indices in items_by_place.items()}
        self._items_by_place[None] = self._items_by_popularity
        self._histories, self._exclusions = {}, {}
        for task, requests in period.tasks.items():
            times = np.array([request.ts for request in requests.requests])
            self._histories[task] = events.build_histories(requests.user_indices, times)
            excluded_mask = _build_excluded_mask(period.log, requests, rules)
            self._exclusions[task] = excluded_mask + _build_withdrawn_mask(period.log, times)

    def generate_lists(self, ranker: BaselineRanker, task: str) -> RankedLists:
        """The top k items for each request of `task`. Ties are broken by popularity."""
        requests = self.period.tasks[task]
        encoded_users = ranker.encode_users(self._histories[task])
        cases_by_place = defaultdict(list)
        for case_index, request in enumerate(requests.requests):
            cases_by_place[request.place].append(case_index)
        lists: RankedLists = [[] for _ in range(len(requests))]
        for place, case_indices in cases_by_place.items():
            item_indices = self._items_by_place[place]
            chunk_count = min(len(case_indices), len(case_indices) * len(item_indices) // MAX_SCORES_PER_CHUNK + 1)
            for chunk in np.array_split(case_indices, chunk_count):
                scores = ranker.score_items(encoded_users[chunk], item_indices)
                scores = np.broadcast_to(scores, (len(chunk), len(item_indices))).copy()
                scores[self._exclusions[task][chunk][:, item_indices].nonzero()] = -np.inf
                for case_index, case_scores in zip(chunk, scores, strict=True):
                    lists[case_index] = self._item_ids[item_indices[_select_top_k(case_scores, requests.k)]].tolist()
        return lists


def _select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Indices of the `k` highest finite `scores`. Ties go to the lower index."""
    threshold = np.partition(scores, -k)[-k] if len(scores) > k else -np.inf
    above_indices = np.flatnonzero(scores > threshold)
    tied_indices = np.flatnonzero(scores == threshold)[: k - len(above_indices) if threshold > -np.inf else 0]
    return np.concatenate([above_indices[np.argsort(-scores[above_indices], kind="stable")], tied_indices])


def _build_excluded_mask(log: EventLog, requests: LabelledRequests, rules: Rules) -> sparse.csr_array:
    """A mask of shape [requests, items]: the user booked the item within `rules.booked_days`, or dismissed it."""
    periods_by_user = defaultdict(list)
    is_booking = log.travel_events.action == TRAVEL_ACTIONS.index("book")
    for user_index, ts, item_index in zip(
        *(column[is_booking].tolist() for column in log.travel_events[:3]), strict=True
    ):
        periods_by_user[user_index].append((ts, ts + rules.booked_days * DAY_MS, item_index))
    is_dismissal = log.entry_kinds == DISMISSAL
    index_by_key = {hash_item_id(item.item_id): index for index, item in enumerate(log.catalogue)}
    for user_index, (head, key) in zip(
        log.entry_user_indices[is_dismissal].tolist(), log.entries[is_dismissal].tolist(), strict=True
    ):
        if key in index_by_key:
            periods_by_user[user_index].append((get_timestamp(head), TIME_MASK, index_by_key[key]))
    excluded_pairs = [
        (case_index, item_index)
        for case_index, (user_index, request) in enumerate(
            zip(requests.user_indices.tolist(), requests.requests, strict=True)
        )
        for start_ts, end_ts, item_index in periods_by_user.get(user_index, ())
        if start_ts <= (request.ts or 0) < end_ts
    ]
    return _build_sparse_mask(np.array(excluded_pairs, np.int64).reshape(-1, 2), (len(requests), len(log.catalogue)))


def _build_withdrawn_mask(log: EventLog, times: np.ndarray) -> sparse.csr_array:
    """A mask of shape [requests, items]: the item was unavailable at the time of the request."""
    withdrawn_ids = {item.item_id for item in log.items if item.available is False}
    change_times = sorted(
        {ts for item, ts in zip(log.items, log.item_times, strict=True) if item.item_id in withdrawn_ids}
    )
    changes = defaultdict(list)
    for ts, changed_items in zip(change_times, log.iterate_catalogue_changes(change_times), strict=True):
        for item in changed_items:
            changes[item.item_id].append((ts, item.available))
    excluded_pairs = [np.empty((0, 2), np.int64)]
    for item_index, item in enumerate(log.catalogue):
        for (start_ts, available), (end_ts, _) in pairwise([*changes.get(item.item_id, ()), (TIME_MASK, None)]):
            if available is False:
                case_indices = np.flatnonzero((times >= start_ts) & (times < end_ts))
                excluded_pairs.append(np.column_stack([case_indices, np.full(len(case_indices), item_index)]))
    return _build_sparse_mask(np.concatenate(excluded_pairs), (len(times), len(log.catalogue)))


def _build_sparse_mask(pairs: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=shape)
