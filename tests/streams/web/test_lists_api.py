"""Filters, placements, reranking, paging, similar items and diagnoses over HTTP."""

import json
from urllib.parse import urlencode

import pytest

from tests.streams.web.calls import send_request

LIST_PATH, DIAGNOSIS_PATH = "/v1/users/ann/recommendations", "/v1/users/ann/diagnosis"
SIMILAR_PATH = "/v1/items/chamonix-ski-1/similar"
CHEAP = {"field": "price", "lt": 100}
AT_HOME = {"field": "place", "eq": {"user": "home"}}


@pytest.fixture
def url(start_memory_server):
    url, _ = start_memory_server()
    send_request(url, "/v1/events/users", {"user_id": "ann", "home": "Rome"})
    return url


def fetch(url, path, **fields):
    """Sends `fields` as query parameters."""
    if "filter" in fields:
        fields["filter"] = json.dumps(fields["filter"])
    return send_request(url, f"{path}?{urlencode(fields, doseq=True)}")


def get_fields(response):
    return [pick["fields"] for pick in response.json["items"]]


def test_a_request_s_filter_applies_in_addition_to_its_placement_s(url):
    response = fetch(url, LIST_PATH, placement="email", filter={"field": "price", "gte": 90})
    assert response.json["placement"] == "email"
    assert [(fields["place"], 90 <= fields["price"] <= 120) for fields in get_fields(response)] == [("Rome", True)] * 3


def test_include_is_reranked_and_its_unknown_ids_are_reported(url, world):
    item_ids = [item.item_id for item in world.hotels]
    response = send_request(url, "/v1/recommendations", {"user_id": "ann", "include": [*item_ids, "atlantis"]})
    assert sorted(response.item_ids) == sorted(item_ids)
    assert response.json["unknown_ids"] == ["atlantis"]
    assert fetch(url, LIST_PATH, include=item_ids[0]).item_ids == item_ids[:1]


def test_pages_have_every_matching_item_once(url, world):
    pages = [fetch(url, LIST_PATH, filter=AT_HOME, k=7, page=page).item_ids for page in range(1, 7)]
    expected_ids = [item.item_id for item in world.trips + world.hotels if item.place == "Rome"]
    assert sorted(item_id for page in pages for item_id in page) == sorted(expected_ids)


def test_similar_items_take_the_filters_of_a_list_in_the_url_or_the_body(url):
    fields = {"filter": CHEAP, "topic": "hotel", "fields": ["price", "topic"]}
    response = fetch(url, SIMILAR_PATH, **fields)
    assert [(entry["topic"], entry["price"] < 100) for entry in get_fields(response)] == [("hotel", True)] * 10
    assert send_request(url, SIMILAR_PATH, fields).json == response.json
    assert send_request(url, "/v1/items/similar?item_id=chamonix-ski-1", fields).json == response.json


def test_similar_items_apply_the_attributes_and_dismissals_of_a_given_user(url):
    response = fetch(url, SIMILAR_PATH, placement="email", user_id="ann")
    assert [fields["place"] for fields in get_fields(response)] == ["Rome"] * 3
    assert fetch(url, SIMILAR_PATH, placement="email").item_ids == []
    dismissal = {"user_id": "ann", "item_id": response.item_ids[0], "ts": 1_750_000_000, "action": "dismiss"}
    send_request(url, "/v1/events/travel", dismissal)
    assert fetch(url, SIMILAR_PATH, placement="email", user_id="ann").item_ids[:2] == response.item_ids[1:]


def test_a_diagnosis_agrees_with_the_list_of_the_same_request(url):
    picks = fetch(url, LIST_PATH, placement="email").json["items"]
    diagnosis = fetch(url, DIAGNOSIS_PATH, placement="email", item_id=picks[1]["item_id"]).json
    assert (diagnosis["status"], diagnosis["position"], diagnosis["score"]) == ("listed", 2, picks[1]["score"])
    assert diagnosis["features"]
    path = f"/v1/diagnosis?item_id={picks[1]['item_id']}"
    assert send_request(url, path, {"user_id": "ann", "placement": "email"}).json == diagnosis
    assert send_request(url, f"{path}&user_id=ann&placement=email").json == diagnosis
    assert send_request(url, path, {"user_id": "ann", "place": "Paris"}).json["rule"] == "place"
    assert fetch(url, DIAGNOSIS_PATH, placement="email", item_id="chamonix-ski-1").json["rule"] == "placement_filter"
    assert fetch(url, DIAGNOSIS_PATH, item_id="atlantis").json["rule"] == "unknown_item"


def test_only_the_owner_answers_a_request_that_needs_a_profile(start_memory_server):
    (url, backend), (owner_url, owner) = start_memory_server(), start_memory_server()
    backend.owner_urls["ann"], owner.peer_urls = owner_url, [url]
    for path, body, expected_url in [
        (f"{DIAGNOSIS_PATH}?item_id=atlantis", None, owner_url),
        ("/v1/diagnosis?item_id=atlantis", {"user_id": "ann"}, owner_url),
        (f"{SIMILAR_PATH}?user_id=ann", None, owner_url),
        (SIMILAR_PATH, {"user_id": "ann"}, owner_url),
        (SIMILAR_PATH, {}, url),
    ]:
        response = send_request(url, path, body)
        assert (response.status, response.headers["Tripcast-Worker"]) == (200, expected_url)


def test_invalid_list_requests_are_rejected_with_their_cause(url):
    bad_filter = {"and": [CHEAP, {"field": "stars", "gte": "many"}]}
    for path, body, cause in [
        (f"{LIST_PATH}?{urlencode({'filter': json.dumps(bad_filter)})}", None, "filter.and[1].gte must be a number"),
        (SIMILAR_PATH, {"filter": bad_filter}, "filter.and[1].gte must be a number"),
        (f"{LIST_PATH}?filter=stars>4", None, "filter is not valid JSON"),
        (f"{LIST_PATH}?filter={'%5B' * 2000}", None, "filter"),
        (f"{LIST_PATH}?placement=hom", None, "unknown placement 'hom'; choose from home, email"),
        (f"{SIMILAR_PATH}?placement=hom", None, "unknown placement 'hom'"),
        (f"{DIAGNOSIS_PATH}?item_id=a&placement=hom", None, "unknown placement 'hom'"),
        (f"{LIST_PATH}?page=0", None, "page must be"),
        (f"{LIST_PATH}?page=51", None, "starts after the first 1,000 items"),
        (f"{LIST_PATH}?include=", None, "include is empty"),
        ("/v1/recommendations", {"user_id": "ann", "include": list(range(1001))}, "the limit is 1,000"),
        (DIAGNOSIS_PATH, None, "'item_id' is required"),
        ("/v1/diagnosis", {"user_id": "ann"}, "'item_id' is required"),
        (f"{DIAGNOSIS_PATH}?item_id=", None, "item_id is empty"),
        (SIMILAR_PATH, {"trip_type": "solo"}, "trip_type does not apply"),
        (SIMILAR_PATH, {"item_id": "other"}, "item_id"),
        (SIMILAR_PATH, [], "not a JSON object"),
        (SIMILAR_PATH, b'{"filter": ' + b"[" * 100_000, "not a JSON object"),
    ]:
        response = send_request(url, path, body)
        assert (response.status, cause in response.error) == (400, True), (path[:80], response.error)
