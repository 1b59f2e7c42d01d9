"""Each kind of reason from travel, shopping and location, checked against the records without the model's counts."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest

from model.algorithms import lhrm
from model.artifacts.registry import Registry
from model.profiles.entry_format import TIME_MASK
from model.records.record_types import Request, Travel
from model.settings import Rules
from offline.data.data_directory import DataDirectory
from offline.data.event_log import EventLog
from offline.inference import recommend_from_log
from offline.settings import TrainingSettings
from offline.training.embeddings.tokenization import generate_token_batches
from offline.training.pipeline import train_model
from offline.training.ranking.scorer_training import DEFAULT_WEIGHTS

MIN_USERS = 5


def count_reasons(directory, log, bundle, user_count):
    """How often each kind of reason is true and false, as a Counter of (kind, is true)."""
    data, tokens = DataDirectory(directory), defaultdict(lambda: defaultdict(set))
    for stream in filter(data.has_stream, ("behaviour", "location", "travel", "reviews", "users")):
        for record in (record for chunk in data.read_records(stream) for record in chunk):
            if stream == "location":
                values = [record.geohash[:1]]
            elif stream == "users":
                values = list(record.attributes or ())
            else:
                values = [record.item_id, *filter(None, [getattr(record, "category", None)])]
            tokens[stream][record.user_id].update(values)
    visitors, reviewers = defaultdict(set), defaultdict(set)
    for stream, users_by_item in (("travel", visitors), ("reviews", reviewers)):
        for user_id, item_ids in tokens[stream].items():
            for item_id in item_ids:
                users_by_item[item_id].add(user_id)
    place_by_item = {item.item_id: item.place for item in log.catalogue}
    cluster_by_user = {}
    for start in range(0, len(log.user_ids), 10_000):
        user_ids = log.user_ids[start : start + 10_000]
        (batch,) = generate_token_batches(log, bundle.vocabulary, start + np.arange(len(user_ids)), TIME_MASK)
        embeddings = lhrm.embed_users(batch, bundle.user_groups.token_vectors)
        clusters = lhrm.find_nearest_points(bundle.user_groups.centroids, embeddings)
        cluster_by_user |= zip(user_ids, clusters, strict=True)

    def has_shared_token(stream, user_id, item_id):
        others = visitors[item_id] - {user_id}
        counts = Counter(token for other in others for token in tokens[stream][other] & tokens[stream][user_id])
        return max(counts.values(), default=0) >= MIN_USERS

    def check_reason(reason, user_id, item_id):
        streams = {"shopping": "behaviour", "location": "location", "earlier trips": "travel", "profile": "users"}
        match reason.split():
            case ["You", "showed", "interest", "in", "this", "before"]:
                return "item", item_id in tokens["travel"][user_id]
            case ["You", "showed", "interest", "in", *place]:
                return "place", " ".join(place) in map(place_by_item.get, tokens["travel"][user_id])
            case ["Chosen", *_, "trips"]:
                return "trips", has_shared_token("travel", user_id, item_id)
            case ["Chosen", *_, "like", "you"]:
                return "shopping", has_shared_token("behaviour", user_id, item_id)
            case ["Popular", "with", "travellers", "from", *_]:
                return "region", has_shared_token("location", user_id, item_id)
            case ["Popular", "with", "people", "like", "you"]:
                clusters = [cluster_by_user[other] for other in visitors[item_id] - {user_id}]
                return "cluster", clusters.count(cluster_by_user[user_id]) >= MIN_USERS
            case ["Popular", "with", "travellers"]:
                return "popular", len(visitors[item_id]) + len(reviewers[item_id]) >= MIN_USERS
            case ["Suits", "your", *_]:
                return "embedding", all(tokens[stream][user_id] for name, stream in streams.items() if name in reason)
        return "other", True

    requests = [Request(user_id, k=50) for user_id in log.user_ids[:user_count]]
    return Counter(
        check_reason(pick.reason, recommendation.user_id, pick.item_id)
        for recommendation in recommend_from_log(bundle, Rules(), log, requests)
        for pick in recommendation.items
    )


def test_every_reason_is_true_of_the_synthetic_records(world_dir, log, bundle):
    counts = count_reasons(world_dir, log, bundle, 300)
    counts += count_reasons(world_dir, log, replace(bundle, scorer_weights=DEFAULT_WEIGHTS), 300)  # uses more kinds
    assert [kind for kind, is_true in counts if not is_true] == []
    assert len(counts) >= 7


@pytest.mark.slow
def test_every_reason_is_true_of_real_check_ins(real_trips_split):
    directory, bundle = real_trips_split / "earlier", Registry(real_trips_split / "models").load_live_bundle()
    counts = count_reasons(directory, EventLog.from_directory(directory), bundle, 1000)
    assert [kind for kind, is_true in counts if not is_true] == []
    assert {"item", "place", "trips", "region"} <= {kind for kind, _ in counts}


@pytest.mark.slow
@pytest.mark.parametrize(("other_count", "is_named"), [(4, False), (8, True)])
def test_the_same_trips_rest_on_at_least_five_other_users(other_count, is_named):
    events = [Travel(f"u{index}", item_id, 1_700_000_000) for index in range(other_count) for item_id in "ab"]
    events += [Travel(f"v{index}", f"c{index % 9}", 1_700_000_000) for index in range(90)]
    log = EventLog.from_records([*events, Travel("me", "a", 1_700_000_000)])
    (recommendation,) = recommend_from_log(train_model(log, TrainingSettings(epochs=1)), Rules(), log, [Request("me")])
    (reason,) = (pick.reason for pick in recommendation.items if pick.item_id == "b")
    assert ("same trips" in reason) == is_named
