"""The API's responses, and their conformance to the OpenAPI document."""

import json
import time
from urllib.parse import urlencode

import openapi_spec_validator
import pytest
from jsonschema import Draft202012Validator

from model.mapping.mapper import Mapper
from model.mapping.settings import SourceSettings
from model.records.record_types import Request
from tests.streams.web.calls import send_request

RECOMMENDATIONS_PATH = "/v1/users/ann/recommendations"
EVENT = {"user_id": "ann", "item_id": "p1", "ts": 1_750_000_000}


def fetch_items(url, item_ids):
    return send_request(url, "/v1/items?" + urlencode({"id": item_ids}, doseq=True)).json


def test_an_unknown_user_gets_the_fallback_list_and_has_no_profile(start_memory_server):
    url, _ = start_memory_server()
    response = send_request(url, RECOMMENDATIONS_PATH)
    assert len(set(response.item_ids)) == 20
    assert all(pick["reason"] for pick in response.json["items"])
    assert send_request(url, "/v1/users/ann").status == 404


def test_filters_apply_together_and_a_url_is_equivalent_to_a_request_record(start_memory_server):
    """Gorse 834."""
    url, _ = start_memory_server()
    excluded_ids = send_request(url, f"{RECOMMENDATIONS_PATH}?place=Paris&topic=hotel&max_price=150&k=2").item_ids
    fields = {"request_id": "r1", "ts": 1_750_000_000, "k": 3, "place": "Paris", "topic": "hotel", "max_price": 150}
    fields |= {"exclude": excluded_ids, "trip_type": "family", "near": {"lat": 48.86, "lon": 2.35, "km": 50}}
    fields |= {"filter": {"field": "price", "gt": 1}, "placement": "home", "page": 1, "fields": ["title", "lon"]}
    fields["include"] = send_request(url, f"{RECOMMENDATIONS_PATH}?place=Paris&k=100").item_ids
    assert {"user_id", *fields} == set(Request.__struct_fields__)

    query = fields | {"near": "48.86,2.35,50", "filter": json.dumps(fields["filter"])}
    response = send_request(url, f"{RECOMMENDATIONS_PATH}?" + urlencode(query, doseq=True))
    assert response.json == send_request(url, "/v1/recommendations", fields | {"user_id": "ann"}).json
    assert response.json["request_id"] == "r1"
    items = fetch_items(url, response.item_ids)
    assert [(item["place"], item["topic"], item["price"] <= 150) for item in items] == [("Paris", "hotel", True)] * 3
    assert not set(excluded_ids) & set(response.item_ids)
    assert {
        item["place"]
        for item in fetch_items(url, send_request(url, f"{RECOMMENDATIONS_PATH}?near=41.9,12.5,100").item_ids)
    } == {"Rome"}


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (f"{RECOMMENDATIONS_PATH}?plase=Paris", None, "'plase'"),
        ("/v1/recommendations", {"user_id": "ann", "plase": "Paris"}, "plase"),
        (f"{RECOMMENDATIONS_PATH}?user_id=bob", None, "'user_id'"),
        (f"{RECOMMENDATIONS_PATH}?place=Paris&place=Rome", None, "'place' is given more than once"),
        ("/v1/users/caf%E9/recommendations", None, "UTF-8"),
        (f"{RECOMMENDATIONS_PATH}?k=0", None, "k must be"),
        (f"{RECOMMENDATIONS_PATH}?k=many", None, "`k`"),
        (f"{RECOMMENDATIONS_PATH}?max_price=nan", None, "max_price must be"),
        (f"{RECOMMENDATIONS_PATH}?near=1,2", None, "lat,lon,km"),
        (f"{RECOMMENDATIONS_PATH}?near=91,2,3", None, "lat must be"),
        (f"/v1/users/{'x' * 257}", None, "user_id is longer"),
        ("/v1/items/x/similar?trip_type=solo", None, "'trip_type'"),
        ("/v1/users", None, "'user_id' is required"),
        ("/v1/users?user_id=", None, "user_id is empty"),
        ("/v1/users?user_id=caf%E9", None, "UTF-8"),
        ("/v1/recommendations?user_id=ann&user_id=bob", None, "'user_id' is given more than once"),
        ("/v1/items/similar?k=3", None, "'item_id' is required"),
        ("/v1/events/travel", b"", "no value"),
        ("/v1/events/travel", b"\xff", "JSON"),
        ("/v1/events/travel", b'[{"user_id": "\xff"}]', "JSON"),
        ("/v1/events/travel", b"[" * 100_000, "JSON array"),
        ("/v1/events/travel", [EVENT, EVENT | {"action": "steal"}], "record 1: action 'steal'"),
        ("/v1/events/travel", EVENT | {"ts": 4_000_000_000}, "future"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_invalid_request_is_rejected_with_its_cause_and_nothing_is_published(start_memory_server, path, body, cause):
    """Gorse 834."""
    url, backend = start_memory_server()
    response = send_request(url, path, body)
    assert response.status == 400
    assert cause in response.error
    assert backend.published_records == []


def test_posting_is_bounded_and_limited_to_input_streams(start_memory_server):
    url, backend = start_memory_server()
    assert send_request(url, "/v1/events/behaviour", [EVENT] * 1001).status == 413
    assert [send_request(url, f"/v1/events/{name}", EVENT).status for name in ("recommendations", "changelog")] == [
        404,
        404,
    ]
    assert backend.published_records == []
    assert send_request(url, "/v1/events/behaviour", [EVENT] * 1000).json == {"accepted": 1000}


def test_events_are_not_accepted_while_the_broker_is_unreachable(start_memory_server):
    url, backend = start_memory_server()
    backend.readiness_error = "the broker is unreachable"
    assert send_request(url, "/v1/events/behaviour", EVENT).status == 503


def test_a_posted_location_keeps_only_its_cell(start_memory_server):
    url, backend = start_memory_server()
    send_request(url, "/v1/events/location", {"user_id": 7, "ts": 1_750_000_000, "lat": 31.1932993, "lon": 121.4396019})
    assert [(record.lat, record.lon) for _, record in backend.published_records] == [(None, None)]
    assert send_request(url, "/v1/users/7").json["cell"] == "wtw37"
    assert send_request(url, "/v1/users/007").status == 404


def test_deleting_a_user_also_erases_events_from_a_clock_that_runs_ahead(start_memory_server):
    url, _ = start_memory_server()
    send_request(url, "/v1/events/behaviour", [EVENT, EVENT | {"item_id": "p2", "ts": time.time() + 3600}])
    assert len(send_request(url, "/v1/users/ann").json["events"]) == 2
    assert send_request(url, "/v1/users/ann", method="DELETE").status == 202
    assert send_request(url, "/v1/users/ann").status == 404


def test_similar_items_exclude_the_item_itself(start_memory_server):
    url, _ = start_memory_server()
    similar = send_request(url, "/v1/items/chamonix-ski-1/similar?k=5").item_ids
    assert len(set(similar) - {"chamonix-ski-1"}) == 5
    assert send_request(url, "/v1/items/atlantis/similar").status == 404


def test_an_internal_error_is_logged_but_not_exposed_to_the_client(start_memory_server, caplog):
    url, backend = start_memory_server()
    backend.profile_rows["ann"] = "not a row"
    response = send_request(url, RECOMMENDATIONS_PATH)
    assert (response.status, response.error) == (500, "internal error; the worker's log has the cause")
    assert "Traceback" in caplog.text


def test_openapi_is_valid_and_every_response_conforms_to_it(start_memory_server):
    url, backend = start_memory_server()
    backend.mappers["shop"] = Mapper("shop", SourceSettings(stream="behaviour"))
    document = send_request(url, "/openapi.json").json
    openapi_spec_validator.validate(document)
    request = {"user_id": "ann", "filter": {"not": {"field": "price", "lt": 50}}, "placement": "home"}
    campaign = {"action": "boost", "filter": {"field": "topic", "eq": "ski"}}
    bodies = dict.fromkeys(["post_request", "post_diagnosis", "post_similar"], request)
    bodies |= {"post_events": [EVENT], "post_source_events": EVENT, "put_campaign": campaign}
    values = {"item_id": "chamonix-ski-1", "id": "chamonix-ski-1", "stream": "behaviour", "source": "shop"}

    def validate_content(value, content):
        Draft202012Validator(document | content["content"]["application/json"]["schema"]).validate(value)

    for index, (path, methods) in enumerate(document["paths"].items()):
        values["user_id"] = values["campaign_id"] = user_id = f"id-{index}"  # DELETE erases both
        send_request(url, f"/v1/campaigns/{user_id}", campaign, "PUT")
        send_request(url, "/v1/events/travel", EVENT | {"user_id": user_id, "item_id": "chamonix-ski-1"})
        for method, operation in methods.items():
            operation_id = operation["operationId"].removesuffix("_by_query")
            if operation_id in bodies:
                validate_content(bodies[operation_id], operation["requestBody"])
            query_names = [parameter["name"] for parameter in operation["parameters"] if parameter["in"] == "query"]
            query = urlencode({key: values[key] for key in query_names if key in values})
            response = send_request(url, f"{path.format(**values)}?{query}", bodies.get(operation_id), method.upper())
            response_spec = operation["responses"][str(response.status)]
            assert response.status < 300, (operation_id, response.body)
            assert response.headers.get_content_type() in response_spec["content"]
            if operation_id != "get_metrics":
                validate_content(response.json, response_spec)
