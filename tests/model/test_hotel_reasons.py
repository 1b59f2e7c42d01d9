"""Every hotel reason that the engine serves is checked against the raw reviews and items."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as replace_fields

from model.algorithms.glohorec.hotel_features import INTERCEPT, STAY_MEAN, WORD_MEAN
from model.engine import Engine
from model.profiles.entry_format import TIME_MASK
from model.records.record_types import Item, Request, Review
from model.settings import Rules
from offline.data.event_log import EventLog
from tests.support.hotel_reason_audit import CHECK_BY_TEXT, PERSONAL_SUFFIX, HotelReasonAudit

BRANDS = (
    "marriott hilton hyatt sheraton westin ritz carlton seasons mandarin radisson starwood fairmont embassy regency"
)


def recommend_hotels(engine, log, user_count, k=5):
    """Most requests name a place."""
    user_ids, places = log.user_ids[:user_count], [*engine.bundle.hotel_model.place_names, None]
    requests = [Request(user_id, place=places[index % len(places)], k=k) for index, user_id in enumerate(user_ids)]
    return engine.recommend(user_ids, log.build_profile_rows(range(len(user_ids)), TIME_MASK), requests)


def build_single_term_engine(bundle, component, feature, weight):
    """An engine whose GloHoRec has one weight, so that its term is the largest whether or not its text is true."""
    weights = np.zeros_like(bundle.hotel_model.weights)
    weights[0, component, feature] = weight
    return Engine(replace(bundle, hotel_model=replace(bundle.hotel_model, weights=weights)), Rules())


def get_faults(results):
    return {key: count for key, count in results.items() if key[1]}


def change_prices(hotels):
    factors = np.random.default_rng(0).choice([0.3, 1, 3], len(hotels)).tolist()
    return [
        replace_fields(hotel, price=hotel.price and hotel.price * factor)
        for hotel, factor in zip(hotels, factors, strict=True)
    ]


@pytest.mark.slow
def test_each_kind_of_reason_is_true_whatever_the_weights(review_bundle, review_log):
    audit, kinds = HotelReasonAudit(review_log.reviews, review_log.catalogue, ["hyatt"]), set()
    for component in (INTERCEPT, STAY_MEAN, WORD_MEAN):
        for feature in (*range(5), slice(5, None)):
            for weight in (3, -3):
                engine = build_single_term_engine(review_bundle, component, feature, weight)
                results = audit.count_results(recommend_hotels(engine, review_log, 100, k=12))
                assert not get_faults(results), (component, feature, weight)
                kinds |= {kind.removesuffix(PERSONAL_SUFFIX) for kind, _ in results}
    word_kinds = {"Known for ...", "Known for ..., which fits your reviews", "Less about ..., which fits your reviews"}
    assert kinds == {*CHECK_BY_TEXT, *word_kinds}


@pytest.mark.parametrize("change", ["prices", "missing prices", "withdrawals", "new hotels"])
def test_price_reasons_follow_the_live_catalogue(review_bundle, review_log, change):
    hotels = review_log.catalogue
    updates = {
        "prices": change_prices(hotels),
        "missing prices": [replace_fields(hotel, price=None) for hotel in hotels[::2]],
        "withdrawals": [replace_fields(hotel, available=False) for hotel in hotels if hotel.price > 100],
        "new hotels": [
            Item(f"new-{hotel.item_id}", topic="hotel", place=hotel.place, price=20 + index)
            for index, hotel in enumerate(hotels)
        ],
    }[change]
    live_hotels = {hotel.item_id: hotel for hotel in [*hotels, *updates]}.values()
    audit, reason_count = HotelReasonAudit(review_log.reviews, live_hotels), 0
    for component in (INTERCEPT, STAY_MEAN):
        for feature, weight in ((3, -3), (3, 3), (4, -3), (4, 3)):
            engine = build_single_term_engine(review_bundle, component, feature, weight)
            recommend_hotels(engine, review_log, 1)
            engine.catalogue.upsert_items(updates)
            results = audit.count_results(recommend_hotels(engine, review_log, 100, k=12))
            price_results = {key: count for key, count in results.items() if "rice" in key[0] or "pmarket" in key[0]}
            assert not get_faults(price_results)
            reason_count += sum(price_results.values())
    assert reason_count > 100


def test_a_hotel_that_moves_to_another_place_loses_the_claims_from_its_reviews(review_bundle):
    engine = build_single_term_engine(review_bundle, INTERCEPT, 0, 3)

    def get_reasons(place):
        (recommendation,) = engine.recommend(["u"], [None], [Request("u", place=place, k=20)])
        return {pick.item_id: pick.reason for pick in recommendation.items}

    item_id, reason = next(iter(get_reasons("Oslo").items()))
    engine.catalogue.upsert_items([replace_fields(engine.catalogue.find_item(item_id), place="Lima")])
    assert reason == "Popular with guests here" != get_reasons("Lima")[item_id]


@pytest.mark.parametrize(("filler_count", "is_claimed"), [(0, True), (60, False)])
def test_a_topic_is_said_to_be_absent_only_from_reviews_that_the_profile_holds_whole(
    review_bundle, filler_count, is_claimed
):
    filler = " ".join(f"x{chr(97 + index // 26)}{chr(97 + index % 26)}" for index in range(filler_count))
    log = EventLog.from_records([Review("ana", "elsewhere", 4, f"sauna massage robes {filler}", 1_700_000_000)])
    (recommendation,) = recommend_hotels(
        build_single_term_engine(review_bundle, WORD_MEAN, slice(5, None), 30), log, 1, 12
    )
    assert any(pick.reason.startswith("Less about") for pick in recommendation.items) == is_claimed


def test_reasons_from_real_reviews_are_true_before_and_after_a_price_change(real_review_bundle, real_review_log):
    engine = Engine(real_review_bundle, Rules())
    for hotels in (real_review_log.catalogue, change_prices(real_review_log.catalogue)):
        engine.catalogue.upsert_items(hotels)
        audit = HotelReasonAudit(real_review_log.reviews, hotels, BRANDS.split())
        results = audit.count_results(recommend_hotels(engine, real_review_log, 2000))
        assert not get_faults(results)
        assert results["Known for ..., which fits your reviews", None] > 20
        assert results["Upmarket, which fits your past stays", None] > 20
