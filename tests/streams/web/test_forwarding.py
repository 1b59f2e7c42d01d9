"""A request is forwarded to the user's owner or fails with a 503. It is never served from the wrong table."""

from urllib.parse import quote, urlencode

import pytest

from tests.streams.web.calls import AUTH_HEADERS, SPECIAL_IDS, TOKEN, send_request

RECOMMENDATIONS_PATH = "/v1/users/ann/recommendations"


def form_group(forwarder, owner, *users):
    """Make two workers one group, in which `owner` owns `users`."""
    forwarder[1].peer_urls, owner[1].peer_urls = [owner[0]], [forwarder[0]]
    forwarder[1].owner_urls = dict.fromkeys(users, owner[0])
    forwarder[1].publish_records = owner[1].publish_records  # Kafka delivers a user's records to the owner


def assert_unavailable(response, cause):
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert cause in response.error


@pytest.mark.parametrize("id_in_query", [False, True])
@pytest.mark.parametrize("user", ["ann", "a/b?c#d%2F {é}", "a\nb\n", *SPECIAL_IDS], ids=lambda user: ascii(user[:12]))
def test_every_request_about_a_user_is_served_by_the_owner(start_memory_server, user, id_in_query):
    forwarder, owner = start_memory_server(token=TOKEN), start_memory_server(token=TOKEN)
    form_group(forwarder, owner, user)
    send_request(
        owner[0],
        "/v1/events/location",
        {"user_id": user, "ts": 1_750_000_000, "geohash": "gcpvj"},
        headers=AUTH_HEADERS,
    )
    if id_in_query:
        query = urlencode({"user_id": user})
        profile_path, list_path = f"/v1/users?{query}", f"/v1/recommendations?{query}&k=3&place=New+York"
    else:
        profile_path = "/v1/users/" + quote(user, safe="").replace(".", "%2E")
        list_path = f"{profile_path}/recommendations?k=3&place=New+York"
    for path, body in [(profile_path, None), (list_path, None), ("/v1/recommendations", {"user_id": user, "k": 3})]:
        forwarded = send_request(forwarder[0], path, body, headers=AUTH_HEADERS)
        assert (forwarded.status, forwarded.headers["Tripcast-Worker"]) == (200, owner[0])
        assert forwarded.json == send_request(owner[0], path, body, headers=AUTH_HEADERS).json
        assert forwarded.json.get("user_id", user) == user
    assert send_request(forwarder[0], profile_path, method="DELETE", headers=AUTH_HEADERS).status == 202
    assert send_request(forwarder[0], profile_path, headers=AUTH_HEADERS).status == 404


def test_two_workers_that_each_name_the_other_as_owner_do_not_forward_in_a_loop(start_memory_server):
    forwarder, owner = start_memory_server(), start_memory_server()
    form_group(forwarder, owner, "ann")
    owner[1].owner_urls = {"ann": forwarder[0]}
    assert_unavailable(send_request(forwarder[0], RECOMMENDATIONS_PATH), "moving")


def test_an_owner_that_is_still_recovering_does_not_treat_the_user_as_unknown(start_memory_server):
    forwarder, owner = start_memory_server(), start_memory_server()
    form_group(forwarder, owner, "ann")
    owner[1].readiness_error = "partition 2 is recovering"
    assert_unavailable(send_request(forwarder[0], RECOMMENDATIONS_PATH), "recovering")
    assert_unavailable(send_request(forwarder[0], "/v1/users/ann"), "recovering")


def test_a_worker_of_another_group_on_the_owner_s_old_port_does_not_serve_the_request(start_memory_server):
    forwarder, foreign_worker = start_memory_server(), start_memory_server()
    form_group(forwarder, foreign_worker, "ann")
    foreign_worker[1].peer_urls = []
    assert_unavailable(send_request(forwarder[0], RECOMMENDATIONS_PATH), "not in this worker's group")


def test_workers_with_different_tokens_report_the_mismatch(start_memory_server):
    forwarder, owner = start_memory_server(token=TOKEN), start_memory_server(token=TOKEN[::-1])
    form_group(forwarder, owner, "ann")
    assert_unavailable(send_request(forwarder[0], RECOMMENDATIONS_PATH, headers=AUTH_HEADERS), "check http.token")


def test_workers_on_two_hosts_that_advertise_the_same_loopback_url_report_the_conflict(start_memory_server):
    url, backend = start_memory_server()
    backend.owner_urls = {"ann": url}
    assert_unavailable(send_request(url, RECOMMENDATIONS_PATH), "set http.host or http.advertise")


def test_the_workers_route_lists_each_worker_once_including_failing_ones(start_memory_server):
    forwarder, owner, foreign_worker = start_memory_server(), start_memory_server(), start_memory_server()
    form_group(forwarder, owner)
    forwarder[1].peer_urls.append(foreign_worker[0])
    reports = send_request(forwarder[0], "/v1/workers").json
    assert [(report["url"], report["problem"] is None) for report in reports] == [
        (forwarder[0], True),
        (owner[0], True),
        (foreign_worker[0], False),
    ]
