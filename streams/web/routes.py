"""The route table. The server and the OpenAPI document are both generated from it, so they stay consistent."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from aiohttp.typedefs import Handler

from model.pipeline.diagnosis import ItemDiagnosis
from model.profile_view import Description
from model.records.record_types import Campaign, Item, Recommendation
from streams.web.api import MAX_POSTED_RECORDS, POSTED_STREAMS, Accepted, ApiHandlers, Mapped
from streams.web.campaigns import CampaignHandlers, CampaignReport, PlacementReport
from streams.web.dashboard import DashboardHandlers, ShowcaseReply
from streams.web.lists import DEFAULT_SIMILAR_K, NON_SIMILAR_FIELDS, ListHandlers, Similar
from streams.web.overview import Health, ModelReport, StatusHandlers, WorkerReport
from streams.web.schemas import Schema, build_input_schema, build_schema_ref

_TEXT: Schema = {"type": "string"}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    response_type: Any  # str for plain text
    status: int = 200
    query: dict[str, Schema] = field(default_factory=dict)
    required_names: tuple[str, ...] = ()  # of `query`
    body: Schema | None = None
    is_public: bool = False  # needs no token, and is not rate-limited
    id_parameter: str | None = None  # the query parameter that replaces an id in the path


def build_routes(
    list_handlers: ListHandlers,
    api_handlers: ApiHandlers,
    campaign_handlers: CampaignHandlers,
    status_handlers: StatusHandlers,
    dashboard_handlers: DashboardHandlers,
) -> list[Route]:
    id_query = {"id": {"type": "array", "items": {"type": "string"}, "description": "An item id. Repeat for several."}}
    record_schema = {"anyOf": [build_schema_ref(stream) for stream in POSTED_STREAMS]}
    body_schema = {"anyOf": [record_schema, {"type": "array", "items": record_schema, "maxItems": MAX_POSTED_RECORDS}]}
    source_schema = {"type": ["object", "array"], "maxItems": MAX_POSTED_RECORDS}
    return [
        *_build_list_routes(list_handlers),
        *_add_query_form(Route("GET", "/v1/users/{user_id}", api_handlers.get_profile, Description), "/v1/users"),
        *_add_query_form(
            Route("DELETE", "/v1/users/{user_id}", api_handlers.delete_user, Accepted, status=202), "/v1/users"
        ),
        Route("POST", "/v1/events/{stream}", api_handlers.post_events, Accepted, status=202, body=body_schema),
        Route("POST", "/v1/sources/{source}", api_handlers.post_source_events, Mapped, status=202, body=source_schema),
        Route("GET", "/v1/items", api_handlers.get_items, list[Item], query=id_query),
        *_build_campaign_routes(campaign_handlers),
        Route("GET", "/v1/workers", status_handlers.get_workers, list[WorkerReport]),
        Route("GET", "/v1/models", status_handlers.get_models, list[ModelReport]),
        Route("GET", "/v1/showcase", dashboard_handlers.get_showcase, ShowcaseReply),
        Route("GET", "/metrics", status_handlers.get_metrics, str),
        Route("GET", "/live", status_handlers.get_live, Health, is_public=True),
        Route("GET", "/ready", status_handlers.get_ready, Health, is_public=True),
    ]


def _build_list_routes(handlers: ListHandlers) -> list[Route]:
    query, body, item_query = _build_request_query(), build_schema_ref("requests"), {"item_id": _TEXT}
    similar_query = {name: schema for name, schema in query.items() if name not in NON_SIMILAR_FIELDS}
    similar_query |= {"user_id": _TEXT, "k": query["k"] | {"default": DEFAULT_SIMILAR_K}}
    fields = build_input_schema("requests")["properties"]
    similar_body = {"properties": {name: fields[name] for name in similar_query}, "additionalProperties": False}
    list_route = Route("GET", "/v1/users/{user_id}/recommendations", handlers.get_list, Recommendation, query=query)
    diagnosis_route = Route(
        "GET",
        "/v1/users/{user_id}/diagnosis",
        handlers.get_diagnosis,
        ItemDiagnosis,
        query=item_query | query,
        required_names=("item_id",),
    )
    similar_route = Route("GET", "/v1/items/{item_id}/similar", handlers.get_similar, Similar, query=similar_query)
    return [
        *_add_query_form(list_route, "/v1/recommendations"),
        Route("POST", "/v1/recommendations", handlers.post_request, Recommendation, body=body),
        *_add_query_form(diagnosis_route, "/v1/diagnosis"),
        replace(
            diagnosis_route,
            method="POST",
            path="/v1/diagnosis",
            handler=handlers.post_diagnosis,
            query=item_query,
            body=body,
        ),
        *_add_query_form(similar_route, "/v1/items/similar"),
        *_add_query_form(
            Route("POST", similar_route.path, handlers.post_similar, Similar, body={"type": "object"} | similar_body),
            "/v1/items/similar",
        ),
    ]


def _build_campaign_routes(handlers: CampaignHandlers) -> list[Route]:
    path, schema = "/v1/campaigns/{campaign_id}", build_input_schema("campaigns")
    _, *constraints = schema["allOf"]  # the first requires `version` or `ts`
    body: Schema = schema | {"required": [], "allOf": constraints}
    return [
        Route("GET", "/v1/placements", handlers.get_placements, list[PlacementReport]),
        Route("GET", "/v1/campaigns", handlers.get_campaigns, list[CampaignReport]),
        Route("GET", path, handlers.get_campaign, CampaignReport),
        *_add_query_form(Route("PUT", path, handlers.put_campaign, Campaign, status=202, body=body), "/v1/campaigns"),
        *_add_query_form(Route("DELETE", path, handlers.delete_campaign, Campaign, status=202), "/v1/campaigns"),
    ]


def _add_query_form(route: Route, path: str) -> tuple[Route, Route]:
    """`route`, and the same route at `path` with its id as a query parameter.

    Clients and proxies remove the path segments `.` and `..` even when they are percent-encoded.
    """
    (name,) = re.findall(r"{(\w+)}", route.path)
    query, required_names = {name: _TEXT, **route.query}, (name, *route.required_names)
    return route, replace(route, path=path, query=query, required_names=required_names, id_parameter=name)


def _build_request_query() -> dict[str, Schema]:
    """The fields of a request as query parameters, each with the one type that it has in a URL."""
    fields = build_input_schema("requests")["properties"]
    filters = {name: schema | {"type": schema["type"][0]} for name, schema in fields.items() if name != "user_id"}
    filters["near"] = {"type": "string", "description": "lat,lon,km: only items within km of that point."}
    filters["filter"] = {
        "type": "string",
        "contentMediaType": "application/json",
        "contentSchema": build_schema_ref("filter"),
    }
    return filters
