"""The listening socket. It is bound before the worker joins its group, since it advertises its URL on joining."""

import errno
import ipaddress
import socket
from dataclasses import dataclass

from model.errors import UserError
from streams.settings import DEFAULT_PORTS, HttpSettings


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    url: str  # advertised to the other workers


def bind_listener(settings: HttpSettings) -> Listener:
    server_socket = _bind_first_free_port(
        settings.host, DEFAULT_PORTS if settings.port is None else range(settings.port, settings.port + 1)
    )
    return Listener(server_socket, settings.advertise or _derive_url(server_socket))


def _bind_first_free_port(host: str, ports: range) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise UserError(f"cannot listen on {host}: {error.strerror}; check http.host") from error
    subject = f"port {ports[0]} is" if len(ports) == 1 else f"ports {ports[0]} to {ports[-1]} are"
    raise UserError(f"{subject} in use on {host}; choose another with http.port")


def _derive_url(server_socket: socket.socket) -> str:
    host, port = server_socket.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        # A container's name resolves to its address on the network that it shares with the other workers.
        try:
            host = str(socket.getaddrinfo(socket.gethostname(), port, server_socket.family)[0][4][0])
        except socket.gaierror as error:
            raise UserError("this machine's name does not resolve to an address; set http.advertise") from error
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
