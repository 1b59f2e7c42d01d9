"""Time-decayed counts by region and attribute, as the ranking kernel serves them."""

import math
from collections import Counter

import numpy as np
import pytest

from model.artifacts import feature_schema
from model.pipeline.batch import RecommendationPipeline
from model.profiles.entry_format import TIME_MASK
from model.records.record_types import Item, Location, Request, Travel, User
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.inference import recommend_from_log
from offline.settings import TrainingSettings
from offline.training.base import Hyperparameters, fit_base_model
from offline.training.pipeline import train_model
from offline.training.statistics.segments import SegmentChoice
from tests.support.training_stages import compute_item_features

START_S, DAY_S = 1_700_000_000, 86_400
ITEMS = [Item(f"{place}{number}", place=place) for place in "abc" for number in range(3)]


def build_log(trips):
    """`trips` holds the cell, item id and day of each traveller."""
    return EventLog.from_records(
        [
            *ITEMS,
            *(Location(f"u{index}", START_S - 1, geohash=cell) for index, (cell, _, _) in enumerate(trips)),
            *(User(f"u{index}", attributes={"country": cell[0]}) for index, (cell, _, _) in enumerate(trips)),
            *(Travel(f"u{index}", item, START_S + day * DAY_S) for index, (_, item, day) in enumerate(trips)),
        ]
    )


def test_served_place_lifts_equal_the_smoothed_chain_of_decayed_counts():
    rng, cells = np.random.default_rng(0), ("u33db", "u33fb", "u09tv", "dr5ru")
    preferences = {cell: rng.dirichlet(np.ones(9)) for cell in cells}
    trips = [(cell, ITEMS[rng.choice(9, p=preferences[cell])].item_id, day) for day in range(150) for cell in cells]
    log, choice = build_log(trips), SegmentChoice(half_life_days=90, place_prior=30)
    model = fit_base_model(ShardedLog.from_log(log), Hyperparameters(1, segments=choice), TrainingSettings())
    bundle = model.load_value()

    def count_places(prefix):
        counts = Counter()
        for cell, item_id, day in trips:
            counts[item_id[0]] += cell.startswith(prefix) * 0.5 ** ((149 - day) / 90)
        return np.array([counts[place] for place in "abc"])

    shares = global_shares = count_places("") / count_places("").sum()
    for prefix in ("u", "u3", "u33", "u33d"):
        shares = (count_places(prefix) + 30 * shares) / (count_places(prefix).sum() + 30)
    country_shares = (count_places("u") + 30 * global_shares) / (count_places("u").sum() + 30)

    pipeline = RecommendationPipeline(bundle, Rules())
    profiles = pipeline.encode_profiles(log.build_profile_batch([0], TIME_MASK))
    (candidates,) = pipeline.generate_candidates(profiles, pipeline.build_queries(["u0"], profiles.profile_batch, None))
    places = ["abc".index(bundle.items[index].place) for index in candidates.items]
    for column, expected in (
        (feature_schema.REGION_PLACE_LIFT, shares),
        (feature_schema.ATTRIBUTE_PLACE_LIFT, country_shares),
    ):
        assert candidates.features[:, column] == pytest.approx(np.log(expected / global_shares)[places], abs=0.01)
    assert len(places) == 9 and np.abs(np.log(shares / global_shares)).max() > 0.2


@pytest.mark.slow
def test_a_new_user_gets_what_their_region_chose_lately():
    """Two regions have their own item in place `a`, and swap them on day 600."""
    trips = [("wtw37", "b0", day) for day in range(900)]
    trips += [
        (cell, f"a{(day >= 600) ^ index}", day) for day in range(900) for index, cell in enumerate(("u33db", "dr5ru"))
    ]
    bundle = train_model(build_log(trips), TrainingSettings(epochs=1))
    assert f"half_life_days {math.inf}" not in bundle.manifest.choices["segments"]
    new_users = EventLog.from_records(Location(cell, START_S, geohash=cell) for cell in ("u3zzz", "dr5ru", "wtw37"))
    lists = recommend_from_log(bundle, Rules(), new_users, [Request(cell) for cell in new_users.user_ids])
    assert [recommendation.items[0].item_id for recommendation in lists] == ["a1", "a0", "b0"]


def test_trends_anticipate_a_places_season():
    """Place `a` has three times the travellers from day 0 to 60 of each year. The log ends as that season begins."""
    days = range(1, 731)
    trips = [("u33db", item_id, day) for day in days for item_id in ("a0", "b0") for _ in range(5)]
    trips += [("u33db", "a0", day) for day in days if 0 < day % 365 <= 60 for _ in range(10)]
    for first_day, expected_range in ((1, (0.3, 0.8)), (400, (-0.05, 0.05))):
        item_features = compute_item_features(build_log([trip for trip in trips if trip[2] >= first_day]))
        first, second = item_features[:2, feature_schema.TREND - feature_schema.FIRST_ITEM_FEATURE]
        assert expected_range[0] < first - second < expected_range[1]
