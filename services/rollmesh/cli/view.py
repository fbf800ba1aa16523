"""`rollmesh view`."""

import os
import socket
import sys
import webbrowser
from collections.abc import Sequence

from aiohttp import web

from rollmesh.cli.terminal import harmless
from rollmesh.core.errors import InputError
from rollmesh.core.network import split_port
from rollmesh.rpc.auth import server_token
from rollmesh.viewer.catalog import Catalog
from rollmesh.viewer.server import Viewer, key_of
from rollmesh.viewer.sources import Server, Source, stores_at

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 7410


def view(stores: Sequence[str], server: str | None, listen: str | None, *, browser: bool) -> None:
    servers: list[Source] = [Server(server)] if server else []
    locations = stores or ([] if server else ["runs"])
    catalog = Catalog(lambda: servers + [s for each in locations for s in stores_at(each)])
    entries, problems = catalog.look()
    if problems and not entries:
        raise problems[0]
    for problem in problems:
        print(harmless(str(problem)), file=sys.stderr)

    key, listener = key_of(server_token()), _listen(listen)
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}.get(host, host)
    link = f"http://{f'[{host}]' if ':' in host else host}:{port}/?key={key}"
    print(link, flush=True)
    if browser and sys.stdout.isatty() and _has_desktop():
        webbrowser.open(link)
    app = Viewer(catalog, key).app
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=1)


def _listen(address: str | None) -> socket.socket:
    try:
        host, port = split_port(address or f"{DEFAULT_HOST}:{DEFAULT_PORT}")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port or 0), family=family)
    except (OSError, ValueError) as error:
        if address:
            raise InputError(f"Cannot listen on {address}: {error}. Give HOST:PORT.") from None
        return _listen(DEFAULT_HOST)  # another viewer has the usual port


def _has_desktop() -> bool:
    """Without one, `webbrowser` would take over the terminal with a text browser."""
    names = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform == "darwin" or any(map(os.environ.get, names))
