"""The header timeout and the limit on open connections."""

import socket
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest

from streams.web import connections
from tests.streams.web.calls import send_request

UNFINISHED_HEADER = b"GET /live HTTP/1.1\r\nHost: localhost\r\nX-Padding: "
EVENT = b'{"user_id": "ann", "item_id": "p1", "ts": 1750000000}'
POST_HEADER = (
    b"POST /v1/events/travel HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n" % len(EVENT)
)


@pytest.fixture
def open_connection():
    """Opens a socket whose timeout is below the keep-alive timeout, so that only the tested limit can close it."""
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(socket.create_connection(("127.0.0.1", urlsplit(url).port), 30)))


def send_and_read_status(client, data=UNFINISHED_HEADER + b"x\r\n\r\n"):
    client.sendall(data)
    with HTTPResponse(client) as response:
        response.begin()
        response.read()
        return response.status


def is_closed(client):
    with suppress(ConnectionError):
        return client.recv(1) == b""
    return True


@pytest.mark.parametrize(("keep_alive", "data"), [(False, b""), (False, UNFINISHED_HEADER), (True, UNFINISHED_HEADER)])
def test_a_connection_with_an_unfinished_header_is_closed(
    start_memory_server, open_connection, monkeypatch, keep_alive, data
):
    monkeypatch.setattr(connections, "HEADER_TIMEOUT_S", 1)
    client = open_connection(start_memory_server()[0])
    if keep_alive:
        assert send_and_read_status(client) == 200
    client.sendall(data)
    assert is_closed(client)


def test_more_header_bytes_do_not_extend_the_timeout(start_memory_server, open_connection, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_TIMEOUT_S", 1)
    client = open_connection(start_memory_server()[0])
    client.sendall(UNFINISHED_HEADER)
    with pytest.raises(ConnectionError):
        for _ in range(600):
            client.sendall(b"x")
            time.sleep(0.05)


def test_the_header_timeout_closes_neither_an_idle_connection_nor_a_slow_body(
    start_memory_server, open_connection, monkeypatch
):
    monkeypatch.setattr(connections, "HEADER_TIMEOUT_S", 1)
    url, _ = start_memory_server()
    idle, uploading, rejected = open_connection(url), open_connection(url), open_connection(url)
    assert send_and_read_status(idle) == 200
    uploading.sendall(POST_HEADER + EVENT[:5])
    assert send_and_read_status(rejected, POST_HEADER.replace(b"application/json", b"text/plain")) == 415
    rejected.sendall(EVENT)
    uploading.sendall(EVENT[5:10])
    assert is_closed(open_connection(url))  # the header timeout has now passed for the earlier connections too
    assert [
        send_and_read_status(idle),
        send_and_read_status(uploading, EVENT[10:]),
        send_and_read_status(rejected),
    ] == [200, 202, 200]


def test_at_the_connection_limit_the_longest_idle_connections_are_closed(
    start_memory_server, open_connection, monkeypatch
):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 4)
    monkeypatch.setattr(connections, "HEADER_TIMEOUT_S", 600)
    url, _ = start_memory_server()
    uploading, reused = open_connection(url), open_connection(url)
    uploading.sendall(POST_HEADER)
    stalled = []
    for _ in range(6):
        assert send_and_read_status(reused) == 200
        stalled.append(open_connection(url))
        assert send_and_read_status(stalled[-1]) == 200
        stalled[-1].sendall(UNFINISHED_HEADER)
    assert all(map(is_closed, stalled[:4]))
    assert [send_and_read_status(client, b"x\r\n\r\n") for client in stalled[4:]] == [200, 200]
    assert send_request(url, "/ready").status == 200
    assert send_and_read_status(uploading, EVENT) == 202
