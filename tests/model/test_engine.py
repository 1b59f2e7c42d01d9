from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace as replace_fields

from model.algorithms.glohorec.hotel_claims import WORD_MASK_BITS
from model.artifacts import feature_schema
from model.artifacts.parameters import ScorerWeights
from model.engine import Engine
from model.profiles import entry_format, profile_rows
from model.profiles.event_batch import EventBatch
from model.records import geo
from model.records.record_types import Behaviour, Item, Location, Near, Request, Travel, User
from model.settings import Rules

DAY_MS = entry_format.DAY_MS
LONDON = 51.5074, -0.1278


@pytest.fixture
def engine(bundle):
    return Engine(bundle, Rules())


@pytest.fixture(scope="module")
def now_ms(bundle):
    return bundle.manifest.trained_until


@pytest.fixture(scope="module")
def user_sample(log):
    return log.user_ids[:300], log.build_profile_rows(range(300), entry_format.TIME_MASK)


def build_profile_row(engine, *events, row=None):
    batch = EventBatch()
    for event in events:
        batch.add_event(event, event.ts or 1)
    return engine.update_profiles(batch, [row], 0).profiles.profile_batch.to_rows()[0]


def recommend_items(engine, row=None, **request_fields):
    return engine.recommend(["u"], [row], [Request("u", **request_fields)])[0].items


def recommend_ids(engine, row=None, **request_fields):
    return [pick.item_id for pick in recommend_items(engine, row, **request_fields)]


def measure_list_recall(engine, user_sample):
    actual, expected = (
        {
            (recommendation.user_id, pick.item_id)
            for recommendation in engine.recommend(*user_sample, exhaustive=exhaustive)
            for pick in recommendation.items
        }
        for exhaustive in (False, True)
    )
    return len(actual & expected) / len(expected)


def make_purchases(world, taste, now_ms):
    return [
        Behaviour("u", product.item_id, now_ms, "buy", product.category) for product in world.get_products(taste)[:6]
    ]


def get_reason_kinds(bundle):
    """The kind of data that each reason cites. Reasons that cite trips, reviews or several kinds are omitted."""
    texts = [reason.text for reason in bundle.hotel_model.reasons]
    general_positive, _, general_negative, _ = np.reshape(texts[: -(2**WORD_MASK_BITS)], (4, -1))
    general = ["Popular with travellers", "Available in the catalogue", texts[-1]]
    return dict.fromkeys([*general, *general_positive, *general_negative], "general") | {
        "Popular with travellers from your region": "location",
        "Popular with travellers from where you are": "location",
        "Suits your location": "location",
        "Chosen by people who shop like you": "shopping",
        "Suits your shopping": "shopping",
        "Suits your profile": "attributes",
        "Popular with people like you": "cluster",
    }


def test_any_profile_gets_k_items_with_reasons_that_match_its_data(engine, world, now_ms):
    """Gorse 67 and Annoy 249."""
    user, kinds = world.users[0], get_reason_kinds(engine.bundle)
    attributes = User("u", attributes={"age": user.age, "budget": user.budget})
    rows = {
        "nothing": (None, []),
        "unknown tokens": (build_profile_row(engine, Behaviour("u", "?", now_ms), Travel("u", "?", now_ms)), []),
        "location": (build_profile_row(engine, Location("u", now_ms, *LONDON)), ["location", "cluster"]),
        "shopping": (build_profile_row(engine, *make_purchases(world, user.taste, now_ms)), ["shopping", "cluster"]),
        "attributes": (build_profile_row(engine, attributes), ["attributes", "cluster"]),
    }
    for name, (row, allowed) in rows.items():
        items = recommend_items(engine, row)
        assert len({pick.item_id for pick in items}) == 20, name
        scores = [pick.score for pick in items]
        assert np.isfinite(scores).all() and scores == sorted(scores, reverse=True)
        assert [pick.reason for pick in items if kinds.get(pick.reason) not in ("general", *allowed)] == [], name
    assert engine.fallback_count == 2


def test_planted_tastes_are_recovered_from_shopping_alone(engine, bundle, world, now_ms):
    """Gorse 1223: the users share a cell."""
    home = Location("u", now_ms, *LONDON)
    for variant in (engine, Engine(bundle.with_lhrm_only(), Rules())):
        for taste in sorted({user.taste for user in world.users}):
            top_ids = recommend_ids(
                variant, build_profile_row(variant, home, *make_purchases(world, taste, now_ms)), k=10
            )
            topics = Counter(variant.catalogue.find_item(item_id).topic for item_id in top_ids)
            del topics["hotel"]
            assert topics.most_common(1)[0][0] == taste


def test_the_cluster_and_the_list_change_with_the_profile(engine, world, now_ms):
    first, second = sorted({user.taste for user in world.users})[:2]
    before = build_profile_row(engine, *make_purchases(world, first, now_ms - 40 * DAY_MS))
    after = build_profile_row(
        engine,
        *(event for day in range(6) for event in make_purchases(world, second, now_ms - day * DAY_MS)),
        row=before,
    )
    assert engine.describe_profile(before).cluster != engine.describe_profile(after).cluster
    assert int.from_bytes(after[20:24], "little") == engine.describe_profile(after).cluster
    moved = build_profile_row(engine, Location("u", now_ms, *LONDON), row=after)
    assert engine.describe_profile(moved).cell and recommend_ids(engine, before) != recommend_ids(
        engine, after
    ) != recommend_ids(engine, moved)


