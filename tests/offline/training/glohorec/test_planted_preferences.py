"""Training recovers planted preferences, and finds none in random data."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from model.algorithms.glohorec.hotel_features import STAY_MEAN
from model.records.record_types import Item, Review
from offline.training.glohorec.choices import build_profile_entries
from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.fitting import fit_glohorec
from tests.fixtures.hotels import (
    ASPECTS,
    CHINESE_WORDS,
    ENGLISH_WORDS,
    START_S,
    build_review_entries,
    make_planted_hotels,
    make_planted_reviews,
    rank_hotels,
)

pytestmark = pytest.mark.slow

UNREVIEWED_HOTELS = [Item(f"Oslo-new-{price}", topic="hotel", place="Oslo", price=price) for price in (60, 240)]


@pytest.fixture(scope="module")
def model():
    return fit_glohorec(
        make_planted_reviews(),
        [*make_planted_hotels(), *UNREVIEWED_HOTELS, Item("Oslo-cruise", topic="trip", place="Oslo")],
    )


def make_review(text, hotel="unknown", rating=3):
    return Review("new_user", hotel, rating, text)


@pytest.mark.parametrize("aspect", ASPECTS)
def test_review_words_from_one_place_rank_hotels_in_another(model, aspect):
    top_hotels = list(rank_hotels(model, "Oslo", make_review(ENGLISH_WORDS[aspect])))[:3]
    assert {hotel.split("-")[1] for hotel in top_hotels} == {aspect}


def test_the_top_topic_of_a_hotel_is_its_planted_aspect(model):
    for hotel in make_planted_hotels():
        (topic,) = model.find_hotel_topics(model.item_ids.index(hotel.item_id), 1)
        assert set(model.topic_words[topic][:3]) <= set(ENGLISH_WORDS[hotel.item_id.split("-")[1]].split())


@pytest.mark.parametrize(("price", "other_price"), [(60, 240), (240, 60)])
def test_price_preference_transfers_to_reviewed_and_unreviewed_hotels(model, price, other_price):
    logits = rank_hotels(model, "Oslo", *(make_review(None, f"{place}-spa-{price}") for place in ("Lima", "Kyoto")))
    assert logits[f"Oslo-spa-{price}"] > logits[f"Oslo-spa-{other_price}"] + 0.5
    assert logits[f"Oslo-new-{price}"] > logits[f"Oslo-new-{other_price}"] + 0.5
    assert "Oslo-cruise" not in model.item_ids


def test_a_hotel_that_matches_the_users_aspect_is_rated_higher(model):
    users = [f"user{index}" for index in range(0, 600, len(ASPECTS))]
    matched, unmatched = (
        model.predict_ratings(users, [f"Oslo-{aspect}-120"] * len(users)).mean() for aspect in ASPECTS[:2]
    )
    assert matched > unmatched + 0.3
    assert model.validation["rmse_model"] < model.validation["rmse_biases"]


def test_weights_vary_with_the_trip_type():
    def compute_utility(user_aspect, budget, place, trip_type, aspect, price):
        return 2.0 * ((trip_type, aspect) in {("business", "work"), ("family", "pool")})

    model = fit_glohorec(make_planted_reviews(utility=compute_utility), make_planted_hotels())
    top_aspects = {
        trip_type: next(iter(rank_hotels(model, "Oslo", trip_type=trip_type))).split("-")[1]
        for trip_type in ("business", "family")
    }
    assert top_aspects == {"business": "work", "family": "pool"}


def test_personal_weights_vary_with_the_place():
    def compute_utility(user_aspect, budget, place, trip_type, aspect, price):
        return 3.0 * (aspect == user_aspect if place in ("Oslo", "Lima") else price == budget)

    model = fit_glohorec(make_planted_reviews(1000, compute_utility), make_planted_hotels())
    gains = {}
    for place in ("Oslo", "Kyoto"):
        logits, default_logits = rank_hotels(model, place, make_review(ENGLISH_WORDS["spa"])), rank_hotels(model, place)
        gains[place] = logits[f"{place}-spa-120"] - default_logits[f"{place}-spa-120"]
    assert gains["Oslo"] > 0.5 + gains["Kyoto"]


def test_chinese_reviews_with_no_spaces_train_and_serve():
    model = fit_glohorec(make_planted_reviews(300, words=CHINESE_WORDS, separator="和"), make_planted_hotels())
    assert "-spa-" in next(iter(rank_hotels(model, "Oslo", make_review("我最喜欢温泉和按摩还有桑拿让人放松"))))


def test_complaint_words_and_local_words_are_excluded_from_topics():
    def add_place_and_complaint(review):
        return replace(review, text=f"{review.text} {review.item_id.split('-')[0]}" + " filthy" * (review.rating < 3))

    model = fit_glohorec(
        [add_place_and_complaint(review) for review in make_planted_reviews(300)], make_planted_hotels()
    )
    words = {word for topic in model.topic_words for word in topic}
    assert "sauna" in words and words.isdisjoint({"filthy", "oslo", "lima"})


def test_on_random_data_the_model_reduces_to_popularity_and_the_mean_rating():
    reviews, rng = make_planted_reviews(), np.random.default_rng(0)
    permutation, ratings = rng.permutation(len(reviews)), rng.integers(1, 6, len(reviews))
    random_reviews = [
        replace(review, item_id=reviews[other_index].item_id, rating=float(rating))
        for review, other_index, rating in zip(reviews, permutation, ratings, strict=True)
    ]
    model = fit_glohorec(random_reviews, make_planted_hotels())
    assert model.validation["detail_penalty"] is model.validation["place_penalty"] is None
    personal_logits, default_logits = rank_hotels(model, "Oslo", *random_reviews[:3]), rank_hotels(model, "Oslo")
    assert max(abs(personal_logits[hotel] - default_logits[hotel]) for hotel in default_logits) < 0.1
    assert (
        model.predict_ratings(
            [review.user_id for review in random_reviews], [review.item_id for review in random_reviews]
        ).std()
        < 0.1 * ratings.std()
    )


@pytest.mark.parametrize("is_revisit", [False, True])
def test_the_sign_of_the_revisit_weight_is_learned(is_revisit):
    reviews = make_planted_reviews(200)[::3]
    next_price = {"60": "120", "120": "240", "240": "60"}
    hotels = [
        review.item_id
        if is_revisit
        else f"{review.item_id.rpartition('-')[0]}-{next_price[review.item_id.split('-')[2]]}"
        for review in reviews
    ]
    later_reviews = [
        Review(review.user_id, hotel, 4, None, review.ts + 10**9) for review, hotel in zip(reviews, hotels, strict=True)
    ]
    revisit_weight = fit_glohorec(reviews + later_reviews, make_planted_hotels()).revisit_weight
    assert revisit_weight > 1 if is_revisit else revisit_weight < -1


def test_training_profiles_equal_serving_profiles():
    texts = [" ".join(f"w{chr(97 + index)}{chr(97 + word_index)}x" for word_index in range(20)) for index in range(25)]
    reviews = [Review("ana", f"hotel{index}", 4, text, START_S + 86_400 * index) for index, text in enumerate(texts)]
    histories = build_profile_entries(Corpus.from_reviews(reviews[::-1], []), np.zeros(3, int), np.array([0, 2, 24]))
    assert [entries.tolist() for entries in histories] == [
        build_review_entries(*reviews[:end]).tolist() for end in (0, 2, 24)
    ]


def test_the_same_reviews_give_the_same_model_even_if_delivered_twice():
    reviews = make_planted_reviews(200)
    once, twice = fit_glohorec(reviews, make_planted_hotels()), fit_glohorec(reviews * 2, make_planted_hotels()[::-1])
    assert once.weights[0, STAY_MEAN].any() and once.to_metadata() == twice.to_metadata()
    assert all(np.array_equal(array, twice.to_arrays()[name]) for name, array in once.to_arrays().items())


def test_a_model_stores_no_user_id(model):
    assert "user1" not in json.dumps(model.to_metadata())
    assert not any(b"user1" in array.tobytes() for array in model.to_arrays().values())
