import json

import numpy as np
import pytest
from msgspec.structs import replace

from model.records.record_types import Item, Review
from offline.evaluation.hotels import experiments, report
from offline.evaluation.hotels.held_out import ReviewSplit
from offline.evaluation.hotels.methods import GLOHOREC, METHODS, FittedModel, HotelMethod
from offline.training.glohorec.corpus import Corpus
from tests.fixtures.hotels import make_planted_hotels, make_planted_reviews


@pytest.fixture(scope="module")
def result():
    pytest.importorskip("cornac")
    return json.loads(
        json.dumps(
            experiments.run_experiments(make_planted_reviews(160), make_planted_hotels(), quick=True), allow_nan=False
        )
    )


@pytest.mark.slow
def test_every_method_is_scored_on_five_folds_and_glohorec_beats_popularity(result):
    rows = {row["method"]: row for row in result["figures"]}
    assert rows.keys() == METHODS.keys()
    assert all({len(row["rmse"]), len(row["precision"])} - {0} == {5} for row in result["figures"])
    assert np.mean(rows[GLOHOREC]["precision"]) > 1.2 * np.mean(rows["popularity"]["precision"])


@pytest.mark.slow
def test_hotels_that_share_a_users_features_have_higher_lift(result):
    assert result["overlap"][0]["lift"] < 1 < result["overlap"][1]["lift"]


@pytest.mark.slow
def test_the_report_has_a_row_for_each_method_and_both_plots(result):
    metrics_section, overlap_section, settings_section = report.build_sections(result)
    assert len(metrics_section.table) == 1 + len(result["figures"])
    assert [len(axes.lines) for axes in metrics_section.figure.axes] == [8, 9]
    assert len(overlap_section.figure.axes) == 2 and "HFT" in dict(settings_section.table)


@pytest.mark.slow
def test_reviews_without_text_skip_the_text_experiments():
    pytest.importorskip("cornac")
    result = experiments.run_experiments(
        [replace(review, text=None) for review in make_planted_reviews(25)], [], quick=True
    )
    assert {row["method"] for row in result["figures"] if not row["rmse"]} == {"HFT", "BPR-MF", "popularity"}
    assert len(report.build_sections(result)) == 2


def test_too_few_reviews_skip_the_experiments_and_report_the_count():
    (section,) = report.build_sections(experiments.run_experiments(make_planted_reviews(3), make_planted_hotels()))
    assert "there are 9" in section.text


@pytest.fixture
def split():
    """Ana reviewed h0; h1 and h7 are held out. Bo's ratings set the scale."""
    reviews = [("ana", "h0", 3), ("ana", "h1", 5), ("ana", "h7", 1), ("bo", "h0", 1), ("bo", "h2", 5)]
    corpus = Corpus.from_reviews(
        [Review(*fields) for fields in reviews], [Item(f"h{index}", place="Oslo") for index in range(8)]
    )
    return ReviewSplit(corpus, np.array([False, True, True, False, False]))


def test_rmse_and_precision_equal_known_values(split):
    hotel_numbers = np.array([int(hotel.item_id[1]) for hotel in split.train.hotels])
    model = FittedModel(
        lambda user_indices, hotel_indices: np.full(len(user_indices), 9.0),
        lambda user, hotel_indices: -hotel_numbers[hotel_indices],
    )
    assert split.compute_metrics(model) == pytest.approx({"rmse": np.sqrt((0 + 16) / 2), "precision": 1 / 5})
    assert sorted(hotel_numbers[split.visits[0].candidates]) == list(range(1, 8))


def test_tuning_selects_the_best_value_and_never_a_diverged_fit(split):
    def fit_constant(corpus, feature_count, rating):
        return FittedModel(lambda user_indices, hotel_indices: np.full(len(user_indices), rating), None)

    assert experiments.tune_settings(HotelMethod(fit_constant, {"rating": (np.nan, 1.0, 3.0, 5.0)}), split, 4) == {
        "rating": 3.0
    }
