"""The handlers for lists. A handler's name is its operationId, and its docstring its summary."""

from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web

from model.engine import Engine
from model.records import codec
from model.records.record_types import Pick, Request
from streams.web.backend import Backend
from streams.web.messages import HttpError, build_json_response, decode_fields, get_time_ms, read_body, read_object
from streams.web.peers import PeerClient

DEFAULT_SIMILAR_K = 10
NON_SIMILAR_FIELDS = ("request_id", "trip_type")
_LIST_FIELDS = ("exclude", "include", "fields")


class Similar(msgspec.Struct):
    """Available items similar to `item_id`, in descending order of similarity."""

    item_id: str
    model: str
    items: list[Pick]


class ListHandlers:
    def __init__(self, backend: Backend, peer_client: PeerClient) -> None:
        self._backend = backend
        self._peer_client = peer_client

    async def get_list(self, request: web.Request) -> web.Response:
        """A user's current recommendations. All filters apply together. An unknown user gets the fallback list."""
        return await self._recommend(request, decode_fields("requests", _parse_url_fields(request)))

    async def post_request(self, request: web.Request) -> web.Response:
        """Recommendations for a record of the requests stream. Unlike a URL, the body can hold a long `include`."""
        return await self._recommend(request, await _read_record(request))

    async def get_diagnosis(self, request: web.Request) -> web.Response:
        """Why `item_id` is or is not in a user's list: the rule that removed it, or its rank and largest features."""
        return await self._diagnose_item(request, decode_fields("requests", _parse_url_fields(request)))

    async def post_diagnosis(self, request: web.Request) -> web.Response:
        """Why `item_id` is or is not in the list for a record of the requests stream."""
        return await self._diagnose_item(request, await _read_record(request))

    async def get_similar(self, request: web.Request) -> web.Response:
        """The items that are most similar to `item_id` and pass the filters. `user_id` applies that user's rules."""
        return await self._find_similar_items(request, _parse_url_fields(request))

    async def post_similar(self, request: web.Request) -> web.Response:
        """The items that are most similar to `item_id`, with the filters in the body."""
        return await self._find_similar_items(request, await read_object(request))

    async def _recommend(self, request: web.Request, record: Request) -> web.Response:
        return await self._respond_on_owner(request, record, lambda _: self._backend.recommend(record))

    async def _diagnose_item(self, request: web.Request, record: Request) -> web.Response:
        item_id = _decode_item_id(request)
        return await self._respond_on_owner(
            request,
            record,
            lambda engine: engine.diagnose_item(item_id, record, self._backend.get_profile_row(record.user_id)),
        )

    async def _find_similar_items(self, request: web.Request, fields: dict[str, Any]) -> web.Response:
        item_id, record = _decode_item_id(request), decode_fields("requests", {"user_id": "anyone"} | fields)
        for name in NON_SIMILAR_FIELDS:
            if getattr(record, name) is not None:
                raise HttpError(400, f"{name} does not apply to similar items")
        if not (record.k or record.placement or record.include):
            record.k = DEFAULT_SIMILAR_K

        def find_items(engine: Engine) -> Similar:
            if engine.catalogue.find_item(item_id) is None:
                raise HttpError(404, f"no item {item_id!r} in the catalogue")
            profile_row = self._backend.get_profile_row(record.user_id) if "user_id" in fields else None
            picks = engine.find_similar_items(item_id, request=record, profile_row=profile_row)
            return Similar(item_id, engine.bundle.version, picks)

        if "user_id" in fields:
            return await self._respond_on_owner(request, record, find_items)
        (engine := self._backend.get_engine()).check_request(record)
        return build_json_response(find_items(engine))

    async def _respond_on_owner(
        self, request: web.Request, record: Request, compute_response: Callable[[Engine], object]
    ) -> web.Response:
        if (owner_response := await self._peer_client.forward_to_owner(request, record.user_id)) is not None:
            return owner_response
        (engine := self._backend.get_engine(record.user_id)).check_request(record)
        return build_json_response(compute_response(engine))


async def _read_record(request: web.Request) -> Request:
    return codec.decode_record("requests", await read_body(request), get_time_ms())


def _decode_item_id(request: web.Request) -> str:
    return decode_fields("items", {"item_id": {**request.query, **request.match_info}["item_id"]}).item_id


def _parse_url_fields(request: web.Request) -> dict[str, Any]:
    """The fields of a `Request` that the URL has."""
    fields: dict[str, Any] = {**request.query, **request.match_info}
    fields.pop("item_id", None)
    fields |= {name: request.query.getall(name) for name in _LIST_FIELDS if name in fields}
    if "near" in fields:
        circle = fields["near"].split(",")
        if len(circle) != 3:
            raise HttpError(400, "near must be three numbers: lat,lon,km")
        fields["near"] = dict(zip(("lat", "lon", "km"), map(str.strip, circle), strict=True))
    return fields
