"""Requests labelled with their relevant items, and the held-out period of a log that they come from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from model.artifacts.bundle import Bundle
from model.records.record_types import Request, Review
from model.settings import Rules
from offline.data.case_sampling import SAMPLING, ShardSelection, sample_cases
from offline.data.cases import ACTIVE, LAPSED, NEW, RankingCases, find_cases
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.evaluation.metrics import compute_ndcg
from offline.inference import recommend_from_log

DEFAULT_K = 10
# A request precedes the event that it should predict by this long, so that the event cannot leak into the profile.
LEAD_MS = 1000
USER_GROUPS = {"never": (NEW,), "lapsed": (LAPSED,), "cold": (NEW, LAPSED), "active": (ACTIVE,)}

RankedLists = list[list[str]]


@dataclass(frozen=True)
class LabelledRequests:
    """`requests[i]` is by user `user_indices[i]`, who had `status[i]` and then interacted with `relevant_items[i]`."""

    requests: list[Request]
    relevant_items: list[set[str]]
    user_indices: np.ndarray
    status: np.ndarray
    k: int = DEFAULT_K

    def __len__(self) -> int:
        return len(self.requests)

    def get_group_indices(self, group: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.status, USER_GROUPS[group]))

    def generate_lists(self, bundle: Bundle, rules: Rules, log: EventLog) -> RankedLists:
        """The item ids that a worker serving `bundle` would have recommended for each request."""
        return [
            [pick.item_id for pick in recommendation.items]
            for recommendation in recommend_from_log(bundle, rules, log, self.requests)
        ]

    def compute_ndcg(self, lists: RankedLists) -> np.ndarray:
        return compute_ndcg(lists, self.relevant_items, self.k)


def build_travel_requests(
    log: EventLog, cases: RankingCases, with_destination: bool, k: int = DEFAULT_K
) -> LabelledRequests:
    """One request per case.

    If `with_destination`, a request is for the place of the case's first item, and cases without a place are dropped.
    """
    catalogue = log.catalogue
    places = [
        catalogue[item_index].place if with_destination else None
        for item_index in log.travel_events.item_index[cases.first_event_index]
    ]
    if with_destination:
        cases = cases.select_rows(np.array([place is not None for place in places], bool))
        places = [place for place in places if place is not None]
    requests, relevant_items = [], []
    for user_index, ts, place, item_indices in zip(
        cases.user_index, cases.ts.tolist(), places, cases.get_relevant_items(log.travel_events), strict=True
    ):
        requests.append(_build_request(log.user_ids[user_index], ts, place, k))
        relevant_items.append(
            {
                catalogue[item_index].item_id
                for item_index in item_indices
                if place in (None, catalogue[item_index].place)
            }
        )
    return LabelledRequests(requests, relevant_items, cases.user_index, cases.status, k)


def build_review_requests(log: EventLog, reviews: Sequence[Review]) -> LabelledRequests:
    """One request per dated review, for the hotels of its place, before the user's first event on the hotel.

    After a booking the rules exclude the hotel, and after a click the profile leaks the label.
    """
    item_index_by_id = {item.item_id: index for index, item in enumerate(log.catalogue)}
    user_indices = np.array([log.user_index_by_id[review.user_id] for review in reviews], np.int64)
    events = log.travel_events
    starts, stops = np.searchsorted(events.user_index, [user_indices, user_indices + 1])
    requests = []
    for review, start, stop in zip(reviews, starts, stops, strict=True):
        hotel_index = item_index_by_id[review.item_id]
        first_ts = events.ts[start:stop][events.item_index[start:stop] == hotel_index].min(initial=review.ts or 0)
        requests.append(_build_request(review.user_id, int(first_ts), log.catalogue[hotel_index].place, DEFAULT_K))
    return LabelledRequests(
        requests, [{review.item_id} for review in reviews], user_indices, np.full(len(reviews), ACTIVE)
    )


def _build_request(user_id: str, event_ts: int, place: str | None, k: int) -> Request:
    request = Request(user_id, k=k, place=place)
    request.ts = max(event_ts - LEAD_MS, 0)  # bypasses the constructor, which infers the unit from the magnitude
    return request


def compute_split_time(log: EventLog | ShardedLog, share: float) -> int:
    """The timestamp that `share` of the travel events precede."""
    times = log.travel_events.ts if isinstance(log, EventLog) else log.summary.travel_times
    return int(np.quantile(times, share, method="nearest"))


@dataclass(frozen=True)
class HoldoutPeriod:
    """The held-out part of `log`, from `start_ts` on. `tasks` has its requests without and with a destination."""

    log: EventLog
    start_ts: int
    tasks: dict[str, LabelledRequests]
    no_shopping_case_count: int  # cases dropped because the user had no earlier shopping event

    @classmethod
    def from_log(
        cls, log: ShardedLog, start_ts: int, k: int, max_cases: int, keeps_all_users: bool = True
    ) -> HoldoutPeriod:
        """Sample about `max_cases` at most for each of never-travelled, lapsed and active users.

        The period's `log` has only the users of those cases, unless `keeps_all_users`.
        """
        # The paper's setting is a user with shopping events. If no user has any, all cases are kept.
        log.runner.wait_for(flags := log.runner.map(SAMPLING, _has_shopper_case, log.shards, start_ts))
        sampled = sample_cases(log, _select_cases, max_cases, start_ts, any(flags), keeps_all_users=keeps_all_users)
        tasks = {
            name: build_travel_requests(sampled.log, sampled.samples[0], name == "destination", k)
            for name in ("open", "destination")
        }
        return cls(sampled.log, start_ts, {name: task for name, task in tasks.items() if task}, sampled.skipped_count)


def _has_shopper_case(shard: EventLog, start_ts: int) -> bool:
    return bool(find_cases(shard, start_ts).has_shopped.any())


def _select_cases(shard: EventLog, max_cases: int, start_ts: int, needs_shopping: bool) -> ShardSelection:
    all_cases, rng = find_cases(shard, start_ts), np.random.default_rng(0)
    cases = all_cases.select_rows(all_cases.has_shopped) if needs_shopping else all_cases
    indices = [rng.permutation(np.flatnonzero(cases.status == status))[:max_cases] for status in (NEW, LAPSED, ACTIVE)]
    return ShardSelection([cases.select_rows(np.concatenate(indices))], skipped_count=len(all_cases.ts) - len(cases.ts))
