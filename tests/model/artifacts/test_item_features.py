"""An item with few or no interactions must not rank high because the scorer extrapolates."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as replace_fields

from model.artifacts import feature_schema
from model.artifacts.bundle import ARRAYS_FILE, Bundle
from model.engine import Engine
from model.profiles import entry_format
from model.records.item_fold import assign_file_arrivals
from model.records.record_types import Item
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings
from offline.training.pipeline import train_model
from tests.fixtures.bundles import RELEASE_BUNDLE, read_arrays, write_arrays

PLACE_POPULARITY, SHARE_OF_PLACE, REPEAT_RATE = (
    column - feature_schema.FIRST_ITEM_FEATURE
    for column in (feature_schema.PLACE_POPULARITY, feature_schema.SHARE_OF_PLACE, feature_schema.REPEAT_RATE)
)
USER_COUNT = 500


def get_recommended_ids(engine, log):
    rows = log.build_profile_rows(range(USER_COUNT), entry_format.TIME_MASK)
    recommendations = engine.recommend(log.user_ids[:USER_COUNT], rows, exhaustive=True)
    return np.array([[pick.item_id for pick in recommendation.items] for recommendation in recommendations])


def get_last_item_scores(bundle, log, column, value):
    item_features = bundle.item_features.copy()
    item_features[-1, column] = value
    engine = Engine(replace(bundle, item_features=item_features), Rules(k=500, booked_days=0))
    engine.catalogue.upsert_items(replace_fields(item, available=False) for item in bundle.items[:-1])
    return [
        recommendation.items[0].score
        for recommendation in engine.recommend(
            log.user_ids[:20], log.build_profile_rows(range(20), entry_format.TIME_MASK)
        )
    ]


@pytest.mark.slow
def test_unclicked_items_in_the_training_data_rarely_rank_at_the_top(log):
    unclicked = [
        replace_fields(item, item_id=f"unclicked {index}", place=f"unique {index}" if index % 2 else item.place)
        for index, item in enumerate(item for item in log.items if item.topic != "hotel")
    ]
    bundle = train_model(
        replace(log, items=assign_file_arrivals([*log.items, *unclicked, Item("unclicked")])),
        TrainingSettings(epochs=3),
    )
    is_unclicked = np.char.startswith(get_recommended_ids(Engine(bundle, Rules()), log), "unclicked")
    assert bundle.manifest.choices["open_blend"] == "learned"
    # They are a third of the catalogue.
    assert is_unclicked[:, 0].mean() < 0.02 and is_unclicked.mean() < 0.1


@pytest.mark.parametrize(("column", "outlier"), [(PLACE_POPULARITY, -8), (SHARE_OF_PLACE, 5), (REPEAT_RATE, 5)])
def test_a_feature_outside_the_trained_range_has_no_further_effect(bundle, log, column, outlier):
    scores, extreme_scores = (get_last_item_scores(bundle, log, column, value) for value in (outlier, 10 * outlier))
    assert scores == extreme_scores != get_last_item_scores(bundle, log, column, -outlier)


@pytest.mark.parametrize("added", ["before training", "after training"])
def test_an_unclicked_item_in_a_unique_place_is_not_first_with_a_release_bundle(release_bundle_directory, added):
    # The features that training gives such an item. It is the last item, as it has no clicks.
    arrays = read_arrays(release_bundle_directory, ARRAYS_FILE)
    arrays["item_signals"][-1, [PLACE_POPULARITY, SHARE_OF_PLACE]] = -7.2, -2.3
    write_arrays(release_bundle_directory, ARRAYS_FILE, arrays)
    engine = Engine(Bundle.load(release_bundle_directory), Rules(new_item_share=1))
    item_id = engine.bundle.items[-1].item_id
    if added == "after training":
        engine.catalogue.upsert_items([Item(item_id := "new", topic="beach", place="Atlantis")])
    log = EventLog.from_directory(RELEASE_BUNDLE.parents[1] / "archive")
    recommendations = engine.recommend(
        log.user_ids, log.build_profile_rows(range(len(log.user_ids)), entry_format.TIME_MASK), exhaustive=True
    )
    assert item_id not in [recommendation.items[0].item_id for recommendation in recommendations]


def test_a_new_item_does_not_inherit_the_features_of_an_unrelated_item(bundle, log):
    item_features = bundle.item_features.copy()
    item_features[-1, PLACE_POPULARITY] = -8
    scores = []
    for model in (bundle, replace(bundle, item_features=item_features)):
        engine = Engine(model, Rules(new_item_share=1))
        engine.catalogue.upsert_items([replace_fields(bundle.items[0], item_id="new")])
        recommendations = engine.recommend(log.user_ids[:20], log.build_profile_rows(range(20), entry_format.TIME_MASK))
        scores.append(
            [pick.score for recommendation in recommendations for pick in recommendation.items if pick.item_id == "new"]
        )
    assert len(scores[0]) == 20 and scores[0] == scores[1]


@pytest.mark.parametrize("changes", [{}, {"place": "Atlantis"}, dict.fromkeys(["place", "lat", "lon", "price"])])
def test_a_new_copy_of_the_most_popular_item_is_rarely_first(bundle, log, changes):
    engine = Engine(bundle, Rules(new_item_share=1))
    engine.catalogue.upsert_items([replace_fields(bundle.items[0], item_id="new", **changes)])
    is_new = get_recommended_ids(engine, log) == "new"
    assert is_new.any(axis=1).all() and is_new[:, 0].mean() < 0.01
