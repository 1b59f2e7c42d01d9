"""Events from a device with a fast clock must not advance a model's watermark."""

import time

import numpy as np
import pytest

from model.artifacts import feature_schema
from model.artifacts.bundle import Bundle
from model.engine import Engine
from model.records.record_types import Location, Travel
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings
from offline.training.pipeline import train_model
from tests.fixtures.bundles import edit_manifest
from tests.support.training_stages import compute_item_features

HOUR_S, DAY_S = 3_600, 86_400


def make_events(end_ts, user_count=500, interval_s=600):
    return [Travel(f"u{index}", f"item{index // 50}", end_ts - index * interval_s) for index in range(user_count)]


@pytest.mark.parametrize("user_count", [3, 500])
def test_an_event_dated_in_the_future_does_not_move_the_watermark(user_count):
    now_s = int(time.time())
    log = EventLog.from_records(
        [*make_events(now_s - 60, user_count), Location("fast", now_s + 20 * HOUR_S, geohash="u33db")]
    )
    assert train_model(log, TrainingSettings(epochs=1, ranking="lhrm")).manifest.trained_until == (now_s - 60) * 1000


def test_a_few_users_far_ahead_of_the_rest_do_not_move_the_watermark_once_their_time_has_passed():
    end_ts = int(time.time()) - 30 * DAY_S
    outliers = [
        Travel(f"u{index}", "item0", end_ts + (index + 1) * DAY_S + second)
        for index in range(3)
        for second in range(50)
    ]
    assert EventLog.from_records([*make_events(end_ts), *outliers]).watermark == (end_ts - 3 * 600) * 1000


@pytest.mark.parametrize("interval_s", [1, 5 * DAY_S])
def test_dense_and_sparse_logs_keep_their_last_event_as_the_watermark(interval_s):
    assert EventLog.from_records(make_events(1_700_000_000, interval_s=interval_s)).watermark == 1_700_000_000_000


def test_traffic_that_resumes_after_a_gap_moves_the_watermark():
    resumed = [Travel(f"new{index}", "item0", 1_701_000_000 - index) for index in range(20)]
    assert EventLog.from_records([*make_events(1_700_000_000), *resumed]).watermark == 1_701_000_000_000


def test_an_outlier_does_not_age_the_other_events_in_the_trend():
    def get_trend_range(events):
        item_features = compute_item_features(EventLog.from_records(events))
        return np.ptp(item_features[:, feature_schema.TREND - feature_schema.FIRST_ITEM_FEATURE])

    events = make_events(1_600_000_000, interval_s=6 * HOUR_S)
    with_outlier = [*events, Travel("fast", "item0", 1_600_000_000 + 900 * DAY_S)]
    assert get_trend_range(with_outlier) == pytest.approx(get_trend_range(events), abs=0.1)


def test_a_stored_watermark_after_the_training_time_does_not_date_lists(release_bundle_directory):
    created_ms = Bundle.load(release_bundle_directory).manifest.created
    edit_manifest(release_bundle_directory, trained_until=created_ms + 20 * HOUR_S * 1000)
    (recommendation,) = Engine(Bundle.load(release_bundle_directory), Rules()).recommend(["u"], [None])
    assert recommendation.as_of == created_ms
