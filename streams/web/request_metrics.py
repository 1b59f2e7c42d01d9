"""The count and duration of HTTP requests. Labels come from the route table, so clients cannot add time series."""

import time

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest

from streams.web.peers import FORWARDED_BY_HEADER

_DURATION_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_LABEL_NAMES = ("method", "route", "forwarded")

disable_created_metrics()  # each counter and histogram would have an extra `_created` series


class RequestMetrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._counts = Counter(
            "tripcast_http_requests", "HTTP requests answered.", (*_LABEL_NAMES, "status"), registry=self._registry
        )
        self._durations = Histogram(
            "tripcast_http_request_duration_seconds",
            "Time from an HTTP request's parsed header until its response is built.",
            _LABEL_NAMES,
            buckets=_DURATION_BOUNDS_S,
            registry=self._registry,
        )

    @web.middleware
    async def observe_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """`handler` must convert its exceptions to responses."""
        started_at = time.perf_counter()
        response = await handler(request)
        resource = request.match_info.route.resource  # None if no route has this path and method
        method, route = ("other", "unmatched") if resource is None else (request.method, resource.canonical)
        forwarded = "true" if FORWARDED_BY_HEADER in request.headers else "false"
        self._durations.labels(method, route, forwarded).observe(time.perf_counter() - started_at)
        self._counts.labels(method, route, forwarded, response.status).inc()
        return response

    def render_metrics(self) -> bytes:
        return generate_latest(self._registry)
