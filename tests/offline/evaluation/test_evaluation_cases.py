"""Which cases an evaluation uses, and that its cases and metrics equal those of the external scorer."""

import importlib
from pathlib import Path

import msgspec
import polars as pl
import pytest

from model.errors import UserError
from model.records.record_types import Behaviour, Item, Request, Travel
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.data.sharded_log import ShardedLog
from offline.evaluation.labelled_requests import HoldoutPeriod
from offline.evaluation.plan import EvaluationPlan
from offline.evaluation.travel import evaluate_travel, hold_out_period
from offline.inference import recommend_from_log
from offline.settings import TrainingSettings

SHARED = Path(__file__).resolve().parents[4] / "shared"
START_S, DAY_S = 1_700_000_000, 86_400


def make_period(records, max_cases=100):
    return HoldoutPeriod.from_log(ShardedLog.from_log(EventLog.from_records(records)), START_S * 1000, 10, max_cases)


def test_a_request_precedes_its_event_and_is_labelled_with_the_next_seven_days():
    days = {"a": 0, "b": 6.9, "c": 7, "d": 37, "e": 66.9}
    items = [Item("a", place="Rome"), Item("b", place="Oslo"), Item("c", place="Oslo")]
    tasks = make_period([*items, *(Travel("u", item, START_S + day * DAY_S) for item, day in days.items())]).tasks
    open_task, destination_task = tasks["open"], tasks["destination"]
    assert open_task.requests[0].ts == (START_S - 1) * 1000
    assert open_task.relevant_items == [{"a", "b"}, {"b", "c"}, {"c"}, {"d"}, {"e"}]
    group_indices = [open_task.get_group_indices(group).tolist() for group in ("never", "lapsed", "active")]
    assert group_indices == [[0], [3], [1, 2, 4]]
    assert [request.place for request in destination_task.requests] == ["Rome", "Oslo", "Oslo"]
    assert destination_task.relevant_items == [{"a"}, {"b", "c"}, {"c"}]


def test_a_case_needs_an_earlier_shopping_event_if_the_log_has_any():
    shopping = [Behaviour("early", "tent", START_S - 5), Behaviour("late", "tent", START_S + 5)]
    holdout = make_period([*shopping, *(Travel(user, "a", START_S) for user in ("early", "late", "never"))])
    assert [request.user_id for request in holdout.tasks["open"].requests] == ["early"]
    assert holdout.no_shopping_case_count == 2 and list(holdout.tasks) == ["open"]


def test_a_large_group_is_sampled_and_a_small_one_is_kept():
    events = [Travel(f"u{index % 3}", "a", START_S + index) for index in range(50)]
    requests = make_period(events, max_cases=5).tasks["open"]
    assert (len(requests.get_group_indices("never")), len(requests.get_group_indices("active"))) == (3, 5)


def test_events_that_all_share_one_time_cannot_be_split():
    with pytest.raises(UserError, match="too close in time"):
        hold_out_period(
            ShardedLog.from_log(EventLog.from_records(Travel(f"u{index}", "a", START_S) for index in range(9))),
            0.7,
            EvaluationPlan(()),
        )


def test_the_model_trains_on_the_log_that_retrain_would_have_read_at_the_split(bundle, monkeypatch):
    records, training_logs = [Travel(f"u{index}", "a", START_S + index) for index in range(11)], []
    monkeypatch.setattr(
        "offline.training.pipeline.train_model",
        lambda log, *_: training_logs.append(log.load_users(log.shards)) or bundle,
    )
    evaluate_travel(
        ShardedLog.from_log(EventLog.from_records(records)),
        EvaluationPlan(("tripcast",)),
        TrainingSettings(),
        Rules(),
        print,
    )
    (actual,), expected = training_logs, EventLog.from_records(records[:7])
    assert actual.user_ids == expected.user_ids
    assert (actual.user_starts.tolist(), actual.entries.tolist()) == (
        expected.user_starts.tolist(),
        expected.entries.tolist(),
    )


@pytest.fixture
def run_external_scorer(monkeypatch, capsys):
    """Runs the external scorer on lists from `ranker(training_directory, data_directory, requests)`."""
    if not (SHARED / "score" / "trips.py").exists():
        pytest.skip("the external scorer is not beside the checkout")
    monkeypatch.syspath_prepend(SHARED / "score")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    scorer, metrics = importlib.import_module("trips"), {}

    def run_scorer(data_directory, ranker):
        monkeypatch.setattr(scorer, "run_tripcast", lambda *arguments: None)
        monkeypatch.setattr(
            scorer,
            "request_recommendations",
            lambda work_directory, directory, requests: ranker(work_directory / "train", directory, requests),
        )
        monkeypatch.setattr(scorer, "report_metrics", lambda scorer_metrics, targets: metrics.update(scorer_metrics))
        monkeypatch.setattr("sys.argv", ["trips.py", str(data_directory)])
        scorer.main()
        return capsys.readouterr().out, metrics

    return run_scorer


def assert_agreement(data_directory, method, stdout, metrics):
    results = evaluate_travel(
        ShardedLog.from_log(EventLog.from_directory(data_directory)),
        EvaluationPlan((method,), quick=True),
        TrainingSettings(),
        Rules(),
        print,
    )
    sizes, actual = results.sizes["open"], results.methods[method].figures
    assert stdout.startswith(f"{sizes['cold'].cases} cases, {sizes['never'].cases} of them new")
    columns = {"all": ("open", "cold"), "new": ("open", "never"), "place": ("destination", "cold")}
    assert {name: actual[task][group].ndcg.value for name, (task, group) in columns.items()} == pytest.approx(
        metrics, abs=1e-9
    )


@pytest.mark.slow
def test_the_products_metrics_equal_the_external_scorers(run_external_scorer, world_dir, bundle, monkeypatch):
    """Both use one model, so any difference comes from the cases, the requests or the arithmetic."""

    def recommend_with_bundle(training_directory, directory, requests):
        lists = recommend_from_log(
            bundle, Rules(), EventLog.from_directory(directory), msgspec.convert(requests, list[Request])
        )
        return {recommendation.request_id: [pick.item_id for pick in recommendation.items] for recommendation in lists}

    monkeypatch.setattr("offline.training.pipeline.train_model", lambda *arguments: bundle)
    assert_agreement(world_dir, "tripcast", *run_external_scorer(world_dir, recommend_with_bundle))


def test_popularity_metrics_on_real_trips_equal_the_external_scorers(run_external_scorer, shared_data):
    data_directory = shared_data / "trips"

    def recommend_most_visited(training_directory, directory, requests):
        visitors = (
            pl.read_parquet(training_directory / "travel.parquet")
            .group_by("item_id")
            .agg(visitor_count=pl.n_unique("user_id"))
        )
        items = pl.read_parquet(directory / "items.parquet").join(visitors, on="item_id", how="left")
        items = items.sort("visitor_count", "item_id", descending=[True, False], nulls_last=True)
        lists = dict(items.group_by("place").agg(pl.col("item_id").head(10)).rows())
        lists[None] = items["item_id"].head(10).to_list()
        return {request["request_id"]: lists[request.get("place")] for request in requests}

    assert_agreement(data_directory, "popularity", *run_external_scorer(data_directory, recommend_most_visited))
