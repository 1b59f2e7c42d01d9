"""The baselines, on logs with planted structure whose relevant items are known."""

import math

import numpy as np
import pytest
from scipy import linalg, sparse

from model.records.record_types import Behaviour, Item, Location, Travel
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.evaluation.baselines import llae
from offline.evaluation.baselines.counting import MaxCoverage, OwnTrips, Popularity, Regional
from offline.evaluation.baselines.lists import BaselineRunner
from offline.evaluation.baselines.tuning import BASELINES, run_baseline
from offline.evaluation.labelled_requests import HoldoutPeriod

START_S, DAY_S = 1_700_000_000, 86_400
CELLS = ("u33db", "wtw37", "dr5ru", "r3gx2")


def get_day_ts(day):
    return START_S + round(day * DAY_S)


def make_runner(records, start_day, k=3):
    return BaselineRunner(
        HoldoutPeriod.from_log(
            ShardedLog.from_log(EventLog.from_records(records)), get_day_ts(start_day) * 1000, k, 1000
        ),
        Rules(),
    )


def fit_popularity(runner):
    return Popularity(runner.training, math.inf, "users")


def make_visits(counts, day=0):
    return [Travel(f"{item}{index}", item, get_day_ts(day)) for item, count in counts.items() for index in range(count)]


def generate_segment_events(user_count=400):
    """Four user segments, each with its own cell, products and three trips. User `u<i>` travels once, on day i."""
    rng = np.random.default_rng(0)
    for index in range(user_count):
        segment = index % 4
        yield Location(f"u{index}", get_day_ts(index - 0.5), geohash=CELLS[segment])
        yield from (
            Behaviour(f"u{index}", f"p{segment}-{product}", get_day_ts(index - 0.5))
            for product in rng.permutation(6)[:3]
        )
        yield Travel(f"u{index}", f"t{segment}-{rng.integers(3)}", get_day_ts(index))


def run_baseline_or_skip(name, validation, test_runner):
    if BASELINES[name].REQUIRED_MODULES:
        pytest.importorskip(*BASELINES[name].REQUIRED_MODULES)
    return run_baseline(name, validation, test_runner, print)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cell-popularity", "spectral", "llae", "als"])
def test_a_personalized_baseline_finds_the_segment_of_a_user_unseen_in_training(name):
    test_runner = make_runner(generate_segment_events(), 299.2)
    hits = (
        test_runner.period.tasks["open"].compute_ndcg(run_baseline_or_skip(name, None, test_runner).lists["open"]) > 0
    )
    assert len(hits) == 100 and hits.mean() > 0.95


def test_regional_shares_are_smoothed_from_the_shortest_geohash_to_the_longest():
    homes = {"a": "u33db", "b": "u09tv", "c": "dr5ru", "new": "u33zz"}
    records = [Location(user, get_day_ts(0), geohash=cell) for user, cell in homes.items()]
    runner = make_runner([*records, *(Travel(user, user, get_day_ts(9 if user == "new" else 1)) for user in homes)], 5)
    ranker = Regional(runner.training, math.inf, prior=2, letters=2)
    expected = (np.array([1, 0, 0]) + 2 * (np.array([1, 1, 0]) + 2 / 3) / 4) / 3
    assert ranker.score_items(ranker.encode_users(runner.training)[[3]], np.arange(3))[0] == pytest.approx(expected)


def test_a_random_ranker_scores_near_chance():
    """RecBole 1559: a cold-user evaluation that scores 1.0."""
    test_runner = make_runner(generate_segment_events(1200), 200)
    hits = (
        test_runner.period.tasks["open"].compute_ndcg(run_baseline_or_skip("random", None, test_runner).lists["open"])
        > 0
    )
    assert hits.mean() == pytest.approx(3 / 12, abs=0.04)


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.slow
def test_the_target_event_and_later_ones_do_not_leak_into_any_baseline(name):
    records = list(generate_segment_events(80))
    changed = [
        Travel(record.user_id, "t0-0", record.ts)
        if isinstance(record, Travel) and record.ts >= get_day_ts(60) * 1000
        else record
        for record in records
    ]
    assert (
        run_baseline_or_skip(name, None, make_runner(records, 60)).lists
        == run_baseline_or_skip(name, None, make_runner(changed, 60)).lists
    )


