"""Validation cases, and the scorer's dataset that is built from them."""

from dataclasses import replace

import numpy as np
import pytest

from model.artifacts.parameters import EXHAUSTIVE_LIMITS, MIN_CANDIDATE_LIMITS
from model.profiles import entry_format, profile_rows
from offline.data.cases import NEW
from offline.data.sharded_log import ShardedLog
from offline.settings import TrainingSettings
from offline.training import pipeline
from offline.training.holdout import hold_out_cases
from offline.training.ranking.dataset import build_ranking_dataset

TRAVEL_KINDS = entry_format.TRIP, entry_format.BOOKING, entry_format.REVIEW


@pytest.fixture(scope="module")
def start_ts(log):
    return int(np.quantile(log.travel_events.ts, 0.7))


@pytest.fixture(scope="module")
def holdout(log, start_ts):
    return hold_out_cases(log, start_ts, entry_format.TIME_MASK, 0)


def test_stand_ins_have_no_travel_history_in_their_profiles_or_in_training(log, holdout, start_ts):
    training_log, travelled, never = holdout
    earlier_travellers = log.travel_events.user_index[log.travel_events.ts < start_ts]
    stand_ins = np.intersect1d(never.cases.user_index, earlier_travellers)
    assert len(stand_ins) > 20 and (never.cases.status == NEW).all()
    assert not np.isin(stand_ins, [*training_log.travel_events.user_index, *travelled.cases.user_index]).any()
    assert not {log.user_ids[index] for index in stand_ins} & {review.user_id for review in training_log.reviews}
    for user_index, profile_row in zip(never.cases.user_index, never.profile_batch.to_rows(), strict=True):
        kinds = entry_format.get_kind(profile_rows.get_entries(profile_row)[:, 0])
        assert user_index not in stand_ins or (len(kinds) and not np.isin(kinds, TRAVEL_KINDS).any())


def test_no_part_of_a_validation_model_is_fitted_on_its_cases(log, monkeypatch):
    class FirstModelError(Exception):
        pass

    def check_inputs(tasks, _hyperparameters, validation):
        first_case_ts = min(sample.load_value().cases.ts.min() for sample in validation)
        training_log = tasks._log.load_users(tasks._log.shards)
        assert len(training_log.user_ids) == len(log.user_ids)
        assert training_log.entry_times[entry_format.is_dated(training_log.entries[:, 0])].max() < first_case_ts
        assert max(review.ts for review in training_log.reviews) < first_case_ts
        raise FirstModelError

    monkeypatch.setattr(pipeline.BaseModelTasks, "start_embeddings", lambda _: None)
    monkeypatch.setattr(pipeline.BaseModelTasks, "start_examples", lambda _: None)
    monkeypatch.setattr(pipeline.BaseModelTasks, "start_fitting", check_inputs)
    with pytest.raises(FirstModelError):
        pipeline.train_model(ShardedLog.from_log(log, 3), TrainingSettings())


def test_a_relevant_item_that_retrieval_misses_is_not_added(bundle, holdout):
    case_counts = []
    for limits in (MIN_CANDIDATE_LIMITS, EXHAUSTIVE_LIMITS):
        model = replace(bundle, retrieval=bundle.retrieval._replace(candidate_limits=limits))
        dataset = build_ranking_dataset(model, holdout.never, with_place=False, seed=0)
        case_counts.append(len(dataset.weights))
    assert 0 < case_counts[0] < 0.9 * case_counts[1]
    # With exhaustive retrieval, the slots of a case stand for the whole catalogue.
    available_count = sum(item.available is not False for item in bundle.items)
    assert dataset.multiplicities.sum(axis=1) == pytest.approx(available_count, abs=0.01)
