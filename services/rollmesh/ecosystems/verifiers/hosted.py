"""Closing each way by which verifiers reaches a hosted service that nobody named.

As a program, it does that and then runs a tool server's module.
"""

import os
import runpy
import sys
from collections.abc import Callable
from typing import Any, NoReturn
from urllib.parse import urlsplit

from verifiers.v1 import runtimes
from verifiers.v1.clients import base
from verifiers.v1.clients import eval as eval_client
from verifiers.v1.configs.client import PRIME_INFERENCE_HOST
from verifiers.v1.interception.tunnel import PrimeTunnel

# No client can dial it, not even in a process that the package starts by itself.
_NO_ENDPOINT = "refused://verifiers-default-endpoint"


def close_off(refuse: Callable[[str, str], NoReturn]) -> None:
    """Before the package is imported, since its classes make configs as their defaults."""
    build_client, runtime_class = base.build_async_httpx, runtimes._runtime_cls

    def build_unless_hosted(config: Any) -> Any:
        host = urlsplit(config.base_url).hostname or ""
        if config.base_url == _NO_ENDPOINT or f".{host}".endswith(f".{PRIME_INFERENCE_HOST}"):
            asker = type(config).__name__
            refuse(f"verifiers' hosted models, which its {asker} asks for", "Set `base_url`.")
        return build_client(config)

    def class_unless_hosted(config: Any) -> Any:
        if not (cls := runtime_class(config)).is_local:
            refuse(f"a {config.type!r} runtime of its own", "")
        return cls

    os.environ["PRIME_INFERENCE_URL"] = _NO_ENDPOINT
    base.build_async_httpx = eval_client.build_async_httpx = build_unless_hosted
    runtimes._runtime_cls = class_unless_hosted
    PrimeTunnel.__init__ = lambda *_, **__: refuse("a tunnel through a hosted service", "")


def _end_server(what: str, instead: str) -> NoReturn:
    """An exception would be only a tool's result, and the policy would be scored for it."""
    print(f"rollmesh cannot give a tool server {what}. {instead}", file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    close_off(_end_server)
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
