"""The request header timeout and the limit on open connections. aiohttp has only a keep-alive timeout."""

import asyncio
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from aiohttp import StreamReader, web
from aiohttp.typedefs import Handler

from streams.web.listener import Listener

HEADER_TIMEOUT_S = 10
KEEPALIVE_TIMEOUT_S = 75  # above the 60 seconds for which proxies commonly reuse an idle connection
MAX_CONNECTIONS = 1000


class ConnectionPool:
    """The open connections of one listener, least recently used first."""

    def __init__(self) -> None:
        # Kafka and RocksDB share the process's file descriptor limit.
        self._limit = min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._connections: dict[Connection, None] = {}

    def add(self, connection: Connection) -> None:
        """Evicts at the limit, because refusing new connections would let idle ones block the probes."""
        self._connections[connection] = None
        if len(self._connections) > self._limit:
            # `connection` itself is the last candidate, so there always is one.
            next(candidate for candidate in self._connections if not candidate.is_handling_request).abort()

    def mark_used(self, connection: Connection) -> None:
        if connection in self._connections:
            self._connections[connection] = self._connections.pop(connection)

    def discard(self, connection: Connection) -> None:
        self._connections.pop(connection, None)


class Connection(asyncio.Protocol):
    """Wraps aiohttp's `protocol`, and aborts the transport if a header exceeds HEADER_TIMEOUT_S.

    The timer starts on connection, and for later requests at their first byte. A header that is pipelined behind an
    unanswered request is left to the keep-alive timeout.
    """

    def __init__(self, protocol: asyncio.Protocol, pool: ConnectionPool) -> None:
        self.is_handling_request = False
        self._protocol = protocol
        self._pool = pool
        self._header_timer: asyncio.TimerHandle | None = None
        self._last_body: StreamReader | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._protocol.connection_made(transport)
        self._start_header_timer()
        self._pool.add(self)

    def data_received(self, data: bytes) -> None:
        # A body can still be arriving after an error response.
        if self._last_body is not None and self._last_body.is_eof() and not self.is_handling_request:
            self._start_header_timer()
        self._protocol.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_header_timer()
        self._pool.discard(self)
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def abort(self) -> None:
        self._pool.discard(self)  # connection_lost comes a loop iteration later, after other calls of `add`
        self._transport.abort()  # close() would wait for the client to read the write buffer

    @contextmanager
    def handle_request(self, request: web.Request) -> Iterator[None]:
        self._cancel_header_timer()
        self.is_handling_request, self._last_body = True, request.content
        try:
            yield
        finally:
            self.is_handling_request = False
            self._pool.mark_used(self)

    def _start_header_timer(self) -> None:
        if self._header_timer is None:
            self._header_timer = asyncio.get_running_loop().call_later(HEADER_TIMEOUT_S, self.abort)

    def _cancel_header_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None


class LimitedSite(web.BaseSite):
    """Like `web.SockSite`, with each connection wrapped in a Connection. The app needs `track_request`."""

    def __init__(self, runner: web.AppRunner, listener: Listener) -> None:
        super().__init__(runner)
        self._listener = listener

    @property
    def name(self) -> str:
        return self._listener.url

    async def start(self) -> None:
        await super().start()
        create_protocol, pool = self._runner.server, ConnectionPool()
        assert create_protocol is not None
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(create_protocol(), pool), sock=self._listener.socket, backlog=self._backlog
        )


@web.middleware
async def track_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Tells the request's Connection that the header is complete."""
    connection = request.transport and request.transport.get_protocol()
    if not isinstance(connection, Connection):  # the client has disconnected
        return await handler(request)
    with connection.handle_request(request):
        return await handler(request)