@pytest.mark.parametrize("name", BASELINES)
def test_every_baseline_fills_its_lists_from_travel_events_alone(name):
    test_runner = make_runner([*make_visits({"a": 3, "b": 2, "c": 1, "d": 1}), Travel("new", "a", get_day_ts(9))], 5)
    assert len(set(run_baseline_or_skip(name, None, test_runner).lists["open"][0])) == 3


def test_own_trips_include_events_after_the_training_period():
    test_runner = make_runner(
        [*make_visits({"a": 3, "b": 2, "c": 1}), Travel("u", "c", get_day_ts(6)), Travel("u", "b", get_day_ts(50))], 5
    )
    assert test_runner.generate_lists(OwnTrips(test_runner.training, math.inf, math.inf), "open") == [
        ["a", "b", "c"],
        ["c", "a", "b"],
    ]


def test_max_coverage_skips_an_item_whose_users_are_already_covered():
    overlapping_visits = [Travel(f"a{index}", "b", get_day_ts(0)) for index in range(3)]
    test_runner = make_runner(
        [*make_visits({"a": 4, "c": 2}), *overlapping_visits, Travel("new", "a", get_day_ts(9))], 5
    )
    assert test_runner.generate_lists(fit_popularity(test_runner), "open") == [["a", "b", "c"]]
    assert test_runner.generate_lists(MaxCoverage(test_runner.training, math.inf), "open") == [["a", "c", "b"]]


def test_baselines_filter_by_place_and_exclude_withdrawn_and_booked_items():
    items = [Item(item, place="Oslo" if item == "a" else "Rome") for item in "abcde"]
    withdrawn = [Item("b", get_day_ts(7), place="Rome", available=False), Item("b", get_day_ts(10), place="Rome")]
    test_events = [
        Travel("u", "c", get_day_ts(6), "book"),
        Travel("u", "d", get_day_ts(8)),
        Travel("v", "d", get_day_ts(11)),
    ]
    test_runner = make_runner(
        [*items, *withdrawn, *make_visits({"a": 5, "b": 4, "c": 3, "d": 2, "e": 1}), *test_events], 5
    )
    assert test_runner.generate_lists(fit_popularity(test_runner), "destination") == [
        ["b", "c", "d"],
        ["d", "e"],
        ["b", "c", "d"],
    ]


def test_settings_come_from_the_validation_period_even_where_the_test_period_disagrees():
    training = [*make_visits({"old": 50}), *make_visits({"fad": 10}, day=190)]
    training += [Travel(f"v{index}", "fad", get_day_ts(201)) for index in range(10)]
    test_runner = make_runner(
        [*training, *(Travel(f"w{index}", "old", get_day_ts(211)) for index in range(10))], 210, k=1
    )
    assert run_baseline_or_skip("popularity", None, test_runner).lists["open"][0] == ["old"]
    output = run_baseline_or_skip("popularity", make_runner(training, 200, k=1), test_runner)
    assert output.lists["open"][0] == ["fad"]
    assert output.settings["open"]["never"] == "half_life=60 count=users"


def test_llae_solves_its_sylvester_equation_and_the_penalty_lowers_the_rank():
    rng = np.random.default_rng(0)
    behaviour, attributes = (rng.random((10, 40)) < 0.3).astype(float), rng.normal(size=(6, 40))
    expected = linalg.solve_sylvester(
        attributes @ attributes.T, 0.5 * behaviour @ behaviour.T, 1.5 * attributes @ behaviour.T
    )
    np.testing.assert_allclose(
        llae.solve_weights(sparse.csr_array(behaviour), attributes, 0.5, 9.0, rank=6), expected, atol=1e-9
    )
    singular_values = linalg.svdvals(llae.solve_weights(sparse.csr_array(behaviour), attributes, 0.5, 1e5, rank=2))
    assert singular_values[2] < 0.01 * singular_values[1]
