"""HTTP servers on loopback: an OAuth token endpoint, and a gateway that authenticates a schema registry's clients."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import httpx2

CLIENT_ID, CLIENT_SECRET = "tripcast", "a-client-secret"


@contextmanager
def serve_http(handle_request):
    """Yield the URL of a server that answers with `handle_request(method, path, headers, body)`: a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, response = handle_request(self.command, self.path, self.headers, body)
            content = json.dumps(response).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def build_basic_authorization(username, password):
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


@dataclass
class TokenEndpoint:
    """Issues the unsigned JWTs that Apache Kafka's default OAUTHBEARER validator accepts."""

    lifetime_s: float = 3600
    is_available: bool = True
    tokens: list[str] = field(default_factory=list)

    def __call__(self, method, path, headers, body):
        if not self.is_available:
            return 503, {}
        form = parse_qs(body.decode())
        is_authorized = headers["Authorization"] == build_basic_authorization(CLIENT_ID, CLIENT_SECRET)
        if not is_authorized or form["grant_type"] != ["client_credentials"]:
            return 401, {"error": "invalid_client"}
        now = round(time.time(), 3)
        claims = {"sub": CLIENT_ID, "iat": now - 1, "exp": now + self.lifetime_s, "scope": form.get("scope", [])}
        parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims))
        self.tokens.append(".".join(part.rstrip("=") for part in parts) + ".")
        return 200, {"access_token": self.tokens[-1], "token_type": "Bearer", "expires_in": self.lifetime_s}


@dataclass
class RegistryGateway:
    """Forwards to `registry_url` each request whose Authorization header is in `authorizations`."""

    registry_url: str
    authorizations: list[str]
    is_available: bool = True

    def __call__(self, method, path, headers, body):
        if not self.is_available:
            return 503, {}
        if headers["Authorization"] not in self.authorizations:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        content_type = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        response = httpx2.request(method, self.registry_url + path, content=body, headers=content_type, timeout=60)
        return response.status_code, response.json()