def test_a_list_does_not_depend_on_its_batch(engine, bundle, user_sample):
    batched = engine.recommend(*user_sample)
    single_engine = Engine(bundle, Rules())
    assert [
        single_engine.recommend([user_id], [row])[0] for user_id, row in reversed(list(zip(*user_sample, strict=True)))
    ] == batched[::-1]


@pytest.mark.slow  # calibration needs more users than `make test-quick` generates
def test_lists_nearly_equal_those_of_exhaustive_scoring(engine, user_sample):
    assert measure_list_recall(engine, user_sample) >= 0.95


def test_without_prototypes_each_user_queries_the_index(bundle, user_sample):
    retrieval = bundle.retrieval._replace(prototypes=bundle.retrieval.prototypes[:0])
    engine = Engine(replace(bundle.with_lhrm_only(), retrieval=retrieval), Rules(max_per_place=20, max_per_topic=20))
    assert measure_list_recall(engine, user_sample) >= 0.95


@pytest.mark.parametrize("count", [0, 3, 50])
def test_exclusions_leave_exactly_k(engine, count):
    """implicit 736."""
    excluded = recommend_ids(engine, k=50)[:count]
    actual_ids = recommend_ids(engine, k=10, exclude=[*excluded, "no such item"])
    assert len(set(actual_ids)) == 10 and not set(actual_ids) & set(excluded)


@given(data=st.data())
def test_any_combination_of_filters_returns_only_eligible_items(bundle, user_sample, data):
    """Gorse 834."""
    engine, items = Engine(bundle, Rules(booked_days=0)), st.sampled_from(bundle.items)
    place, topic, price = (
        data.draw(st.none() | items.map(lambda item, field=field: getattr(item, field)))
        for field in ("place", "topic", "price")
    )
    near = data.draw(
        st.none() | st.builds(lambda item, km: Near(item.lat, item.lon, km), items, st.sampled_from([0, 50, 3000]))
    )
    k, exclude = data.draw(st.integers(1, 500)), [item.item_id for item in data.draw(st.lists(items))]
    eligible_ids = {
        item.item_id
        for item in bundle.items
        if place in (None, item.place) and topic in (None, item.topic) and item.item_id not in exclude
        if price is None or item.price <= price
        if not near
        or np.linalg.norm(geo.to_unit_vectors(item.lat, item.lon) - geo.to_unit_vectors(near.lat, near.lon))
        <= geo.compute_chord_length(near.km)
    }
    row = data.draw(st.sampled_from(user_sample[1]))
    actual_ids = recommend_ids(engine, row, k=k, place=place, topic=topic, max_price=price, near=near, exclude=exclude)
    assert set(actual_ids) <= eligible_ids and len(set(actual_ids)) == len(actual_ids) == min(k, len(eligible_ids))


def test_places_match_in_any_case_or_spacing_and_an_unknown_one_matches_nothing(engine, bundle):
    place = bundle.items[0].place
    assert recommend_ids(engine, place=place.upper()) == recommend_ids(engine, place=place) != []
    engine.catalogue.upsert_items([Item("new", place="Sa\u0303o\xa0Paulo")])
    assert recommend_ids(engine, place=" são  paulo") == ["new"]
    assert recommend_ids(engine, place="Atlantis") == recommend_ids(engine, topic="alchemy") == []


def test_a_withdrawn_item_is_excluded_from_every_path(engine, bundle, now_ms):
    """Gorse 764."""
    top_item = engine.catalogue.find_item(recommend_ids(engine)[0])
    clicker_row, neighbour = (
        build_profile_row(engine, Travel("u", top_item.item_id, now_ms)),
        engine.find_similar_items(top_item.item_id, 1)[0].item_id,
    )

    def find_in_each_path():
        lists = (
            recommend_ids(engine),
            recommend_ids(engine, clicker_row),
            recommend_ids(engine, place=top_item.place, k=50),
            recommend_ids(engine, topic=top_item.topic),
        )
        return [
            top_item.item_id in item_ids
            for item_ids in (*lists, [pick.item_id for pick in engine.find_similar_items(neighbour, 30)])
        ]

    assert all(find_in_each_path())
    engine.catalogue.upsert_items([Item(top_item.item_id, now_ms, available=False)])
    assert not any(find_in_each_path()) and len(recommend_ids(engine)) == 20
    engine.catalogue.upsert_items([replace_fields(top_item, ts=now_ms + 1)])
    assert all(find_in_each_path())


def test_filters_use_the_updated_fields_of_an_item(engine, bundle, now_ms):
    item = bundle.items[0]
    engine.catalogue.upsert_items([replace_fields(item, ts=now_ms, place="Atlantis", price=0.5)])
    assert recommend_ids(engine, place="Atlantis") == recommend_ids(engine, max_price=0.5) == [item.item_id]
    assert item.item_id not in recommend_ids(engine, place=item.place, k=500)


