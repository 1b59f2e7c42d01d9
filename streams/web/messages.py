"""Request validation and response encoding. Every error response is JSON with a one-line `error` field."""

import asyncio
import time
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web

from model.records import codec

JSON_CONTENT_TYPE = "application/json"
BODY_TIMEOUT_S = 10


class HttpError(Exception):
    """A rejected request, with the HTTP `status` of its response."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Failure(msgspec.Struct):
    """The cause of a failed request."""

    error: str


def build_json_response(value: object, status: int = 200) -> web.Response:
    response = web.Response(body=msgspec.json.encode(value), status=status, content_type=JSON_CONTENT_TYPE)
    if status in (429, 503):
        response.headers["Retry-After"] = "1"
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def build_error_response(status: int, message: str) -> web.Response:
    return build_json_response(Failure(message), status)


async def read_body(request: web.Request) -> bytes:
    # A browser sends this content type cross-origin only after a CORS preflight, which this server never allows.
    if request.content_type != JSON_CONTENT_TYPE or request.headers.get("Content-Encoding", "identity") != "identity":
        raise HttpError(415, f"send the body uncompressed, with Content-Type: {JSON_CONTENT_TYPE}")
    too_large_error = HttpError(413, f"the body is over the limit of {request.client_max_size:,} bytes")
    if (request.content_length or 0) > request.client_max_size:
        raise too_large_error
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large_error from None
    except TimeoutError:
        raise HttpError(408, f"the body did not arrive within {BODY_TIMEOUT_S} seconds") from None
    except ConnectionError, web.RequestPayloadError:
        raise HttpError(400, "the body is truncated") from None


async def read_object(request: web.Request) -> dict[str, Any]:
    """The members of the body, still encoded, for `decode_fields`."""
    try:
        return msgspec.json.decode(await read_body(request), type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HttpError(400, f"the body is not a JSON object ({error})") from None


def decode_fields(stream: str, fields: dict[str, Any]) -> Any:
    """Decode `fields` with the topics' decoder, so that both accept exactly the same values."""
    return codec.decode_record(stream, msgspec.json.encode(fields), get_time_ms())


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000


def validate_url(request: web.Request, allowed_names: Collection[str], repeatable_names: Collection[str]) -> None:
    """Reject bad encoding and unexpected parameters: a misdecoded id or an ignored filter gives a wrong list."""
    try:
        unquote_to_bytes(request.raw_path).decode()
    except UnicodeError:
        raise HttpError(400, "the URL is not percent-encoded UTF-8") from None
    for name in request.query:
        if name not in allowed_names:
            raise HttpError(
                400, f"unknown parameter {name[:40]!r}; this route takes {', '.join(allowed_names) or 'none'}"
            )
        if name not in repeatable_names and len(request.query.getall(name)) > 1:
            raise HttpError(400, f"parameter {name!r} is given more than once")
