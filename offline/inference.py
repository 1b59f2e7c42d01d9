"""Batch inference over an event log, with the results of a worker that had consumed the same events."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from model.artifacts.bundle import Bundle
from model.engine import Engine
from model.profiles.entry_format import TIME_MASK
from model.records.record_types import Campaign, Recommendation, Request
from model.settings import Placement, Rules
from offline.data.event_log import EventLog

BATCH_SIZE = 2_000


def recommend_from_log(
    bundle: Bundle,
    rules: Rules,
    log: EventLog,
    requests: Sequence[Request],
    exhaustive: bool = False,
    placements: Mapping[str, Placement] | None = None,
    campaigns: Iterable[Campaign] = (),
) -> list[Recommendation]:
    """One recommendation per request, in order, from the events, items and campaign records up to its `ts`.

    A request with no `ts` gets all of them. Raises InvalidRecordError for one that `Engine.check_request` rejects.
    """
    engine, now_ms = Engine(bundle, rules, placements), time.time_ns() // 1_000_000
    pending_campaigns = sorted(campaigns, key=lambda record: record.ts or 0, reverse=True)
    engine.catalogue.add_unlisted_items(log.item_id_by_key.values())
    change_times = sorted([*log.item_times, *(record.ts or 0 for record in pending_campaigns)])
    timestamps = [TIME_MASK if request.ts is None else request.ts for request in requests]
    time_order = sorted(range(len(requests)), key=timestamps.__getitem__)

    recommendations: dict[int, Recommendation] = {}
    # The requests of one group see the same state of the catalogue and the campaigns.
    groups = [
        list(group) for _, group in groupby(time_order, lambda index: bisect_right(change_times, timestamps[index]))
    ]
    changes = log.iterate_catalogue_changes(timestamps[request_indices[0]] for request_indices in groups)
    for request_indices, changed_items in zip(groups, changes, strict=True):
        engine.catalogue.upsert_items(changed_items)
        while pending_campaigns and (pending_campaigns[-1].ts or 0) <= timestamps[request_indices[0]]:
            engine.campaigns.add_record(pending_campaigns.pop())
        for start in range(0, len(request_indices), BATCH_SIZE):
            batch_indices = request_indices[start : start + BATCH_SIZE]
            batch_requests = [requests[index] for index in batch_indices]
            for request in batch_requests:
                engine.check_request(request)
            user_ids = [request.user_id for request in batch_requests]
            user_indices = [log.user_index_by_id.get(user_id, -1) for user_id in user_ids]
            profile_rows = log.build_profile_rows(user_indices, [timestamps[index] for index in batch_indices])
            results = engine.recommend(user_ids, profile_rows, batch_requests, exhaustive=exhaustive, now_ms=now_ms)
            recommendations.update(zip(batch_indices, results, strict=True))
    return [recommendations[index] for index in range(len(requests))]
