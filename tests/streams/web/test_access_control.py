"""Authentication, cross-origin protection, and the limits on body size and request rate."""

import re
import socket
from urllib.parse import urlsplit

import pytest
from pydantic import ValidationError

from model.errors import UserError
from streams.settings import HttpSettings
from streams.web import messages
from streams.web.listener import bind_listener
from tests.streams.web.calls import AUTH_HEADERS, TOKEN, send_request

EVENT = {"user_id": "u", "item_id": "p1", "ts": 1_700_000_000}


def test_workers_with_default_settings_share_a_host_on_loopback():
    first, second = bind_listener(HttpSettings()), bind_listener(HttpSettings())
    with first.socket, second.socket:
        assert first.socket.getsockname()[0] == second.socket.getsockname()[0] == "127.0.0.1"
        assert first.url != second.url
        with pytest.raises(UserError, match=r"port \d+ is in use"):
            bind_listener(HttpSettings(port=first.socket.getsockname()[1]))


def test_a_worker_on_the_wildcard_address_advertises_its_host_address_or_the_configured_url():
    wildcard_options = {"host": "0.0.0.0", "port": 0, "token": TOKEN}
    direct, proxied = (
        bind_listener(HttpSettings(**wildcard_options)),
        bind_listener(HttpSettings(**wildcard_options, advertise="https://w1.test")),
    )
    with direct.socket, proxied.socket:
        assert direct.url == f"http://{socket.gethostbyname(socket.gethostname())}:{direct.socket.getsockname()[1]}"
        assert proxied.url == "https://w1.test"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "localhost.example.test"])
def test_listening_beyond_loopback_needs_a_token(host):
    with pytest.raises(ValidationError, match="needs http.token"):
        HttpSettings(host=host)


@pytest.mark.parametrize("token", ["", "hunter2", "long enough but spaced"])
def test_a_weak_token_is_rejected_without_appearing_in_the_error(token):
    with pytest.raises(ValidationError, match="16 to 512") as error:
        HttpSettings(token=token)
    assert "input_value" not in str(error.value)


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer \xe9"]
)
def test_every_route_but_the_probes_needs_the_token(start_memory_server, authorization):
    url, backend = start_memory_server(token=TOKEN)
    headers = {"Authorization": authorization} if authorization else {}
    public_paths = {
        path
        for path, methods in send_request(url, "/openapi.json").json["paths"].items()
        for method in methods
        if send_request(url, re.sub(r"{\w+}", "travel", path), EVENT, method.upper(), headers).status != 401
    }
    assert public_paths == {"/live", "/ready"}
    assert backend.published_records == []
    assert send_request(url, "/v1/events/travel", EVENT, headers=AUTH_HEADERS).status == 202


def test_probes_distinguish_liveness_from_readiness_and_give_the_cause_only_with_the_token(start_memory_server):
    url, backend = start_memory_server(token=TOKEN)
    assert [send_request(url, path).status for path in ("/live", "/ready")] == [200, 200]
    backend.readiness_error = "no model in /srv/models"
    assert [send_request(url, path).status for path in ("/live", "/ready")] == [200, 503]
    assert "/srv" not in send_request(url, "/ready").error
    assert send_request(url, "/ready", headers=AUTH_HEADERS).error == backend.readiness_error
    backend.liveness_error = "the agent stopped"
    assert send_request(url, "/live").status == 503


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "rebound.test", "Origin": "http://rebound.test", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Content-Encoding": "gzip"}, 415),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 202),
        ({"Host": "[::1]:9", "Sec-Fetch-Site": "same-origin"}, 202),
    ],
)
def test_a_browser_can_post_only_from_the_same_origin(start_memory_server, headers, status):
    url, backend = start_memory_server()
    assert send_request(url, "/v1/events/travel", EVENT, headers=headers).status == status
    assert len(backend.published_records) == (status == 202)


def test_no_response_allows_cors_framing_or_unsafe_scripts(start_memory_server):
    url, _ = start_memory_server()
    preflight = {"Origin": "https://other.test", "Access-Control-Request-Method": "DELETE"}
    for response in (
        send_request(url, "/"),
        send_request(url, "/nothing"),
        send_request(url, "/v1/users/u", None, "OPTIONS", preflight),
    ):
        assert not [name for name in response.headers if name.startswith("Access-Control")]
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
        assert "unsafe" not in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("path", ["/static/../server.py", "/static/%2e%2e/server.py", "/static/", "/table/"])
def test_nothing_but_the_dashboard_s_files_is_served(start_memory_server, path):
    assert send_request(start_memory_server()[0], path).status == 404


def test_a_body_over_the_limit_is_rejected_whether_or_not_it_declares_its_length(start_memory_server):
    url, backend = start_memory_server(max_body_bytes=1024)
    for body in (b" " * 1025, iter([b" " * 600] * 2)):
        response = send_request(url, "/v1/events/travel", body)
        assert (response.status, response.error) == (413, "the body is over the limit of 1,024 bytes")
    assert backend.published_records == []


def test_an_incomplete_body_times_out(start_memory_server, monkeypatch):
    monkeypatch.setattr(messages, "BODY_TIMEOUT_S", 0.05)
    assert (
        send_request(start_memory_server()[0], "/v1/events/travel", b"{", headers={"Content-Length": "100"}).status
        == 408
    )


def test_the_rate_limit_applies_to_the_api_but_not_to_probes_or_metrics(start_memory_server):
    url, _ = start_memory_server(max_requests_per_second=1)
    throttled = [
        response for response in (send_request(url, "/v1/showcase") for _ in range(30)) if response.status != 200
    ]
    assert 0 < len(throttled) < 30
    assert {(response.status, response.headers["Retry-After"]) for response in throttled} == {(429, "1")}
    assert send_request(url, "/ready").status == send_request(url, "/metrics").status == 200


def test_a_malformed_request_leaves_neither_token_nor_coordinates_in_the_log(start_memory_server, caplog):
    url, _ = start_memory_server(token=TOKEN)
    caplog.set_level("DEBUG", "aiohttp")
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert send_request(url, "/v1/users/u/recommendations?near=31.1932,121.4396,5", headers=AUTH_HEADERS).status == 200
    assert TOKEN not in caplog.text
    assert "31.1932" not in caplog.text
