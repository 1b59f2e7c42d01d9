"""Any set of reviews must train, and give finite preferences and ratings within the input's scale."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from model.algorithms.glohorec.hotel_claims import WORD_MASK_BITS
from model.errors import UserError
from model.records.record_types import Item, Review
from offline.training.glohorec.fitting import fit_glohorec
from tests.fixtures.hotels import (
    ENGLISH_WORDS,
    START_S,
    build_review_entries,
    make_planted_hotels,
    make_planted_reviews,
    rank_hotels,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]
REVIEWS = make_planted_reviews(200)


def fit_and_validate(reviews, items):
    model, ratings = fit_glohorec(reviews, items), [review.rating for review in reviews]
    predictions = model.predict_ratings(
        [review.user_id for review in reviews] + ["unknown_user"], [review.item_id for review in reviews] + ["new"]
    )
    assert ((min(ratings) <= predictions) & (predictions <= max(ratings))).all()
    assert np.isfinite(
        model.item_vectors @ model.compute_preferences(build_review_entries(reviews[0]), "Oslo", "family")
    ).all()
    assert model.item_vectors.shape == (len(model.item_ids), len(model.reasons) >> WORD_MASK_BITS)
    json.dumps(model.to_metadata(), allow_nan=False)
    return model


def test_without_text_price_still_ranks():
    model = fit_and_validate([replace(review, text=None) for review in REVIEWS], make_planted_hotels())
    top_hotels = list(
        rank_hotels(model, "Oslo", *(Review("ana", f"Lima-{aspect}-240", 4) for aspect in ENGLISH_WORDS))
    )[:2]
    assert not model.topic_words and all(hotel.endswith("-240") for hotel in top_hotels)


@pytest.mark.parametrize("missing_field", ["ts", "trip_type", "place", "price", "items"])
def test_with_a_field_missing_words_still_rank(missing_field):
    def drop_field(records):
        return [
            replace(record, **{missing_field: None}) if hasattr(record, missing_field) else record for record in records
        ]

    model = fit_and_validate(drop_field(REVIEWS), [] if missing_field == "items" else drop_field(make_planted_hotels()))
    assert "-spa-" in next(iter(rank_hotels(model, "Oslo", Review("ana", "elsewhere", 4, ENGLISH_WORDS["spa"]))))


def test_the_rating_scale_changes_only_the_ratings_units():
    star_model, percent_model = (
        fit_and_validate([replace(review, rating=review.rating * scale) for review in REVIEWS], make_planted_hotels())
        for scale in (1, 20)
    )
    pairs = [review.user_id for review in REVIEWS], [review.item_id for review in reversed(REVIEWS)]
    assert percent_model.predict_ratings(*pairs) == pytest.approx(20 * star_model.predict_ratings(*pairs), rel=1e-3)


@pytest.mark.parametrize(
    "transform",
    [
        lambda index, review: replace(review, rating=0.0),
        lambda index, review: replace(review, user_id="everyone"),
        lambda index, review: replace(review, user_id=f"once{index}"),
        lambda index, review: replace(review, item_id="Oslo-spa-60"),
        lambda index, review: replace(review, item_id=f"once{index}"),
        lambda index, review: replace(review, text=ENGLISH_WORDS["spa"] + ENGLISH_WORDS["pool"]),
        lambda index, review: replace(review, text=None, ts=None) if index % 2 else review,
    ],
    ids=[
        "one rating",
        "one user",
        "one review per user",
        "one hotel",
        "one review per hotel",
        "one text",
        "half without text or ts",
    ],
)
def test_degenerate_reviews_train(transform):
    fit_and_validate([transform(index, review) for index, review in enumerate(REVIEWS)], make_planted_hotels())


review_strategy = st.builds(
    Review,
    st.sampled_from("abcdef"),
    st.sampled_from("wxyz"),
    st.sampled_from([0.0, 1.0, 2.5, 100.0]),
    st.sampled_from([None, "", "!!", *ENGLISH_WORDS.values()]),
    st.sampled_from([None, START_S, START_S + 10**6]),
    st.sampled_from([None, "family"]),
)
hotel_strategy = st.builds(
    Item, st.sampled_from("vwxyz"), place=st.sampled_from([None, "Oslo"]), price=st.sampled_from([None, 0.0, 80.0, 1e9])
)


@settings(max_examples=60)
@given(st.lists(review_strategy, min_size=1, max_size=12), st.lists(hotel_strategy, max_size=5))
def test_a_tiny_corpus_trains(reviews, items):
    fit_and_validate(reviews, items)


def test_no_reviews_raises_a_user_error():
    with pytest.raises(UserError, match="no reviews"):
        fit_glohorec([], make_planted_hotels())
