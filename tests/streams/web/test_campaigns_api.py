"""Reading placements, and reading, writing and deleting campaigns over HTTP."""

import time
from urllib.parse import urlencode

from model.records.record_types import Campaign
from streams.web import campaigns
from tests.streams.web.calls import SPECIAL_IDS, send_request

PATH, LIST_PATH = "/v1/campaigns/spring", "/v1/users/ann/recommendations"
PIN = {"action": "pin", "filter": {"field": "item_id", "eq": "chamonix-ski-1"}, "position": 2}


def get_states(url):
    return {report["campaign"]["campaign_id"]: report["state"] for report in send_request(url, "/v1/campaigns").json}


def test_placements_are_listed_with_the_values_that_apply(start_memory_server):
    home, email = send_request(start_memory_server()[0], "/v1/placements").json
    assert home == {
        "name": "home",
        "k": 6,
        "filter": None,
        "max_per_place": 2,
        "max_per_topic": 12,
        "fields": ["lat"],
        "campaigns": True,
        "push": True,
    }
    assert (email["name"], len(email["filter"]["and"])) == ("email", 2)


def test_a_campaign_is_created_replaced_deleted_and_created_again_without_versions(start_memory_server):
    url, _ = start_memory_server()
    plain_ids = send_request(url, LIST_PATH).item_ids
    for _ in range(2):
        for position in (2, 4):
            response = send_request(url, PATH, PIN | {"position": position}, "PUT")
            assert response.status == 202
            assert send_request(url, PATH).json == {"state": "active", "campaign": response.json}
            pick = send_request(url, LIST_PATH).json["items"][position - 1]
            assert (pick["item_id"], pick["promoted"]) == ("chamonix-ski-1", True)
        assert [send_request(url, PATH, method="DELETE").status for _ in range(2)] == [202, 202]
        assert (send_request(url, PATH).status, get_states(url)) == (404, {})
        assert send_request(url, LIST_PATH).item_ids == plain_ids
    assert send_request(url, "/v1/campaigns/sprign", method="DELETE").status == 404


def test_a_write_supersedes_a_producer_s_record_and_not_its_next_one(start_memory_server):
    url, _ = start_memory_server()
    for first, second in [({"version": 7}, {"version": 8}), ({"ts": time.time() + 60}, {"ts": time.time() + 61})]:
        record = PIN | {"campaign_id": next(iter(first))}
        path = f"/v1/campaigns/{record['campaign_id']}"
        send_request(url, "/v1/events/campaigns", record | first)
        send_request(url, path, method="DELETE")
        assert send_request(url, path).status == 404
        send_request(url, "/v1/events/campaigns", record | second)
        assert send_request(url, path).status == 200


def test_an_outdated_or_invalid_campaign_is_not_published(start_memory_server):
    url, backend = start_memory_server()
    current = send_request(url, PATH, PIN | {"version": 2}, "PUT").json
    for body, status, cause in [
        (PIN | {"version": 1}, 409, "version 2"),
        (current | {"position": 3}, 409, "omit version and ts"),
        (PIN | {"campaign_id": "autumn"}, 400, "campaign_id in the body differs"),
        (PIN | {"placements": ["hom"]}, 400, "unknown placement 'hom'"),
        (PIN | {"filter": {"field": "stars"}}, 400, "filter must have"),
        (PIN | {"wieght": 2}, 400, "wieght"),
        ({"action": "block"}, 400, "needs action and filter"),
        ([PIN], 400, "not a JSON object"),
    ]:
        response = send_request(url, PATH, body, "PUT")
        assert (response.status, cause in response.error) == (status, True), response.error
    assert len(backend.published_records) == 1
    assert send_request(url, PATH, current, "PUT").status == 202  # a retry


def test_a_write_reports_a_newer_record_that_this_worker_had_not_read(start_memory_server, monkeypatch):
    url, backend = start_memory_server()

    async def publish_after_other_record(stream, records):
        backend.get_engine().campaigns.add_record(Campaign("spring", version=5, **PIN))

    async def publish_without_reading(stream, records):
        pass

    monkeypatch.setattr(backend, "publish_records", publish_after_other_record)
    assert send_request(url, PATH, PIN, "PUT").status == 409
    monkeypatch.setattr(backend, "publish_records", publish_without_reading)
    monkeypatch.setattr(campaigns, "APPLY_TIMEOUT_S", 0.05)
    assert send_request(url, PATH, PIN, "PUT").status == 202


def test_a_campaign_s_state_follows_its_period(start_memory_server):
    url, _ = start_memory_server()
    periods = {"ended": {"end": "2020-01-01"}, "scheduled": {"start": "2099-01-01"}, "active": {"start": "2020-01-01"}}
    for state, period in periods.items():
        send_request(url, f"/v1/campaigns/{state}", PIN | period, "PUT")
    assert get_states(url) == {state: state for state in periods}


def test_any_id_can_be_written_and_deleted_in_the_query_form(start_memory_server):
    url, _ = start_memory_server()
    for special_id in SPECIAL_IDS:
        path = "/v1/campaigns?" + urlencode({"campaign_id": special_id})
        send_request(url, path, PIN, "PUT")
        assert list(get_states(url)) == [special_id]
        send_request(url, path, method="DELETE")


def test_campaign_writes_are_protected_like_events(start_memory_server):
    url, backend = start_memory_server()
    send_request(url, PATH, PIN, "PUT")
    for headers in ({"Origin": "https://other.test"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "rebound.test"}):
        assert [send_request(url, PATH, PIN, method, headers).status for method in ("PUT", "DELETE")] == [403, 403]
    assert send_request(url, PATH, PIN, "PUT", {"Content-Type": "text/plain"}).status == 415
    backend.readiness_error = "the broker is unreachable"
    assert send_request(url, PATH, method="DELETE").status == 503
    assert len(backend.published_records) == 1
