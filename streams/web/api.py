"""The handlers for users, items and events. A handler's name is its operationId, and its docstring its summary."""

from typing import Any

import msgspec
from aiohttp import web

from model.mapping.mapper import MappingResult, build_message
from model.mapping.text_formats import parse_json
from model.profiles import profile_rows
from model.records import codec, record_types
from streams.web.backend import Backend
from streams.web.messages import HttpError, build_json_response, decode_fields, get_time_ms, read_body
from streams.web.peers import PeerClient

POSTED_STREAMS = [stream for stream in record_types.STREAMS if stream != "requests"]
MAX_POSTED_RECORDS = 1000


class Accepted(msgspec.Struct):
    """The number of records that the broker has acknowledged. Workers apply them asynchronously."""

    accepted: int


class Mapped(msgspec.Struct):
    """The number of records that the broker has acknowledged, and the number that the source skipped."""

    accepted: int
    skipped: int


class ApiHandlers:
    def __init__(self, backend: Backend, peer_client: PeerClient) -> None:
        self._backend = backend
        self._peer_client = peer_client

    async def get_profile(self, request: web.Request) -> web.Response:
        """A user's recent events, cell and cluster."""
        user_id = decode_fields("users", dict(request.match_info)).user_id
        if (owner_response := await self._peer_client.forward_to_owner(request, user_id)) is not None:
            return owner_response
        profile_row = self._backend.get_profile_row(user_id)
        if profile_row is None or profile_rows.is_erased(profile_row):
            raise HttpError(404, f"nothing is stored for user {user_id!r}")
        return build_json_response(self._backend.get_engine(user_id).describe_profile(profile_row))

    async def delete_user(self, request: web.Request) -> web.Response:
        """Erase a user, by publishing `deleted: true` to the users topic."""
        user_id = decode_fields("users", dict(request.match_info)).user_id
        await self._backend.publish_records("users", [record_types.User(user_id, get_time_ms(), deleted=True)])
        return build_json_response(Accepted(1), 202)

    async def post_events(self, request: web.Request) -> web.Response:
        """Publish one record, or an array of records, to the stream's topic. If any is invalid, none is published."""
        stream, body, now_ms = request.match_info["stream"], await read_body(request), get_time_ms()
        if stream not in POSTED_STREAMS:
            raise HttpError(404, f"no stream {stream[:40]!r}; choose from {', '.join(POSTED_STREAMS)}")
        if body.lstrip().startswith(b"["):
            records = _decode_array(stream, body, now_ms)
        else:
            records = [codec.decode_record(stream, body, now_ms)]
        await self._backend.publish_records(stream, records)
        return build_json_response(Accepted(len(records)), 202)

    async def post_source_events(self, request: web.Request) -> web.Response:
        """Map one message, or an array of messages, with a source. If any record is invalid, none is published."""
        name, body, now_ms = request.match_info["source"], await read_body(request), get_time_ms()
        if (mapper := self._backend.mappers.get(name)) is None:
            raise HttpError(
                404, f"no source {name[:40]!r}; the sources are {', '.join(self._backend.mappers) or 'none'}"
            )
        result = MappingResult()
        for index, value in enumerate(_split_array(body) if body.lstrip().startswith(b"[") else [body]):
            try:
                mapper.map_message(build_message(parse_json(value), timestamp=now_ms), now_ms, result)
            except ValueError as error:
                result.causes.append(str(error))
            if result.causes:
                raise HttpError(400, f"message {index}: {result.causes[0]}")
            if len(result.records) > MAX_POSTED_RECORDS:
                raise HttpError(413, f"the body gives more than {MAX_POSTED_RECORDS:,} records")
        await self._backend.publish_records(mapper.stream, result.records)
        self._backend.count_skipped_records(result.skipped_count)
        return build_json_response(Mapped(len(result.records), result.skipped_count), 202)

    async def get_items(self, request: web.Request) -> web.Response:
        """The current catalogue records of the given items. Unknown ids are omitted."""
        catalogue = self._backend.get_engine().catalogue
        items = map(catalogue.find_item, dict.fromkeys(request.query.getall("id", [])))
        return build_json_response([msgspec.Raw(codec.encode_record(item)) for item in items if item is not None])


def _split_array(body: bytes) -> list[bytes]:
    try:
        raw_records = msgspec.json.decode(body, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise HttpError(400, f"the body is not a JSON array of records ({error})") from None
    if len(raw_records) > MAX_POSTED_RECORDS:
        raise HttpError(413, f"the body has {len(raw_records):,} records; the limit is {MAX_POSTED_RECORDS:,}")
    return list(map(bytes, raw_records))


def _decode_array(stream: str, body: bytes, now_ms: int) -> list[Any]:
    records = []
    for index, value in enumerate(_split_array(body)):
        try:
            records.append(codec.decode_record(stream, value, now_ms))
        except record_types.InvalidRecordError as error:
            raise HttpError(400, f"record {index}: {error}") from None
    return records
