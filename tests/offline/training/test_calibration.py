from dataclasses import replace

import pytest

from model.artifacts import feature_schema
from model.artifacts.parameters import POPULAR, ScorerWeights
from offline.training import calibration

pytestmark = pytest.mark.slow


@pytest.fixture
def unretrievable_bundle(bundle, monkeypatch):
    """A model whose best items no source retrieves, in a catalogue that counts as large."""
    monkeypatch.setattr(calibration, "INDEX_BREAK_EVEN_ITEM_COUNT", 100)
    return replace(
        bundle,
        graph=bundle.graph._replace(shortlists=bundle.graph.shortlists[:, :20].copy()),
        scorer_weights=ScorerWeights.from_linear_weights(
            {feature_schema.POPULARITY: -1.0, feature_schema.LHRM_SCORE: -1.0}
        ),
    )


def test_calibration_reaches_the_required_list_recall_when_no_source_finds_the_best_items(unretrievable_bundle, log):
    assert calibration.calibrate_retrieval(unretrievable_bundle, log, seed=0)[1] >= 0.95


def test_calibration_reports_low_recall_instead_of_scoring_a_large_catalogue_exhaustively(
    unretrievable_bundle, log, monkeypatch
):
    monkeypatch.setattr(calibration, "MAX_POPULAR_LIMIT", 400)
    calibrated, recall = calibration.calibrate_retrieval(unretrievable_bundle, log, seed=0)
    assert recall < 0.95 and calibrated.retrieval.candidate_limits[POPULAR] == 400
