from dataclasses import replace

import numpy as np
import pytest
import torch

from model.algorithms import lhrm
from model.artifacts import feature_schema
from model.artifacts.parameters import GLOBAL_HEAD, NEVER_GLOBAL_HEAD
from model.errors import UserError
from model.pipeline.batch import RecommendationPipeline
from model.profiles import entry_format
from model.records.record_types import Behaviour, Item, Location, Request, Review, Travel, User
from model.settings import Rules
from offline.data.cases import ACTIVE, LAPSED, NEW, find_cases
from offline.data.event_log import EventLog
from offline.inference import recommend_from_log
from offline.settings import TrainingSettings
from offline.training.embeddings.categories import count_categories, find_travel_categories
from offline.training.embeddings.tokenization import generate_token_batches
from offline.training.lhrm.examples import ExampleSet, sample_examples
from offline.training.lhrm.item_inputs import FOLD_COUNT, build_item_inputs, find_item_groups
from offline.training.lhrm.trainer import Trainer
from offline.training.pipeline import train_model
from offline.training.ranking import scorer_training
from offline.training.ranking.dataset import MAX_RELEVANT_COUNT, RankingDataset
from offline.training.statistics import item_patterns
from offline.training.statistics.item_order import ItemColumns
from offline.training.statistics.lifts import compute_cluster_lifts
from offline.training.statistics.travellers import describe_travellers
from tests.support.training_stages import run_counting_stages

START_S, DAY_S = 1_700_000_000, 86_400
FAST_SETTINGS = TrainingSettings(epochs=1, ranking="lhrm")


@pytest.fixture(scope="module")
def small_log(log):
    return replace(log.truncate_at(int(np.quantile(log.travel_events.ts, 0.15))), reviews=[])


@pytest.fixture(scope="module")
def small_bundle(small_log):
    return train_model(small_log, FAST_SETTINGS)


def build_lhrm_inputs(log, bundle, settings):
    """The items, and the arguments of `Trainer` and of its `fit`, with the tokens and clusters of `bundle`."""
    (items, columns, statistics, interactions), members = run_counting_stages(log), bundle.user_groups.members
    travellers = describe_travellers(log, columns, bundle.vocabulary, bundle.user_groups).groups
    examples = ExampleSet([sample_examples(log, columns, bundle.vocabulary, bundle.user_groups, 1, 30_000, settings)])
    folds = [find_item_groups(fold, interactions, travellers, members, settings) for fold in range(FOLD_COUNT)]
    embeddings = np.random.default_rng(0).standard_normal((len(items), settings.width), np.float32) / 5
    inputs = build_item_inputs(items, statistics, embeddings, folds, 30_000)
    cluster_lifts = compute_cluster_lifts(interactions, travellers, members, statistics)
    return items, (examples, inputs, members, statistics.popularity, settings), cluster_lifts


@pytest.mark.parametrize("form", ["tuned", "paper"])
def test_numpy_inference_equals_torch(small_log, bundle, form):
    items, arguments, cluster_lifts = build_lhrm_inputs(small_log, bundle, TrainingSettings(form=form))
    trainer = Trainer(*arguments)
    with torch.no_grad():
        for weights in trainer.network.parameters():
            weights.normal_(std=0.3)
    model = trainer.fit(1, cluster_lifts).lhrm

    (tokens,) = generate_token_batches(small_log, bundle.vocabulary, np.arange(100), entry_format.TIME_MASK)
    embeddings = lhrm.embed_users(tokens, bundle.user_groups.token_vectors)
    clusters = lhrm.find_nearest_points(bundle.user_groups.centroids, embeddings)
    side_sums = np.zeros_like(embeddings)
    for user_index in range(100):
        span = slice(*tokens.starts[user_index : user_index + 2])
        side_sums[user_index] = np.sqrt(tokens.weights[span]) @ model.side_vectors[tokens.ids[span]]
    inputs = (
        torch.from_numpy(array).to(trainer.device)
        for array in (embeddings, bundle.user_groups.members[clusters], side_sums)
    )
    expected = trainer.network.encode_users(*inputs).detach().cpu().numpy()
    assert expected.std() > 0.1
    assert lhrm.compute_user_vectors(model, bundle.user_groups, tokens, embeddings, clusters) == pytest.approx(
        expected, abs=2e-4
    )

    expected_new_items = (
        trainer.compute_item_vectors(np.arange(20), np.full(20, 2), np.full(20, -1), np.zeros(20, bool)).detach().cpu()
    )
    actual_new_items = np.array([lhrm.compute_new_item_vector(model, item) for item in items[:20]])
    assert actual_new_items == pytest.approx(expected_new_items.numpy(), abs=2e-4)


