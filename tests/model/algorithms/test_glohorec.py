"""Inference on a model small enough to compute manually: two hotels, two places, and the topics pool and spa."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.algorithms.glohorec.hotel_claims import WORD_MASK_BITS, HotelClaims
from model.algorithms.glohorec.hotel_features import (
    INTERCEPT,
    PLACE_MEAN,
    POPULARITY,
    PRICE,
    RATED_STAY_MEAN,
    STAY_MEAN,
    TRIP_TYPE_MEAN,
    USER_COMPONENTS,
    WORD_MEAN,
    HotelFeatures,
)
from model.algorithms.glohorec.inference import GloHoRec, format_place_context, format_trip_context, hash_user_ids
from model.profiles.entry_format import hash_item_id, hash_trip_type
from model.profiles.review_text import hash_word
from model.records.record_types import Review
from tests.fixtures.hotels import build_review_entries

POOL, SPA = 5, 6
LIDO, BATHS = sorted(["a", "b"], key=hash_item_id)


@pytest.fixture(scope="module")
def model():
    hotels, places = np.zeros((2, 2, 7), np.float32)
    hotels[0, [POPULARITY, PRICE, POOL, SPA]] = 0.5, -1, 2, -1
    hotels[1, [POPULARITY, PRICE, POOL, SPA]] = -0.5, 1, -1, 3
    places[0, [POPULARITY, PRICE]] = 2, 4
    word_keys, words = np.array([hash_word("pool"), hash_word("spa")]), np.array([[21, 0], [0, 21]], np.float32)
    keys, scale = np.array([hash_item_id(LIDO), hash_item_id(BATHS)]), np.array([3.0, 2, 1, 5])
    weights = np.zeros((3, len(USER_COMPONENTS), 7), np.float32)
    weights[0, INTERCEPT, POPULARITY], weights[0, STAY_MEAN, PRICE], weights[0, WORD_MEAN, POOL:] = 1, 2, 1
    weights[1, WORD_MEAN, SPA], weights[2, INTERCEPT, POOL] = 1, 3
    features = HotelFeatures(keys, hotels, places, np.array([0, 1]), word_keys, words, scale)
    return GloHoRec(
        item_ids=[LIDO, BATHS],
        place_names=["Lisbon", "Oslo"],
        topic_words=[["pool"], ["spa", "sauna", "steam", "robes"]],
        features=features,
        claims=HotelClaims.from_features(features),
        weights=weights,
        contexts={format_place_context("Oslo"): 1, format_trip_context(hash_trip_type("family")): 2},
        revisit_weight=-1.0,
        user_keys=hash_user_ids(["ana"]),
        user_factors=np.array([[1, 0.25, 2], [1, 0, 0]], np.float32),
        hotel_factors=np.array([[0.1, 1, -0.3], [0.5, 1, 1], [0, 1, 0]], np.float32),
        validation={},
    )


def compute_scores(model, reviews, place="Lisbon", trip_type=None):
    return (model.item_vectors @ model.compute_preferences(build_review_entries(*reviews), place, trip_type)).tolist()


def test_user_components_are_shrunk_means_of_stays_and_words(model):
    reviews = [Review("ana", LIDO, 5, "spa", trip_type="family"), Review("ana", BATHS, 2, "unheard")]
    components = model.features.compute_user_components(build_review_entries(*reviews), hash_trip_type("Family"))
    assert components[STAY_MEAN, [POOL, SPA]] == pytest.approx([(2 - 1) / 3, (-1 + 3) / 3])
    assert components[RATED_STAY_MEAN, POOL] == pytest.approx((1 * 2 + -0.5 * -1) / 3)
    assert components[TRIP_TYPE_MEAN, POOL] == pytest.approx(2 / 2)
    assert components[PLACE_MEAN, PRICE] == pytest.approx(4 / 3)
    assert components[WORD_MEAN, [POOL, SPA]] == pytest.approx([0, 21 / (1 + 20)])


def test_a_score_is_the_dot_product_of_weighted_user_components_and_hotel_features(model):
    # Weights: popularity 1; price 2 * (-1 / 2); spa 1.
    assert compute_scores(model, [Review("ana", LIDO, 3, "spa")]) == pytest.approx([0.5 + 1 - 1, -0.5 - 1 + 3])


def test_the_place_and_the_trip_type_add_to_the_weights(model):
    review = Review("ana", "unknown hotel", 3, "spa")
    assert compute_scores(model, [review], "OSLO") == pytest.approx([0.5 - 2, -0.5 + 6])
    assert compute_scores(model, [review], "Oslo", "family") == pytest.approx([0.5 - 2 + 6, -0.5 + 6 - 3])
    assert compute_scores(model, [review], "Atlantis", "pilgrimage") == pytest.approx([0.5 - 1, -0.5 + 3])


def test_without_reviews_popularity_ranks_and_without_a_place_the_places_count_too(model):
    assert compute_scores(model, []) == [0.5, -0.5]
    assert compute_scores(model, [], None) == [2.5, -0.5]


def test_a_terms_text_names_the_words_of_its_claim(model):
    terms = model.item_vectors * model.compute_preferences(
        build_review_entries(Review("ana", LIDO, 3, "spa")), "Lisbon"
    )
    price_term, spa_term = terms.argmax(1).tolist()
    assert model.reasons[price_term << WORD_MASK_BITS | 1].text == "Lower priced, which fits your past stays"
    assert [model.reasons[spa_term << WORD_MASK_BITS | claim].text for claim in (0b10, 0b1101)] == [
        "Known for sauna, which fits your reviews",
        "Known for spa, steam and robes, which fits your reviews",
    ]


def test_a_rating_outside_the_trained_scale_is_clipped(model):
    out_of_range, maximum = (
        model.features.compute_user_components(build_review_entries(Review("ana", LIDO, rating)), 0)
        for rating in (100, 5)
    )
    assert np.array_equal(out_of_range, maximum)


def test_predicted_ratings_are_clipped_and_unknown_ids_use_the_default_factors(model):
    ratings = model.predict_ratings(
        ["ana", "ana", "ana", "unknown user", "unknown user"], [LIDO, BATHS, "new", LIDO, "new"]
    )
    assert ratings == pytest.approx([3 + 2 * (0.1 + 0.25 - 0.6), 5, 3 + 2 * 0.25, 3 + 2 * 0.1, 3])
    assert model.predict_ratings([], []).shape == (0,)


def test_a_restored_model_is_the_same(model):
    """Cornac 351."""
    restored = GloHoRec.from_arrays(model.to_arrays(), json.loads(json.dumps(model.to_metadata())))
    review = Review("ana", LIDO, 4, "pool")
    assert compute_scores(restored, [review], "Oslo", "family") == compute_scores(model, [review], "Oslo", "family")
    assert restored.predict_ratings(["ana"], [LIDO]) == model.predict_ratings(["ana"], [LIDO])


@given(
    st.lists(st.tuples(st.sampled_from([LIDO, BATHS, "new"]), st.floats(0, 100), st.none() | st.text()), max_size=20)
)
def test_any_reviews_give_finite_preferences(model, review_fields):
    preferences = model.compute_preferences(
        build_review_entries(*(Review("ana", *review) for review in review_fields)), "Oslo"
    )
    assert (
        preferences.dtype == np.float32
        and preferences.shape == model.item_vectors.shape[1:]
        and np.isfinite(preferences).all()
    )
