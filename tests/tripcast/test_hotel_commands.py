import json
from dataclasses import replace

import pytest

from model.artifacts.registry import Registry
from model.errors import UserError
from tests.support.cli import run_tripcast


def test_rate_adds_a_rating_to_every_pair_in_order(models_dir, bundle, log, tmp_path):
    review, pairs_file, output_file = log.reviews[0], tmp_path / "pairs.csv", tmp_path / "rated.jsonl"
    pairs_file.write_text(f"user_id,item_id,note\n{review.user_id},{review.item_id},kept\n007,new,also\n")
    output = run_tripcast("rate", "--models", models_dir, "--pairs", pairs_file, "--out", output_file).output
    known, unknown = map(json.loads, output_file.read_text().splitlines())
    expected = bundle.hotel_model.predict_ratings([review.user_id], [review.item_id])[0]
    assert known == {"user_id": review.user_id, "item_id": review.item_id, "note": "kept", "rating": round(expected, 4)}
    assert unknown["user_id"] == "007" and 1 < unknown["rating"] < 5
    assert "2 ratings" in output and "1 name a hotel that the model does not know" in output


def test_features_shows_topics_hotels_and_places(models_dir):
    def run_features(*arguments):
        return run_tripcast("features", "--models", models_dir, *arguments).output.splitlines()[1:]

    assert any("sauna" in line and "massage" in line for line in run_features())
    (hotel,) = run_features("--hotel", "lisbon-pool-hotel-1", "--top", 1)
    assert "Lisbon Family Resort" in hotel and "pool" in hotel.split("Resort")[1]
    place, *hotels = run_features("--place", "lisbon")
    assert place.startswith("Lisbon") and len(hotels) == 12


def test_a_misspelt_place_is_rejected_with_a_suggestion(models_dir):
    with pytest.raises(UserError, match="no place 'lisbom'; try lisbon"):
        run_tripcast("features", "--models", models_dir, "--place", "Lisbom")


def test_rate_reports_a_model_trained_without_reviews(bundle, tmp_path):
    registry = Registry(tmp_path)
    registry.promote_version(registry.add_bundle(replace(bundle, hotel_model=None)))
    with pytest.raises(UserError, match="trained without reviews"):
        run_tripcast("rate", "--models", tmp_path, "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "out")
