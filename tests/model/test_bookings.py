"""What a list holds after a booking."""

import numpy as np
import pytest

from model.records.record_types import Item, Request, Travel
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.inference import recommend_from_log
from offline.settings import TrainingSettings
from offline.training.pipeline import train_model

pytestmark = pytest.mark.slow

START_S, DAY_S = 1_700_000_000, 86_400
NOW_S = START_S + 700 * DAY_S
PLACES = ("Paris", "Rome", "Lima", "Oslo")
ITEM_COUNTS = {"hotel": 60, "museum": 6, "spa": 6}


@pytest.fixture(scope="module")
def trained_bundle():
    """Users compare hotels and book one. A few go on to book two museums, and as many look at a spa on its own."""
    rng = np.random.default_rng(0)
    records = [
        Item(f"{place} {topic} {number}", place=place, topic=topic)
        for place in PLACES
        for topic, count in ITEM_COUNTS.items()
        for number in range(count)
    ]
    for index in range(600):
        place, ts = PLACES[index % 4], START_S + index * DAY_S
        for step, number in enumerate(rng.permutation(30)[:4]):
            records.append(Travel(f"u{index}", f"{place} hotel {number}", ts + step, "book" if step == 3 else "click"))
        for step, number in enumerate(rng.permutation(6)[:2] if index % 15 == 0 else ()):
            records.append(Travel(f"u{index}", f"{place} museum {number}", ts + 10 + step, "book"))
            records.append(Travel(f"v{index}-{step}", f"{place} spa {number}", ts))
    return train_model(EventLog.from_records(records), TrainingSettings(epochs=1))


def recommend_after(bundle, item_id, action="book", days=0, rules=None):
    log = EventLog.from_records([Travel("u", item_id, NOW_S, action)])
    (recommendation,) = recommend_from_log(bundle, rules or Rules(), log, [Request("u", ts=NOW_S + days * DAY_S + 1)])
    return [pick.item_id.rsplit(" ", 1)[0] for pick in recommendation.items]


def test_things_to_do_rank_above_other_hotels_after_a_hotel_booking(trained_bundle):
    assert recommend_after(trained_bundle, "Paris hotel 0")[:5] == ["Paris museum"] * 5


def test_a_click_or_an_old_booking_leaves_the_hotels_first(trained_bundle):
    assert recommend_after(trained_bundle, "Paris hotel 0", "click")[0] == "Paris hotel"
    assert recommend_after(trained_bundle, "Paris hotel 0", days=31)[0].endswith("hotel")
    assert recommend_after(trained_bundle, "Paris hotel 0", rules=Rules(complement_days=0))[0] == "Paris hotel"


def test_a_topic_that_users_book_repeatedly_has_no_substitutes(trained_bundle):
    topics = list(dict.fromkeys(item.topic for item in trained_bundle.items))
    is_exclusive = dict(zip(topics, trained_bundle.booking_transitions.is_exclusive[1:].tolist(), strict=True))
    assert is_exclusive == {"hotel": True, "museum": False, "spa": True}