def test_a_booked_item_is_excluded_for_booked_days_despite_later_clicks(engine, bundle, now_ms):
    """Gorse 833."""
    top_item = engine.catalogue.find_item(recommend_ids(engine)[0])
    clicks = [Travel("u", item.item_id, now_ms + 1) for item in bundle.items[:200]]
    row = build_profile_row(engine, Travel("u", top_item.item_id, now_ms, "book"), *clicks)
    assert top_item.item_id not in recommend_ids(engine, row, k=500) + recommend_ids(
        engine, row, place=top_item.place, k=500
    )
    assert top_item.item_id in recommend_ids(engine, row, place=top_item.place, k=500, ts=now_ms + 181 * DAY_MS)


def test_every_booked_item_is_excluded_for_a_user_with_300_bookings(engine, bundle, now_ms):
    booked = [item.item_id for item in bundle.items[:300]]
    row = build_profile_row(
        engine, *(Travel("u", item_id, now_ms - index * DAY_MS // 2, "book") for index, item_id in enumerate(booked))
    )
    assert set(recommend_ids(engine, row, k=500)) == {item.item_id for item in bundle.items[300:]} != set()


def test_diversity_caps_apply_unless_no_other_item_is_eligible(bundle, user_sample):
    engine = Engine(bundle, Rules(k=10, max_per_place=2, max_per_topic=4))
    for recommendation in engine.recommend(*user_sample):
        items = [engine.catalogue.find_item(pick.item_id) for pick in recommendation.items]
        assert max(Counter(item.place for item in items).values()) <= 2
        assert max(Counter(item.topic for item in items).values()) <= 4
    assert len(recommend_ids(engine, place=bundle.items[0].place)) == 10


def test_recent_clicks_suggest_the_destination(engine, bundle, now_ms):
    trip = next(item for item in reversed(bundle.items) if item.topic != "hotel")
    items = recommend_items(engine, build_profile_row(engine, Travel("u", trip.item_id, now_ms)))
    recommended_items = [engine.catalogue.find_item(pick.item_id) for pick in items]
    assert any(item.place == trip.place and item.topic == "hotel" for item in recommended_items)
    assert next(pick.reason for pick in items if pick.item_id == trip.item_id) == "You showed interest in this before"


def test_the_reason_is_the_feature_with_the_largest_contribution(bundle, world, now_ms):
    for feature, reason_text in (
        (feature_schema.SHOPPING_LIFT, "shop like you"),
        (feature_schema.LHRM_SCORE, "Suits your shopping"),
    ):
        engine = Engine(replace(bundle, scorer_weights=ScorerWeights.from_linear_weights({feature: 1.0})), Rules(k=3))
        row = build_profile_row(engine, *make_purchases(world, world.users[0].taste, now_ms))
        assert all(reason_text in pick.reason for pick in recommend_items(engine, row))


def test_new_items_get_a_small_share_by_their_attributes_in_any_insertion_order(
    engine, bundle, world, user_sample, now_ms
):
    """Annoy 403."""
    tastes = sorted({user.taste for user in world.users})
    templates = [next(item for item in bundle.items if item.topic == taste) for taste in tastes]
    new_items = [replace_fields(item, item_id=f"new {item.topic}") for item in templates]
    engine.catalogue.upsert_items(new_items)
    recommendations = engine.recommend(*user_sample)
    shown = {
        recommendation.user_id: pick
        for recommendation in recommendations
        for pick in recommendation.items
        if pick.item_id.startswith("new ")
    }
    assert 0.1 < len(shown) / len(recommendations) < 0.3 and {
        len(recommendation.items) for recommendation in recommendations
    } == {20}
    assert {pick.reason for pick in shown.values()} == {"New in the catalogue"}
    taste_by_user = {user.user_id: user.taste for user in world.users}
    assert np.mean([pick.item_id == f"new {taste_by_user[user_id]}" for user_id, pick in shown.items()]) > 2 / len(
        tastes
    )

    other_engine = Engine(bundle, Rules())
    for item in reversed(new_items):
        other_engine.catalogue.upsert_items([item])
    assert other_engine.recommend(*user_sample) == recommendations
    assert new_items[0].item_id in recommend_ids(engine, place=new_items[0].place, k=500)


def test_the_catalogue_can_outgrow_the_bundle(engine, bundle):
    new_items = [
        Item(f"n{index}", place=f"place {index}", topic=f"topic {index}") for index in range(2 * len(bundle.items))
    ]
    before = recommend_ids(engine, k=4)
    engine.catalogue.upsert_items(new_items)
    assert recommend_ids(engine, place="place 999") == recommend_ids(engine, topic="topic 999") == ["n999"]
    assert recommend_ids(engine, k=4) == before


def test_cold_means_no_travel_in_thirty_days(engine, now_ms):
    rows = [build_profile_row(engine, Travel("u", "x", now_ms - days * DAY_MS)) for days in (29, 30)]
    assert [engine.is_cold(profile_rows.get_entries(row)) for row in rows] == [False, True]
