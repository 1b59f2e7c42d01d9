"""Merging the results of shards gives the statistics of the whole log, and the time budget limits the rest."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from model.artifacts.feature_schema import FIRST_ITEM_FEATURE, LHRM_ITEM_BIAS
from offline.data.sharded_log import ShardedLog
from offline.settings import TrainingSettings
from offline.training import base, budget
from offline.training.base import Hyperparameters, fit_base_model
from offline.training.embeddings.graph import GraphChoice
from offline.training.statistics.sparse_rows import find_top_products, select_top_per_row


@given(st.integers(0, 1000), st.integers(1, 6))
def test_top_products_equal_those_of_the_stored_product(seed, limit):
    rng = np.random.default_rng(seed)
    left, right = (sparse.csr_array(rng.integers(3, size=shape).astype(np.float32)) for shape in ((5, 4), (4, 7)))
    excluded = rng.integers(-1, 7, 5)
    is_included = np.arange(7) != excluded[:, None]
    product, term_counts = (left @ right).toarray() * is_included, (left.sign() @ right.sign()).toarray()
    expected, top = (
        select_top_per_row(sparse.csr_array(product), limit),
        find_top_products(left, right, limit, excluded),
    )
    rows, ranks = np.nonzero(top.columns >= 0)
    assert top.columns[rows, ranks].tolist() == expected.indices.tolist()
    assert top.values[rows, ranks].tolist() == expected.data.tolist()
    assert top.term_counts[rows, ranks].tolist() == term_counts[rows, expected.indices].tolist()
    assert top.row_totals.tolist() == product.sum(axis=1).tolist()


def fit_bundle(log, shard_count, **settings):
    hyperparameters = Hyperparameters(1, GraphChoice(0, 0))
    sharded_log = ShardedLog.from_log(log, shard_count)
    return fit_base_model(sharded_log, hyperparameters, TrainingSettings(**settings)).load_value()


@pytest.fixture(scope="module")
def travel_log(log):
    return replace(log, reviews=[])


@pytest.mark.slow
def test_counted_statistics_do_not_depend_on_the_shards_or_on_the_budget(travel_log, monkeypatch):
    monkeypatch.setattr(base, "SHARDS_PER_TOKEN_BLOCK", 2)
    whole, sharded = fit_bundle(travel_log, 1, budget_minutes=1e-3), fit_bundle(travel_log, 5, budget_minutes=2e-3)
    assert whole.items == sharded.items and np.array_equal(whole.vocabulary.table, sharded.vocabulary.table)

    def list_arrays(bundle):
        item_features = np.delete(bundle.item_features, LHRM_ITEM_BIAS - FIRST_ITEM_FEATURE, axis=1)
        token_lifts, _, _, popularity_bias, seasonality = bundle.statistics
        places, place_offsets, items = bundle.segment_lifts
        matrices = token_lifts, places, items, bundle.booking_transitions[0]
        assert all(len(matrix[1]) for matrix in matrices)
        shape_width = len(bundle.items)
        dense = [sparse.csr_array(matrix[::-1], (len(matrix[0]) - 1, shape_width)).toarray() for matrix in matrices]
        return [item_features, popularity_bias, seasonality, place_offsets, *dense]

    for expected, actual in zip(list_arrays(whole), list_arrays(sharded), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def test_lhrm_gets_every_travel_event_that_the_budget_allows(travel_log, monkeypatch):
    class StopError(Exception):
        pass

    def count_examples(shards, *_):
        raise StopError(sum(shard.totals.example_count for shard in shards))

    monkeypatch.setattr(base, "fit_lhrm", count_examples)
    monkeypatch.setattr(budget, "TOKEN_SKIP_GRAM", budget.BudgetItem(1, 1))  # only to save time
    affordable_count = budget.LHRM_TRAINING.count_affordable_units(TrainingSettings(budget_minutes=0.002))
    event_count = len(travel_log.travel_events.ts)
    assert affordable_count < event_count
    for minutes, expected_count in ((0.002, affordable_count), (10, event_count)):
        with pytest.raises(StopError) as error:
            fit_bundle(travel_log, 3, budget_minutes=minutes)
        assert error.value.args[0] == pytest.approx(expected_count, abs=3)