def test_served_scores_equal_the_torch_scores(bundle, log):
    pipeline = RecommendationPipeline(bundle, Rules(complement_days=0))
    profiles = pipeline.encode_profiles(log.build_profile_batch(range(20), entry_format.TIME_MASK))
    assert bundle.scorer_weights.hidden[[GLOBAL_HEAD, NEVER_GLOBAL_HEAD]].any(axis=(1, 2)).all()
    for candidates in pipeline.generate_candidates(
        profiles, pipeline.build_queries(log.user_ids[:20], profiles.profile_batch, None)
    ):
        head_index = GLOBAL_HEAD if candidates.context[feature_schema.TRAVEL_EVENT_COUNT] else NEVER_GLOBAL_HEAD
        head = scorer_training.ScorerHead(*(array[head_index] for array in bundle.scorer_weights))
        expected = scorer_training.compute_scores(
            head, torch.from_numpy(candidates.features[None]), torch.from_numpy(candidates.context[None])
        )
        assert candidates.scores == pytest.approx(expected[0].numpy(), abs=1e-3)


def test_the_filter_finds_the_planted_travel_categories(log, world):
    categories, columns = np.array(sorted(log.category_name_by_hash)), ItemColumns.from_items(log.catalogue)
    related = find_travel_categories([count_categories(log, columns, categories)], categories)
    actual = {log.category_name_by_hash[category] for category in related}
    planted = set(world.travel_categories)
    assert planted <= actual and len(actual - planted) <= 1 < len(set(log.category_name_by_hash.values()) - planted)


def test_examples_and_item_groups_do_not_leak_the_label(bundle):
    """No two users of this log interact with the same item."""
    log = EventLog.from_records(
        [
            Travel(f"u{index}", f"{index}{letter}", START_S + hour)
            for index in range(9)
            for hour, letter in enumerate("ab")
        ]
    )
    items, (_, inputs, *_), _ = build_lhrm_inputs(log, bundle, TrainingSettings())
    events = log.find_travel_events(ItemColumns.from_items(items).keys)
    for user_index, item in zip(events.user_index, events.item_index, strict=True):
        assert item not in inputs.group_items[user_index % 2] and item in inputs.group_items[1 - user_index % 2]
        assert (inputs.neighbours[user_index % 2, item] == -1).all() and inputs.neighbours[2, item, 0] >= 0

    known_item_id = bundle.items[0].item_id
    log = EventLog.from_records([Travel(f"u{index}", known_item_id, START_S) for index in range(9)])
    _, ((examples,), *_), _ = build_lhrm_inputs(log, bundle, TrainingSettings())
    assert len(examples.weights) == 9 and not examples.side_features.nnz


@pytest.mark.slow
def test_the_same_seed_gives_the_same_model(small_log, small_bundle):
    requests = [Request(user_id) for user_id in small_log.user_ids[:50]]
    models = (
        small_bundle,
        train_model(small_log, FAST_SETTINGS),
        train_model(small_log, FAST_SETTINGS.model_copy(update={"seed": 1})),
    )
    first, repeated, reseeded = (recommend_from_log(model, Rules(), small_log, requests) for model in models)
    assert first == repeated != reseeded


@pytest.mark.slow
def test_the_papers_form_learns_planted_preferences(log, world):
    bundle = train_model(log, TrainingSettings(form="paper", ranking="lhrm", epochs=4))
    topic_by_item, users = {item.item_id: item.topic for item in bundle.items}, world.users[:200]
    recommendations = recommend_from_log(bundle, Rules(k=10), log, [Request(user.user_id) for user in users])
    matches = [
        topic_by_item[pick.item_id] == user.taste
        for user, recommendation in zip(users, recommendations, strict=True)
        for pick in recommendation.items
    ]
    assert np.mean(matches) > 3 / len({user.taste for user in users})


@pytest.mark.parametrize("setting", ["location", "shopping", "user_group", "item_group", "attention"])
@pytest.mark.slow
def test_each_ablation_changes_the_model(small_log, small_bundle, setting):
    ablated = train_model(small_log, FAST_SETTINGS.model_copy(update={setting: False}))
    assert not np.array_equal(small_bundle.item_vectors, ablated.item_vectors)


