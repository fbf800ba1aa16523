"""The viewer's listener: who is let in, and what each address answers."""

import asyncio
import hmac
from pathlib import Path

import pydantic
from aiohttp import web
from aiohttp.typedefs import Handler

from rollmesh.core.errors import InputError, NotFound, RollmeshError, Unauthenticated
from rollmesh.viewer.catalog import Catalog
from rollmesh.viewer.markup import render
from rollmesh.viewer.pages import PAGES

_COOKIE = "rollmesh_viewer"
_COOKIE_SECONDS = 365 * 24 * 3600
_STATUSES = {InputError: 400, Unauthenticated: 401, NotFound: 404}
_HEADERS = {
    # A second guard: if a model's text ever got through as markup, it could run and load nothing.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def key_of(token: str) -> str:
    """It lets a browser read runs. The token, which may run code, cannot be had from it."""
    return hmac.new(token.encode(), b"viewer", "sha256").hexdigest()[:32]


class Viewer:
    def __init__(self, catalog: Catalog, key: str) -> None:
        self._catalog, self._key = catalog, key
        self.app = web.Application(middlewares=[self._guard])
        self.app.on_response_prepare.append(_add_headers)
        self.app.router.add_get("/", self._home)
        self.app.router.add_get(f"/{{page:{'|'.join(PAGES)}}}", self._page)
        self.app.router.add_get("/{kind:image|artifact}", self._blob)
        self.app.router.add_static("/static", Path(__file__).with_name("static"))

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if self._is_key(request.query.get("key", "")):
                others = [(name, value) for name, value in request.query.items() if name != "key"]
                page = request.match_info.get("page", "./")
                response = _redirect(str(request.rel_url.build(path=page, query=others)))
                response.set_cookie(
                    _COOKIE, self._key, max_age=_COOKIE_SECONDS, httponly=True, samesite="Lax"
                )
                return response
            is_static = request.path.startswith("/static/")
            if not is_static and not self._is_key(request.cookies.get(_COOKIE, "")):
                raise Unauthenticated("Open the whole link that `rollmesh view` printed.")
            return await handler(request)
        except RollmeshError as error:
            known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
            return _html(render("error", message=str(error)), next(known, 503))

    async def _home(self, request: web.Request) -> web.Response:
        entries, _ = await asyncio.to_thread(self._catalog.look)
        if len(entries) != 1:
            return _redirect("runs")
        return _redirect(str(request.rel_url.build(path="run", query={"run": entries[0].key})))

    async def _page(self, request: web.Request) -> web.Response:
        name = request.match_info["page"]
        given = {parameter: value for parameter, value in request.query.items() if value}
        try:
            page = PAGES[name].model_validate(given)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"In the address, {first['loc'][0]}: {first['msg']}.") from None
        here = {"name": name, "query": page, "given": page.model_dump(exclude_defaults=True)}
        body = await asyncio.to_thread(lambda: render(name, **here, **page.read(self._catalog)))
        return _html(body)

    async def _blob(self, request: web.Request) -> web.Response:
        key, sha256 = request.query.get("run", ""), request.query.get("sha256", "")
        data = await asyncio.to_thread(lambda: self._catalog.find(key).source.blob(sha256))
        if request.match_info["kind"] == "image":
            # Never its stated type, which may be SVG or HTML. Browsers go by the bytes.
            return web.Response(body=data, content_type="image/png")
        attachment = {"Content-Disposition": 'attachment; filename="artifact.tar"'}
        return web.Response(body=data, content_type="application/x-tar", headers=attachment)

    def _is_key(self, text: str) -> bool:
        return text.isascii() and hmac.compare_digest(text, self._key)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _html(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


def _redirect(location: str) -> web.Response:
    """Addresses are relative throughout, so that a proxy may serve the viewer under any path."""
    return web.Response(status=303, headers={"Location": location})
