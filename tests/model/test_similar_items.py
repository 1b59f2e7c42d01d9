from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as replace_fields

from model.engine import Engine
from model.records.record_types import Item, Request
from model.retrieval import similar_items
from model.settings import Rules


def find_similar_ids(engine, item_id, k):
    return [pick.item_id for pick in engine.find_similar_items(item_id, k)]


def test_with_only_reviews_similar_hotels_share_the_place_and_the_aspect_or_price(review_bundle):
    engine = Engine(review_bundle, Rules())
    for hotel in review_bundle.items:
        place, aspect, price = hotel.item_id.split("-")
        similar = [item_id.split("-") for item_id in find_similar_ids(engine, hotel.item_id, 5)]
        assert {parts[0] for parts in similar} == {place}
        assert similar[0][1] == aspect or similar[0][2] == price


def test_with_only_reviews_the_review_text_separates_hotels_of_equal_price(review_bundle):
    engine = Engine(review_bundle, Rules())
    engine.catalogue.upsert_items([replace_fields(hotel, price=100) for hotel in review_bundle.items])
    matches = [
        find_similar_ids(engine, hotel.item_id, 1)[0].split("-")[1] == hotel.item_id.split("-")[1]
        for hotel in review_bundle.items
    ]
    assert np.mean(matches) > 0.8  # 2 in 11 by chance


def test_with_only_reviews_a_new_item_is_compared_by_topic_place_and_price(review_bundle):
    engine = Engine(review_bundle, Rules())
    tours = [Item(f"{place}-tour", topic="tour", place=place, price=60) for place in ("Oslo", "Lima")]
    engine.catalogue.upsert_items([Item("new", topic="hotel", place="Oslo", price=118), *tours])
    assert all(item_id.startswith("Oslo") and item_id.endswith("120") for item_id in find_similar_ids(engine, "new", 3))
    assert find_similar_ids(engine, "Oslo-tour", 1) == ["Lima-tour"]


@pytest.mark.parametrize("has_item_bias", [True, False], ids=["tuned form", "paper form"])
def test_the_cosine_omits_the_last_coordinate_only_if_it_is_a_bias(bundle, has_item_bias):
    empty_user_vector = np.append(bundle.empty_user_vector[:-1], np.float32(1 if has_item_bias else 0.3))
    engine = Engine(replace(bundle, empty_user_vector=empty_user_vector), Rules())
    vectors = (bundle.item_vectors - bundle.item_vectors.mean(0))[:, : bundle.width - has_item_bias]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = [pick.score for pick in engine.find_similar_items(bundle.items[0].item_id, 10)]
    assert scores == pytest.approx(sorted(vectors[1:] @ vectors[0], reverse=True)[:10], abs=2e-4)


def test_similar_hotels_from_real_reviews_are_in_the_same_place_at_a_similar_price(real_review_bundle):
    engine = Engine(real_review_bundle, Rules())
    pairs = [
        (hotel, engine.catalogue.find_item(item_id))
        for hotel in real_review_bundle.items[:300]
        for item_id in find_similar_ids(engine, hotel.item_id, 5)
    ]
    assert np.mean([hotel.place == other.place for hotel, other in pairs]) > 0.9
    log_ratios = [np.log(hotel.price / other.price) for hotel, other in pairs if hotel.price and other.price]
    assert np.median(np.abs(log_ratios)) < np.log(1.2)


def test_beyond_the_exact_limit_the_index_finds_the_similar_items_that_pass_a_filter(bundle, monkeypatch):
    engine, request = Engine(bundle, Rules()), Request("u", filter={"not": {"field": "topic", "eq": "hotel"}})
    engine.catalogue.upsert_items([replace_fields(bundle.items[0], item_id="new")])

    def find_pairs():
        item_ids = [item.item_id for item in bundle.items[::10]]
        return {
            (item_id, pick.item_id) for item_id in item_ids for pick in engine.find_similar_items(item_id, 5, request)
        }

    expected = find_pairs()
    monkeypatch.setattr(similar_items, "MAX_EXACT_ITEMS", 5)
    monkeypatch.setattr(similar_items, "MIN_NEIGHBOURS", 40)
    actual = find_pairs()
    assert len(actual) == len(expected) and len(actual & expected) > 0.9 * len(expected)
    assert all(engine.catalogue.find_item(item_id).topic != "hotel" for _, item_id in actual)


@pytest.mark.parametrize("bundle_name", ["bundle", "review_bundle"])
def test_pages_of_similar_items_are_slices_of_one_list(request, bundle_name):
    engine = Engine(request.getfixturevalue(bundle_name), Rules())
    item = engine.bundle.items[0]
    pages = [engine.find_similar_items(item.item_id, 4, Request("u", page=page)) for page in range(1, 8)]
    assert sum(pages, []) == engine.find_similar_items(item.item_id, 28)
    assert (pages[0][0].reason_code, pages[0][0].reason_params["item_id"]) == ("similar_item", item.item_id)
