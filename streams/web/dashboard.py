"""Serves the dashboard's static files and the demo's showcase. The files contain no data, so they need no token."""

from pathlib import Path

import msgspec
from aiohttp import web

from model.errors import UserError
from model.profiles.entry_format import hash_product_id
from streams.web.messages import build_json_response
from streams.web.showcase import Showcase

_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class ShowcaseReply(msgspec.Struct):
    """The demo's showcase, and its product titles keyed by the token that profiles store."""

    showcase: Showcase
    titles: dict[int, str]


class DashboardHandlers:
    def __init__(self, showcase_path: Path | None) -> None:
        static_directory = Path(__file__).parent / "static"
        self.files = {
            "/" if file.name == "index.html" else f"/static/{file.name}": (
                file.read_bytes(),
                _CONTENT_TYPES[file.suffix],
            )
            for file in static_directory.iterdir()
            if file.suffix in _CONTENT_TYPES
        }
        try:
            showcase = msgspec.json.decode(showcase_path.read_bytes(), type=Showcase) if showcase_path else Showcase()
        except (OSError, msgspec.DecodeError) as error:
            raise UserError(f"cannot read http.showcase {showcase_path}: {error}") from None
        titles = {hash_product_id(product.item_id): product.title for product in showcase.products}
        self._showcase = ShowcaseReply(showcase, titles)

    async def get_file(self, request: web.Request) -> web.Response:
        body, content_type = self.files[request.path]
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    async def get_showcase(self, request: web.Request) -> web.Response:
        """The demo's users, products and cities. Empty outside the demo."""
        return build_json_response(self._showcase)
