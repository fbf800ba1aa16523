"""Running one service in this process. As a program, it is a child of launcher.py."""

import asyncio
import gc
import importlib
import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path
from typing import cast

import uvloop

from rollmesh.cli.spec import STORE_VARIABLE, Spec
from rollmesh.core import logs
from rollmesh.core.background import Background
from rollmesh.core.errors import RollmeshError
from rollmesh.rpc.metrics import serving_metrics
from rollmesh.rpc.serve import Listener

Serve = Callable[..., AbstractAsyncContextManager[str]]

# Python's young collections are so frequent that they find only requests in flight. Full ones stay
# as frequent as they are, since they free the graphs of finished episodes.
_GC_THRESHOLDS = (10_000, 1, 3)


def run_service(spec: Spec, on_ready: Callable[[str], None], lifeline: int | None = None) -> None:
    """Until SIGINT or the end of the file `lifeline`, or until it has drained after SIGTERM."""
    logs.start(spec.service)
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its threads cost more than they save
    with suppress(ValueError, OSError):  # every call in flight is an open file
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    uvloop.run(_serve(spec, on_ready, lifeline))


async def _serve(spec: Spec, on_ready: Callable[[str], None], lifeline: int | None) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    stopping, ready, background = asyncio.Event(), False, Background()
    listener = Listener(spec.listen, spec.tls_cert, spec.tls_key)

    def stop() -> None:
        # gRPC cannot be interrupted cleanly as it starts, but loading a model may take minutes.
        if spec.service == "policy" and not ready and not stopping.is_set():
            task.cancel()
        stopping.set()
        if lifeline is not None:
            loop.remove_reader(lifeline)

    def drain() -> None:
        patience = spec.drain_seconds if ready and not listener.drain.begun.is_set() else 0
        loop.call_later(patience, stop)
        background.spawn(listener.drain.finish()).add_done_callback(lambda _: stop())

    loop.add_signal_handler(signal.SIGINT, stop)
    loop.add_signal_handler(signal.SIGTERM, drain)
    if lifeline is not None:
        loop.add_reader(lifeline, stop)
    with suppress(asyncio.CancelledError):
        metrics = serving_metrics(spec.metrics) if spec.metrics else nullcontext()
        async with metrics, _server(spec, listener) as address:
            gc.freeze()  # what has been loaded so far stays, so collections need not visit it
            gc.set_threshold(*_GC_THRESHOLDS)
            ready = True
            on_ready(address)
            await stopping.wait()


def _server(spec: Spec, listener: Listener) -> AbstractAsyncContextManager[str]:
    serve = cast(Serve, importlib.import_module(f"rollmesh.{spec.service}.server").serve)
    capacity = {"capacity": spec.capacity} if spec.capacity else {}
    if spec.service == "coordinator":
        gateway = (spec.gateway, spec.gateway_host)
        return serve(listener, spec.store, spec.peers, spec.lease_seconds, spec.resume, *gateway)
    if spec.service == "runtime":
        return serve(listener, **capacity)
    if spec.service == "policy":
        name = spec.model.removeprefix("local:")
        return serve(listener, name, spec.device, spec.dtype, spec.max_batch)

    from rollmesh.workers.supervisor import Pool

    return serve(listener, Pool(spec.workers, spec.max_workers, **capacity))


def _run_as_child(spec: Spec, sockets: Path) -> None:
    """Reports once on standard output. After that, what anything prints goes to standard error."""
    with os.fdopen(os.dup(1), "w") as parent:
        os.dup2(2, 1)

        def report(**outcome: str) -> None:
            with suppress(OSError):
                print(json.dumps(outcome), file=parent, flush=True)

        try:
            run_service(spec, lambda address: report(address=address), lifeline=0)
        except RollmeshError as error:
            report(error=str(error))
    with suppress(OSError):  # if the launcher was killed, the last child to end clears up
        (sockets / spec.service).unlink(missing_ok=True)
        os.set_blocking(0, False)
        if not os.read(0, 1):
            sockets.rmdir()


if __name__ == "__main__":
    given = json.loads(sys.argv[1]) | {"store": os.environ.get(STORE_VARIABLE, "")}
    _run_as_child(Spec(**given), Path(sys.argv[2]))