@pytest.mark.slow
def test_a_request_with_a_timestamp_ranks_items_by_hour_of_day():
    hours = {"breakfast": 8, "show": 20}
    visits = [(index, item, index * DAY_S + hour * 3600) for index in range(400) for item, hour in hours.items()]
    log = EventLog.from_records(
        [Travel(f"{item} {index}", item, START_S // DAY_S * DAY_S + ts) for index, item, ts in visits]
    )
    bundle = train_model(log, TrainingSettings(epochs=1))
    for item, hour in hours.items():
        (recommendation,) = recommend_from_log(
            bundle, Rules(), log, [Request("unknown_user", ts=(START_S // DAY_S + 500) * DAY_S + hour * 3600)]
        )
        assert recommendation.items[0].item_id == item


def test_travel_distance_separates_items_with_distant_and_nearby_users(bundle):
    homes = {"airport": (35.7, 139.7), "mall": (48.5, 2.0), "unknown": None}
    records = [Item(item, lat=48.9, lon=2.4, place=item) for item in homes]
    for item, home in homes.items():
        records += [Travel(f"{item} {index}", item, START_S) for index in range(9)]
        records += [Location(f"{item} {index}", START_S, *home) for index in range(9) if home]
    items, columns, *_ = run_counting_stages(log := EventLog.from_records(records))
    travellers = describe_travellers(log, columns, bundle.vocabulary, bundle.user_groups).groups
    distances = item_patterns.compute_travel_distances(travellers.distance_sums, columns.place_codes)
    assert [item.item_id for item in items] == list(homes)
    assert distances[0] > 1 and distances[1] < -1 and distances[2] == 0


def make_ranking_dataset(feature, seed):
    """The relevant item is the candidate with the largest value of `feature`."""
    values = np.random.default_rng(seed).normal(size=(200, 30, feature_schema.FEATURE_COUNT)).astype(np.float32)
    values[:, :, feature_schema.GLOHOREC_SCORE] = 0
    values = np.take_along_axis(values, np.argsort(-values[:, :, feature])[:, :, None], axis=1)
    return RankingDataset(
        values,
        np.zeros((200, feature_schema.CONTEXT_FEATURE_COUNT), np.float32),
        np.ones((200, 30), np.float32),
        np.tile(np.eye(MAX_RELEVANT_COUNT, dtype=np.float32)[0], (200, 1)),
        np.ones(200, np.float32),
        np.arange(200),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        (feature_schema.PRICE_SIMILARITY, "learned"),
        (feature_schema.POPULARITY, "popularity"),
        (feature_schema.TREND, "trend"),
    ],
)
def test_a_learned_head_is_selected_only_if_it_beats_each_of_its_inputs(feature, expected):
    assert scorer_training.select_head(make_ranking_dataset(feature, 0), 0).name == expected


@pytest.mark.parametrize(
    "records",
    [
        [Travel("u", "a", START_S)],
        [Review("u", "a", 4)],
        [Travel(f"u{index}", "ab"[index % 2], START_S) for index in range(300)],
        [Travel("u", f"i{index % 7}", START_S + index * DAY_S) for index in range(300)],
        [Item("a"), Item("b", place="x"), Travel("u", "a", 5), Location("v", 5, geohash="w"), Behaviour("w", "s", 1)],
    ],
)
@pytest.mark.slow
def test_tiny_and_skewed_logs_train(records):
    log = EventLog.from_records(records)
    (recommendation,) = recommend_from_log(
        train_model(log, TrainingSettings()), Rules(), log, [Request("unknown_user")]
    )
    assert {pick.item_id for pick in recommendation.items} == {item.item_id for item in log.catalogue}


def test_a_log_with_no_travel_events_is_rejected():
    with pytest.raises(UserError, match="no travel events"):
        train_model(EventLog.from_records([Behaviour("u", "s", START_S), Item("a")]), TrainingSettings())


def test_a_duplicate_event_counts_once():
    events = [
        Travel("u", "a", START_S),
        Travel("v", "a", START_S),
        Travel("v", "a", START_S + 1),
        Behaviour("v", "p", START_S),
    ]
    once, twice = EventLog.from_records(events), EventLog.from_records(events * 2)
    assert (twice.entries.tolist(), twice.user_starts.tolist()) == (once.entries.tolist(), [0, 1, 4])


def test_a_deleted_user_is_excluded_from_the_training_data():
    log = EventLog.from_records(
        [Travel("u", "a", START_S), Review("u", "b", 5), User("u", deleted=True), Travel("v", "c", START_S)]
    )
    assert [item.item_id for item in log.catalogue] == ["c"] and not log.reviews


def test_cases_have_a_cold_start_status_and_a_seven_day_horizon():
    log = EventLog.from_records(
        [Travel("u", item, START_S + day * DAY_S) for day, item in [(0, "a"), (6, "b"), (7, "c"), (37, "a")]]
    )
    cases = find_cases(log)
    assert cases.status.tolist() == [NEW, ACTIVE, ACTIVE, LAPSED]
    assert [items.tolist() for items in cases.get_relevant_items(log.travel_events)] == [[0, 1], [1, 2], [2], [0]]


def test_a_recommendation_uses_only_events_and_items_up_to_its_timestamp(bundle):
    now_ms, top_item = bundle.manifest.trained_until, bundle.items[0]
    log = EventLog.from_records(
        [Travel("u", bundle.items[-1].item_id, now_ms + 10), Item(top_item.item_id, now_ms + 20, available=False)]
    )
    requests = [Request("u", ts=ts, k=500) for ts in (now_ms + 20, now_ms + 9, now_ms + 10)]
    after, before, between = recommend_from_log(bundle, Rules(), log, requests)
    assert (
        before == recommend_from_log(bundle, Rules(), EventLog.from_records([]), requests[1:2])[0]
        and before.items != between.items
    )
    assert [
        top_item.item_id in [pick.item_id for pick in recommendation.items] for recommendation in (between, after)
    ] == [True, False]
