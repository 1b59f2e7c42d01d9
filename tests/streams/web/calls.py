"""A minimal HTTP client that sends a path and headers exactly as given."""

import json
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

TOKEN = "correct-horse-battery"
AUTH_HEADERS = {"Authorization": f"Bearer {TOKEN}"}
# Ids that URL syntax or URL normalisation can change. The last is the longest id once it is percent-encoded.
SPECIAL_IDS = [
    *("ann ", " ann", " ", "a b", "a+b", "+", "..", ".", "../workers", "/", "a//b/", "a\\b", "%", "%2F", "%2e%2e"),
    *("#", "a?b", "a&place=b", "a;b=c", "{é}", "\N{EARTH GLOBE EUROPE-AFRICA}" * 256),
]


class Response(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def item_ids(self):
        assert self.status == 200, self.body
        return [pick["item_id"] for pick in self.json["items"]]


def send_request(url, path, body=None, method=None, headers=None):
    if isinstance(body, dict | list):
        body = json.dumps(body).encode()
    headers = ({} if body is None else {"Content-Type": "application/json"}) | (headers or {})
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
    finally:
        connection.close()
