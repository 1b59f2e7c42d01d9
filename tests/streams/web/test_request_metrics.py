"""The HTTP request metrics."""

from prometheus_client.parser import text_string_to_metric_families

from streams.web.peers import FORWARDED_BY_HEADER
from tests.streams.web.calls import AUTH_HEADERS, TOKEN, send_request


def read_samples(url, name):
    """The values of the metric `name`, keyed by method, route, forwarded and status."""
    families = text_string_to_metric_families(send_request(url, "/metrics", headers=AUTH_HEADERS).body.decode())
    label_names = ("method", "route", "forwarded", "status")
    return {
        tuple(sample.labels[label] for label in label_names if label in sample.labels): sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and sample.labels["route"] != "/metrics"
    }


def test_requests_are_counted_and_timed_by_route_template_and_status(start_memory_server):
    url, backend = start_memory_server(token=TOKEN)
    route = "/v1/users/{user_id}/recommendations"
    for user_id in ("ann", "bob", "%7Bx%7D"):
        send_request(url, route.format(user_id=user_id), headers=AUTH_HEADERS)
    send_request(url, route.format(user_id="ann"))
    backend.get_readiness_error = lambda: 1 / 0
    send_request(url, "/ready")
    assert read_samples(url, "tripcast_http_requests_total") == {
        ("GET", route, "false", "200"): 3,
        ("GET", route, "false", "401"): 1,
        ("GET", "/ready", "false", "500"): 1,
    }
    assert read_samples(url, "tripcast_http_request_duration_seconds_count")["GET", route, "false"] == 4
    assert read_samples(url, "tripcast_http_request_duration_seconds_sum")["GET", route, "false"] > 0


def test_unknown_paths_and_methods_share_their_time_series(start_memory_server):
    url, _ = start_memory_server()
    for method in ("PATCH", "OPTIONS", "PROPFIND"):
        send_request(url, f"/missing/{method}", method=method)
        send_request(url, "/live", method=method)
    assert read_samples(url, "tripcast_http_requests_total") == {
        ("other", "unmatched", "false", "404"): 3,
        ("other", "unmatched", "false", "405"): 3,
    }


def test_a_forwarded_request_is_labelled_so_that_a_sum_can_exclude_it(start_memory_server):
    url, backend = start_memory_server()
    backend.peer_urls = ["http://peer"]
    send_request(url, "/v1/recommendations?user_id=ann", headers={FORWARDED_BY_HEADER: "http://peer"})
    assert read_samples(url, "tripcast_http_requests_total") == {("GET", "/v1/recommendations", "true", "200"): 1}
