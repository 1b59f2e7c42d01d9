import math

import numpy as np
import pytest

from offline.evaluation.metrics import bootstrap_mean, compute_ndcg, estimate_coverage


@pytest.mark.parametrize(
    ("ranked_items", "relevant_items", "expected"),
    [
        ("abc", "a", 1.0),
        ("abc", "c", 0.5),
        ("abcd", "d", 0.0),
        ("", "a", 0.0),
        ("abc", "bz", (1 / math.log2(3)) / (1 + 1 / math.log2(3))),
        ("abc", "abcde", 1.0),
    ],
)
def test_ndcg_at_three_equals_known_values(ranked_items, relevant_items, expected):
    assert compute_ndcg([list(ranked_items)], [set(relevant_items)], 3)[0] == pytest.approx(expected)


def test_repeating_a_users_cases_does_not_narrow_the_interval():
    values, user_indices = np.random.default_rng(0).random(200), np.arange(200)
    original = bootstrap_mean(values, user_indices)
    repeated = bootstrap_mean(np.repeat(values, 10), np.repeat(user_indices, 10))
    assert (repeated.low, repeated.high) == pytest.approx((original.low, original.high))
    assert original.high - original.low == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.15)


def test_the_interval_contains_the_true_mean_in_about_95_percent_of_trials():
    rng, covered_count = np.random.default_rng(1), 0
    for _ in range(60):
        user_indices = np.repeat(np.arange(100), rng.integers(1, 6, 100))
        estimate = bootstrap_mean(rng.random(len(user_indices)) < rng.beta(2, 6, 100)[user_indices], user_indices)
        covered_count += estimate.low <= 0.25 <= estimate.high
    assert covered_count >= 52


def test_coverage_counts_each_item_once_and_its_interval_contains_the_value():
    lists = [["a", "b"], ["b", "c"], [], ["a", "d"]]
    estimate = estimate_coverage(lists, np.array([7, 8, 9, 9]), 10)
    assert estimate.low < estimate.value == 0.4 < estimate.high


def test_the_coverage_interval_has_zero_width_when_all_lists_are_equal():
    estimate = estimate_coverage([["a", "b"]] * 5, np.arange(5), 10)
    assert estimate.low == estimate.high == 0.2
