"""Dismissals and cancellations, in lists and in training."""

from itertools import permutations

import numpy as np
import pytest

from model.artifacts.registry import Registry
from model.engine import Engine
from model.profiles import entry_format
from model.records.record_types import Item, Request, Travel, User
from model.settings import Rules
from offline.data.event_log import EventLog
from tests.fixtures.bundles import RELEASE_BUNDLE
from tests.model.profiles.test_profile_rows import merge_events
from tests.support.training_stages import compute_item_features


@pytest.fixture(scope="module")
def engine():
    return Engine(Registry(RELEASE_BUNDLE.parent).load_live_bundle(), Rules())


@pytest.fixture
def recommend_after(engine):
    """The ids and scores that follow these actions on the top item, which must be equal in every order of arrival."""
    item_id, now_s = engine.recommend(["u"], [None])[0].items[0].item_id, engine.bundle.manifest.trained_until // 1000

    def recommend(*actions):
        events = [Travel("u", item_id, now_s - 86_400 * (9 - index), action) for index, action in enumerate(actions)]
        (row,) = {merge_events([], *([event] for event in order)) for order in permutations(events)}
        picks = engine.recommend(["u"], [row], [Request("u", k=50)])[0].items
        return item_id in [pick.item_id for pick in picks], [(pick.item_id, pick.score) for pick in picks]

    return recommend


def test_a_dismissed_item_stays_out_and_its_earlier_clicks_do_not_count(recommend_after):
    assert recommend_after("click")[0]
    assert not any(
        recommend_after(*actions)[0] for actions in (["dismiss"], ["dismiss", "click"], ["dismiss", "cancel"])
    )
    assert recommend_after("click", "fav", "dismiss") == recommend_after("dismiss")


def test_a_cancellation_undoes_only_earlier_bookings(recommend_after):
    assert recommend_after("book", "book", "cancel") == recommend_after()
    assert recommend_after("click", "book", "cancel") == recommend_after("click")
    assert not recommend_after("book", "cancel", "book")[0] and not recommend_after("book", "dismiss", "cancel")[0]


def test_a_dismissal_outlives_later_events_but_not_a_deletion():
    dismissals = [Travel("u", str(index), 1_700_000_000 + index, "dismiss") for index in range(300)]
    row = merge_events(dismissals, [Travel("u", str(index), 1_700_001_000 + index) for index in range(300)])
    assert row.count(entry_format.hash_item_id("0").to_bytes(8, "little")) == 1
    assert merge_events([User("u", 1_800_000_000, deleted=True)], row=row) == merge_events(
        [User("u", 1_800_000_000, deleted=True)]
    )


def test_training_drops_retracted_events_and_demotes_rejected_items():
    records = [Item(item_id) for item_id in "abc"]
    records += [Travel(f"{item_id}{index}", item_id, 10, "book") for item_id in "ab" for index in range(15)]
    records += [Travel(f"v{index}", "a", 10, "dismiss") for index in range(20)]
    records += [Travel("w", "c", ts, action) for ts, action in enumerate(["click", "book", "dismiss", "cancel"])]
    log = EventLog.from_records(records)
    assert np.bincount(log.travel_events.item_index, minlength=3).tolist() == [15, 15, 0]
    popularity = compute_item_features(log)[:, 0]
    assert popularity[0] - popularity[1] == pytest.approx(np.log(1 / 2))
