"""Forwards a request to the worker that owns the user's partition, with at most one hop."""

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from streams.settings import HttpSettings
from streams.web.backend import Backend, UnavailableError
from streams.web.messages import JSON_CONTENT_TYPE, build_json_response

FORWARDED_BY_HEADER = "Tripcast-Forwarded-By"
WORKER_HEADER = "Tripcast-Worker"
FORWARD_TIMEOUT_S = 3


class PeerClient:
    def __init__(self, backend: Backend, settings: HttpSettings, own_url: str) -> None:
        self._backend = backend
        self.own_url = own_url
        headers = {FORWARDED_BY_HEADER: own_url, "Content-Type": JSON_CONTENT_TYPE}
        if settings.token:
            headers["Authorization"] = f"Bearer {settings.token.get_secret_value()}"
        self._session = aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(total=FORWARD_TIMEOUT_S))

    async def close(self) -> None:
        await self._session.close()

    def is_forwarded(self, request: web.Request) -> bool:
        sender_url = request.headers.get(FORWARDED_BY_HEADER)
        if sender_url == self.own_url:
            raise UnavailableError(
                f"two workers advertise the URL {sender_url}; set http.host or http.advertise on each"
            )
        # A worker of another deployment can reuse a dead worker's port, and would serve from the wrong table.
        if sender_url is not None and sender_url not in self._backend.get_peer_urls():
            raise UnavailableError("the worker that forwarded this request is currently not in this worker's group")
        return sender_url is not None

    async def forward_to_owner(self, request: web.Request, user_id: str) -> web.Response | None:
        """The response of the worker that owns `user_id`, or None if this worker is the owner."""
        is_forwarded = self.is_forwarded(request)
        owner_url = self._backend.get_owner_url(user_id)
        if owner_url is None:
            return None
        if is_forwarded:
            raise UnavailableError("this user's partition is moving between workers")
        body = await request.read() if request.method == "POST" else None
        return await self.send_request(owner_url, request.method, request.rel_url.raw_path_qs, body)

    async def send_request(self, peer_url: str, method: str, target: str, body: bytes | None = None) -> web.Response:
        url = URL(peer_url + target, encoded=True)
        try:
            async with self._session.request(method, url, data=body, allow_redirects=False) as peer_response:
                if peer_response.headers.get(WORKER_HEADER) != peer_url:
                    raise UnavailableError(
                        f"{peer_url} did not respond as a worker of this group (HTTP {peer_response.status}); "
                        "check http.token and http.advertise"
                    )
                response = build_json_response(msgspec.Raw(await peer_response.read()), peer_response.status)
        except aiohttp.ClientError, TimeoutError:
            raise UnavailableError(
                f"the worker at {peer_url} does not respond; its partitions will move to another"
            ) from None
        response.headers[WORKER_HEADER] = peer_url
        return response
