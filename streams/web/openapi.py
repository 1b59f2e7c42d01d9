"""The OpenAPI document, generated from the route table and the record types.

Handler names become operationIds and response class names become component names, so both are public.
"""

import inspect
import re
from importlib.metadata import version

import msgspec

from model.records.record_types import STREAMS, Item
from streams.web.api import POSTED_STREAMS
from streams.web.messages import JSON_CONTENT_TYPE, Failure
from streams.web.routes import Route
from streams.web.schemas import Schema, build_filter_schemas, build_input_schema, build_schema_ref


def build_document(routes: list[Route]) -> Schema:
    (error_schema, *response_schemas), components = msgspec.json.schema_components(
        [Failure, *(route.response_type for route in routes)], ref_template="#/components/schemas/{name}"
    )
    components[Item.__name__] = build_schema_ref("items")  # an item's attributes are encoded as top-level fields
    paths: Schema = {}
    for route, response_schema in zip(routes, response_schemas, strict=True):
        paths.setdefault(route.path, {})[route.method.lower()] = _build_operation(route, response_schema, error_schema)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Tripcast",
            "version": version("tripcast"),
            "description": "Any worker serves requests for any user.",
        },
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": components | build_filter_schemas() | {stream: build_input_schema(stream) for stream in STREAMS},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "`http.token`, if set."}},
        },
    }


def _build_operation(route: Route, response_schema: Schema, error_schema: Schema) -> Schema:
    path_schemas = {"stream": {"type": "string", "enum": POSTED_STREAMS}}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": path_schemas.get(name, {"type": "string"})}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    parameters += [
        {"name": name, "in": "query", "required": name in route.required_names, "schema": schema}
        for name, schema in route.query.items()
    ]
    media_type = "text/plain" if route.response_type is str else JSON_CONTENT_TYPE
    error_content = {"content": {JSON_CONTENT_TYPE: {"schema": error_schema}}}
    operation: Schema = {
        "operationId": route.handler.__name__ + ("_by_query" if route.id_parameter else ""),
        "summary": inspect.getdoc(route.handler),
        "parameters": parameters,
        "responses": {
            str(route.status): {"description": "Success.", "content": {media_type: {"schema": response_schema}}},
            "4XX": {"description": "The request was rejected; `error` has the cause.", **error_content},
            "503": {"description": "Temporarily unavailable. Retry the request.", **error_content},
        },
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": {JSON_CONTENT_TYPE: {"schema": route.body}}}
    if route.is_public:
        operation["security"] = []
    return operation
