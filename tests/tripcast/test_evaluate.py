import base64
import json
import re
import shutil
import sys

import polars as pl
import pytest

from model.errors import UserError
from offline.evaluation.plan import ABLATIONS, METHODS
from offline.settings import TrainingSettings
from offline.synthetic.events import generate_dataset
from tests.support.cli import FAST_TRAINING_ENV, run_tripcast
from tripcast.commands.evaluate import METHODS_HELP

pytestmark = pytest.mark.slow


@pytest.fixture
def data_directory(tmp_path):
    generate_dataset(directory := tmp_path / "<b>shop & co", user_count=150)
    (directory / "reviews.parquet").unlink()
    return directory


@pytest.fixture
def run_evaluate(data_directory, tmp_path):
    def run_evaluate(*arguments, **variables):
        result = run_tripcast("evaluate", "--data", data_directory, "--out", tmp_path / "out", *arguments, **variables)
        return result.stdout, json.loads((tmp_path / "out" / "report.json").read_text())

    return run_evaluate


def test_the_reports_hold_every_metric_with_its_interval_and_the_page_needs_no_other_file(run_evaluate, tmp_path):
    pytest.importorskip("matplotlib")
    stdout, report = run_evaluate("--methods", "tripcast,lhrm,popularity,no-shopping", **FAST_TRAINING_ENV)
    travel = report["travel"]
    methods = travel["methods"]
    assert {name: method["against"] for name, method in methods.items()} == {
        "tripcast": None,
        "lhrm": "tripcast",
        "tripcast no-shopping": "tripcast",
        "lhrm no-shopping": "lhrm",
        "popularity": "tripcast",
    }
    assert travel["validation_start"] < travel["start"] < travel["end"]
    for task in ("open", "destination"):
        for group in ("cold", "never", "lapsed", "active"):
            baseline_metrics, tripcast_metrics = (
                methods[name]["figures"][task][group] for name in ("popularity", "tripcast")
            )
            assert all(
                tripcast_metrics[metric]["low"] <= tripcast_metrics[metric]["value"] <= tripcast_metrics[metric]["high"]
                for metric in ("ndcg", "hit_rate", "coverage")
            )
            assert baseline_metrics["ndcg_difference"]["value"] == pytest.approx(
                baseline_metrics["ndcg"]["value"] - tripcast_metrics["ndcg"]["value"]
            )
    never_ndcg = methods["tripcast"]["figures"]["open"]["never"]["ndcg"]  # the first column
    assert re.search(rf"tripcast +{never_ndcg['value']:.3f}", stdout)

    page = (tmp_path / "out" / "report.html").read_text()
    assert f"{never_ndcg['value']:.3f} [{never_ndcg['low']:.3f}, {never_ndcg['high']:.3f}]" in page
    plots = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(plots) == 4 and all(b"<svg" in base64.b64decode(plot.partition("base64,")[2]) for plot in plots)
    assert "&lt;b&gt;shop &amp; co" in page and "<b>" not in page and "<script" not in page


def test_each_variant_trains_only_on_the_training_period_with_its_own_settings(run_evaluate, bundle, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "offline.training.pipeline.train_model", lambda log, settings: calls.append((log, settings)) or bundle
    )
    _, report = run_evaluate("--methods", "ablations,lhrm-paper", "--no-html", "--max-cases", 3)
    assert all(log.watermark < report["travel"]["start"] for log, _ in calls)
    changes = [dict(set(settings) - set(TrainingSettings())) for _, settings in calls]
    assert changes == [{}, {"form": "paper", "ranking": "lhrm"}, *ABLATIONS.values()]


def test_with_validation_nothing_of_the_test_period_is_used(run_evaluate):
    arguments = ("--methods", "popularity", "--quick", "--no-html")
    assert run_evaluate(*arguments, "--validation")[1]["travel"]["end"] < run_evaluate(*arguments)[1]["travel"]["start"]


def test_reviews_enable_the_hotel_experiments_without_travel_events(run_evaluate, data_directory, world_dir, tmp_path):
    pytest.importorskip("cornac")
    shutil.rmtree(data_directory)
    data_directory.mkdir()
    pl.read_parquet(world_dir / "reviews.parquet").head(20).write_parquet(data_directory / "reviews.parquet")
    stdout, report = run_evaluate("--quick")
    assert report["travel"] is None
    assert "there are 20" in stdout and "there are 20" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("missing_module", "arguments", "suggestion"),
    [("implicit", ["--no-html"], "other --methods"), ("matplotlib", [], "--no-html")],
)
def test_a_missing_comparison_library_is_named_before_any_training(
    run_evaluate, monkeypatch, missing_module, arguments, suggestion
):
    monkeypatch.setitem(sys.modules, missing_module, None)
    monkeypatch.setattr("offline.training.pipeline.train_model", None)
    with pytest.raises(UserError, match=f"needs {missing_module}.*`compare` extra.*{suggestion}"):
        run_evaluate(*arguments)
    assert run_evaluate("--methods", "random", "--no-html")[1]["travel"]["methods"].keys() == {"random"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--methods", "popularty"], "'popularty' is not a method"),
        (["--methods", "hotels"], "needs reviews"),
        (["--train-share", "1"], "below 1"),
    ],
)
def test_an_invalid_option_is_rejected_with_its_cause(run_evaluate, arguments, cause):
    with pytest.raises(UserError, match=cause):
        run_evaluate("--no-html", *arguments)


def test_the_help_names_every_method():
    assert set(METHODS) <= set(re.findall(r"[\w-]+", METHODS_HELP))
