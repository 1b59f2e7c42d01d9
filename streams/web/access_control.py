"""Bearer token authentication, protection against CSRF and DNS rebinding, and rate limiting."""

import hmac
import time

from aiohttp import web

from streams.settings import HttpSettings, is_loopback
from streams.web.messages import HttpError

_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
    "Server": "Tripcast",
}


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_RESPONSE_HEADERS)


class AccessControl:
    def __init__(self, settings: HttpSettings) -> None:
        self._token = settings.token.get_secret_value().encode() if settings.token else None
        self._rate_limit = settings.max_requests_per_second
        self._available_requests = float(self._rate_limit)
        self._refilled_at = time.monotonic()

    def check_host(self, request: web.Request) -> None:
        """Blocks DNS rebinding: without a token, a site that resolves its name to 127.0.0.1 would be same-origin."""
        host = request.host.lower()
        hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self._token is None and not is_loopback(hostname):
            raise HttpError(403, "without http.token, the Host header must be localhost or a loopback address")

    def has_token(self, request: web.Request) -> bool:
        if self._token is None:
            return True
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            credentials.strip().encode(errors="replace"), self._token
        )

    def authorize_request(self, request: web.Request) -> None:
        if _is_cross_origin(request):
            raise HttpError(403, "cross-origin requests are not allowed")
        if not self.has_token(request):
            raise HttpError(401, "send this worker's http.token as `Authorization: Bearer <token>`")

    def check_rate_limit(self) -> None:
        """A token bucket. The API shares its thread with stream processing, which unlimited requests would starve."""
        now = time.monotonic()
        self._available_requests = min(
            self._rate_limit, self._available_requests + (now - self._refilled_at) * self._rate_limit
        )
        self._refilled_at = now
        if self._available_requests < 1:
            raise HttpError(429, f"rate limit exceeded: http.max_requests_per_second is {self._rate_limit}")
        self._available_requests -= 1


def _is_cross_origin(request: web.Request) -> bool:
    # Scripts cannot forge these two headers. Sec-Fetch-Site stays correct behind a proxy that rewrites Host,
    # but browsers send it only to HTTPS and loopback addresses.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    return request.headers.get("Origin") not in (None, f"http://{request.host}", f"https://{request.host}")
