"""The A/B test report, from archives with a planted difference between the arms."""

import numpy as np
import polars as pl
import pytest

from model.artifacts.registry import ModelPointer, is_in_challenger_arm
from model.errors import UserError
from offline.data.data_directory import DataDirectory
from offline.nightly.ab_test import compare_arms

SINCE_TS = 1_700_000_000_000
POINTER = ModelPointer(live="old", challenger="new", share=0.5, since=SINCE_TS)
USER_IDS = [f"u{index}" for index in range(2000)]
CLICK_RATE, CLICK_COUNT = "share of users who clicked a listed item", "clicks on listed items per user"


def make_list_row(user_id, offset_ms, *item_ids):
    model = "new" if is_in_challenger_arm(user_id, POINTER) else "old"
    return {
        "user_id": user_id,
        "model": model,
        "sequence": offset_ms,
        "published": SINCE_TS + offset_ms,
        "item_ids": list(item_ids),
    }


def write_archive(directory, lists, clicks):
    (directory / "recommendations").mkdir()
    pl.DataFrame(lists).write_parquet(directory / "recommendations" / "2023-11-14.0.parquet")
    if clicks:
        rows = [
            {"user_id": user_id, "item_id": item_id, "ts": SINCE_TS + offset_ms}
            for user_id, offset_ms, item_id in clicks
        ]
        pl.DataFrame(rows).write_parquet(directory / "travel.parquet")
    return DataDirectory(directory)


@pytest.mark.parametrize("lift", [0.0, 0.1])
def test_the_interval_contains_a_planted_lift_and_excludes_zero_only_if_there_is_one(tmp_path, lift):
    rng = np.random.default_rng(0)
    clicks = [
        (user_id, 20, "a") for user_id in USER_IDS if rng.random() < 0.2 + lift * is_in_challenger_arm(user_id, POINTER)
    ]
    result = compare_arms(
        write_archive(tmp_path, [make_list_row(user_id, 10, "a") for user_id in USER_IDS], clicks), POINTER
    )
    difference = result.metrics[CLICK_RATE].difference
    assert difference.low < lift < difference.high
    assert (difference.low > 0) == (lift > 0)
    assert result.live.user_count + result.challenger.user_count == len(USER_IDS)
    assert (result.live.challenger_list_count, result.challenger.challenger_list_count) == (
        0,
        result.challenger.list_count,
    )


def test_a_click_counts_for_the_last_list_of_any_placement(tmp_path):
    clicks = [(user_id, 20, item_id) for user_id in USER_IDS for item_id in ("a", "replaced", "b")]
    data = write_archive(tmp_path, [make_list_row(user_id, 10, "a") for user_id in USER_IDS], clicks)
    placement_rows = [
        make_list_row(user_id, offset_ms, item_id) | {"placement": "email"}
        for user_id in USER_IDS
        for offset_ms, item_id in ((11, "replaced"), (12, "b"))
    ]
    pl.DataFrame(placement_rows).write_parquet(tmp_path / "recommendations" / "2023-11-14.1.parquet")
    metrics = compare_arms(data, POINTER).metrics
    assert (metrics[CLICK_COUNT].live.value, metrics["travel events per user"].live.value) == (2, 3)


def test_a_click_counts_once_and_only_for_the_list_that_last_preceded_it(tmp_path):
    lists = [
        row
        for user_id in USER_IDS[:20]
        for row in (make_list_row(user_id, -5, "z"), make_list_row(user_id, 10, "a"), make_list_row(user_id, 30, "b"))
    ]
    events_per_user = [(5, "z"), (20, "a"), (20, "a"), (25, "b"), (40, "a"), (45, "b")]
    clicks = [
        (user_id, offset_ms, item_id)
        for user_id in [*USER_IDS[:20], "never listed"]
        for offset_ms, item_id in events_per_user
    ]
    metrics = compare_arms(write_archive(tmp_path, lists, clicks), POINTER).metrics
    assert metrics[CLICK_COUNT].live.value == metrics[CLICK_COUNT].challenger.value == 2
    assert metrics["travel events per user"].live.value == 4


def test_metrics_are_zero_without_clicks(tmp_path):
    result = compare_arms(
        write_archive(tmp_path, [make_list_row(user_id, 10, "a") for user_id in USER_IDS[:20]], []), POINTER
    )
    assert {metric.difference.high for metric in result.metrics.values()} == {0}


def test_errors_name_the_missing_input(tmp_path):
    with pytest.raises(UserError, match="no challenger is set"):
        compare_arms(DataDirectory(tmp_path), ModelPointer(live="old"))
    with pytest.raises(UserError, match="no published lists"):
        compare_arms(DataDirectory(tmp_path), POINTER)
    with pytest.raises(UserError, match="too few users"):
        compare_arms(write_archive(tmp_path, [make_list_row("u1", 10, "a")], []), POINTER)
