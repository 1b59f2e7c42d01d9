"""Filters, campaigns, placements and diagnoses: the cases that `test_list_properties.py` does not generate."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace as replace_fields

from model.artifacts.bundle import Bundle
from model.artifacts.parameters import MIN_CANDIDATE_LIMITS
from model.engine import Engine
from model.explanation.hotel_terms import LiveHotelClaims
from model.explanation.reasons import build_reasons
from model.filtering import attribute_index
from model.pipeline.feed_state import PUBLISH, PUBLISH_IF_DIFFERENT
from model.profiles.event_batch import EventBatch
from model.profiles.profile_rows import ProfileBatch
from model.records.record_types import Campaign, InvalidRecordError, Item, Near, Request, Travel, User
from model.settings import Placement, Rules
from offline.data.event_log import EventLog
from offline.inference import recommend_from_log
from tests.fixtures.bundles import RELEASE_BUNDLE

NOW_MS = 1_800_000_000_000
HOTELS = {"field": "topic", "eq": "hotel"}
PLACEMENTS = {
    "email": Placement(k=3, filter=HOTELS, fields=("title",)),
    "pushed": Placement(push=True),
    "plain": Placement(campaigns=False),
}


@pytest.fixture(scope="module")
def bundle():
    """Retrieval misses most items."""
    bundle = Bundle.load(RELEASE_BUNDLE)
    return replace(bundle, retrieval=bundle.retrieval._replace(candidate_limits=MIN_CANDIDATE_LIMITS))


@pytest.fixture
def engine(bundle):
    return Engine(bundle, Rules(), PLACEMENTS)


def build_row(engine, *events):
    batch = EventBatch()
    for event in events:
        batch.add_event(event, NOW_MS)
    return engine.update_profiles(batch, [None], 0).profiles.profile_batch.to_rows()[0]


def recommend(engine, row=None, **request_fields):
    return engine.recommend(["u"], [row], [Request("u", **request_fields)], now_ms=NOW_MS)[0]


def recommend_ids(engine, row=None, **request_fields):
    return [pick.item_id for pick in recommend(engine, row, **request_fields).items]


def make_campaign(action, item_id, version=1, **fields):
    return Campaign(action, version, action=action, filter={"field": "item_id", "eq": item_id}, **fields)


def test_a_filter_with_more_matches_than_are_scored_still_gives_k_items_and_disjoint_pages(engine):
    engine.catalogue.upsert_items(Item(f"n{index}", attributes={"stars": index % 10}) for index in range(7_000))
    engine.campaigns.add_record(make_campaign("pin", "n6999"))
    pages = [recommend_ids(engine, filter={"field": "stars", "gte": 1}, k=400, page=page) for page in (1, 2, 3)]
    item_ids = sum(pages, [])
    assert len(set(item_ids)) == 1200 and not any(item_id.endswith("0") for item_id in item_ids)
    assert pages[0][0] == "n6999"
    with pytest.raises(InvalidRecordError, match="page 4 with k 400 starts after the first 1,000 items"):
        recommend(engine, k=400, page=4)
    assert len(recommend_ids(engine, include=item_ids[:1000])) == 1000


def test_pages_are_disjoint_when_the_first_has_a_new_item(bundle):
    engine = Engine(bundle, Rules(new_item_share=1))
    engine.catalogue.upsert_items([Item("new")])
    pages = [recommend_ids(engine, page=page) for page in range(1, 10)]
    assert pages[0] == recommend_ids(engine) and "new" in pages[0]
    assert sorted(sum(pages, [])) == sorted(item.item_id for item in engine.catalogue.items)


def test_include_reports_each_unknown_id_once(engine, bundle):
    known_ids = [item.item_id for item in bundle.items[:30]]
    recommendation = recommend(engine, include=["x", *known_ids, "y", "x", known_ids[0]])
    assert sorted(pick.item_id for pick in recommendation.items) == sorted(known_ids)
    assert recommendation.unknown_ids == ["x", "y"]
    assert recommend(engine, include=known_ids).unknown_ids is None and recommend_ids(engine, include=[]) == []


def test_a_placement_gives_defaults_that_a_request_overrides(engine):
    recommendation = recommend(engine, placement="email")
    assert recommendation.placement == "email"
    assert [pick.fields for pick in recommendation.items] == [
        {"title": engine.catalogue.find_item(pick.item_id).title} for pick in recommendation.items[:3]
    ]
    assert [pick.fields for pick in recommend(engine, placement="email", k=1, fields=[]).items] == [None]
    with pytest.raises(InvalidRecordError, match="unknown placement 'mail'; choose from email, pushed, plain"):
        recommend(engine, placement="mail")


def test_each_list_of_a_batch_has_its_own_fields_with_their_json_values(engine):
    attributes = {"Tags": ['a"b', 1], "rooms": [{"beds": 1}, {"beds": 2}], "spa": False}
    engine.catalogue.upsert_items([Item("n", price=9.5, attributes=attributes)])
    selections = [["price", "tags", "rooms.beds", "spa", "title", "attributes"], None, ["Price"]]
    requests = [Request("u", include=["n"], fields=names) for names in selections]
    picks = [
        json.loads(bytes(entry.items))[0] for entry in engine.render_recommendations(["u"] * 3, [None] * 3, requests)
    ]
    assert picks[0]["fields"] == {"price": 9.5, "tags": ['a"b', 1], "rooms.beds": [1, 2], "spa": False}
    assert picks[1].keys() == {"item_id", "score", "reason", "reason_code"} and picks[2]["fields"] == {"Price": 9.5}


def test_item_ids_match_exactly_and_other_text_in_any_case(engine):
    engine.catalogue.upsert_items([Item("A7", place="São  Paulo"), Item("a7"), Item("7"), Item("7.0")])
    for value in ("A7", "a7", "7", "7.0"):
        assert recommend_ids(engine, filter={"field": "item_id", "eq": value}) == [value]
    assert recommend_ids(engine, filter={"field": "Place", "eq": "SÃO PAULO"}) == ["A7"]
    row = build_row(engine, User("u", attributes={"saved": [7, "unknown"]}))
    assert recommend_ids(engine, row, filter={"field": "item_id", "in": {"user": "saved"}}) == ["7"]


def test_only_a_request_may_not_compare_a_user_with_a_field_of_many_values(bundle, monkeypatch):
    monkeypatch.setattr(attribute_index, "MAX_DISTINCT_TEXTS", 100)
    saved_items = {"field": "item_id", "in": {"user": "saved"}}
    engine = Engine(bundle, Rules(), {"saved": Placement(filter=saved_items)})
    with pytest.raises(InvalidRecordError, match="field 'item_id' with a user's attribute, but it has more than"):
        engine.check_request(Request("u", filter=saved_items))
    row = build_row(engine, User("u", attributes={"saved": [bundle.items[9].item_id, "new"]}))
    assert recommend_ids(engine, row, placement="saved") == [bundle.items[9].item_id]
    engine.catalogue.upsert_items([Item("new")])
    assert len(recommend_ids(engine, row, placement="saved")) == 2


def test_a_boost_reaches_an_item_that_retrieval_misses(engine, bundle):
    item_id = bundle.items[-1].item_id
    assert engine.diagnose_item(item_id, Request("u"), None).rule == "not_retrieved"
    engine.campaigns.add_record(make_campaign("boost", item_id, weight=50))
    assert [(pick.item_id == item_id, pick.promoted) for pick in recommend(engine, k=2).items] == [
        (True, True),
        (False, False),
    ]
    assert item_id not in recommend_ids(engine, placement="plain")


def publish_feeds(engine, rows, action, now_ms):
    batch = EventBatch()
    user_ids = [f"u{batch.add_user(str(index))}" for index in range(len(rows))]
    profiles = engine.update_profiles(batch, rows, 0).profiles
    return engine.update_feeds(user_ids, profiles, np.full(len(rows), action, np.int8), now_ms)


def find_outdated(engine, rows, now_ms):
    return engine.find_outdated_feeds(ProfileBatch.from_rows(rows), 2**30, now_ms).tolist()


def test_a_campaign_outdates_the_feeds_of_its_audience_at_each_boundary(engine, bundle):
    rows = [build_row(engine, User("u", attributes={"tier": tier})) for tier in ("gold", "none")]
    rows, _ = publish_feeds(engine, rows, PUBLISH, NOW_MS)
    fields = {"audience": {"field": "tier", "eq": "gold"}, "start": NOW_MS + 1, "end": NOW_MS + 2}
    engine.campaigns.add_record(make_campaign("pin", bundle.items[-1].item_id, **fields))
    engine.campaigns.add_record(make_campaign("bury", bundle.items[0].item_id, placements=["pushed"]))
    assert find_outdated(engine, rows, NOW_MS) == [False, False]
    for now_ms, is_promoted in ((NOW_MS + 1, True), (NOW_MS + 2, False)):
        assert find_outdated(engine, rows, now_ms) == [True, False]
        rows, (feed,) = publish_feeds(engine, rows, PUBLISH_IF_DIFFERENT, now_ms)
        assert (feed.user_id, feed.decode_items().items[0].promoted) == ("u0", is_promoted)
        assert find_outdated(engine, rows, now_ms) == [False, False]


def test_a_feed_is_outdated_when_an_update_brings_its_item_under_a_block(engine):
    engine.campaigns.add_record(Campaign("c", 1, action="block", filter={"field": "closed", "eq": True}))
    rows, (feed,) = publish_feeds(engine, [build_row(engine, User("u"))], PUBLISH, NOW_MS)
    assert find_outdated(engine, rows, NOW_MS) == [False]
    item = engine.catalogue.find_item(feed.decode_items().items[0].item_id)
    engine.catalogue.upsert_items([replace_fields(item, attributes={"closed": True})])
    assert find_outdated(engine, rows, NOW_MS) == [True]


def test_batch_inference_uses_the_campaign_records_up_to_each_request(bundle):
    item_id = next(item.item_id for item in reversed(bundle.items) if item.topic == "hotel")
    campaigns = [Campaign("pin", 2, NOW_MS + 9, deleted=True), make_campaign("pin", item_id, ts=NOW_MS)]
    requests = [Request("u", ts=ts, placement="email") for ts in (None, NOW_MS - 1, NOW_MS, NOW_MS + 9)]
    lists = recommend_from_log(
        bundle, Rules(), EventLog.from_records([]), requests, placements=PLACEMENTS, campaigns=campaigns
    )
    assert [(len(entry.items), entry.items[0].promoted) for entry in lists] == [
        (3, False),
        (3, False),
        (3, True),
        (3, False),
    ]


def test_a_diagnosis_names_the_rule_that_removes_an_item(engine, bundle):
    item = next(item for item in bundle.items if item.topic != "hotel")

    def diagnose(row=None, **request_fields):
        return engine.diagnose_item(item.item_id, Request("u", **request_fields), row, NOW_MS)

    for name, value in {
        "include": ["x"],
        "exclude": [item.item_id],
        "place": "Atlantis",
        "topic": "hotel",
        "max_price": 0,
        "near": Near(0, 0, 1),
        "filter": HOTELS,
    }.items():
        assert (diagnose(**{name: value}).status, diagnose(**{name: value}).rule) == ("removed", name)
    assert "filter.and[1] (field topic)" in diagnose(filter={"and": [{"not": HOTELS}, HOTELS]}).message
    assert diagnose(placement="email").rule == "placement_filter"
    for action, rule in (("book", "booked"), ("dismiss", "dismissed")):
        assert diagnose(build_row(engine, Travel("u", item.item_id, NOW_MS, action))).rule == rule
    for action, rule in (("bury", "buried"), ("block", "blocked")):
        engine.campaigns.add_record(make_campaign(action, item.item_id))
        assert diagnose().rule == rule and action in diagnose().campaign_ids
    engine.catalogue.upsert_items([replace_fields(item, available=False)])
    assert diagnose().rule == "withdrawn"
    assert engine.diagnose_item("?", Request("u"), None).rule == "unknown_item"


def test_a_diagnosis_gives_the_rank_and_the_largest_features_of_a_scored_item(bundle):
    engine = Engine(bundle, Rules(max_per_topic=1))
    by_score = recommend_ids(engine, topic="hotel", k=50)
    diagnosis = engine.diagnose_item(by_score[30], Request("u", topic="hotel"), None)
    assert (diagnosis.status, diagnosis.rule, diagnosis.position) == (
        "ranked",
        "outranked",
        None,
    ) and diagnosis.rank > 20
    magnitudes = [abs(feature.contribution) for feature in diagnosis.features]
    assert magnitudes == sorted(magnitudes, reverse=True) != []
    first_place = {"field": "place", "eq": bundle.items[0].place}
    first, second = recommend_ids(engine, filter={"and": [first_place, HOTELS]}, k=2)
    assert engine.diagnose_item(first, Request("u", filter=first_place, k=2), None).position == 1
    diagnosis = engine.diagnose_item(second, Request("u", filter=first_place, k=2), None)
    assert (diagnosis.rule, diagnosis.rank) == ("displaced", 2)


def test_hotel_claims_after_updates_equal_those_computed_from_scratch(engine, bundle):
    catalogue, rng = engine.catalogue, np.random.default_rng(0)
    live_claims = LiveHotelClaims(bundle.hotel_model, catalogue)
    initial_claims = live_claims.get_state().hotel_claims.copy()
    hotels = [item for item in bundle.items if item.topic == "hotel"]
    changes = [
        {"price": 1},
        {"price": None},
        {"place": hotels[0].place},
        {"place": None},
        {"available": False},
        {"topic": "inn"},
    ]
    for index in range(60):
        item = replace_fields(hotels[rng.integers(len(hotels))], **changes[rng.integers(len(changes))])
        catalogue.upsert_items([replace_fields(item, item_id=f"new {index % 9}") if index % 2 else item])
        expected = LiveHotelClaims(bundle.hotel_model, catalogue).get_state().hotel_claims
        assert np.array_equal(live_claims.get_state().hotel_claims, expected)
    assert not np.array_equal(initial_claims, expected)


def test_a_reason_code_and_its_parameters_determine_the_text_and_are_documented(engine, bundle):
    text_by_key = {}
    reasons = [reason for reason in build_reasons(bundle.hotel_model.reasons) if reason.text]
    for reason in reasons:
        text = "Suits you" if reason.code == "suits_you" else reason.text  # its code omits the kinds of token
        assert text_by_key.setdefault((reason.code, str(reason.params)), text) == text
    page = (Path(__file__).parents[2] / "docs/ranking.md").read_text().partition("## Reasons")[2]
    assert {reason.code.removesuffix("_for_you") for reason in reasons} <= set(re.findall(r"`(\w+)`", page))

    engine.catalogue.upsert_items([replace_fields(item, place="Atlantis") for item in bundle.items[:5]])
    picks = recommend(engine, build_row(engine, Travel("u", bundle.items[0].item_id, NOW_MS))).items
    assert ("You showed interest in Atlantis", "seen_place", {"place": "Atlantis"}) in [
        (pick.reason, pick.reason_code, pick.reason_params) for pick in picks
    ]
