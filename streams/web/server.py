"""Builds the aiohttp application and starts the HTTP server."""

import asyncio
import logging
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from model.errors import UserError
from model.records.record_types import InvalidRecordError
from streams.settings import HttpSettings
from streams.web import openapi
from streams.web.access_control import AccessControl, add_headers
from streams.web.api import ApiHandlers
from streams.web.backend import Backend, UnavailableError
from streams.web.campaigns import CampaignHandlers
from streams.web.connections import KEEPALIVE_TIMEOUT_S, LimitedSite, track_request
from streams.web.dashboard import DashboardHandlers
from streams.web.history import StatusHistory
from streams.web.listener import Listener
from streams.web.lists import ListHandlers
from streams.web.messages import HttpError, build_error_response, build_json_response, validate_url
from streams.web.overview import StatusHandlers
from streams.web.peers import WORKER_HEADER, PeerClient
from streams.web.request_metrics import RequestMetrics
from streams.web.routes import Route, build_routes

log = logging.getLogger(__name__)
# aiohttp logs a malformed request with its text, which can hold a token or coordinates.
_silent_logger = logging.Logger("streams.web.protocol", logging.CRITICAL)


async def start_server(backend: Backend, settings: HttpSettings, listener: Listener) -> web.AppRunner:
    """Start serving on `listener`. `await runner.cleanup()` drains in-flight requests, then stops the server."""
    dashboard_handlers = DashboardHandlers(settings.showcase)
    access_control, history = AccessControl(settings), StatusHistory(backend)
    peer_client, request_metrics = PeerClient(backend, settings, listener.url), RequestMetrics()
    routes = build_routes(
        ListHandlers(backend, peer_client),
        ApiHandlers(backend, peer_client),
        CampaignHandlers(backend),
        StatusHandlers(backend, peer_client, access_control, history, request_metrics),
        dashboard_handlers,
    )
    openapi_document = openapi.build_document(routes)

    async def get_openapi_document(request: web.Request) -> web.Response:
        return build_json_response(openapi_document)

    async def run_background_tasks(app: web.Application) -> AsyncIterator[None]:
        sampling_task = asyncio.create_task(history.collect_samples())
        yield
        sampling_task.cancel()
        await peer_client.close()

    app = web.Application(
        client_max_size=settings.max_body_bytes,
        middlewares=[track_request, request_metrics.observe_request, _build_middleware(access_control, listener.url)],
    )
    app.on_response_prepare.append(add_headers)
    app.cleanup_ctx.append(run_background_tasks)
    for route in routes:
        # By default aiohttp would not match an id that contains a brace.
        path = route.path.replace("}", ":[^/]+}")
        handler = route.handler if route.is_public else _protect_route(route, access_control)
        app.router.add_route(route.method, path, handler)
    for path in dashboard_handlers.files:
        app.router.add_get(path, dashboard_handlers.get_file)
    app.router.add_get("/openapi.json", get_openapi_document)
    # No access log: a URL contains a user id, and `near` can be the user's exact location.
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=_silent_logger,
        auto_decompress=False,
        keepalive_timeout=KEEPALIVE_TIMEOUT_S,
        shutdown_timeout=5,
    )
    await runner.setup()
    await LimitedSite(runner, listener).start()
    return runner


def _protect_route(route: Route, access_control: AccessControl) -> Handler:
    repeatable_names = [name for name, schema in route.query.items() if schema["type"] == "array"]

    async def handle_request(request: web.Request) -> web.StreamResponse:
        access_control.authorize_request(request)
        if route.path.startswith("/v1/"):
            access_control.check_rate_limit()
        validate_url(request, route.query, repeatable_names)
        for name in route.required_names:
            if name not in request.query:
                raise HttpError(400, f"parameter {name!r} is required")
        if id_name := route.id_parameter:
            request.match_info[id_name] = request.query[id_name]  # where the handler finds it for the path form too
        return await route.handler(request)

    return handle_request


def _build_middleware(access_control: AccessControl, own_url: str) -> Middleware:
    """The middleware checks the Host header of every request, and converts any exception to a JSON error response."""

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            access_control.check_host(request)
            response = await handler(request)
        except Exception as error:
            response = _convert_exception(error)
        if response.status != 403 and access_control.has_token(request):
            response.headers.setdefault(WORKER_HEADER, own_url)
        return response

    return middleware


def _convert_exception(error: Exception) -> web.Response:
    match error:
        case HttpError():
            return build_error_response(error.status, str(error))
        case InvalidRecordError():
            return build_error_response(400, str(error))
        case UnavailableError() | UserError():
            return build_error_response(503, str(error))
        case web.HTTPMethodNotAllowed():
            response = build_error_response(405, f"this route takes {error.headers['Allow']}")
            response.headers["Allow"] = error.headers["Allow"]
            return response
        case web.HTTPNotFound():
            return build_error_response(404, "no such route; /openapi.json lists them")
    log.error("An HTTP request failed", exc_info=error)
    return build_error_response(500, "internal error; the worker's log has the cause")
