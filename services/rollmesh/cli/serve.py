"""`rollmesh serve`."""

import dataclasses
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from rollmesh.cli.launcher import launch
from rollmesh.cli.spec import FIRST_PORT, SERVICES, Spec
from rollmesh.core.errors import InputError, unknown
from rollmesh.core.keys import KEY_VARIABLES
from rollmesh.rpc.metrics import split_address


def serve(names: Sequence[str], options: Spec) -> None:
    for name in set(names) - set(SERVICES):
        raise unknown("service", name, SERVICES)
    wanted = set(names or set(SERVICES) - {"policy", *options.peers})
    wanted |= {"policy"} if options.model else set()
    if "policy" in wanted and not options.model:
        raise InputError("Name the policy service's model: --model local:NAME")
    if options.listen and len(wanted) > 1 and "coordinator" not in wanted:
        raise InputError("--listen is one address. Start each of these services by itself.")
    if options.metrics:
        split_address(options.metrics)
    listens: dict[str, str | None] = {
        name: options.listen or f"127.0.0.1:{FIRST_PORT + number}"
        for number, name in enumerate(SERVICES)
        if name in wanted
    }
    if len(wanted) == 1:
        from rollmesh.cli.service import run_service

        ((name, listen),) = listens.items()
        spec = dataclasses.replace(options, service=name, listen=listen or "")
        run_service(spec, lambda address: _announce({name: address}))
        return
    if "coordinator" in wanted:  # nothing else needs to reach the others
        listens |= dict.fromkeys(wanted - {"coordinator"})
    with suppress(KeyboardInterrupt), launch(listens, options, KEY_VARIABLES) as stack:
        stack.start(listens)
        addresses = stack.wait_until_ready()
        _announce({name: addresses[name] for name, listen in listens.items() if listen})
        terminated = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: terminated.set())
        terminated.wait()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.drain()


def _announce(addresses: Mapping[str, str]) -> None:
    from rollmesh.rpc import auth

    for name, address in addresses.items():
        print(f"The {name} service is listening on {address}", flush=True)
    if not all(address.startswith("unix:") for address in addresses.values()):
        print(f"Its token is in {auth.token_source()}", flush=True)
